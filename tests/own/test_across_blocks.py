"""Users' kernels whose blocks work together, whose trip counts are data, and whose operands are computed."""

import numpy as np
import pytest
from timing.toys import toy

import simgemm
from simgemm import Function, Gather, Semaphore, TileGrid, WorkList

RANDOM = np.random.default_rng(0)
A, B = (RANDOM.integers(-2, 3, shape).astype(np.float16) for shape in ((64, 96), (96, 32)))
PRODUCT = A.astype(np.float64) @ B


def run(build, cores=2, a=A, b=B, **values):
    kernel = type("Mine", (simgemm.Kernel,), {"build": lambda self, program: build(program)})
    arrays = {"m": 64, "n": 32, "k": 96} if a is None else {"a": a, "b": b}
    return simgemm.simulate(arch=toy({"cores": cores}), kernel=kernel, out_dtype="f32", **arrays, **values)


def rings(phase, **options):
    a, b = (phase.ring(name.upper(), name, "sram", (32, 32), **options) for name in "ab")
    return a, b, phase.ring("acc", "d", "acc", (32, 32), dtype="f32")


def multiply(tile, a, b, acc, steps, **of_a):
    """One step at a time, into an accumulator that starts from zero."""
    agent = tile.agent()
    agent.vector("vector", "zero", [], acc[0], m=(0, 32))
    agent.drain("vector")
    with tile.loop(steps) as step:
        k = (step * 32, 32)
        agent.load("load", a[0], k=k, **of_a)
        agent.load("load", b[0], k=k)
        agent.drain("load")
        agent.mma("matrix", a[0], b[0], acc[0], k=k)
        agent.drain("matrix")
    return agent


