"""The fixed cost of each op, from the arch's numbers and the op's geometry."""

import sys
from dataclasses import dataclass
from math import ceil, gcd, prod
from typing import NamedTuple

from simgemm.arch import Arch, Pipe
from simgemm.program import Op, Tensor
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import ceil_div


class SharedFetch(NamedTuple):
    """A miss brings in the runs of several steps along k, so only the first of those steps can miss."""

    steps: int
    level: int
    hit_latency_cycles: float


@dataclass(slots=True)
class Price:
    hold_cycles: float
    """How long it holds its pipe, if memory keeps up."""
    latency_cycles: float
    bytes: float = 0
    """What it delivers."""
    level_bytes: tuple[float, ...] = ()
    """What each level would move if all of it got that far."""
    queued_cycles: float | None = None
    """How much of its work may remain when its agent goes on; None for all."""
    padding_share: float = 0
    shared_fetch: SharedFetch | None = None
    last_awaited_level: int = sys.maxsize
    """Levels past this one do their part after the op has ended."""


@dataclass(slots=True)
class Runs:
    """The contiguous pieces of one copy."""

    count: int
    length_bytes: int
    pitch_bytes: int

    @classmethod
    def of(cls, tensor: Tensor, size: tuple[int, int, int]) -> "Runs":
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


def price_of(op: Op, arch: Arch) -> Price:
    pipe = arch.pipe(op.pipe)
    if op.tensor is not None:
        return _transfer(op, op.tensor, pipe, arch)
    assert op.writes is not None
    if op.kind == "mma":
        return _multiply(op, pipe, arch)
    ring = op.writes.ring
    elements = prod(ring.holds.extent(op.size))
    if op.kind == "move":
        moved = elements * ring.format.bytes
        return Price(pipe.overhead_cycles + moved / _copy_rate(op, pipe, arch), pipe.latency_cycles, moved)
    if pipe.elements_per_cycle is None:
        raise _unable(op, arch, "elements_per_cycle")
    return Price(pipe.overhead_cycles + elements * op.passes / pipe.elements_per_cycle, pipe.latency_cycles)


def _multiply(op: Op, pipe: Pipe, arch: Arch) -> Price:
    operand = op.reads[0].ring.format
    if operand.name not in pipe.macs_per_cycle:
        raise _unable(op, arch, f"macs_per_cycle.{operand.name}")
    macs = max(prod(op.size), prod(op.instruction or op.size))
    cycles = macs / pipe.macs_per_cycle[operand.name]
    m, n, k = op.instruction or op.size
    instructions = macs / (m * n * k)
    if pipe.operand_bytes_per_cycle:
        feeding = instructions * (m + n) * k / pipe.operand_bytes_per_cycle
        if pipe.operand_fill_bytes_per_cycle:
            feeding += (op.size[0] + op.size[1]) * op.size[2] / pipe.operand_fill_bytes_per_cycle
        cycles = max(cycles, feeding * operand.bytes)
    price = Price(
        pipe.overhead_cycles + cycles, pipe.latency_cycles_of.get(operand.name, pipe.latency_cycles)
    )
    price.padding_share = 1 - prod(op.inside) / macs
    if pipe.queue_instructions:
        price.queued_cycles = pipe.queue_instructions * cycles / instructions
    return price


def _transfer(op: Op, tensor: Tensor, pipe: Pipe, arch: Arch) -> Price:
    runs = Runs.of(tensor, op.inside)
    inside_bytes = runs.count * runs.length_bytes
    # A load fills its slot's padding too, but a store drops it.
    moved = max(inside_bytes, ceil(prod(tensor.extent(op.size)) * tensor.format.bytes) if op.writes else 0)
    requests = runs.cut(pipe.max_run_bytes)
    outside_bytes = _outside_bytes(op, tensor, requests, pipe.max_run_bytes) if moved > inside_bytes else 0
    misaligned = runs.misaligned_share(pipe.align_bytes, _spacing_bytes(op, tensor))
    # Each core of a multicast asks for its own part, and receives all of it.
    asked_share = 1 / op.multicast
    streaming = max(
        moved / _copy_rate(op, pipe, arch),
        asked_share * requests.lines(pipe.line_bytes) * pipe.cycles_per_line,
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
        if op.writes or not pipe.posts_writes:
            latency += sum(level.latency_cycles for level in levels)
    level_bytes = [
        (requests.lines(level.line_bytes) + requests.count * misaligned * level.misaligned_lines_per_run)
        * level.line_bytes
        + outside_bytes * level.outside_slowdown
        for level in levels
    ]
    price = Price(cycles, latency, moved, (*level_bytes, *[0.0] * (len(arch.memory) - len(levels))))
    if op.writes and runs.count and not op.served_by and _runs_along_k(tensor):
        for depth, level in enumerate(levels):
            if (steps := level.fetch_bytes // ceil(op.size[2] * tensor.format.bytes)) > 1:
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


def _outside_bytes(op: Op, tensor: Tensor, inside: Runs, max_run_bytes: int | None) -> int:
    """The bytes of whole runs past the matrix's edge. The rest of a run that is cut short is free."""
    count, length = tensor.extent(op.size)[:: 1 if tensor.layout.stride[1] == 1 else -1]
    whole = Runs(count, ceil(length * tensor.format.bytes), 0).cut(max_run_bytes)
    inside_count = (
        inside.count if inside.pitch_bytes else inside.count * inside.length_bytes // whole.length_bytes
    )
    return max(whole.count - inside_count, 0) * whole.length_bytes


def _spacing_bytes(op: Op, tensor: Tensor) -> int:
    """How far apart the runs of neighbouring copies start: the length of a whole slot's runs."""
    count, length, _ = tensor.layout.runs(*(op.writes or op.reads[0]).ring.shape)
    return length * tensor.format.bits // 8 if count > 1 else 0


def _copy_rate(op: Op, pipe: Pipe, arch: Arch) -> float:
    rate = pipe.bytes_per_cycle_to.get(op.writes.ring.buffer if op.writes else "", pipe.bytes_per_cycle)
    if rate is None:
        raise _unable(op, arch, "bytes_per_cycle")
    return rate


def _unable(op: Op, arch: Arch, key: str) -> SimgemmError:
    return SimgemmError(f"The pipe {op.pipe} of {arch.name} cannot run {op.label!r}: it has no {key}.")
