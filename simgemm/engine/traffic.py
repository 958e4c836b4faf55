"""How far down the memory levels each wave's bytes go, from the panels that earlier waves touched.

The blocks of a wave stream along k together, so a panel that several of them read is fetched once. A panel
read again d waves later is still cached if the distinct bytes of d waves fit.
"""

from dataclasses import dataclass

import numpy as np

from simgemm.arch import Level
from simgemm.numerics.formats import Array
from simgemm.program import Items, Op, Phase, Tensor
from simgemm.program.program import OPERAND_NAMES

MAX_ANALYSED_ITEMS = 1 << 15
# Caches are not exact LRU, so hits fade out over this share of the capacity on either side of it.
_FADE = 0.25

Stream = tuple[Tensor, bool]
"""A tensor, and whether it is being stored."""


def stream_of(op: Op) -> Stream | None:
    """The stream of an op whose hits depend on the tile order."""
    return None if op.tensor is None or op.served_by else (op.tensor, op.kind == "store")


@dataclass
class Traffic:
    streams: list[Stream]
    table: Array
    """waves x streams x (the share of bytes that reaches each level, latency, factor on the pipe's time).

    One more stream at the end reaches every level at no latency, for ops that name their own level.
    """

    def rows(self, waves: Array) -> Array:
        """The table's row for each wave. Waves past those analysed repeat its second half."""
        analysed = len(self.table)
        settled = analysed // 2
        return np.where(waves < analysed, waves, settled + (waves - settled) % (analysed - settled))


@dataclass
class _Reads:
    """One tensor's panel reads as one level sees them."""

    wave: Array
    bytes: Array
    first: Array
    """Whether no other core of the same group makes the same read in this wave."""
    gap: Array
    """Waves since the group last read the panel; 0 if it never has."""
    lag: Array
    """Blocks since the last one that made the same read in this wave."""


