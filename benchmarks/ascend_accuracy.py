"""Prints the tables of docs/accuracy-ascend.md from the published measurements."""

import csv
from statistics import mean, median

import simgemm
from simgemm.support.files import DATA

MEASUREMENTS = DATA / "measurements"
PIPES = ("cube", "mte2", "mte1", "fixpipe")
LEAST_DIFFERENCE = 1.05


def rows_of(*names, **values):
    return simgemm.validate(*(MEASUREMENTS / f"ascend-{name}.csv" for name in names), jobs=1, **values).rows


def grades(name):
    with (MEASUREMENTS / f"ascend-{name}.csv").open() as file:
        return {row["id"]: row["grade"] for row in csv.DictReader(file)}


def time_errors(rows):
    return [abs(row["error_percent"]) for row in rows]


def share_errors(rows):
    measured = ((row, f"busy.{pipe}") for row in rows for pipe in PIPES)
    return [
        100 * abs(row[f"predicted_{name}"] - row[name]) for row, name in measured if row.get(name) is not None
    ]


def distinct_pairs(rows):
    """The published pairs that differ by over 5%, each with whether the model orders it rightly."""
    by_id = {row["id"]: row for row in rows}
    with (MEASUREMENTS / "ascend-pairs.csv").open() as file:
        for pair in csv.DictReader(file):
            faster, slower = sorted(
                (by_id[pair["before"]], by_id[pair["after"]]), key=lambda row: row["time_us"]
            )
            if slower["time_us"] > LEAST_DIFFERENCE * faster["time_us"]:
                yield pair, faster, slower, faster["predicted_us"] < slower["predicted_us"]


def print_table(header, lines):
    for line in (header, ["---"] * len(header), *lines):
        print("| " + " | ".join(map(str, line)) + " |")
    print()


def summary(title, rows):
    errors, shares = time_errors(rows), share_errors(rows)
    return (
        title,
        len(rows),
        f"{mean(errors):.1f}%",
        f"{median(errors):.1f}%",
        f"{mean(shares):.1f}" if shares else "-",
    )


def main():
    a2, a5, indicative = rows_of("a2"), rows_of("a5"), rows_of("indicative")
    groups = {"All of grades A and B": a2 + a5}
    for chip, rows in (("A2 and A3", a2), ("Ascend 950", a5)):
        groups[f"{chip}, fitted"] = [row for row in rows if row["fitted"]]
        groups[f"{chip}, not fitted"] = [row for row in rows if not row["fitted"]]
    groups["Grade C with a tiling, not fitted"] = [row for row in indicative if row["tiling_known"]]
    groups["Tiling unknown, not fitted"] = [row for row in indicative if not row["tiling_known"]]
    variants = rows_of("variants")
    graded = [row for row in variants if grades("variants")[row["id"]] != "C"]
    groups["Variants of grades A and B, not fitted"] = graded
    groups["W8A8 on the 910B1, grade C, not fitted"] = [row for row in variants if row not in graded]
    groups["Other variants of grade C, not fitted"] = rows_of("variants-indicative")
    header = ["Rows", "Count", "Mean error", "Median error", "Pipe shares, points"]
    print_table(header, [summary(*group) for group in groups.items()])

    worst = sorted(a2 + a5 + variants, key=lambda row: -abs(row["error_percent"]))[:8]
    print_table(
        ["Row", "Measured, us", "Simulated, us"],
        [(f"`{row['id']}`", row["time_us"], f"{row['predicted_us']:.1f}") for row in worst],
    )

    pairs = list(distinct_pairs(a2 + a5 + variants))
    print(f"{sum(right for *_, right in pairs)} of {len(pairs)} pairs are in the right order.")
    for pair, faster, slower, right in pairs:
        if not right:
            times = (f"{row['id']} {row['time_us']} ({row['predicted_us']:.1f})" for row in (faster, slower))
            print(f"Missed, {pair['change']}: {', '.join(times)}")
    print()

    on_32, on_28 = rows_of("pto-mxfp4"), rows_of("pto-mxfp4", arch="ascend-950pr-28")
    print_table(
        ["m x n x k", "TMATMUL", "TLOAD", "TEXTRACT", "TSTORE", "Published, us", "32 cores", "28 cores"],
        [
            (
                f"{row['m']} x {row['n']} x {row['k']}",
                *(
                    f"{100 * row[f'predicted_busy.{pipe}']:.1f} ({100 * row[f'busy.{pipe}']:.1f})"
                    for pipe in PIPES
                ),
                row["time_us"],
                f"{row['predicted_us']:.1f}",
                f"{other['predicted_us']:.1f}",
            )
            for row, other in zip(on_32, on_28, strict=True)
        ],
    )
    print(
        f"Pipe shares: {mean(share_errors(on_32)):.1f} points. On 28 cores: {mean(time_errors(on_28)):.1f}%."
    )


if __name__ == "__main__":
    main()
