"""Drives the page in headless Chromium, from a local file."""

import re
from itertools import groupby

import pytest

import simgemm
from simgemm.views import page as page_module

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

DESK = {"viewport": {"width": 1400, "height": 1000}}
PHONE = {"viewport": {"width": 390, "height": 1400}, "has_touch": True, "is_mobile": True}
EVERY_STEP = """() => {
  const texts = (selector) => [...document.querySelectorAll(selector)].map((each) => each.textContent);
  const isCut = (each) => each.scrollWidth > each.clientWidth || each.scrollHeight > each.clientHeight + 1;
  const steps = [];
  for (let before; before !== (before = texts("#now")[0]) && steps.length < 400; ) {
    const boxes = [...document.querySelectorAll(".slot div, .pipe")];
    const cut = boxes.filter(isCut).map((each) => each.textContent);
    const top = document.getElementById("chip").offsetTop;
    steps.push({ events: texts("#events li"), pipes: texts(".pipe"), slots: texts(".slot"), cut, top });
    document.getElementById("step").click();
  }
  return steps;
}"""


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's page. It must raise no error and ask for nothing but itself."""
    path, problems, requests, pages = tmp_path / "report.html", [], [], []

    def open_page(result, device=DESK, **choice):
        pages.append(page := browser.new_page(**device, offline=True))
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        result.save_html(path, **choice)
        page.goto(path.as_uri())
        expect(page.locator("#range")).to_contain_text("\u00b5s", timeout=30_000)
        return page

    yield open_page
    for page in pages:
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
        "the signal \u201cA free\u201d, after mma [m 0:32, n 0:32, k 0:32]",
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


def test_a_zoom_by_key_renews_what_is_said_of_the_place_under_the_mouse(show, small):
    page = show(small)
    page.mouse.move(*point(page, 1, 100 / 716))
    expect(page.locator("#tooltip")).to_contain_text("waits for data")
    # Half as much around the middle puts cycle 179 + 50 there.
    page.keyboard.press("+")
    expect(page.locator("#tooltip")).to_contain_text("opmma [m 0:32, n 0:32, k 0:32]")


def test_keys_alone_reach_every_op_and_wait(show, small):
    page = show(small)
    tooltip = page.locator("#tooltip")
    page.focus("#critical")
    page.keyboard.press("Tab")
    expect(tooltip).to_contain_text("load A[m 0:32, k 0:32]")
    page.keyboard.press("ArrowDown")
    expect(tooltip).to_contain_text("(164 cycles)")
    for _ in range(3):
        page.keyboard.press("Shift+ArrowRight")
    expect(tooltip).to_contain_text("(36 cycles)")
    page.keyboard.press("Escape")
    expect(tooltip).to_be_hidden()


def test_on_a_phone_a_tap_explains_a_pinch_zooms_and_nothing_jumps(show, small):
    page = show(small, PHONE)
    page.touchscreen.tap(*point(page, 1, 438 / 716))
    expect(page.locator("#tooltip")).to_contain_text("(36 cycles)")

    touch = page.context.new_cdp_session(page)
    for kind, shares in (("Start", (0.4, 0.6)), ("Move", (0.35, 0.65)), ("Move", (0.3, 0.7)), ("End", ())):
        points = [dict(zip("xy", point(page, 1, share), strict=True)) for share in shares]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    expect(page.locator("#range")).not_to_contain_text("0.716")
    page.wait_for_function("new Promise(requestAnimationFrame)")
    assert shown_us(page) == pytest.approx([0.179, 0.537], abs=0.02)

    assert min(button.bounding_box()["height"] for button in page.locator("button").all()) >= 44
    page.click("#rewind")
    steps = page.evaluate(EVERY_STEP)
    assert len({step["top"] for step in steps}) == 1
    assert not any(step["cut"] for step in steps)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_diagram_shows_each_op_that_the_list_says_starts(show):
    steps = show(simgemm.simulate("catlass-basic")).evaluate(EVERY_STEP)
    starts = [
        (f"{found[1]}: {found[2]}", step["pipes"])
        for step in steps
        for event in step["events"]
        if (found := re.match(r"(\w+) starts (.*\]), having", event))
    ]
    assert len(starts) == 57
    assert [op for op, pipes in starts if not any(pipe.startswith(op) for pipe in pipes)] == []


def test_a_window_keeps_the_waits_and_the_tiles_that_reach_into_it(show, small):
    # At cycle 130 B0 has not arrived, the load waits for cycle 292, and the store for cycle 584.
    page = show(small, window_us=(0.13, 0.15))
    for text in ("load: waits for a free slot, until the signal \u201cA free\u201d", "store: waits for data"):
        expect(page.locator("#chip")).to_contain_text(text)
    # A1 arrived at cycle 196, and is not read before 292.
    page = show(small, window_us=(0.25, 0.28))
    expect(page.locator(".slot", has_text="A [1]")).to_have_text("A [1] fullA[m 0:32, k 32:64]")


def test_an_accumulator_is_full_only_after_its_last_step(show):
    steps = show(simgemm.simulate("lesson-double-buffering", stages=1)).evaluate(EVERY_STEP)
    states = [state for state, _ in groupby(step["slots"][-1].partition("D[")[0].strip() for step in steps)]
    assert [state.removeprefix("acc [0] ") for state in states] == [
        *("free", "filling"),
        *("part filled", "filling") * 3,
        *("being read", "free"),
    ]


def test_a_slot_is_labelled_with_all_that_its_writers_put_there(show):
    result = simgemm.simulate(
        arch="h100-sxm", kernel="triton-tma", m=128, n=128, k=128, tile="128x128x64", warps=8
    )
    labels = {
        slot[slot.index("D[") :]
        for step in show(result).evaluate(EVERY_STEP)
        for slot in step["slots"]
        if "D[" in slot
    }
    assert labels == {"D[m 0:128, n 0:128]"}


def test_attention_keeps_its_softmax_state_and_claims_no_keys_for_its_weights(show):
    case = {"op": "attention", "q_len": 64, "kv_len": 192, "head_dim": 64, "tile_m": 64, "tile_n": 64}
    steps = show(simgemm.simulate(arch="h100-sxm", kernel="triton-attention", **case)).evaluate(EVERY_STEP)
    slots = [slot for step in steps for slot in step["slots"]]
    is_free = ["] free" in slot for slot in slots if slot.startswith("softmax state")]
    assert [each for each, _ in groupby(is_free)] == [True, False, True]
    assert {slot.rpartition("weights")[2] for slot in slots if "weights[" in slot} == {"[m 0:64]"}


def test_no_label_of_the_pto_kernel_is_cut_on_a_small_screen(show):
    page = show(
        simgemm.estimate("pto-mxfp4"), {"viewport": {"width": 1024, "height": 768}}, window_us=(30, 32)
    )
    steps = page.evaluate(EVERY_STEP)
    assert any("scale_b[" in slot for step in steps for slot in step["slots"])
    assert {label for step in steps for label in step["cut"]} == set()


def test_coming_back_to_the_page_shows_the_path_that_is_ticked(show, small):
    page = show(small)
    page.check("#critical")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#critical")).to_be_checked()
    expect(page.locator("#critical-note")).to_be_visible()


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