def split_by_atomics(waits=True, adds=True, **placement):
    """Each tile's first part stores, and two more then add to it, in either order."""

    def build(program):
        parts = [(k0, m0) for k0 in (0, 32, 64)[:: placement.pop("order", 1)] for m0 in (0, 32)]
        tiles = [
            {"m0": m0, "k0": k0, "m": 32, "n": 32, "k": 32, "row": m0 // 32, "adds": k0 > 0}
            for k0, m0 in parts
        ]
        phase = program.phase("gemm", WorkList(tiles), blocks=6, **placement)
        slots, stored = rings(phase), Semaphore("stored", scope="grid", latency_cycles=50)

        def issue(tile):
            agent, own = multiply(tile, *slots, 1), stored[tile.column("row")]
            with tile.loop(1 - tile.column("adds")):
                agent.store("store", slots[2][0], signal=[own, own])
            with tile.loop(tile.column("adds")):
                agent.store("store", slots[2][0], add=adds, wait=[own] * waits)

        phase.each_tile(issue)

    return build


def test_atomic_adds_need_no_order_among_themselves():
    result = run(split_by_atomics(), cores=6)
    assert not result.races and np.array_equal(result.output, PRODUCT)


def test_a_wait_across_the_grid_takes_its_latency():
    trace = run(split_by_atomics(), cores=6).trace
    first = {
        label: min(row for row in range(len(trace)) if trace.op(row).label.startswith(label))
        for label in ("store d", "add to d")
    }
    assert trace.start[first["add to d"]] == trace.end[first["store d"]] + 50


@pytest.mark.parametrize("mistake", [{"waits": False}, {"adds": False}])
@pytest.mark.parametrize("a", [A, None], ids=["with values", "without"])
def test_a_race_through_global_memory_names_both_blocks(mistake, a):
    result = run(split_by_atomics(**mistake), cores=6, a=a)
    race = result.races[0]
    assert race.slot == "'d' at row 0, column 0" and "of block" in race.first and "of block" in race.second
    assert a is None or np.isnan(result.output).all()


def test_a_wait_for_a_block_that_cannot_start_is_a_deadlock():
    with pytest.raises(
        simgemm.SimgemmError, match=r"waits for 'stored'. Only 2 of its 6 blocks run at a time"
    ):
        run(split_by_atomics(order=-1))


def multicasting(full_scope="cluster", free_scope="cluster"):
    def build(program):
        phase = program.phase("gemm", TileGrid((64, 32, 96), (32, 32)), cluster=2)
        a, b, acc = rings(phase)
        full = Semaphore("full", scope=full_scope, barrier=True)
        free = Semaphore("free", 1, scope=free_scope, barrier=True)

        def issue(tile):
            agent = tile.agent()
            for step in range(3):
                k = (step * 32, 32)
                agent.load("load", a[0], k=k, wait=free)
                agent.load("load", b[0], k=k, multicast=2, signal=full)
                agent.mma(
                    "matrix",
                    a[0],
                    b[0],
                    acc[0],
                    k=k,
                    start="keep" if step else "zero",
                    wait=full,
                    signal=free,
                )
            agent.drain("matrix")
            agent.store("store", acc[0])

        phase.each_tile(issue)

    return build


def test_each_block_of_a_cluster_fetches_its_half_for_both():
    result = run(multicasting())
    assert not result.races and np.array_equal(result.output, PRODUCT)
    assert result.bytes_moved["dram"] == A.nbytes + B.nbytes + 4 * PRODUCT.size


@pytest.mark.parametrize("scopes", [{"full_scope": "block"}, {"free_scope": "block"}])
def test_a_multicast_that_waits_only_for_its_own_block_races(scopes):
    result = run(multicasting(**scopes))
    assert result.races[0].slot == "slot 0 of 'B'" and np.isnan(result.output).any()


def test_tiles_of_any_depth_share_one_script():
    def build(program):
        tiles = [
            {"m0": m0, "k0": k0, "m": 32, "n": 32, "k": k, "steps": -(-k // 32), "adds": k0 > 0}
            for m0, k0, k in parts
        ]
        phase = program.phase("gemm", WorkList(tiles, open_axes="k"), blocks=1)
        slots = rings(phase)

        def issue(tile):
            issued.append(tile)
            agent = multiply(tile, *slots, tile.column("steps"))
            for count, adds in ((1 - tile.column("adds"), False), (tile.column("adds"), True)):
                with tile.loop(count):
                    agent.store("store", slots[2][0], add=adds)
            agent.drain("store")

        phase.each_tile(issue)

    issued, parts = [], [(0, 0, 96), (32, 0, 40), (32, 40, 56)]
    result = run(build)
    assert np.array_equal(result.output, PRODUCT) and len(issued) == 1
    assert result.ops == len(result.trace) == 3 * 2 + 3 * (3 + 2 + 2)


def test_an_operand_stays_in_its_slots_from_tile_to_tile():
    def build(program):
        tiles = TileGrid((64, 32, 96), (32, 32), columns=lambda positions, _: {"first": positions == 0})
        phase = program.phase("gemm", tiles, blocks=1)
        a, b, acc = rings(phase, slots=4, stays=True)

        def issue(tile):
            agent = tile.agent()
            with tile.loop(tile.column("first")), tile.loop(3) as step:
                agent.load("load", b[step], k=(step * 32, 32))
            for step in range(3):
                k = (step * 32, 32)
                agent.load("load", a[step], k=k, signal=a.full)
                agent.mma(
                    "matrix", a[step], b[step], acc[0], k=k, start="keep" if step else "zero", wait=a.full
                )
            agent.drain("matrix")
            agent.store("store", acc[0])
            agent.drain("store")

        phase.each_tile(issue)

    result = run(build)
    assert np.array_equal(result.output, PRODUCT) and result.bytes_moved["sram"] == A.nbytes + B.nbytes


def test_rows_are_gathered_through_a_table():
    pages = RANDOM.permutation(8)

    def build(program):
        phase = program.phase("gemm", TileGrid((64, 32, 96), (32, 32)))
        slots = rings(phase)
        phase.each_tile(
            lambda tile: multiply(tile, *slots, 3, gather=Gather(pages[None], 8)).store("store", slots[2][0])
        )

    assert np.array_equal(run(build).output, PRODUCT.reshape(8, 8, 32)[pages].reshape(64, 32))


def test_a_function_of_ones_own_through_a_workspace_of_the_blocks_own():
    negate = Function("negate", lambda site, sums: -sums, passes=3)

    def build(program):
        scratch = program.tensor("scratch", "mn", "f32", per_block=(32, 32))
        phase = program.phase("gemm", TileGrid((64, 32, 96), (32, 32)))
        slots, back = rings(phase), phase.ring("back", "mn", "sram", (32, 32), dtype="f32")

        def issue(tile):
            agent = multiply(tile, *slots, 3)
            agent.store("store", slots[2][0], target=scratch, signal=back.full)
            agent.load("load", back[0], source=scratch, wait=back.full)
            agent.drain("load")
            agent.vector("vector", negate, [back[0]], slots[2][0])
            agent.drain("vector")
            agent.store("store", slots[2][0])

        phase.each_tile(issue)

    result = run(build)
    row = next(row for row in range(len(result.trace)) if result.trace.op(row).function is negate)
    assert not result.races and np.array_equal(result.output, -PRODUCT)
    assert result.trace.release[row] - result.trace.start[row] == 3 * 32


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda tile: tile.column("stpes"), "Did you mean 'steps'"),
        (lambda tile: tile.column("steps") > 1, "stands for all tiles at once"),
        (lambda tile: tile.k, "leaves k open"),
        (lambda tile: Semaphore("local")[tile.column("steps")], "scope='grid'"),
        (lambda tile: Semaphore("wide", scope="chip"), "Accepted: block, cluster, grid"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    def build(program):
        program.phase("gemm", WorkList([{"m": 32, "n": 32, "k": 96, "steps": 3}], open_axes="k")).each_tile(
            mistake
        )

    with pytest.raises(simgemm.SimgemmError, match=message):
        run(build)
