"""Redraws the gallery: `python plots/redraw.py`."""

import io
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

import simgemm
from simgemm.views.style import figure_bytes


def gallery() -> Iterator[tuple[str, Figure]]:
    basic = simgemm.simulate("catlass-basic")
    yield "timeline", simgemm.plot(basic)
    yield "buffers", simgemm.plot(basic, "buffers", window_us=(basic.periods_us["launch"], None))
    yield (
        "compare",
        simgemm.plot([simgemm.simulate(arch="toy", m=32, n=32, k=256, stages=n) for n in (1, 2, 3)]),
    )
    stages = simgemm.compare("lesson-double-buffering", vs=[{"stages": n} for n in (1, 2, 3)])
    yield "compare-causes", stages.plot("causes", time_unit="cycles", font_size=14)

    large = simgemm.simulate(arch="ascend-910b1", m=4096, n=4096, k=4096)
    yield "timeline-large", simgemm.plot(large)

    # 104 tiles on 24 cores: the fifth wave is mostly empty.
    ragged = simgemm.simulate(arch="ascend-910b1", m=1600, n=2048, k=2048, swizzle=3, swizzle_direction=0)
    for view in ("occupancy", "cores", "tiles", "roofline", "causes"):
        yield view, simgemm.plot(ragged, view)


def redraw(folder: Path) -> None:
    for name, figure in gallery():
        # A palette makes the files a third of the size.
        picture = Image.open(io.BytesIO(figure_bytes(figure))).convert("RGB")
        picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(folder / f"{name}.png", optimize=True)


if __name__ == "__main__":
    redraw(Path(__file__).parent)
