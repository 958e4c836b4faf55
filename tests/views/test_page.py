"""Drives the page in headless Chromium, from a local file."""

import shutil

import pytest

import simgemm
from simgemm.views import page as page_module

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("there is no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's page. It must raise no error and ask for nothing but itself."""
    path, problems, requests = tmp_path / "report.html", [], []
    page = browser.new_page(viewport={"width": 1400, "height": 1000}, offline=True)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(result, **choice):
        result.save_html(path, **choice)
        page.goto(path.as_uri())
        expect(page.locator("#range")).to_contain_text("\u00b5s", timeout=30_000)
        return page

    yield open_page
    page.close()
    assert problems == []
    assert set(requests) == {path.as_uri()}


def point(page, lane, share):
    """A place in one of three lanes, at a share of the time shown. The names take about 50 pixels."""
    box = page.locator("#timeline").bounding_box()
    return box["x"] + 50 + share * (box["width"] - 50), box["y"] + (lane + 0.5) * box["height"] / 3


def shown_us(page):
    return [float(word) for word in page.locator("#range").inner_text().split()[::3]]


def test_pointing_zooming_and_panning(show, small):
    page = show(small)
    tooltip = page.locator("#tooltip")
    page.mouse.move(*point(page, 0, 308 / 716))
    for text in (
        "load A[m 0:32, k 64:96]",
        "D from m 0, n 0",
        "A [0]",
        "2,048",
        "A free, after mma [m 0:32, n 0:32, k 0:32]",
    ):
        expect(tooltip).to_contain_text(text)
    page.mouse.move(*point(page, 1, 438 / 716))
    expect(tooltip).to_contain_text("waits for data")
    expect(tooltip).to_contain_text("(36 cycles)")

    page.mouse.wheel(0, -300)
    expect(page.locator("#range")).not_to_have_text("0 \u00b5s to 0.716 \u00b5s")
    assert shown_us(page) == pytest.approx([0.219, 0.577], abs=0.01)
    zoomed = page.locator("#range").inner_text()
    page.mouse.move(*point(page, 1, 0.25))
    page.mouse.down()
    page.mouse.move(*point(page, 1, 0.75))
    page.mouse.up()
    expect(page.locator("#range")).not_to_have_text(zoomed)
    assert shown_us(page) == pytest.approx([0.04, 0.398], abs=0.01)
    page.click("#zoom-all")
    expect(page.locator("#range")).to_have_text("0 \u00b5s to 0.716 \u00b5s")

    page.check("#critical")
    expect(page.locator("#critical-note")).to_contain_text("the chain of 7 ops")
    page.wait_for_function(
        """() => {
          const canvas = document.getElementById("timeline");
          const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
          return data.some((red, at) => at % 4 === 0 && red === 196 && data[at + 1] === 0);
        }"""
    )


def test_the_player_shows_what_each_slot_holds(show, small):
    page = show(small)
    slot, now = page.locator(".slot", has_text="B [0]"), page.locator("#now")
    expect(slot).to_have_attribute("data-state", "free")
    page.click("#step")
    expect(now).to_contain_text("cycle 32")
    expect(slot).to_have_text("B [0] fillingB[k 0:32, n 0:32]")
    for _ in range(4):
        page.keyboard.press("ArrowRight")
    expect(now).to_contain_text("cycle 164")
    expect(slot).to_have_attribute("data-state", "being read")
    expect(page.locator("#events")).to_contain_text("matrix starts mma [m 0:32, n 0:32, k 0:32]")
    page.click("#back")
    expect(now).to_contain_text("cycle 132")

    page.mouse.click(*point(page, 1, 520 / 716))
    expect(slot).to_contain_text("B[k 64:96, n 0:32]")
    page.click("#play")
    expect(now).to_contain_text("cycle 716")
    expect(page.locator("#play")).to_have_text("Play")


def test_names_stay_text(show, odd_arch):
    page = show(simgemm.simulate(arch=odd_arch, m=32, n=32, k=64))
    expect(page.locator("h1")).to_contain_text("<i>chip")
    for name in ("<b>sram</b>", "</script><b>$\\x$", "<!--<b>dram"):
        expect(page.locator("#chip")).to_contain_text(name)
        expect(page.locator("#sections")).to_contain_text(name)
    assert page.locator("i, #sections b, #chip b b").count() == 0


def test_a_page_that_would_be_too_large_shows_a_part_and_says_so(show, busy, tmp_path, monkeypatch):
    busy.save_html(tmp_path / "whole.html")
    limit = (tmp_path / "whole.html").stat().st_size - 1
    monkeypatch.setattr(page_module, "MAX_BYTES", limit)
    page = show(busy)
    assert (tmp_path / "report.html").stat().st_size < limit
    expect(page.locator(".note:visible")).to_contain_text("only part of the run")
    page.select_option("#core", "all")
    expect(page.locator("#lanes")).to_have_css("height", f"{2 * 3 * 14}px")


@pytest.mark.full
def test_a_hundred_thousand_ops_fit_whole(show, tmp_path):
    result = simgemm.simulate(arch="ascend-910b1", m=4000, n=4001, k=4003)
    page = show(result)
    assert result.ops > 100_000
    assert (tmp_path / "report.html").stat().st_size < 10_000_000
    assert page.locator(".note:visible").count() == 0
