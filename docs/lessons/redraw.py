"""Rewrites the tables and picture of each lesson from its first command: `python docs/lessons/redraw.py`."""

import csv
import io
import json
import re
import shlex
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from functools import cache
from math import ceil
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import simgemm
from simgemm.cli import main
from simgemm.support import files
from simgemm.values.seeded import seeded_inputs
from simgemm.views.style import BLUE, INK, ORANGE, figure_bytes, styled_figure

FOLDER = Path(__file__).parent
WRITTEN = re.compile(r"(<!-- redraw.py writes from here -->\n).*?(<!-- to here -->)", re.DOTALL)
_SIZES = ("m", "n", "k", "tile_m", "tile_n", "tile_k", "stages", "warps", "group_m")
_IDENTITY = ("arch", "kernel", "dtype", "out_dtype", "layout_a", "layout_b", *_SIZES)

Run = dict[str, Any]
"""One case of `compare --json`."""


class Measured(NamedTuple):
    time_us: float
    status: str


def runs_of(page: Path) -> list[Run]:
    command = re.findall(r"^simgemm (compare .*?)(?: --plot \S+)?$", page.read_text("utf-8"), re.MULTILINE)[0]
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main([*shlex.split(command), "--json"])
    return json.loads(printed.getvalue())["cases"]


@cache
def _measurements() -> dict[tuple[str, ...], list[dict[str, str]]]:
    by_case: dict[tuple[str, ...], list[dict[str, str]]] = {}
    for path in sorted((files.DATA / "measurements").glob("h100-triton*.csv")):
        for row in csv.DictReader(io.StringIO(path.read_text("utf-8"))):
            by_case.setdefault(tuple(row.get(name, "") for name in _IDENTITY), []).append(row)
    return by_case


def _pytorchs(case: dict[str, Any]) -> list[dict[str, str]]:
    """The rows of this attention in which PyTorch's grid had as many splits."""
    text = (files.DATA / "measurements" / "h100-attention-torch.csv").read_text("utf-8")
    names = ("kernel", "dtype", "batch", "heads", "kv_heads", "q_len", "kv_len", "head_dim", "causal")
    return [
        row
        for row in csv.DictReader(io.StringIO(text))
        if all(row[name] == str(case[name]).lower() for name in names)
        and row["seen_grid"].split("x")[1] == str(case["split_kv"])
    ]


def measured(case: dict[str, Any]) -> Measured | None:
    rows = _measurements().get(tuple(str(case.get(name)) for name in _IDENTITY))
    if rows := _pytorchs(case) if case["op"] == "attention" else rows:
        held_out = all(row["held_out"] == "true" for row in rows)
        return Measured(median(float(row["time_us"]) for row in rows), "held out" if held_out else "fitted")
    return None


def _table(rows: Iterable[dict[str, Any]]) -> str:
    rows = list(rows)
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in (rows[0], *(row.values() for row in rows))]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def _us(time_us: float) -> str:
    return f"{time_us:,.0f}" if time_us >= 100 else f"{time_us:.1f}"


def _times(run: Run) -> dict[str, str]:
    row = measured(run["case"])
    return {
        "Predicted, us": _us(run["time_us"]),
        "Measured on an H100, us": f"{_us(row.time_us)} ({row.status})" if row else "not measured",
    }


def _mib(run: Run, place: str) -> str:
    return f"{run['bytes_moved'][place] / 2**20:,.0f}"


def _bars(runs: list[Run], names: list[Any], axis: str, title: str) -> Figure:
    with styled_figure(7, 3.2) as figure:
        panel = figure.subplots()
        panel.bar(list(map(str, names)), [run["time_us"] for run in runs], 0.6, color=BLUE, label="predicted")
        rows = [(at, row) for at, run in enumerate(runs) if (row := measured(run["case"]))]
        statuses = " or ".join(sorted({row.status for _, row in rows}))
        places, times = [at for at, _ in rows], [row.time_us for _, row in rows]
        panel.plot(places, times, "D", color=ORANGE, mec=INK, label=f"measured on an H100 ({statuses})")
        panel.set(xlabel=axis, ylabel="time, us", title=title)
        panel.grid(axis="y")
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def _simulated(run: Run) -> simgemm.Result:
    return simgemm.simulate(**run["case"])


Parts = tuple[list[str], Callable[[], Figure]]
"""A lesson's tables, and what draws its picture."""


def double_buffering(runs: list[Run]) -> Parts:
    rows = (
        {
            "Slots": run["case"]["stages"],
            "Cycles": f"{run['cycles']:,.0f}",
            "Matrix unit busy": f"{run['pipes']['matrix']['busy']:.0%}",
        }
        for run in runs
    )
    return [_table(rows)], lambda: simgemm.plot([_simulated(run) for run in runs])


def stages(runs: list[Run]) -> Parts:
    names = [run["case"]["stages"] for run in runs]
    rows = ({"Stages": name} | _times(run) for name, run in zip(names, runs, strict=True))
    return [_table(rows)], lambda: _bars(runs, names, "stages", "Each stage gains less than the one before")


def tile_size(runs: list[Run]) -> Parts:
    tiles = [(run["case"]["tile_m"], run["case"]["tile_n"]) for run in runs]
    rows = (
        {"Tile": f"{m} x {n}", "Flops a byte": round(m * n / (m + n))}
        | {"Into the SMs, MiB": _mib(run, "smem"), "DRAM, MiB": _mib(run, "dram")}
        | _times(run)
        for (m, n), run in zip(tiles, runs, strict=True)
    )
    names = [f"{m} x {n}\n{m * n / (m + n):.0f} flops a byte" for m, n in tiles]
    return [_table(rows)], lambda: _bars(runs, names, "tile", "The same products, from fewer loads")


