"""What a block's threads issue for one tile."""

from functools import partial

from simgemm.kernels.mthreads.two_stage.params import NAME, TwoStageParams
from simgemm.kernels.mthreads.two_stage.readers import Readers
from simgemm.kernels.shared.loops import walk
from simgemm.kernels.shared.orders import transposed
from simgemm.kernels.shared.register_epilogue import RegisterEpilogue
from simgemm.kernels.shared.split_k import split_grid
from simgemm.numerics.formats import FORMATS
from simgemm.program import Program, Tile
from simgemm.program.index import Position
from simgemm.program.work import row_major


class Schedule:
    """A K tile's k-blocks are two ops: all but the last, which read the shared buffer as they go, and the
    last, whose fragments are in registers while the buffer is refilled."""

    def __init__(self, program: Program, params: TwoStageParams, readers: Readers) -> None:
        problem, arch = program.problem, program.arch
        self.params, self.readers = params, readers
        self.cost = partial(arch.kernel_cost, NAME)
        self.load, self.move = arch.pipe_for("load"), arch.pipe_for("move")
        self.matrix = arch.matrix_pipe(problem.dtype)
        m, n, k = params.tile_m, params.tile_n, params.tile_k
        stage_bytes = (m + n) * k * problem.element_bytes
        accesses = (m + n) * k / params.alignment / max(1, self.cost("warp_threads"))
        self.load_cycles = accesses * self.cost("warp_access_cycles")

        threads = readers.number * (1 if readers.simt else self.cost("warp_threads"))
        # The fragments of two k-blocks take at most two more stages' worth.
        register_bytes = int(
            FORMATS[problem.acc_dtype].bytes * m * n
            + 3 * stage_bytes
            + 4 * threads * self.cost("other_registers")
        )
        room = arch.capacity_bytes("registers")
        strips_bytes = 2 * m * n if problem.beta else 0
        resident = int(
            min(
                room // (register_bytes + strips_bytes),
                arch.capacity_bytes("smem") // stage_bytes,
                self.cost("max_resident_blocks"),
            )
        )
        resident = max(1, resident)
        work = split_grid(program, (m, n, k), transposed(row_major))
        phase = program.phase("gemm", work, blocks=work.count, resident=resident, dynamic=True)
        depth = readers.k
        self.prefetched = [
            phase.ring("prefetched A", "a", "registers", (m, k)),
            phase.ring("prefetched B", "b", "registers", (k, n)),
        ]
        self.shared = [phase.ring("A", "a", "smem", (m, k)), phase.ring("B", "b", "smem", (k, n))]
        self.fragments = [
            phase.ring("fragments of A", "a", "registers", (m, depth), 2),
            phase.ring("fragments of B", "b", "registers", (depth, n), 2),
        ]
        self.acc = phase.ring("sum", "d", "registers", (m, n), dtype=problem.acc_dtype)
        program.check_capacity()  # before the epilogue cuts a tile of any size into strips
        self.epilogue = RegisterEpilogue(
            phase,
            self.acc,
            passes=self.cost("convert_passes"),
            spare_register_bytes=room // resident - register_bytes,
        )
        phase.each_tile(self.issue)

    def issue(self, tile: Tile) -> None:
        params, cost, threads = self.params, self.cost, tile.agent("threads")
        m, n, depth = (0, params.tile_m), (0, params.tile_n), self.readers.k
        head = params.tile_k - depth
        instruction = (self.readers.m, self.readers.n, depth)
        # The short K tile comes first, behind leading zeros.
        shift = -tile.k % params.tile_k

        def prefetch(start: Position) -> None:
            threads.spend(self.load_cycles)
            for ring in self.prefetched:
                threads.load(self.load, ring[0], m=m, n=n, k=(start, params.tile_k))

        def refill(start: Position) -> None:
            threads.drain(self.load)
            for source, ring in zip(self.prefetched, self.shared, strict=True):
                threads.move(self.move, source[0], ring[0], m=m, n=n, k=(start, params.tile_k))
            threads.drain(self.move)
            threads.spend(cost("barrier_cycles"))

        def step(index: Position, is_first: bool, is_last: bool) -> None:
            start = index * params.tile_k - shift
            a, b = self.shared[0][0], self.shared[1][0]
            fragments = [ring[index] for ring in self.fragments]
            if not is_last:
                prefetch(start + params.tile_k)
            if head:
                threads.mma(
                    self.matrix,
                    a,
                    b,
                    self.acc[0],
                    m=m,
                    n=n,
                    k=(start, head),
                    start="zero" if is_first else "keep",
                    instruction=instruction,
                )
            for source, fragment in zip((a.at(0, head), b.at(head, 0)), fragments, strict=True):
                threads.move(self.move, source, fragment, m=m, n=n, k=(start + head, depth))
            threads.drain(self.matrix)
            threads.drain(self.move)
            if not is_last:
                threads.spend(cost("barrier_cycles"))
                refill(start + params.tile_k)
            threads.mma(
                self.matrix,
                fragments[0],
                fragments[1],
                self.acc[0],
                m=m,
                n=n,
                k=(start + head, depth),
                start="zero" if is_first and not head else "keep",
                instruction=instruction,
            )

        threads.spend(cost("block_start_cycles"))
        prefetch(-shift)
        refill(-shift)
        for index, _, is_first, is_last in walk(
            tile, tile.k, params.tile_k, first_apart=True, last_apart=True
        ):
            step(index, is_first, is_last)
        threads.drain(self.matrix)
        self.epilogue.issue(threads)
