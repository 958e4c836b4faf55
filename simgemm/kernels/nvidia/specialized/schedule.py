"""What the producer and the consumer groups issue for one tile."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

from simgemm.kernels.nvidia.specialized.chip import Chip, Share
from simgemm.kernels.nvidia.specialized.groups import GroupGrid, add_group_table, has_group_table
from simgemm.kernels.nvidia.specialized.orders import ClusterGrid
from simgemm.kernels.nvidia.specialized.params import SpecializedParams
from simgemm.kernels.nvidia.specialized.stream_k import FIRST, MIDDLE, ONE_STEP, FixUp, StreamGrid, partition
from simgemm.kernels.nvidia.specialized.tiling import accumulator_copies, stage_bytes, turned_operands
from simgemm.kernels.nvidia.specialized.weights import WIDE_SLOTS, Widener, pack_weights
from simgemm.kernels.shared.alignment import access_bytes
from simgemm.kernels.shared.dequantizing import cut_at_group
from simgemm.kernels.shared.loops import first_rest_last
from simgemm.kernels.shared.register_epilogue import RegisterEpilogue
from simgemm.kernels.shared.split_k import equal_k_parts, k_parts, output_of_splits, sums_dtype
from simgemm.numerics.activations import ACTIVATIONS
from simgemm.numerics.formats import FORMATS
from simgemm.operators.grouped import Grouped
from simgemm.program import Agent, Phase, Program, Ring, Semaphore, Slot, Tile
from simgemm.program.index import Index, Position
from simgemm.support.integers import ceil_div

_WARP_THREADS = 32


@dataclass
class _Consumer:
    name: str
    m: tuple[int, int]
    n: tuple[int, int]
    acc: Ring
    partial: Ring | None
    full: Semaphore
    free: Semaphore
    turn: Semaphore
    next_turn: Semaphore
    epilogue: RegisterEpilogue
    fix_up: FixUp | None
    widener: Widener | None


class Schedule:
    """In ping-pong, the two groups' main loops never overlap, nor do their epilogues. So the agents there
    are the two roles, which the groups exchange at every tile, and the accumulator has a slot for each."""

    def __init__(
        self, program: Program, params: SpecializedParams, chip: Chip, share: Share, stages: int
    ) -> None:
        problem, arch = program.problem, program.arch
        self.problem, self.params, self.chip, self.share, self.stages = problem, params, chip, share, stages
        self.load, self.vector = arch.pipe_for("load"), arch.pipe_for("vector")
        self.matrix = arch.matrix_pipe(problem.dtype)
        self.group_k = problem.scaled_k or problem.promote_k
        self.instruction = (share.instruction_m, share.instruction_n, chip.instruction_k(params.tile_k))
        self.register_bytes = (
            (share.m * share.n * chip.accumulator_bytes * accumulator_copies(problem, params.scaling_order))
            + chip.count("other_register_bytes")
            + int(WIDE_SLOTS * params.tile_k * share.n * problem.element_bytes) * problem.widens_b
        ) * params.consumers

        if problem.widens_b:
            pack_weights(program, params)
        if has_group_table(chip):
            add_group_table(program, chip)
        self.phase = self._add_phase(program)
        self.streams = isinstance(self.phase.work, StreamGrid)
        self.a = self.phase.ring("A", "a", "smem", (params.tile_m, params.tile_k), stages)
        self.b = self.phase.ring("B", "b", "smem", (params.tile_k, params.tile_n), stages)
        # One slot more than the stages: a group's scales are still read after its last stage is released.
        whole = (params.tile_m, params.tile_n, params.tile_k)
        self.scales = [
            self.phase.ring(name, name, "smem", program.tensors[name].extent(whole), stages + 1)
            for name in ("scale_a", "scale_b")
            if problem.scaled_k
        ]
        self.weight_scales = None
        if problem.is_weight_only and (scales := program.tensors.get("scale_b")):
            self.weight_scales = self.phase.ring("scale_b", "scale_b", "smem", scales.extent(whole), stages)
        self.consumers = self._make_consumers()
        self.phase.each_tile(self.issue)

    def _add_phase(self, program: Program) -> Phase:
        params, step_k = self.params, self.group_k or self.params.tile_k
        grid: ClusterGrid | GroupGrid
        if isinstance(self.problem, Grouped):
            grid = GroupGrid(self.problem, params, step_k)
        else:
            parts = (equal_k_parts if params.tile_order == "bands" else k_parts)(program, step_k)
            output_of_splits(program, len(parts))
            grid = ClusterGrid(self.problem, params, parts)
        size = grid.cluster_size
        cores = self.chip.usable_cores(size)
        grid.blocks = cores if params.persistent else grid.count
        if not params.persistent:
            resident = self._resident_blocks()
            return program.phase(
                "gemm",
                grid,
                cores=cores,
                blocks=grid.count,
                resident=resident,
                dynamic=True,
                cluster=size,
                launches=True,
            )
        steps = ceil_div(self.problem.k, step_k)
        if (
            params.stream_k
            and isinstance(grid, ClusterGrid)
            and (runs := partition(grid.count // size, steps, cores // size, grid.clusters_along_raster))
        ):
            work = StreamGrid(grid, runs, cores, step_k)
            return program.phase("gemm", work, cores=work.blocks, cluster=size)
        return program.phase("gemm", grid, cores=cores, cluster=size, launches=True)

    def _resident_blocks(self) -> int:
        chip, params = self.chip, self.params
        smem = self.stages * stage_bytes(self.problem, params.tile_m, params.tile_n, params.tile_k)
        smem += chip.count("reserved_smem_bytes") + self._staging_bytes
        smem += 4 * (params.tile_m + params.tile_n) * (self.stages + 1) * bool(self.problem.scaled_k)
        registers = self.register_bytes + chip.count("other_register_bytes")
        if self.problem.beta:
            registers += params.tile_m * params.tile_n * chip.accumulator_bytes
        room = (chip.arch.capacity_bytes("smem") // smem, chip.arch.capacity_bytes("registers") // registers)
        return max(1, min(room))

    @cached_property
    def _cycles_with_transposing(self) -> float | None:
        """Turning a K tile in shared memory takes the bandwidth that feeds the matrix unit."""
        problem, params = self.problem, self.params
        sides = sum(
            params.tile_m if operand == "a" else params.tile_n for operand in turned_operands(problem)
        )
        if not (sides and self.chip.count("transposed_bytes_per_cycle")):
            return None
        turned_bytes = sides * params.tile_k * problem.element_bytes / params.groups_on_a_tile()
        rate = self.chip.arch.pipes[self.matrix].macs_per_cycle[problem.dtype]
        multiplying = self.share.m * self.share.n * params.tile_k / rate
        return multiplying + turned_bytes / self.chip.cost("transposed_bytes_per_cycle")

    @cached_property
    def _epilogue_cycles(self) -> float:
        """Groups that share a tile wait for each other, and a product of 8-bit floats fetches its scales."""
        cycles, extra = self.chip.cost("epilogue_cycles"), self.chip.table.get
        cycles += extra("shared_epilogue_cycles", 0) * (len(self.consumers) > 1)
        is_fp8 = (operand := FORMATS[self.problem.dtype]).bits == 8 and not operand.is_integer
        return cycles + extra("fp8_epilogue_cycles", 0) * is_fp8

    @property
    def _staging_bytes(self) -> int:
        return self.chip.count("staging_bytes") if self.params.epilogue == "staged" else 0

    def _make_consumers(self) -> list[_Consumer]:
        params, share, phase, chip = self.params, self.share, self.phase, self.chip
        corners = list(product(range(0, params.tile_m, share.m), range(0, params.tile_n, share.n)))
        names = ["consumer"] if len(corners) == 1 else [f"consumer {at}" for at in range(len(corners))]
        turns = [Semaphore(f"turn of {name}", int(at == 0)) for at, name in enumerate(names)]
        spare_bytes = chip.arch.capacity_bytes("registers") // phase.resident - self.register_bytes
        shape, dtype, slots = (share.m, share.n), self.problem.acc_dtype, params.consumers // len(corners)
        slowdown = chip.table.get("activation_slowdown", 1)
        activation_passes = (slowdown - 1) * ACTIVATIONS[self.problem.activation].passes
        consumers = []
        for at, (name, corner) in enumerate(zip(names, corners, strict=True)):
            acc = phase.ring(f"{name}'s sum", "d", "registers", shape, slots, dtype=sums_dtype(self.problem))
            partial = None
            if accumulator_copies(self.problem, params.scaling_order) > 1:
                partial = phase.ring(f"{name}'s partial sum", "d", "registers", shape, slots, dtype=dtype)
            fix_up = FixUp(phase, acc, corner, params.deterministic) if self.streams else None
            epilogue = RegisterEpilogue(
                phase,
                acc,
                corner,
                passes=chip.cost("convert_passes") + activation_passes,
                spare_register_bytes=spare_bytes // len(corners) - (fix_up.register_bytes if fix_up else 0),
                staging_bytes=self._staging_bytes // len(corners),
                tile=(params.tile_m, params.tile_n),
            )
            # A stage is written by every block of the cluster, so all must have filled it, and freed it.
            full = Semaphore(f"stage full for {name}", 0, "data", scope="cluster", barrier=True)
            free = Semaphore(f"stage released by {name}", self.stages, "slot", scope="cluster", barrier=True)
            m, n = (corner[0], share.m), (corner[1], share.n)
            next_turn = turns[(at + 1) % len(turns)]
            widener = (
                Widener(phase, chip, name, self.b, self.weight_scales, n) if self.problem.widens_b else None
            )
            consumers.append(
                _Consumer(
                    name, m, n, acc, partial, full, free, turns[at], next_turn, epilogue, fix_up, widener
                )
            )
        return consumers

    def issue(self, tile: Tile) -> None:
        params, cost = self.params, self.chip.cost
        with tile.loop(tile.column("first")):
            setup = cost("block_start_cycles") + self.stages * cost("stage_setup_cycles")
            if self.problem.l2 == "cold":
                # Its code and its descriptors come from main memory too.
                setup += self.chip.table.get("cold_start_cycles", 0)
            if params.cluster_m * params.cluster_n > 1:
                setup += cost("cluster_sync_cycles")
            if has_group_table(self.chip):
                setup += cost("group_start_cycles")
            tile.agent("producer").spend(setup)
        if has_group_table(self.chip):
            with tile.loop(tile.column("switches")):
                tile.agent("producer").spend(cost("group_switch_cycles"))
        tile.agent("producer").spend(cost("tile_cycles"))
        for consumer in self.consumers:
            tile.agent(consumer.name).spend(cost("tile_cycles"))
            tile.agent(consumer.name).wait(consumer.acc.free)
        if not self.phase.work.open_axes:
            steps: Position = ceil_div(tile.k, self.group_k or params.tile_k)
        else:
            steps = 1 if tile.variant == ONE_STEP else tile.column("steps")
        if self.group_k:
            self._sum_in_groups(tile, self.group_k, steps - 1)
        else:
            self._multiply(tile, 0, steps, True, None)
        for consumer in self.consumers:
            agent = tile.agent("consumer in epilogue" if params.schedule == "ping-pong" else consumer.name)
            agent.wait(consumer.acc.full)
            if consumer.fix_up:
                consumer.fix_up.issue(tile, agent)
            if tile.variant not in (FIRST, MIDDLE):
                agent.spend(self._epilogue_cycles)
                if has_group_table(self.chip):
                    with tile.loop(tile.column("switches")):
                        agent.spend(cost("group_store_switch_cycles"))
                consumer.epilogue.issue(agent)
            agent.signal(consumer.acc.free)

    def _sum_in_groups(self, tile: Tile, group_k: int, last: Position) -> None:
        """Each K group is summed by the matrix unit, and joins the rest on the vector pipe."""
        steps = group_k // self.params.tile_k
        rescales = self.consumers[0].partial is None

        def group(number: Position, own_steps: int, is_first: bool) -> None:
            self._multiply(tile, number * steps, own_steps, is_first or not rescales, number)
            for consumer in self.consumers:
                agent = tile.agent(consumer.name)
                agent.drain(self.matrix)
                agent.spend(self.chip.table.get("scale_read_cycles" if self.scales else "promote_cycles", 0))
                if consumer.partial and self.scales:
                    order = self.params.scaling_order
                    self._on_vector(agent, consumer, f"add scaled, {order}", [number])
                elif consumer.partial:
                    self._on_vector(agent, consumer, "add", [])

        for consumer in self.consumers:
            if not rescales:
                agent = tile.agent(consumer.name)
                agent.vector(self.vector, "zero", [], consumer.acc[0], m=consumer.m, n=consumer.n)
        is_alone = not isinstance(last, Index) and last == 0
        peeled = int(rescales and not is_alone)
        if peeled:
            group(0, steps, True)
        with tile.loop(last - peeled) as before:
            group(before + peeled, steps, False)
        rest = group_k if self.phase.work.open_axes else (tile.k - 1) % group_k + 1
        group(last, ceil_div(rest, self.params.tile_k), is_alone)
        for consumer in self.consumers:
            if rescales:
                self._on_vector(tile.agent(consumer.name), consumer, "scale", [last])
            tile.agent(consumer.name).signal(consumer.acc.full)

    def _on_vector(self, agent: Agent, consumer: _Consumer, function: str, groups: list[Position]) -> None:
        """Update the accumulator from its partial sum, if it has one, and the scales of these K groups."""
        group_m, group_n = self.problem.scale_group_m or 1, self.problem.scale_group_n or 1
        for m, n in product(cut_at_group(consumer.m, group_m), cut_at_group(consumer.n, group_n)):
            corner = (m[0] - consumer.m[0], n[0] - consumer.n[0])
            reads: list[Slot] = [ring[0].at(*corner) for ring in (consumer.acc, consumer.partial) if ring]
            for group in groups:
                reads += [
                    self.scales[0][group].at(m[0] // group_m, 0),
                    self.scales[1][group].at(0, n[0] // group_n),
                ]
            # With a scale for each row and each column, every element has its own product of the two.
            passes = 2 if function == "add scaled, product" and group_m == group_n == 1 else None
            agent.vector(self.vector, function, reads, reads[0], m=m, n=n, k=(0, 1), passes=passes)
        agent.drain(self.vector)

    def _multiply(
        self, tile: Tile, first: Position, steps: Position, from_zero: bool, group: Position | None
    ) -> None:
        """A run of K tiles that the matrix unit sums without a break."""
        for at, _, is_first, is_last in first_rest_last(tile, steps):
            index = first + at
            self._produce(tile.agent("producer"), index, group if is_first else None)
            for consumer in self.consumers:
                agent = tile.agent(consumer.name)
                agent.wait(consumer.full)
                if is_first and not from_zero and group is not None:
                    self._on_vector(agent, consumer, "rescale", [group - 1, group])
                self._consume(agent, consumer, index, is_first, is_last, from_zero)

    def _produce(self, producer: Agent, index: Position, group: Position | None) -> None:
        params, cost = self.params, self.chip.cost
        k = (index * params.tile_k, params.tile_k)
        m, n = (0, params.tile_m), (0, params.tile_n)
        cycles = cost("load_cycles")
        if params.loads == "threads":
            for ring in (self.a, self.b):
                accesses = ring.slot_bytes / access_bytes(self.problem, ring.holds.name) / _WARP_THREADS
                cycles += accesses * cost("warp_copy_cycles")
        producer.wait(*(consumer.free for consumer in self.consumers))
        producer.spend(cycles)
        for ring in self.scales if group is not None else ():
            assert group is not None
            producer.load(self.load, ring[group], m=m, n=n, k=k)
        if self.weight_scales:
            producer.load(self.load, self.weight_scales[index], m=m, n=n, k=k)
        producer.load(self.load, self.a[index], m=m, k=k, multicast=params.cluster_n)
        # A pipe's ops end in order, so the last one's signal stands for the whole stage.
        full = [consumer.full for consumer in self.consumers]
        producer.load(self.load, self.b[index], n=n, k=k, multicast=params.cluster_m, signal=full)

    def _consume(
        self,
        agent: Agent,
        consumer: _Consumer,
        index: Position,
        is_first: bool,
        is_last: bool,
        from_zero: bool,
    ) -> None:
        params, cost = self.params, self.chip.cost
        in_turn = params.schedule == "in-turn"
        takes_turns = in_turn and len(self.consumers) > 1
        signals = [consumer.free] if in_turn or is_last else []
        if is_last and not self.group_k:
            signals.append(consumer.acc.full)
        agent.spend(cost("step_cycles"))
        b = self.b[index].at(0, consumer.n[0])
        if consumer.widener:
            b = consumer.widener.issue(agent, index)
            signals.append(b.ring.free)
        if takes_turns:
            agent.wait(consumer.turn)
        agent.mma(
            self.matrix,
            self.a[index].at(consumer.m[0], 0),
            b,
            (consumer.partial or consumer.acc)[0],
            m=consumer.m,
            n=consumer.n,
            k=(index * params.tile_k, params.tile_k),
            start="zero" if is_first and from_zero else "keep",
            signal=signals,
            instruction=self.instruction,
            cycles=self._cycles_with_transposing,
        )
        instructions = self.share.m * self.share.n * params.tile_k // prod(self.instruction)
        agent.spend(instructions * cost("mma_issue_cycles"))
        if takes_turns:
            agent.signal(consumer.next_turn)
        if in_turn:
            agent.drain(self.matrix)
        elif not is_first:
            agent.drain(self.matrix, 1)
            agent.signal(consumer.free)
