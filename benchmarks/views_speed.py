"""What each view costs for a run of over 100,000 ops, beside the simulation itself, and the page's frames."""

import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import simgemm
from simgemm.run.result import Result
from simgemm.views.plots import VIEWS
from simgemm.views.style import save_figure
from simgemm.views.text import table

CASE = {"arch": "ascend-910b1", "m": 4000, "n": 4001, "k": 4003}
FRAMES = 40

# Zooms in and out, a step for each frame.
_ZOOM = """async (frames) => {
  for (let frame = 0; frame < frames; frame++) {
    document.getElementById(frame % 10 < 5 ? "zoom-in" : "zoom-out").click();
    await new Promise(requestAnimationFrame);
  }
}"""


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def save_plot(result: Result, view: str, path: Path) -> None:
    save_figure(simgemm.plot(result, view), path)


def frame_milliseconds(page_path: Path, chromium: str) -> dict[str, float]:
    """CPU time of the page's main thread for each frame. At 60 frames a second it may take 16."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.goto(page_path.as_uri())
        page.wait_for_selector("#legend span")
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def spent() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        found = {}
        for name, choice in (("one core", "0"), ("all cores", "all")):
            page.select_option("#core", choice)
            before = spent()
            page.evaluate(_ZOOM, FRAMES)
            found[name] = (spent() - before) * 1e3 / FRAMES
        return found


def main(folder: Path) -> None:
    result = simgemm.simulate(**CASE)
    yardstick = cpu_seconds(partial(simgemm.simulate, **CASE))
    simgemm.plot(simgemm.simulate("catlass-basic"))
    files = {
        **{f"{view}.png": partial(save_plot, result, view) for view in VIEWS},
        "report.html": result.save_html,
        "trace.json": result.save_trace,
    }
    rows = []
    for name, write in files.items():
        seconds = cpu_seconds(partial(write, folder / name))
        rows.append((name, f"{seconds / yardstick:.2f}x", f"{(folder / name).stat().st_size / 1e6:.2f}"))
    print(f"{result.ops:,} ops, simulated in {yardstick:.2f} s of CPU")
    print(table(rows, ("file", "time over the simulation's", "MB")))
    if chromium := shutil.which("chromium"):
        for name, milliseconds in frame_milliseconds(folder / "report.html", chromium).items():
            print(f"A frame of the page with {name}: {milliseconds:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
