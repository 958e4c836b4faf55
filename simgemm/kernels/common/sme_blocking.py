"""Cache blocks for an SME GEMM: what they keep in a core's cache, and which are worth trying."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from simgemm.arch import Arch
from simgemm.integers import ceil_div, round_up
from simgemm.kernels.common.sme_atoms import Atom
from simgemm.kernels.common.sme_instructions import last_cache
from simgemm.kernels.common.space import covering
from simgemm.numerics.formats import FORMATS
from simgemm.problem import Problem

WRITES_IN_FLIGHT = 2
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

    pipe = arch.pipes[arch.matrix_pipe(problem.dtype)]
    macs_per_cycle = pipe.macs_per_cycle[problem.dtype] / min(threads, pipe.shared_by_cores)
    levels = list(arch.memory.values())[list(arch.memory).index(last_cache(arch)) :]
    call_cycles = (
        2 * atom.m * atom.n * FORMATS[atom.acc_dtype].bytes / levels[0].rate_bytes_per_cycle(arch.clock_mhz)
    )

    def rough_cycles(block: Block) -> float:
        """Only to rank blocks, trading the reuse of large ones against the balance of small ones."""
        tiles = ceil_div(problem.m, block.tile_m) * ceil_div(problem.n, block.tile_n)
        tiles *= problem.batch * problem.split_k
        busy = min(tiles, threads)
        bytes_per_cycle = min(
            level.rate_bytes_per_cycle(arch.clock_mhz) / min(busy, level.shared_by_cores or busy)
            for level in levels
        )
        m, n = (
            extent / ceil_div(extent, size) if tiles > threads else size
            for extent, size in (
                (round_up(problem.m, atom.m), block[0]),
                (round_up(problem.n, atom.n), block[1]),
            )
        )
        calls = m * n / (atom.m * atom.n) * ceil_div(k, block.tile_k)
        fetching = (m + n) * k * problem.element_bytes / bytes_per_cycle
        return ceil_div(tiles, threads) * (m * n * k / macs_per_cycle + calls * call_cycles + fetching)

    return sorted(fitting, key=rough_cycles) or blocks[:1]


def _sizes(panel: int, extent: int) -> list[int]:
    return [
        min(size, round_up(extent, panel)) for size in covering((panel * each for each in _PANELS), extent)
    ]
