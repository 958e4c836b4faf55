"""Attention's error on rows that no fit has seen, `estimate`'s speed, and its agreement with `simulate`.

python benchmarks/attention.py [--shapes N]
"""

import argparse
import csv
import random
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import simgemm  # noqa: E402
from simgemm.cases.names import all_spellings  # noqa: E402

SHAPE = ("batch", "heads", "kv_heads", "q_len", "kv_len", "head_dim", "causal")
MOST_OPS_RUN_WHOLE = 1_500_000
LONG = {"arch": "h100-sxm", "op": "attention", "heads": 32, "q_len": 131_072, "head_dim": 128, "causal": True}


def held_out(name: str) -> dict[str, dict[tuple[str, ...], list[dict[str, str]]]]:
    """By kernel, then by shape."""
    groups: dict[str, dict[tuple[str, ...], list[dict[str, str]]]] = defaultdict(lambda: defaultdict(list))
    with (ROOT / "measurements" / name).open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["held_out"] == "true" and row.get("grade", "B") == "B":
                kernel = row["kernel"] or ("cudnn-decode" if row["q_len"] == "1" else "cudnn-attention")
                groups[kernel][tuple(row[name] for name in SHAPE)].append(row)
    return groups


def timed(values: dict[str, Any]) -> tuple[simgemm.Result, float]:
    start = time.process_time()
    return simgemm.estimate(**values), time.process_time() - start


def score(shapes: list[list[dict[str, str]]]) -> str:
    errors, losses, seconds, gaps = [], [], [], [0.0]
    for rows in shapes:
        pairs = []
        for at, row in enumerate(rows):
            values = {name: cell for name, cell in row.items() if name in all_spellings().values()}
            result, taken = timed(values)
            pairs.append((result.time_us, float(row["time_us"])))
            seconds.append(taken)
            ops = result.resolved.program.op_count
            if at % 10 == 0 and len(result.trace.start) < ops <= MOST_OPS_RUN_WHOLE:
                gaps.append(abs(result.time_us / simgemm.simulate(**values).time_us - 1))
        errors += [abs(predicted / measured - 1) for predicted, measured in pairs]
        losses.append(min(pairs)[1] / min(measured for _, measured in pairs) - 1)
    pick = f", first pick's loss {mean(losses):.1%}" if len(errors) > len(shapes) else ""
    return (
        f"{len(errors)} rows of {len(shapes)} shapes: mean error {mean(errors):.1%}{pick}; median "
        f"{median(seconds) * 1e3:.0f} ms; {len(gaps) - 1} folds, at worst {max(gaps):.1%} from simulate"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shapes", type=int, default=1000, help="a seeded sample of so many for each kernel")
    timed_here = [f"{card}-attention-{kind}" for card in ("h100", "h200") for kind in ("triton", "torch")]
    parser.add_argument("files", nargs="*", default=[*timed_here, "attention-published"])
    options = parser.parse_args()
    simgemm.estimate(**LONG | {"q_len": 1024}, engine="compiled")
    for name in options.files:
        for kernel, by_shape in sorted(held_out(f"{name}.csv").items()):
            shapes = random.Random(0).sample(list(by_shape.values()), min(options.shapes, len(by_shape)))
            print(f"{name}, {kernel}: {score(shapes)}", flush=True)
    for kernel in ("cudnn-attention", "flash-2", "flash-3", "triton-attention"):
        print(f"131,072 causal tokens, {kernel}: {timed(LONG | {'kernel': kernel})[1]:.2f} s")


if __name__ == "__main__":
    main()
