"""How soon the live page follows a control: `python benchmarks/serve_speed.py`. It needs Chromium.

For each lesson and for an H100 4096^3, it steps the slider of the clock, and times each step from the input
event to the frame that shows its picture. Beside that stands `estimate` alone, in this process.
"""

import shutil
import subprocess
import sys
import time
from statistics import median

from playwright.sync_api import sync_playwright

import simgemm
from simgemm.serve.lessons import lessons

STEPS = 7
STEP = """async () => {
  const [slider, main] = ["slider-set.clock_mhz", "main"].map((id) => document.getElementById(id));
  const start = performance.now();
  slider.stepUp();
  slider.dispatchEvent(new Event("input"));
  await new Promise((done) => new MutationObserver(done).observe(main, { attributes: true }));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


def estimate_ms(values):
    start = time.perf_counter()
    simgemm.estimate(**values, engine="compiled")
    return (time.perf_counter() - start) * 1e3


def main():
    cases = [{"scenario": lesson["scenario"]} for lesson in lessons()]
    cases.append({"arch": "h100-sxm", "m": 4096, "n": 4096, "k": 4096})
    command = [sys.executable, "-m", "simgemm", "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as driver:
        try:
            address = server.stdout.readline().split()[-1]
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            for values in cases:
                alone_ms = min(estimate_ms(values) for _ in range(2))
                page.goto(f"{address}?{'&'.join(f'{name}={value}' for name, value in values.items())}")
                page.wait_for_selector('main[aria-busy="false"]')
                steps_ms = [page.evaluate(STEP) for _ in range(STEPS)]
                print(
                    f"{next(iter(values.values())):26} median {median(steps_ms):5.0f} ms, worst "
                    f"{max(steps_ms):5.0f}: {median(steps_ms) / alone_ms:4.1f} x estimate's {alone_ms:.0f}"
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
