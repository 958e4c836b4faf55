"""The fixed cost of each op, from the arch's numbers and the op's geometry."""

from collections.abc import Hashable
from dataclasses import dataclass
from math import ceil, gcd, prod
from typing import NamedTuple

from simgemm.arch import Arch, Pipe
from simgemm.engine.edges import bytes_past_edge
from simgemm.engine.systolic import array_time
from simgemm.operators.operator import AXES
from simgemm.program import Op, Region, Tensor
from simgemm.program.tensors import Box
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import ceil_div

_EVERY_LEVEL = 1 << 20
_UNCACHED_THREAD_BYTES = 16


class SharedFetch(NamedTuple):
    """A miss brings in the runs of several steps along k, so only the first of those steps can miss."""

    steps: int = 1
    level: int = _EVERY_LEVEL
    hit_latency_cycles: float = 0


@dataclass(slots=True)
class Price:
    hold_cycles: float
    """How long it holds its pipe, if memory keeps up."""
    latency_cycles: float
    bytes: float = 0
    """What it delivers."""
    level_bytes: tuple[float, ...] = ()
    """What each level that it may reach would move if all of it got that far."""
    inside_bytes: float = 0
    """What it copies of its tensor, without padding."""
    queued_cycles: float | None = None
    """How much of its work may remain when its agent goes on; None for all."""
    array_macs: float = 0
    """On a systolic array, its multiply-adds with those of the cells that it leaves empty."""
    shared_fetch: SharedFetch = SharedFetch()  # noqa: RUF009 (it cannot change)
    outside_bytes: float = 0
    """What it asks for in whole runs past the matrix's edge. Those neither merge nor hit."""
    last_awaited_level: int = _EVERY_LEVEL
    """Levels past this one do their part after the op has ended."""
    scattered_runs: int = 0
    """Its rows, if threads take less than a line from each and come back for more only a step later."""


