"""Drives the live page in headless Chromium."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

LESSON = "?scenario=lesson-double-buffering"


@pytest.fixture
def page(browser, server):
    """It must raise no error, and ask nobody but its own server."""
    problems, requests = [], []
    page = browser.new_page(viewport={"width": 1440, "height": 1000}, base_url=server)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert problems == []
    assert all(url.startswith(server) for url in requests)


def enter(page, name, text):
    page.fill(f'[id="value-{name}"]', text)
    page.keyboard.press("Enter")


def test_a_lesson_asks_and_its_cases_answer(page):
    page.goto("/")
    expect(page.locator("#lesson-question")).to_contain_text("Will two halve the time?")
    page.click("#lesson-cases >> text=stages=3")
    expect(page.locator("#time")).to_have_text("808 cycles")
    expect(page.locator("#change")).to_contain_text("38% less than the pinned 1,300 cycles")
    expect(page.locator("#lesson-why")).to_be_hidden()
    page.click("#lesson-after")
    expect(page.locator("#title")).to_contain_text("h100-sxm")
    expect(page.locator("#energy-note")).to_contain_text(" W ")
    page.go_back()
    expect(page.locator("#time")).to_have_text("808 cycles")
    expect(page.locator("#change")).to_contain_text("1,300")


def test_a_drag_ends_on_its_last_value_and_the_address_holds_it(page):
    page.goto(LESSON)
    expect(page.locator("#time")).to_have_text("844 cycles")
    page.click("#pin")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.evaluate(
        """() => {
          const slider = document.getElementById("slider-set.memory.dram.latency_cycles");
          for (let step = 0; step < 8; step++) slider.stepDown(), slider.dispatchEvent(new Event("input"));
        }"""
    )
    # With a latency of 50, two slots hide all but the first load and the store: 114 + 4 x 128 + 82.
    expect(page.locator("#time")).to_have_text("708 cycles")
    assert len(asked) == 2
    expect(page.locator("#command")).to_contain_text("--set memory.dram.latency_cycles=50")
    page.wait_for_url(lambda url: "latency_cycles=50" in url)
    page.goto(page.url)
    expect(page.locator("#change")).to_contain_text("16% less than the pinned 844 cycles")


def test_an_illegal_choice_says_why_and_keeps_the_picture(page):
    page.goto(LESSON)
    expect(page.locator("#time")).to_have_text("844 cycles")
    refusal = page.locator(".control", has=page.locator("#value-stages")).locator(".refusal")
    enter(page, "stages", "<i>2</i>")
    expect(refusal).to_contain_text("'<i>2</i>'")
    expect(page.locator("#stale")).to_be_visible()
    expect(page.locator("#time")).to_have_text("844 cycles")
    refusal.get_by_text("Undo").click()
    expect(refusal).to_have_count(0)
    expect(page.locator("#value-stages")).to_have_value("2")

    # No kernel runs attention on toy, but the choice stays until the chip is changed too.
    page.select_option("#value-op", "attention")
    expect(page.locator(".refusal:visible")).to_contain_text("attention")
    page.select_option("#value-arch", "h100-sxm")
    expect(page.locator("#title")).to_contain_text("attention 1024 x 1024")
    expect(page.locator("#value-head_dim")).to_have_value("128")


def test_tuning_pins_what_was_and_the_case_can_be_taken_away(page, cli):
    page.goto(f"{LESSON}&stages=1")
    expect(page.locator("#time")).to_have_text("1,300 cycles")
    page.click("#tune")
    expect(page.locator("#change")).to_contain_text("less than the pinned 1,300 cycles")
    with page.expect_download() as scenario:
        page.click("#save-scenario")
    scenario.value.save_as(path := f"{scenario.value.path()}.toml")
    assert f"({page.inner_text('#time')})" in cli("run", path).out
    page.select_option("#image-view", "causes")
    with page.expect_download(timeout=90_000) as image:
        page.click("#save-image")
    assert image.value.path().read_bytes().startswith(b"\x89PNG")
    page.click("#whole summary")
    expect(page.locator("#report")).to_contain_text("Bytes moved")