def l1_steps(runs: list[Run]) -> Parts:
    rows = (
        {"`tile_k`": run["case"]["tile_k"], "L0 steps in L1": run["case"]["tile_k"] // run["case"]["l0_k"]}
        | {"Into L1, MiB": _mib(run, "l1"), "Cube busy": f"{run['pipes']['cube']['busy']:.0%}"}
        | {"Predicted, us": _us(run["time_us"])}
        for run in runs
    )
    return [_table(rows)], lambda: simgemm.plot(
        [_simulated(runs[0]), _simulated(runs[-1])], window_us=(70, 78), cores=0
    )


def last_wave(runs: list[Run]) -> Parts:
    def row(run: Run) -> dict[str, Any]:
        case = run["case"]
        tiles = ceil(case["m"] / case["tile_m"]) * ceil(case["n"] / case["tile_n"])
        return {"m": case["m"], "Tiles": tiles} | _times(run)

    return [_table(map(row, runs))], lambda: simgemm.plot(_simulated(runs[1]), "cores")


def tile_order(runs: list[Run]) -> Parts:
    names = [run["case"]["group_m"] for run in runs]
    rows = (
        {"`group_m`": run["case"]["group_m"], "DRAM, MiB": _mib(run, "dram")} | _times(run) for run in runs
    )
    return [_table(rows)], lambda: _bars(
        runs, names, "group_m: rows of tiles in a band", "The same tiles, in other orders"
    )


def ragged(runs: list[Run]) -> Parts:
    rows = (
        {"m": run["case"]["m"], "k": run["case"]["k"], "Padding, us": _us(run["causes_us"].get("padding", 0))}
        | _times(run)
        for run in runs
    )
    names = [f"m = {run['case']['m']}\nk = {run['case']['k']}" for run in runs]
    return [_table(rows)], lambda: _bars(runs, names, "", "Nearly the same work, at k = 4096 and at k = 512")


def bits(runs: list[Run]) -> Parts:
    rows = (
        {
            "Case": f"`{run['label']}`",
            "Elements that differ from the first": "{differing_elements:,} of {elements:,}".format(
                **run["bits"]
            ),
            "RMS error against float64": f"{run['verification']['rms_error']:.6f}",
        }
        for run in runs
    )
    return [_table(rows)], lambda: _errors([runs[0], *runs[2:]])


def _errors(runs: list[Run]) -> Figure:
    with styled_figure(8, 3) as figure:
        panels = figure.subplots(1, len(runs), sharex=True, sharey=True)
        for panel, run in zip(panels, runs, strict=True):
            result = simgemm.simulate(**run["case"], verify=True)
            inputs = seeded_inputs(result.resolved.program, 0)
            exact = inputs["a"][0].astype(np.float64) @ inputs["b"][0].astype(np.float64)
            panel.plot(exact.ravel(), (result.output - exact).ravel(), ".", color=BLUE, markersize=2)
            panel.set(title=f"split_k = {run['case']['split_k']}", xlabel="exact value")
            panel.grid()
        panels[0].set_ylabel("computed - exact")
    return figure


def softmax(runs: list[Run]) -> Parts:
    rows = (
        {
            "Warp groups": run["case"]["tile_m"] // 64,
            "Matrix unit busy": f"{run['pipes']['tensor']['busy']:.0%}",
            "Predicted, us": _us(run["time_us"]),
        }
        for run in runs
    )
    labels = ["one warp group", "two warp groups"]
    return [_table(rows)], lambda: simgemm.plot(
        [_simulated(run) for run in runs], labels=labels, window_us=(10, 15), cores=0
    )


def split_keys(runs: list[Run]) -> Parts:
    names = [run["case"]["split_kv"] for run in runs]
    rows = (
        {"Parts": parts, "Blocks": 8 * parts, "Combining, us": _us(run["causes_us"].get("combine", 0))}
        | _times(run)
        for parts, run in zip(names, runs, strict=True)
    )
    return [_table(rows)], lambda: _bars(runs, names, "parts", "Splitting pays until memory is the limit")


def pages() -> list[Path]:
    return sorted(FOLDER.glob("[0-9]*-*.md"), key=lambda page: int(page.name.partition("-")[0]))


def parts_of(page: Path, runs: list[Run]) -> Parts:
    lessons = (
        double_buffering,
        stages,
        tile_size,
        l1_steps,
        last_wave,
        tile_order,
        ragged,
        bits,
        softmax,
        split_keys,
    )
    return lessons[pages().index(page)](runs)


def with_tables(page: Path, tables: list[str]) -> str:
    left = iter(tables)
    return WRITTEN.sub(lambda marks: f"{marks[1]}\n{next(left)}\n\n{marks[2]}", page.read_text("utf-8"))


def redraw(page: Path) -> None:
    tables, draw = parts_of(page, runs_of(page))
    page.write_text(with_tables(page, tables), "utf-8")
    # A palette makes the files a third of the size.
    picture = Image.open(io.BytesIO(figure_bytes(draw()))).convert("RGB")
    picture.quantize(128, Image.Quantize.MAXCOVERAGE).save(page.with_suffix(".png"), optimize=True)


if __name__ == "__main__":
    for each in pages():
        redraw(each)