def analyse(phase: Phase) -> Traffic:
    arch = phase.program.arch
    ops = (op for shape in phase.census for op in phase.script(shape).ops)
    multicast = {stream: op.multicast for op in ops if (stream := stream_of(op))}
    streams = list(multicast)
    waves = min(phase.waves, max(8, MAX_ANALYSED_ITEMS // phase.lanes))
    schedule = phase.schedule(np.arange(waves))
    wave, lane = np.nonzero(schedule.real)
    items = Items(*(column[wave, lane] for column in schedule))
    sizes = [_panel_bytes(tensor, items, stored) for tensor, stored in streams]

    def reads_by(group: Array) -> list[_Reads]:
        return [
            _reads(tensor, items, size, wave, group, waves)
            for (tensor, _), size in zip(streams, sizes, strict=True)
        ]

    def drift_in_each_wave(level: Level) -> Array:
        loaded = sum(size for size, (_, stored) in zip(sizes, streams, strict=True) if not stored)
        return np.asarray(np.bincount(wave, loaded, waves) / phase.cores / (level.drift_bytes or np.inf))

    def backlog_in_each_wave(level: Level) -> Array:
        """A core's bytes beyond those that the level could deliver while the core multiplies."""
        loaded = sum(
            size / multicast[stream] for size, stream in zip(sizes, streams, strict=True) if not stream[1]
        )
        dtype = phase.program.problem.dtype
        cycles = 1.0 * items.m * items.n * items.k / arch.pipes[arch.matrix_pipe(dtype)].macs_per_cycle[dtype]
        delivered = cycles * level.rate_bytes_per_cycle(arch.clock_mhz) / phase.cores
        return np.asarray(np.bincount(wave, np.maximum(loaded - delivered, 0), waves) / phase.cores)

    table = np.ones((waves, len(streams) + 1, len(arch.memory) + 2))
    table[:, :, -2] = 0
    waits = np.ones((waves, len(streams)))
    waits[:, [stored for _, stored in streams]] = not arch.pipes[arch.pipe_for("store")].posts_writes
    sharers = np.ones_like(waits)
    if any(level.same_address_cores or level.miss_slowdown for level in arch.memory.values()):
        sharers = np.array([_sharers(tensor, items, wave, waves) for tensor, _ in streams]).T
    for depth, level in enumerate(arch.memory.values()):
        if level.same_address_cores:
            # Taking turns pushes cores apart, so the crowd thins as they go. It is counted in mid-wave.
            drift = drift_in_each_wave(level)
            crowd = sharers * np.exp(drift / 2 - np.cumsum(drift))[:, None]
            table[:, :-1, -1] += np.maximum(crowd / level.same_address_cores - 1, 0)
        table[:, :-1, -2] += waits * level.latency_cycles
        in_step = (
            _in_step(phase, level, backlog_in_each_wave(level) / level.drift_bytes)
            if level.drift_bytes
            else np.ones(waves)
        )
        if level.merge_cores > 1:
            merged = level.merge_share * _repeated(reads_by(lane // level.merge_cores), waves)
            if level.drift_bytes:
                later = level.drifted_merge_share * _repeated(
                    reads_by(lane // level.drifted_merge_cores), waves
                )
                merged = later + (merged - later) * in_step[:, None]
            table[:, :-1, depth] = np.minimum(table[:, :-1, depth], 1 - merged)
        if depth + 1 == len(arch.memory):
            break
        table[:, :, depth + 1] = table[:, :, depth]
        if level.capacity_bytes:
            group = level.copy_of(lane % phase.cores, arch.cores)
            passed, missed = _filter(phase, level, streams, reads_by(group), int(group.max()) + 1, in_step)
            table[:, :-1, depth + 1] = np.minimum(table[:, :-1, depth], passed)
            waits = np.minimum(waits, missed)
            # A miss holds up the block that meets it and those in step with it; later ones find a hit.
            table[:, :-1, -1] += level.miss_slowdown * np.minimum(missed, passed * sharers)
    return Traffic(streams, table)


def _repeated(reads: list[_Reads], waves: int) -> Array:
    """For each wave and stream, the share of bytes that another core of the group reads too."""
    asked = np.array([np.bincount(read.wave, read.bytes, waves) for read in reads])
    repeated = np.array([np.bincount(read.wave, read.bytes * ~read.first, waves) for read in reads])
    return np.asarray(repeated / np.maximum(asked, 1e-9)).T


def _in_step(phase: Phase, level: Level, drift: Array) -> Array:
    """The share of each wave's blocks that keep step, given how much drift each wave adds.

    Blocks come apart mostly by being replaced at different times. They also do a little as they run.
    """
    started = np.arange(len(drift)) // phase.tiles_per_block * phase.tiles_per_block
    so_far = np.cumsum(drift)
    return np.asarray(np.exp(-(so_far - drift)[started] - level.drift_while_running * (so_far - drift / 2)))


def _filter(
    phase: Phase, level: Level, streams: list[Stream], reads: list[_Reads], copies: int, in_step: Array
) -> tuple[Array, Array]:
    """For each wave and stream: the share of bytes that passes this cache, and of requests that wait."""
    capacity, waves = level.capacity_bytes * level.usable_share, len(in_step)
    by_gap = sum((np.bincount(read.gap, read.bytes * read.first, waves) for read in reads), np.zeros(waves))
    new_after = by_gap.sum() - np.concatenate(([0], np.cumsum(by_gap[1:])))
    footprint = np.minimum(np.cumsum(new_after) / waves, by_gap[0]) / copies
    hit_by_gap = np.concatenate(([0], _hit_share(footprint[:-1] / capacity)))
    hit_if_warm = float(_hit_share(by_gap[0] * phase.waves / waves / copies / capacity))

    passed, missed = np.ones((2, waves, len(streams)))
    for index, ((tensor, stored), read) in enumerate(zip(streams, reads, strict=True)):
        if stored:
            written = read.bytes.sum() * phase.waves / waves / copies
            passed[:, index] = max(0, 1 - capacity * level.dirty_share / written)
            missed[:, index] = 0
            continue
        warm = phase.program.problem.l2 == "warm" or (tensor.name not in OPERAND_NAMES and copies == 1)
        hit_by_gap[0] = hit_if_warm if warm else 0
        missing = read.bytes * (1 - hit_by_gap[read.gap])
        fetched = missing * read.first
        if level.drift_spread:
            # Out of step, a block finds its neighbour's read only if the bytes between the two fit.
            between = (read.lag.clip(0) / phase.lanes + level.drift_spread) * footprint[0]
            evicted = (1 - in_step[read.wave]) * np.exp(-capacity / between)
            fetched = np.where(read.first, missing, read.bytes * evicted)
            missing = np.maximum(missing, fetched)
        asked = np.maximum(np.bincount(read.wave, read.bytes, waves), 1e-9)
        passed[:, index] = np.bincount(read.wave, fetched, waves) / asked
        missed[:, index] = np.bincount(read.wave, missing, waves) / asked
    return passed, missed


def _hit_share(fullness: Array) -> Array:
    return np.asarray(np.clip((1 + _FADE - fullness) / (2 * _FADE), 0, 1))


def _panel_bytes(tensor: Tensor, items: Items, stored: bool) -> Array:
    size = np.full(len(items.m), tensor.format.bytes * (1 if stored else tensor.planes))
    for axis, group in zip(tensor.axes, tensor.groups, strict=True):
        if axis != "1":
            size *= np.ceil(getattr(items, axis) / group)
    return size


def _panels(tensor: Tensor, items: Items) -> tuple[Array, Array, int] | None:
    """Each item's panel, its offset within the panel, and the panels' width. None if no two share one."""
    axes = [axis for axis in tensor.axes if axis in "mn"]
    if len(axes) != 1:
        return None
    width = int(getattr(items, axes[0]).max())
    panel, offset = np.divmod(getattr(items, f"{axes[0]}0"), width)
    part = items.batch * (items.plane.max() + 1) + items.plane
    return part * (panel.max() + 1) + panel, offset, width


def _reads(tensor: Tensor, items: Items, size: Array, wave: Array, group: Array, waves: int) -> _Reads:
    panels = _panels(tensor, items)
    if panels is None:
        return _Reads(wave, size, np.ones(len(wave), bool), np.zeros_like(wave), np.zeros_like(wave))
    panel, offset, width = panels
    key = ((panel * (group.max() + 1) + group) * waves + wave) * width + offset
    order = np.argsort(key, kind="stable")
    key = key[order]
    visit = key // width
    begins = np.concatenate(([True], visit[1:] != visit[:-1]))
    visits = visit[begins]
    again = np.concatenate(([False], visits[1:] // waves == visits[:-1] // waves))
    gap = np.where(again, visits - np.concatenate(([0], visits[:-1])), 0)
    first = np.concatenate(([True], key[1:] != key[:-1]))
    return _Reads(wave[order], size[order], first, gap[np.cumsum(begins) - 1], np.diff(order, prepend=0))


def _sharers(tensor: Tensor, items: Items, wave: Array, waves: int) -> Array:
    """How many blocks read the same addresses at once. Different variants walk k in different orders."""
    panels = _panels(tensor, items)
    if panels is None:
        return np.ones(waves)
    panel, offset, width = panels
    distinct = np.unique(
        ((panel * width + offset) * (items.variant.max() + 1) + items.variant) * waves + wave
    )
    readers = np.bincount(wave, minlength=waves)
    return np.maximum(readers, 1) / np.maximum(np.bincount(distinct % waves, minlength=waves), 1)