@dataclass(slots=True)
class Runs:
    """The contiguous pieces of one copy."""

    count: int
    length_bytes: int
    pitch_bytes: int

    @classmethod
    def of(cls, tensor: Tensor, size: Box) -> "Runs":
        extent = tensor.extent(size)
        if not min(extent):
            return cls(0, 0, 0)
        count, length, pitch = tensor.layout.runs(*extent)
        bits = tensor.format.bits
        return cls(count, ceil_div(length * bits, 8), pitch * bits // 8)

    def cut(self, max_bytes: int | None) -> "Runs":
        if max_bytes is None or self.length_bytes <= max_bytes:
            return self
        return Runs(self.count * ceil_div(self.length_bytes, max_bytes), max_bytes, self.pitch_bytes)

    def lines(self, line_bytes: int) -> float:
        """Lines touched, on average over the offsets at which a run can start."""
        step = gcd(self.pitch_bytes, line_bytes)
        if self.length_bytes and step % self.length_bytes == 0:
            return self.count
        return self.count * ((ceil_div(self.length_bytes, step) - 1) * step / line_bytes + 1)

    def misaligned_share(self, align_bytes: int, spacing_bytes: int) -> float:
        """The share of runs that start off this alignment, if neighbouring copies start so far apart."""
        step = gcd(self.pitch_bytes, align_bytes, spacing_bytes if spacing_bytes > align_bytes else 0)
        return 1 - step / align_bytes


def price_key(op: Op) -> Hashable:
    """All that a price depends on. Most ops differ from an earlier one only in place and semaphores."""
    slot = op.writes or op.reads[0]
    key = op.kind, op.pipe, op.size, slot.ring, slot.axes
    if op.region:
        how = op.multicast, op.served_by, op.adds, op.thread_bytes
        return key, op.inside, op.region.tensor, op.region.gather, how
    if op.kind == "mma":
        return key, op.inside, op.reads[0].ring, op.reads[0].axes, op.instruction, op.cycles
    return key, op.passes, *[(each.ring, each.axes) for each in op.reads]


def price_of(op: Op, arch: Arch) -> Price:
    pipe = arch.pipe(op.pipe)
    if op.region is not None:
        return _transfer(op, op.region, pipe, arch)
    assert op.writes is not None
    if op.kind == "mma":
        return _multiply(op, pipe, arch)
    if op.kind == "move":
        moved = prod(op.writes.extent(op.size)) * op.writes.ring.format.bytes
        return Price(pipe.overhead_cycles + moved / _copy_rate(op, pipe, arch), pipe.latency_cycles, moved)
    if pipe.elements_per_cycle is None:
        raise _unable(op, arch, "elements_per_cycle")
    elements = max(prod(slot.extent(op.size)) for slot in (*op.reads, op.writes))
    return Price(pipe.overhead_cycles + elements * op.passes / pipe.elements_per_cycle, pipe.latency_cycles)


def _multiply(op: Op, pipe: Pipe, arch: Arch) -> Price:
    operand = op.reads[0].ring.format
    if operand.name not in pipe.macs_per_cycle:
        raise _unable(op, arch, f"macs_per_cycle.{operand.name}")
    size = op.product_size(op.size)
    macs = max(prod(size), prod(op.instruction or size))
    cycles = macs / pipe.macs_per_cycle[operand.name]
    m, n, k = op.instruction or size
    instructions = macs / (m * n * k)
    latency, array_macs = pipe.latency_cycles_of.get(operand.name, pipe.latency_cycles), 0
    if pipe.array_rows:
        array = array_time(pipe, pipe.macs_per_cycle[operand.name], *size)
        cycles, array_macs = max(cycles, float(array.hold_cycles)), array.macs
        latency += array.latency_cycles
    if pipe.operand_bytes_per_cycle:
        assert op.writes is not None
        # A first operand that lies beside the sums, in registers, takes none of the buffer's bandwidth.
        fed = not op.reads[0].ring.buffer == op.writes.ring.buffer != op.reads[1].ring.buffer
        feeding = instructions * (m * fed + n) * k / pipe.operand_bytes_per_cycle
        if pipe.operand_fill_bytes_per_cycle:
            feeding += (size[0] * fed + size[1]) * size[2] / pipe.operand_fill_bytes_per_cycle
        cycles = max(cycles, feeding * operand.bytes)
    price = Price(pipe.overhead_cycles + cycles, latency, array_macs=array_macs)
    if op.cycles is not None:
        price.hold_cycles, price.latency_cycles = op.cycles, 0
    if pipe.queue_instructions:
        # Whatever lengthens the op keeps its instructions in the queue, and not the agent from issuing them.
        added = max((op.cycles or 0) - cycles, 0)
        price.queued_cycles = pipe.queue_instructions * cycles / instructions + added
    return price


def _transfer(op: Op, region: Region, pipe: Pipe, arch: Arch) -> Price:
    tensor = region.tensor
    runs = Runs.of(tensor, op.size if tensor.per_block else op.inside)
    if region.gather and runs.count == 1:
        # Rows that would have been one run lie in pages apart.
        runs = runs.cut(ceil(region.gather.page_rows * tensor.shape[1] * tensor.format.bytes))
    inside_bytes = runs.count * runs.length_bytes
    # A load fills its slot's padding too, but a store drops it.
    moved = max(inside_bytes, ceil(prod(tensor.extent(op.size)) * tensor.format.bytes) if op.writes else 0)
    requests = runs.cut(pipe.max_run_bytes)
    outside_bytes = bytes_past_edge(op) if moved > inside_bytes else 0
    # A thread's narrower accesses pass through its core's cache, which asks for aligned pieces.
    may_straddle = pipe.align_bytes > 1 and not 0 < (op.thread_bytes or 0) < _UNCACHED_THREAD_BYTES
    misaligned = runs.misaligned_share(pipe.align_bytes, _spacing_bytes(op, tensor)) if may_straddle else 0
    # Each core of a multicast asks for its own part, and receives all of it.
    asked_share = 1 / op.multicast
    streaming = max(
        moved / _copy_rate(op, pipe, arch),
        asked_share * requests.lines(pipe.line_bytes) * pipe.cycles_per_line,
        inside_bytes / op.thread_bytes * pipe.cycles_per_access if op.thread_bytes else 0,
    )
    cycles = (
        pipe.overhead_cycles
        + streaming * (1 + misaligned * pipe.misaligned_slowdown)
        + asked_share * requests.count * (pipe.cycles_per_run + misaligned * pipe.misaligned_cycles_per_run)
        + outside_bytes / pipe.line_bytes * pipe.outside_cycles_per_line
    )
    levels = list(arch.memory.values())
    latency = pipe.latency_cycles
    if op.served_by:
        if op.served_by not in arch.memory:
            raise unknown("memory level", op.served_by, arch.memory, f"on {arch.name}")
        levels = levels[: list(arch.memory).index(op.served_by) + 1]
        if op.writes:
            cycles *= 1 + sum(level.miss_slowdown for level in levels[:-1])
        if op.writes or not pipe.posts_writes:
            latency += sum(level.latency_cycles for level in levels)
    level_bytes = [
        (requests.lines(level.line_bytes) + requests.count * misaligned * level.misaligned_lines_per_run)
        * level.line_bytes
        for level in levels
    ]
    price = Price(cycles, latency, moved, tuple(level_bytes), inside_bytes)
    price.outside_bytes = outside_bytes * asked_share
    if op.thread_bytes and _runs_along_k(tensor) and runs.length_bytes < pipe.line_bytes:
        price.scattered_runs = runs.count
    # A thread's miss brings in only the sectors that it asked for.
    if op.writes and runs.count and not (op.served_by or op.thread_bytes) and _runs_along_k(tensor):
        for depth, level in enumerate(levels):
            if (steps := level.fetch_bytes // ceil(op.size[AXES.index("k")] * tensor.format.bytes)) > 1:
                hit_latency = sum(nearer.latency_cycles for nearer in levels[: depth + 1])
                price.shared_fetch = SharedFetch(steps, depth, hit_latency)
    if not op.writes and pipe.posts_writes:
        caches = [depth for depth, level in enumerate(levels) if level.capacity_bytes]
        price.last_awaited_level = caches[0] if caches else len(levels)
    return price


def _runs_along_k(tensor: Tensor) -> bool:
    return (
        "k" in tensor.axes and tensor.groups == (1, 1) and tensor.layout.stride[tensor.axes.index("k")] == 1
    )


def _spacing_bytes(op: Op, tensor: Tensor) -> int:
    """How far apart the runs of neighbouring copies start: the length of a whole slot's runs."""
    count, length, _ = tensor.layout.runs(*(op.writes or op.reads[0]).ring.shape)
    return length * tensor.format.bits // 8 if count > 1 else 0


def _copy_rate(op: Op, pipe: Pipe, arch: Arch) -> float:
    name = op.writes.ring.buffer if op.writes else ""
    if name in arch.buffers and name not in pipe.bytes_per_cycle_to:
        name = arch.buffers[name].same_as or name
    rate = pipe.bytes_per_cycle_to.get(name, pipe.bytes_per_cycle)
    if rate is None:
        raise _unable(op, arch, "bytes_per_cycle")
    return rate


def _unable(op: Op, arch: Arch, key: str) -> SimgemmError:
    return SimgemmError(f"The pipe {op.pipe} of {arch.name} cannot run {op.label!r}: it has no {key}.")
