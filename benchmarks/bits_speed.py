"""How fast `matmul` gives exact bits, against the numpy definition and on two cores against one.

Run it on an otherwise idle machine: python benchmarks/bits_speed.py
"""

import os
import sys
import time
from functools import partial

import numpy as np

import simgemm
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.rounding import round_to
from simgemm.numerics.rule import Factor
from simgemm.numerics.units import unit_named

SIDE = 1024
DEFINITION_ROWS = 64
REPEATS = 3
CASES = [("h100", "f16"), ("h100", "bf16"), ("h100", "e4m3"), ("ascend-cube", "f16")]
HELD_TO_TARGETS = CASES[:2]
TARGET_OVER_DEFINITION = 20
TARGET_ON_TWO_CORES = 1.7


def least_seconds(call, clock, threads=1):
    os.environ["SIMGEMM_THREADS"] = str(threads)
    times = []
    for _ in range(REPEATS):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def measure(unit, dtype):
    """G MAC/s of the definition (on the product's first rows) and of `matmul`; a second core's gain."""
    held, rule = FORMATS[dtype], unit_named(unit).rule_for(dtype, "f32")
    a, b = round_to(np.random.default_rng(0).standard_normal((2, SIDE, SIDE)), held)
    factors = Factor(a[:DEFINITION_ROWS], held), Factor(b, held)
    define = partial(rule.define, np.zeros((DEFINITION_ROWS, SIDE), np.float32), *factors)
    run = partial(simgemm.matmul, a.astype(held.storage), b.astype(held.storage), unit=unit)
    return (
        DEFINITION_ROWS * SIDE**2 / least_seconds(define, time.process_time) / 1e9,
        SIDE**3 / least_seconds(run, time.process_time) / 1e9,
        least_seconds(run, time.perf_counter) / least_seconds(run, time.perf_counter, threads=2),
    )


def main():
    print(f"{'G MAC/s':18} {'definition':>10} {'matmul':>7} {'ratio':>6} {'gain on two cores':>18}")
    met = True
    for case in CASES:
        slow, fast, gain = measure(*case)
        print(f"{', '.join(case):18} {slow:10.3f} {fast:7.2f} {fast / slow:6.0f} {gain:18.2f}")
        if case in HELD_TO_TARGETS:
            met &= fast / slow >= TARGET_OVER_DEFINITION and gain >= TARGET_ON_TWO_CORES
    verdict = "met" if met else "MISSED"
    print(f"Targets for h100's 16-bit types, {TARGET_OVER_DEFINITION} and {TARGET_ON_TWO_CORES}: {verdict}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
