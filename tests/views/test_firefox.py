"""Both pages in headless Firefox. Playwright drives only its own build of that, so Marionette does."""

import shutil
import socket

import pytest

marionette = pytest.importorskip("marionette_driver")
PATIENCE_SECONDS = 60


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        pytest.skip("there is no Firefox on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = tmp_path_factory.mktemp("firefox")
    driver = marionette.marionette.Marionette(
        port=port, bin=program, headless=True, workspace=str(folder), gecko_log=str(folder / "log")
    )
    try:
        driver.start_session()
        driver.set_window_rect(width=1400, height=1100)
        yield driver
    finally:
        profile = driver.instance.profile
        driver.cleanup()
        profile.cleanup()


def find(firefox, name):
    return firefox.find_element("id", name)


def expect(firefox, name, text):
    marionette.Wait(firefox, PATIENCE_SECONDS).until(lambda _: text in find(firefox, name).text, message=text)


def place(firefox, lane, share):
    """In one of three lanes, at a share of the time shown. The names take about 50 pixels."""
    box = find(firefox, "timeline").rect
    return round(box["x"] + 50 + share * (box["width"] - 50)), round(
        box["y"] + (lane + 0.5) * box["height"] / 3
    )


def test_the_saved_page(firefox, small, tmp_path):
    small.save_html(path := tmp_path / "report.html")
    firefox.navigate(path.as_uri())
    expect(firefox, "range", "0.716")
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    mouse.pointer_move(*place(firefox, 0, 308 / 716)).click().perform()
    expect(firefox, "tooltip", "load A[m 0:32, k 64:96]")
    expect(firefox, "chip", "A [0] filling")
    find(firefox, "timeline").send_keys(marionette.keys.Keys.ARROW_DOWN)
    expect(firefox, "tooltip", "mma [m 0:32, n 0:32, k 32:64]")
    find(firefox, "zoom-in").click()
    expect(firefox, "range", "0.51")

    find(firefox, "critical").click()
    expect(firefox, "critical-note", "the chain of 7 ops")
    firefox.navigate("about:blank")
    firefox.go_back()
    expect(firefox, "range", "\u00b5s")
    assert find(firefox, "critical-note").is_displayed() == find(firefox, "critical").is_selected()


def test_the_live_page(firefox, server):
    firefox.navigate(server)
    expect(firefox, "time", "844 cycles")
    find(firefox, "pin").click()
    find(firefox, "slider-stages").send_keys(marionette.keys.Keys.ARROW_LEFT)
    expect(firefox, "time", "1,300 cycles")
    expect(firefox, "change", "54% more than the pinned 844")
    find(firefox, "value-stages").send_keys("x", marionette.keys.Keys.ENTER)
    expect(firefox, "group-tiling", "whole number")
    expect(firefox, "time", "1,300 cycles")
