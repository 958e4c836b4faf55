"""Prints the table of docs/accuracy-mtt.md: published Moore Threads timings beside the model's."""

import csv
from collections import defaultdict
from functools import cache
from statistics import mean

import simgemm
from simgemm.support.files import DATA

NOT_CASE_VALUES = (
    *("format_version", "id", "time_us", "tiling_known", "held_out"),
    *("measured_kernel", "source", "notes"),
)


@cache
def default_and_best_us(*items: tuple[str, str]) -> tuple[float, float]:
    values = dict(items)
    return simgemm.estimate(**values).time_us, simgemm.tune(top=1, **values)[0].time_us


def main() -> None:
    groups = defaultdict(list)
    with (DATA / "measurements" / "mtt.csv").open() as file:
        for row in csv.DictReader(file):
            given = (item for item in row.items() if item[1] and item[0] not in NOT_CASE_VALUES)
            errors = [time_us / float(row["time_us"]) - 1 for time_us in default_and_best_us(*given)]
            name = "MUTLASS 128x128x4" if row["tiling_known"] == "true" else row["measured_kernel"]
            groups[row["arch"], name, "no" if row["held_out"] == "true" else "yes"].append(errors)
    print(
        "| Card | Measured kernel | Fitted | Rows | Error | Bias | Error, best tiling | Bias, best tiling |"
    )
    print("| --- " * 8 + "|")
    for labels, rows in groups.items():
        figures = (f"{mean(map(abs, each)):.1%} | {mean(each):+.1%}" for each in zip(*rows, strict=True))
        print("|", " | ".join([*labels, str(len(rows)), *figures]), "|")


if __name__ == "__main__":
    main()
