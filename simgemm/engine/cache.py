"""A least-recently-used cache of regions, replayed round by round as if all blocks kept step.

It is plain Python that numba can compile too, so small programs need no compiler.
"""

import numpy as np

from simgemm.numerics.formats import Array

# The rows of a table of regions. Each is a box in one matrix. `CELL` is a hash of where it roughly lies.
MATRIX, TOP, BOTTOM, LEFT, RIGHT, CELL, ROUND, TILE = range(8)
# What a replay counts for each wave and stream, in bytes. `GAPS` weights those that merge by how many tiles
# lie between their request and the one before.
ASKED, DISTINCT, FETCHED, WAITING, GAPS = range(5)

FADE = 0.25
"""A real cache's sets fill unevenly, so hits fade out over this share of its capacity on either side."""


def replay(
    regions: Array,
    streams: Array,
    sizes: Array,
    owners: Array,
    stored: Array,
    rounds_a_wave: int,
    capacity: float,
) -> tuple[Array, Array]:
    """Run requests, sorted by round, through all the copies of one cache.

    `owners` says whose copy each tile uses, and `capacity` is that of all copies together. A request hits if
    a region that contains it is cached. Requests for one region in one round merge: the first fetches, and
    all wait. Returns the counts, and the bytes that were seen for the first time.
    """
    rounds = regions[ROUND, -1] + 1
    counts = np.zeros((5, (rounds - 1) // rounds_a_wave + 1, len(stored)))
    first_seen = np.zeros(counts.shape[1:])
    # The bytes last touched in each round, and in it or any later one: how much has pushed a region out.
    live, touched_since = np.zeros(rounds), np.zeros(rounds)
    mask = 15
    while mask < 2 * len(sizes):
        mask = 2 * mask + 1
    table = np.full(mask + 1, -1, np.int32)
    last_round, missed = np.empty(len(sizes), np.int64), np.ones(len(sizes))
    last_tile = np.empty(len(sizes), np.int64)
    now = -1
    for at in range(len(sizes)):
        if regions[ROUND, at] != now:
            now, total = regions[ROUND, at], 0.0
            for earlier in range(now - 1, -1, -1):
                if total > 2 * capacity and touched_since[earlier] > 2 * capacity:
                    break
                total += live[earlier]
                touched_since[earlier] = total
        stream, size, wave, owner = streams[at], sizes[at], now // rounds_a_wave, owners[regions[TILE, at]]
        slot = int(regions[CELL, at] + owner * 40503) & mask
        same = around = -1
        while table[slot] >= 0:
            entry = table[slot]
            if (
                regions[MATRIX, entry] == regions[MATRIX, at]
                and owners[regions[TILE, entry]] == owner
                and regions[TOP, entry] <= regions[TOP, at]
                and regions[LEFT, entry] <= regions[LEFT, at]
                and regions[BOTTOM, entry] >= regions[BOTTOM, at]
                and regions[RIGHT, entry] >= regions[RIGHT, at]
            ):
                around = entry
                if (
                    regions[BOTTOM, entry] - regions[TOP, entry] == regions[BOTTOM, at] - regions[TOP, at]
                    and regions[RIGHT, entry] - regions[LEFT, entry] == regions[RIGHT, at] - regions[LEFT, at]
                ):
                    same = entry
                    break
            slot = (slot + 1) & mask
        counts[ASKED, wave, stream] += size
        # Reading back what was stored is a request of its own.
        if same >= 0 and last_round[same] == now and stored[streams[same]] <= stored[stream]:
            counts[WAITING, wave, stream] += size * missed[same]
            counts[GAPS, wave, stream] += size * abs(regions[TILE, at] - last_tile[same])
            last_tile[same] = regions[TILE, at]
            continue
        miss, cached = 1.0, same if same >= 0 else around
        if cached < 0:
            first_seen[wave, stream] += size
        elif last_round[cached] == now:
            miss = 0.0
        else:
            fullness = touched_since[last_round[cached]] / max(capacity, 1e-9)
            miss = min(max((fullness - 1 + FADE) / (2 * FADE), 0.0), 1.0)
        if same < 0:
            same = table[slot] = at
        else:
            live[last_round[same]] -= sizes[same]
        last_round[same], missed[same] = now, 0.0 if stored[stream] else miss
        last_tile[same] = regions[TILE, at]
        live[now] += sizes[same]
        counts[DISTINCT, wave, stream] += size
        counts[FETCHED, wave, stream] += size * miss
        counts[WAITING, wave, stream] += size * missed[same]
    return counts, first_seen
