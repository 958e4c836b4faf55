"""What must hold for every GEMM kernel, on the first chip of each kind that runs it."""

import random
from math import ceil

import pytest

import simgemm
from simgemm.analysis.causes import break_down
from simgemm.arch import load_arch
from simgemm.cases.case import Layer
from simgemm.explore.advice import advise
from simgemm.explore.lower_bound import lower_bound_us
from simgemm.explore.search import Space, candidates_of
from simgemm.kernels import kernel_named
from simgemm.run.simulation import time_case
from simgemm.support import files

SIZES = (16, 64, 200, 512, 1000, 2048, 4096)


def chips_and_kernels():
    pairs = {}
    for name in files.shipped("arch"):
        arch = load_arch(name)
        for kernel in {arch.default_kernel, *arch.kernels}:
            if "gemm" not in kernel_named(kernel).ops:
                continue
            # The S5000 runs the two-stage kernel only on its SIMT pipes.
            dtype = "f32" if (name, kernel) == ("mtt-s5000", "mutlass-two-stage") else "f16"
            pairs.setdefault((name[:8], kernel), {"arch": name, "kernel": kernel, "dtype": dtype})
    return [pairs[key] for key in sorted(pairs)]


pytestmark = pytest.mark.parametrize("pair", chips_and_kernels(), ids=lambda pair: "/".join(pair.values()))


def random_cases(pair, count):
    choose = random.Random(str(pair)).choice
    for _ in range(20 * count):
        space = Space([Layer(pair | {axis: choose(SIZES) for axis in "mnk"}, "")])
        try:
            yield space.case(choose(candidates_of(space.request)))
        except simgemm.SimgemmError:
            continue
        if not (count := count - 1):
            return
    pytest.fail("too few candidates are legal")


@pytest.mark.parametrize("count", [6, pytest.param(400, marks=pytest.mark.full)])
def test_the_bound_is_below_the_estimate_and_the_causes_add_up_to_it(pair, count):
    for case in random_cases(pair, count):
        result = time_case(case)
        assert lower_bound_us(case.program) <= result.time_us, case.values
        found = break_down(result.trace)
        for parts in (found.causes_us, found.periods_us):
            assert sum(parts.values()) == pytest.approx(result.time_us), case.values
            assert min(parts.values()) > -1e-9, case.values
        cores, sharing = case.arch.cores, case.arch.pipe(case.arch.matrix_pipe(pair["dtype"])).shared_by_cores
        granted_share = ceil(case.values.get("threads", cores) / sharing) / ceil(cores / sharing)
        at_peak_us = result.time_us * result.peak_share / granted_share
        assert found.causes_us["matrix"] == pytest.approx(at_peak_us, 0.02), case.values


@pytest.mark.full
@pytest.mark.parametrize("shape", [(4096, 4096, 4096), (200, 1000, 2048), (16, 4096, 1024)])
def test_pruning_finds_what_an_exhaustive_search_finds(pair, shape):
    values = pair | dict(zip("mnk", shape, strict=True))
    assert simgemm.tune(**values).to_data() == simgemm.tune(**values, exhaustive=True).to_data()


def test_advice_covers_every_memory_level(pair):
    result = simgemm.estimate(**pair, m=256, n=256, k=256)
    timed = {each.what for each in advise(result) if each.time_us}
    assert {f"twice the {level} bandwidth" for level in result.resolved.arch.memory} <= timed
