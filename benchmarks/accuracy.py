"""Rewrites docs/accuracy.md's tables and plot, the errors that Hopper's archs state, and the baseline.

python benchmarks/accuracy.py             everything: about ten minutes on two cores
python benchmarks/accuracy.py --baseline  only the baseline: under a minute
"""

import argparse
import json
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "benchmarks")]

from accuracy_sets import KNOWN_TILINGS, PUBLISHED, SHAPE_ALONE, SUSTAINED, RowSet  # noqa: E402

import simgemm  # noqa: E402
from simgemm.calibration import holding_out  # noqa: E402
from simgemm.calibration.figures import Figures, ScoredRow, figures_of  # noqa: E402
from simgemm.calibration.lineage import lineage  # noqa: E402
from simgemm.calibration.measurements import read_measurements, shipped_files  # noqa: E402
from simgemm.calibration.reports import figure_text  # noqa: E402
from simgemm.calibration.validation import Validation, archs_of, score  # noqa: E402
from simgemm.support.writing import replacing  # noqa: E402
from simgemm.views.style import save_figure  # noqa: E402

PAGE = ROOT / "docs" / "accuracy.md"
BASELINE = ROOT / "tests" / "calibration" / "accuracy_baseline.json"
SAMPLE_ROWS, FITTED_ROWS = 20, 2000
H100, H200 = "h100-sxm", "h200-sxm"
HEADINGS = {
    "mean_error_percent": "Mean",
    "p95_error_percent": "P95",
    "bias_percent": "Bias",
    "roofline_error_percent": "Roofline",
    "pick_loss_percent": "Pick loss",
    "top3_loss_percent": "Top 3",
    "power_error_percent": "Watts",
}
ERRORS = list(HEADINGS)[:4]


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


def score_shipped() -> Validation:
    """Every row that is held out, and a sample of the others."""
    readings = read_measurements(shipped_files())
    archs = archs_of(readings)
    others = holding_out.stratified([row for row in readings.rows if not row.held_out], FITTED_ROWS)
    seen = {name: holding_out.fitted_shapes(name, arch) for name, arch in archs.items()}
    return score([*(row for row in readings.rows if row.held_out), *others], archs, seen, None)


def figures(rows: list[ScoredRow]) -> Figures | None:
    return figures_of(rows, {}) if rows else None


def cells(of: Figures | None, names: list[str]) -> list[str]:
    return [figure_text(of and getattr(of, name), name) for name in names]


def table(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *lines))


def set_table(sets: tuple[RowSet, ...], rows: list[ScoredRow], names: list[str], arch: str | None) -> str:
    """Of the rows that were not fitted, and for comparison the mean error of those that were."""
    lines = []
    for each in sets:
        if unseen := figures(each.of(rows, False, arch)):
            fitted = cells(figures(each.of(rows, True, arch)), ERRORS[:1])
            lines.append([each.label, f"{unseen.rows:,}", str(unseen.shapes), *cells(unseen, names), *fitted])
    header = ["", "Rows", "Shapes", *(HEADINGS[name] for name in names), "Fitted rows"]
    kept = [at for at in range(len(header)) if any(line[at] != "-" for line in lines)]
    return table([header[at] for at in kept], [[line[at] for at in kept] for line in lines])


def tables(rows: list[ScoredRow]) -> dict[str, str]:
    with_picks = [*ERRORS, "pick_loss_percent", "top3_loss_percent"]
    return {
        "h100": set_table(KNOWN_TILINGS, rows, with_picks, H100),
        "h200": set_table(KNOWN_TILINGS, rows, with_picks, H200),
        "h100 shape alone": set_table(SHAPE_ALONE, rows, ERRORS, H100),
        "h200 shape alone": set_table(SHAPE_ALONE[:1], rows, ERRORS, H200),
        "sustained": set_table((SUSTAINED,), rows, [*ERRORS, "power_error_percent"], H100),
        "published": set_table(PUBLISHED, rows, ERRORS, None),
    }


def state_in_arch(arch: str, rows: list[ScoredRow]) -> None:
    path = lineage(arch)[0]
    text = path.read_text(encoding="utf-8")
    for each in (*KNOWN_TILINGS, *PUBLISHED):
        if each.is_stated and (unseen := figures(each.of(rows, False, arch))):
            entry = f"[accuracy.{each.key}]\n"
            text, found = re.subn(
                rf"{re.escape(entry)}mean_error_percent = .*\nrows = .*",
                f"{entry}mean_error_percent = {unseen.mean_error_percent:.1f}\nrows = {unseen.rows}",
                text,
            )
            assert found, f"{path.name} lacks {entry}"
    write(path, text)


def write(path: Path, text: str) -> None:
    with replacing(path, force=True) as draft:
        draft.write_text(text, encoding="utf-8")
    print(f"Wrote {path.relative_to(ROOT)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--baseline", action="store_true", help="store only the baseline")
    only_baseline = parser.parse_args().baseline
    write(
        BASELINE, json.dumps({path.name: sample_figures(path) for path in shipped_files()}, indent=2) + "\n"
    )
    if only_baseline:
        return
    everything = score_shipped()
    if everything.problems:
        sys.exit("\n".join(["Some rows could not run:", *everything.problems[:10]]))
    page = PAGE.read_text(encoding="utf-8")
    for name, text in tables(everything.scored).items():
        before, mark, rest = page.partition(f"<!-- table: {name} -->\n")
        page = before + mark + text + rest[rest.index("\n\n") :]
    write(PAGE, page)
    for arch in (H100, H200):
        state_in_arch(arch, everything.scored)
    known = [row for row in everything.scored if row.measured.tiling_known]
    save_figure(Validation(known, [], []).plot(), PAGE.with_suffix(".png"), force=True)


if __name__ == "__main__":
    main()
