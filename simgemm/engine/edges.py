"""Runs that lie past a matrix's edge. A DMA engine still asks for them, and all at one address."""

from math import ceil, inf, prod
from typing import NamedTuple

from simgemm.arch import Level
from simgemm.program import AnyPhase, Op


def bytes_past_edge(op: Op) -> int:
    """In whole runs. The rest of a run that is cut short is free, and so is what threads mask off."""
    if not (op.region and op.writes) or op.thread_bytes:
        return 0
    tensor = op.region.tensor
    order = 1 if tensor.layout.stride[1] == 1 else -1
    (count, length), (inside_count, _) = (tensor.extent(size)[::order] for size in (op.size, op.inside))
    return (count - inside_count) * ceil(length * tensor.format.bytes)


class Edges(NamedTuple):
    """What a phase loads from past the edges."""

    share: float
    """Of all the bytes that it loads."""
    bytes_under_way: float
    addresses: float
    """One for each description of a matrix that is in use at a time."""

    @classmethod
    def of(cls, phase: AnyPhase) -> "Edges":
        outside = loaded = 0.0
        rings = set()
        for op, runs in phase.op_runs.items():
            if op.region and op.writes:
                outside += runs * bytes_past_edge(op)
                loaded += runs * prod(op.region.tensor.extent(op.size)) * op.region.tensor.format.bytes
                rings.add(op.writes.ring)
        share = outside / max(loaded, 1)
        under_way = share * phase.lanes * sum(ring.slot_bytes * max(ring.slots - 1, 1) for ring in rings)
        return cls(share, under_way, max(1, phase.work.matrices_apart * phase.lanes / phase.work.count))

    def blocking(self, level: Level) -> float:
        """The queue at that address holds up every load alike: by this share of its own time."""
        # A long queue pushes blocks apart, so that they ask for several addresses.
        spread = 1 + (self.bytes_under_way / (level.outside_queue_bytes or inf)) ** 2
        return self.share * level.outside_queueing / spread / self.addresses
