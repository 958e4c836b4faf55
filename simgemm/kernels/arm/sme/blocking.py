"""Cache blocks for an SME GEMM: what they keep in a core's cache, and which are worth trying."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from simgemm.arch import Arch
from simgemm.kernels.arm.sme.atoms import Atom
from simgemm.kernels.arm.sme.caches import last_cache
from simgemm.kernels.shared.space import covering
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.integers import ceil_div, round_up

WRITES_IN_FLIGHT = 2
_NEVER_HIDDEN = 0.1  # of the fetching, so that of two blocks that hide it the one with less traffic wins
_PANELS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_DEPTH_BYTES = (1024, 2048, 4096)


class Block(NamedTuple):
    """A thread's tile of D, and the steps of k in one call of the atom."""

    tile_m: int
    tile_n: int
    tile_k: int

    def b_slots(self, atom: Atom) -> int:
        """How many panels of B stay cached: all of the tile's, if a later panel of A meets them again."""
        return self.tile_n // atom.n if self.tile_m > atom.m else 1

    def sum_slots(self, atom: Atom, k: int) -> int:
        """How many atoms' sums stay cached: the whole tile's, if a later call goes on with them."""
        atoms = self.tile_m // atom.m * (self.tile_n // atom.n)
        return max(atoms, WRITES_IN_FLIGHT) if k > self.tile_k else WRITES_IN_FLIGHT

    def cached_bytes(self, atom: Atom, k: int) -> float:
        """One panel of A, the panels of B, and the sums."""
        panels = (atom.m + self.b_slots(atom) * atom.n) * min(self.tile_k, k) * FORMATS[atom.dtype].bytes
        return panels + self.sum_slots(atom, k) * atom.m * atom.n * FORMATS[atom.acc_dtype].bytes


def ranked_blocks(
    problem: Problem, arch: Arch, atom: Atom, threads: int, given: Mapping[str, Any]
) -> list[Block]:
    """The blocks that fit and agree with the given sizes, likeliest first; the smallest if none fits."""
    k = ceil_div(problem.k, problem.split_k)
    depths = (round_up(int(size / problem.element_bytes), atom.k) for size in _DEPTH_BYTES)
    choices = {
        "tile_m": _sizes(atom.m, problem.m),
        "tile_n": _sizes(atom.n, problem.n),
        "tile_k": sorted({min(depth, round_up(k, atom.k)) for depth in depths}),
    }
    rows, columns, depths_k = ([given[name]] if name in given else sizes for name, sizes in choices.items())
    blocks = [Block(m, n, depth) for m in rows for n in columns for depth in depths_k]
    fitting = [block for block in blocks if block.cached_bytes(atom, k) <= arch.capacity_bytes("cache")]
    return sorted(fitting, key=lambda block: _rough_cycles(problem, arch, atom, threads, block)) or blocks[:1]


def _rough_cycles(problem: Problem, arch: Arch, atom: Atom, threads: int, block: Block) -> float:
    """Only to rank blocks, trading the reuse of large ones against the balance of small ones."""
    k = ceil_div(problem.k, problem.split_k)
    down, across = ceil_div(problem.m, block.tile_m), ceil_div(problem.n, block.tile_n)
    tiles = down * across * problem.batch * problem.split_k
    busy = min(tiles, threads)
    rows = min(block.tile_m // atom.m, ceil_div(problem.m, atom.m))
    columns = min(block.tile_n // atom.n, ceil_div(problem.n, atom.n))

    rates = []
    for level in list(arch.memory.values())[list(arch.memory).index(last_cache(arch)) :]:
        merged = level.merge_share * (1 - min(busy, level.merge_cores) ** -0.5)
        sharers = min(busy, level.shared_by_cores or busy) * (1 - merged)
        rates.append(level.rate_bytes_per_cycle(arch.clock_mhz) / sharers)
    pipe = arch.pipes[arch.matrix_pipe(atom.dtype)]
    multiplying = atom.m * atom.n * k / pipe.macs_per_cycle[atom.dtype] * min(busy, pipe.shared_by_cores)
    moving_sums = 2 * atom.m * atom.n * FORMATS[atom.acc_dtype].bytes / rates[0] * ceil_div(k, block.tile_k)
    fetching = (rows * atom.m + columns * atom.n) * k * problem.element_bytes / min(rates)
    # Only the calls in the tile's first row and column overlap with fetching.
    each = multiplying + moving_sums
    tile_cycles = (rows - 1) * (columns - 1) * each + max((rows + columns - 1) * each, fetching)
    return float(ceil_div(tiles, threads) * (tile_cycles + _NEVER_HIDDEN * fetching))


def _sizes(panel: int, extent: int) -> list[int]:
    return [
        min(size, round_up(extent, panel)) for size in covering((panel * each for each in _PANELS), extent)
    ]
