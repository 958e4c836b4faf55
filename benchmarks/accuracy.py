"""Redraws the figures in docs/accuracy.md and its plot, and stores the baseline that the tests hold to.

python benchmarks/accuracy.py             everything: about half an hour
python benchmarks/accuracy.py --baseline  only the baseline: under a minute
"""

import argparse
import json
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import simgemm  # noqa: E402
from simgemm.calibration.figures import Figures, figures_of  # noqa: E402
from simgemm.calibration.measurements import shipped_files  # noqa: E402
from simgemm.calibration.reports import COLUMNS, figure_text, given_columns  # noqa: E402
from simgemm.calibration.validation import Validation  # noqa: E402
from simgemm.support.writing import replacing  # noqa: E402
from simgemm.views.style import save_figure  # noqa: E402

PAGE = ROOT / "docs" / "accuracy.md"
BASELINE = ROOT / "tests" / "calibration" / "accuracy_baseline.json"
START, END = "<!-- benchmarks/accuracy.py writes from here -->", "<!-- to here -->"
SAMPLE_ROWS = 20
# Their default is the library's own choice, so the model's best says nothing more.
RULED_BY_CUBLAS = ("h100-sxm", "h200-sxm", "a100-sxm", "b200")


def sample_figures(path: Path) -> dict[str, float]:
    """The errors on one file's fixed sample, fitted rows and others together."""
    validation = simgemm.validate(path, sample=SAMPLE_ROWS)
    figures = figures_of(validation.scored, {})
    errors = {
        name: getattr(figures, name)
        for name in ("mean_error_percent", "busy_error_points", "power_error_percent")
    }
    rounded = {name: round(error, 2) for name, error in errors.items() if error is not None}
    return {"failed_rows": len(validation.problems), **rounded}


def markdown(groups: list[Figures], names: list[str]) -> str:
    names = [name for name in given_columns(groups) if name in names]
    lines = [
        [
            "Arch",
            "Kernel",
            "File",
            "Fitted",
            "Rows",
            "Shapes",
            *(COLUMNS[name][0].capitalize() for name in names),
        ],
        ["---"] * 4 + ["--:"] * (2 + len(names)),
    ]
    for group in groups:
        place = [f"`{group.arch}`", f"`{group.kernel}`", group.file.removesuffix(".csv")]
        counts = ["yes" if group.fitted else "**no**", str(group.rows), str(group.shapes)]
        lines.append([*place, *counts, *(figure_text(getattr(group, name), name) for name in names)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def sections(everything: Validation, sample: int | None) -> dict[str, str]:
    known = [group for group in everything.groups if group.tiling_known]
    unknown = [group for group in everything.groups if not group.tiling_known]
    errors = ["mean_error_percent", "p95_error_percent", "bias_percent", "roofline_error_percent"]
    choices = ["tiling_rank_correlation", "pick_loss_percent", "top3_loss_percent"]
    unruled = [row.measured for row in everything.scored if row.measured.arch not in RULED_BY_CUBLAS]
    loose = sorted({row.path for row in unruled if not row.tiling_known})
    tuned = simgemm.validate(*loose, best_tiling=True).groups if loose else []
    libraries = sorted(
        {row.measured.path for row in everything.scored if "cublaskernel" in row.measured.remarks}
    )
    defaults = simgemm.validate(*libraries, default_tiling=True, sample=sample and sample // 6).groups
    # A sample leaves each shape a few tilings, among which any pick looks good.
    contests = [] if sample else [group for group in known if group.pick_loss_percent is not None]
    tables = {
        "Time, with the tiling known": (known, [*errors, "rank_correlation", "busy_error_points"]),
        "Choosing a tiling": (contests, choices),
        "cuBLAS from the shape alone": (defaults, errors),
        "Tiling unknown, beside the kernel's default": (unknown, [*errors, "power_error_percent"]),
        "Tiling unknown, beside the model's best": (
            [group for group in tuned if not group.tiling_known],
            errors,
        ),
    }
    return {title: markdown(groups, names) for title, (groups, names) in tables.items() if groups}


def write(path: Path, text: str) -> None:
    with replacing(path, force=True) as draft:
        draft.write_text(text, encoding="utf-8")
    print(f"Wrote {path.relative_to(ROOT)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--baseline", action="store_true", help="store only the baseline")
    parser.add_argument("--sample", type=int, help="rows for the tables, in all; every row by default")
    arguments = parser.parse_args()
    baseline = {path.name: sample_figures(path) for path in shipped_files()}
    write(BASELINE, json.dumps(baseline, indent=2) + "\n")
    if arguments.baseline:
        return
    everything = simgemm.validate(sample=arguments.sample)
    parts = [f"## {title}\n\n{table}" for title, table in sections(everything, arguments.sample).items()]
    if arguments.sample:
        parts.append(
            f"The larger files are sampled: `python benchmarks/accuracy.py --sample {arguments.sample}`."
        )
    if everything.problems:
        parts.append(f"The tables leave out {len(everything.problems)} rows that could not run.")
        print(*everything.problems[:10], sep="\n")
    page = PAGE.read_text(encoding="utf-8")
    write(PAGE, "\n\n".join([page[: page.index(START)] + START, *parts, page[page.index(END) :]]))
    known = [row for row in everything.scored if row.measured.tiling_known]
    save_figure(Validation(known, [], []).plot(), PAGE.with_suffix(".png"), force=True)


if __name__ == "__main__":
    main()
