"""`workload --stack eager --duty burst` against steps of `transformers` on an H100.

python benchmarks/workload_accuracy.py [--all]

By default it scores the configs that were not seen while the eager stack was written.
"""

import json
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import simgemm

MEASURED = Path(__file__).parent.parent / "measurements" / "h100-models.json"
PARTS = ("gemm_us", "attention_us", "other_us")


def errors_of(config: Path, step: dict[str, float]) -> list[float]:
    """Of the total, and then of each part."""
    sizes = {
        "tokens": step["tokens"],
        "context": step["context"] + step["tokens"],
        "sequences": step["batch"],
    }
    (total,) = simgemm.workload(config, arch="h100-sxm", stack="eager", duty="burst", **sizes).totals
    whole = (total.time_us or 0) / sum(step[part] for part in PARTS)
    return [whole - 1, *(getattr(total, part) / step[part] - 1 for part in PARTS)]


def main() -> None:
    errors: dict[bool, list[list[float]]] = {}
    with TemporaryDirectory() as folder:
        config = Path(folder) / "config.json"
        for model in json.loads(MEASURED.read_text(encoding="utf-8")):
            config.write_text(json.dumps(model["config"]), encoding="utf-8")
            for step in model["steps"] if "--all" in sys.argv or not model["seen"] else ():
                errors.setdefault(model["seen"], []).append(own := errors_of(config, step))
                label = (
                    f"{model['config']['model_type']} {step['batch']} x {step['tokens']} + {step['context']}"
                )
                print(f"{label:32}", *(f"{each:+7.1%}" for each in own), flush=True)
    for seen, rows in errors.items():
        means = (fmean(map(abs, column)) for column in zip(*rows, strict=True))
        figures = ", ".join(f"{name} {mean:.1%}" for name, mean in zip(("total", *PARTS), means, strict=True))
        print(f"{len(rows)} steps {'seen' if seen else 'not seen'}: {figures}")


if __name__ == "__main__":
    main()
