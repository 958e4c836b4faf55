"""What becomes of a tile's sums once they are in L0C."""

from simgemm.kernels.ascend.cube import family
from simgemm.kernels.ascend.cube.tile_table import Role, TileTable, Variant
from simgemm.kernels.ascend.cube.vector_cores import VectorCores
from simgemm.kernels.ascend.cube.vector_pass import Sums, VectorPass, epilogue_steps
from simgemm.program import Phase, Ring, Semaphore, Tensor, Tile


class Outlet:
    """FixPipe stores them, or hands them to the vector cores. Parts of k go to `partial`.

    With `all_parts`, every tile is a part, and a later phase finishes them.
    """

    def __init__(
        self, params: family.CubeParams, vectors: VectorCores, partial: Tensor | None, all_parts: bool
    ) -> None:
        self.vectors, self._params, self._partial, self._all_parts = vectors, params, partial, all_parts
        self._route = "fixpipe" if all_parts else params.output_route

    def reserve(self, phase: Phase, l0c: Ring, l0c_full: Semaphore, l0c_free: Semaphore) -> None:
        self._l0c, self._l0c_full, self._l0c_free = l0c, l0c_full, l0c_free
        program, vectors, work = phase.program, self.vectors, phase.work
        self._problem = problem = program.problem
        roles = {each.role for each in work.variants} if isinstance(work, TileTable) else set()
        narrow = (
            family.adds_in_output_type(problem) and self._route == "global" and Role.REDUCTION not in roles
        )
        dtype = problem.out_dtype if narrow else problem.acc_dtype
        self._free: list[Semaphore] = []
        self._full = vectors.flags("sums ready")
        if self._route == "ub":
            dtype = (
                dtype if epilogue_steps(problem, vectors) or Role.REDUCTION in roles else problem.out_dtype
            )
            shape = (vectors.shares(l0c.shape[0])[0][1], l0c.shape[1])
            self._held = [
                phase.ring(f"tile {core.number}", "d", core.ub, shape, dtype=dtype) for core in vectors.cores
            ]
            self._free = vectors.flags("sums taken", 1, "slot")
        elif self._route == "global" and (stages := self._params.workspace_stages):
            self._workspace = program.tensor("sums", "mn", dtype, planes=stages, per_block=l0c.shape)
            self._free = vectors.flags("sums taken", stages, "slot")
        elif self._route == "global":
            self._workspace = program.tensor("sums", "mn", dtype)
        if self._route != "fixpipe" or roles & {Role.REDUCTION, Role.EMPTY}:
            steps = epilogue_steps(problem, vectors)
            self._pass = VectorPass(phase, vectors, l0c.shape[1], dtype, steps, program.output)
        if isinstance(work, TileTable) and Role.REDUCTION in roles:
            self._reductions = sum(
                tiles
                for shape, tiles in phase.census.items()
                if work.variants[shape.variant].role == Role.REDUCTION
            )
        latency = program.arch.cross_core_flag_cycles
        self._stored = Semaphore("part stored", 0, "peer", scope="grid", latency_cycles=latency)
        self._released = Semaphore("all parts stored", 0, "peer", scope="grid", latency_cycles=latency)

    def issue(self, tile: Tile, variant: Variant) -> None:
        if variant.role == Role.EMPTY:
            self._pass.clear(tile)
        elif variant.role == Role.REDUCTION:
            self._reduce(tile, variant)
        elif self._all_parts or variant.role == Role.PART:
            signal = [self._l0c_free] + [self._stored] * (not self._all_parts)
            tile.agent("scalar").store(
                "fixpipe",
                self._l0c[0],
                target=self._partial,
                add=variant.role == Role.ADDED_PART,
                wait=self._l0c_full,
                signal=signal,
            )
        elif self._route == "fixpipe":
            relu = "relu" if self._problem.activation == "relu" else None
            tile.agent("scalar").store(
                "fixpipe", self._l0c[0], applying=relu, wait=self._l0c_full, signal=self._l0c_free
            )
        elif self._route == "ub":
            self._through_ub(tile)
        else:
            self._through_global_memory(tile)

    def _through_global_memory(self, tile: Tile) -> None:
        scalar, plane = tile.agent("scalar"), tile.column("sums_before") if self._free else 0
        scalar.wait(*self._free)
        signal = [self._l0c_free, *self._full]
        scalar.store(
            "fixpipe", self._l0c[0], target=self._workspace, plane=plane, wait=self._l0c_full, signal=signal
        )
        self._pass.issue(tile, Sums(self._workspace, plane), self._full, self._free)

    def _through_ub(self, tile: Tile) -> None:
        scalar, shares = tile.agent("scalar"), self.vectors.shares(tile.m)
        scalar.wait(*self._free)
        moves = [(ring, share) for ring, share in zip(self._held, shares, strict=True) if share[1]]
        for at, (ring, share) in enumerate(moves, 1):
            wait = [self._l0c_full] if at == 1 else []
            signal = [self._l0c_free, *self._full] if at == len(moves) else []
            scalar.move("fixpipe", self._l0c[0].at(share[0], 0), ring[0], m=share, wait=wait, signal=signal)
        self._pass.issue(tile, Sums(held=self._held), self._full, self._free)

    def _reduce(self, tile: Tile, variant: Variant) -> None:
        """The barrier of all vector cores is one of them, which counts the parts and then tells the rest."""
        cores = self.vectors.cores
        if variant.awaited_parts:
            agent = cores[0].agent(tile)
            with tile.loop(variant.awaited_parts):
                agent.wait(self._stored)
            with tile.loop(self._reductions * len(cores)):
                agent.signal(self._released)
        self._pass.issue(tile, Sums(self._partial, planes=variant.parts), [self._released] * len(cores))
