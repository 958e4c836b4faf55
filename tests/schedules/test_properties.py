"""What must hold for every kernel, at any shape and with any tiling."""

import random
from functools import cache

import numpy as np
import pytest

import simgemm
from benchmarks.random_cases import kernels_and_archs
from simgemm.cases.case import Layer, read_request, resolve

SMALL = [(1, 1, 1), (7, 7, 7), (130, 270, 300)]
LARGE = [(12544, 32, 27), (1000, 1001, 1003)]
MOST_OPS = 25_000

every_kernel = pytest.mark.parametrize(("kernel", "arch"), kernels_and_archs("gemm"))
every_shape = pytest.mark.parametrize("shape", SMALL + LARGE, ids=str)


@cache
def cases(kernel, arch, shape):
    """Up to two legal tilings from the default and the search space. The second splits k if it can."""
    base = {"arch": arch, "kernel": kernel} | dict(zip("mnk", shape, strict=True))
    request = read_request(Layer(base, "a test"))
    tilings = list(request.family.search_space(request.problem, request.arch, {}))
    random.Random(str(base)).shuffle(tilings)
    splits = [{"split_k": 2, "batch": 2}, {"batch": 2}] if shape in SMALL else []
    found = []
    for tiling in [{}, *tilings[:40]]:
        for more in [*(splits if found else []), {}]:
            try:
                if resolve(Layer(base | tiling | more, "a test")).program.op_count <= MOST_OPS:
                    found.append(base | tiling | more)
                    break
            except simgemm.SimgemmError:
                continue
        if len(found) == (2 if shape in SMALL else 1):
            break
    if not found:
        pytest.skip("the kernel has no small legal tiling for this shape")
    return found


def check_roofline(result):
    problem, arch = result.resolved.problem, result.resolved.arch
    assert result.time_us >= problem.flops / arch.peak_tflops(problem.dtype) / 1e6
    memory = list(arch.memory.values())[-1]
    copies = -(-arch.cores // (memory.shared_by_cores or arch.cores))
    # The inputs are cold, so each comes from main memory at least once.
    inputs = problem.batch * (problem.m + problem.n) * problem.k * problem.element_bytes
    assert result.cycles >= inputs / memory.rate_bytes_per_cycle(arch.clock_mhz) / copies


def check_times(result):
    trace = result.trace
    assert all(0 <= use.busy <= 1 + 1e-9 for use in result.pipes.values())
    assert trace.issue.min() >= 0
    for earlier, later in (
        (trace.issue, trace.start),
        (trace.start, trace.release),
        (trace.release, trace.end),
    ):
        assert (later - earlier).min() >= -1e-5


def check_slots_are_written_first(trace):
    """A read starts after the write before it has ended, unless it trails that write or shares its pipe."""
    uses = trace.slot_uses
    slot = (trace.tiles.block[trace.tile[uses.op]], uses.ring, uses.slot)
    trails = [any(each.pieces for each in template.op.wait) for template in trace.templates]
    latest = {}
    for at in np.lexsort((uses.writes, uses.op, trace.start[uses.op].round(4))).tolist():
        op, key = uses.op[at], tuple(column[at] for column in slot)
        if uses.writes[at]:
            latest[key] = op
            continue
        assert key in latest, f"{trace.op(op).label} reads {trace.rings[key[1]].name} before any write"
        write = latest[key]
        if trails[trace.template[op]] or trace.pipe[op] == trace.pipe[write]:
            assert trace.end[op] >= trace.end[write] - 1e-5
        else:
            assert trace.start[op] >= trace.end[write] - 1e-5


def check_each_output_is_stored_once(result):
    trace, problem = result.trace, result.resolved.problem
    counts = {name: np.zeros((problem.batch, problem.m, problem.n), np.int8) for name in ("d", "partial")}
    stores = np.array([each.op.kind == "store" and each.op.tensor.name in counts for each in trace.templates])
    for row in np.flatnonzero(stores[trace.template]):
        op, tile, items = trace.op(row), trace.tile[row], trace.tiles.items
        m0, n0, *_ = trace.origin(row)
        rows = slice(m0, min(m0 + op.size[0], items.m0[tile] + items.m[tile]))
        columns = slice(n0, min(n0 + op.size[1], items.n0[tile] + items.n[tile]))
        counts[op.tensor.name][items.batch[tile], rows, columns] += 1
    if any(each.op.adds and each.op.tensor.name == "d" for each in trace.templates):
        # Once to clear it, and once for each split.
        assert (counts["d"] == 1 + problem.split_k).all()
        return
    assert (counts["d"] == 1).all()
    assert (counts["partial"] == (problem.split_k if problem.split_k > 1 else 0)).all()


@every_kernel
@every_shape
def test_a_run_is_physical(kernel, arch, shape):
    for case in cases(kernel, arch, shape):
        whole, folded = simgemm.simulate(**case), simgemm.estimate(**case)
        for result in (whole, folded):
            check_roofline(result)
            check_times(result)
        check_slots_are_written_first(whole.trace)
        check_each_output_is_stored_once(whole)


@every_kernel
@pytest.mark.parametrize(
    "shape", [*SMALL, *(pytest.param(each, marks=pytest.mark.full) for each in LARGE)], ids=str
)
def test_small_integers_give_the_exact_answer(kernel, arch, shape):
    rng, (m, n, k) = np.random.default_rng(0), shape
    for case in cases(kernel, arch, shape):
        # Sums of these stay far below 2,048, up to which f16 holds every integer.
        a = rng.integers(-1, 2, (case.get("batch", 1), m, k)).astype(np.float16)
        b = rng.integers(-2, 3, (case.get("batch", 1), k, n)).astype(np.float16)
        result = simgemm.simulate(**case, a=a, b=b)
        assert not result.races
        assert np.array_equal(result.output, a.astype(np.float64) @ b.astype(np.float64))
