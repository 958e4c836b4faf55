"""FlashMLA's dense decoding kernel, with the scheduler that shares all sequences' pages out evenly."""

import numpy as np

from simgemm.kernels.nvidia.attention.family import GROUP_ROWS, AttentionKernel
from simgemm.kernels.nvidia.attention.latent import LATENT, PAGE_KEYS, ROTARY, Schedule, pairs_of_pages
from simgemm.kernels.shared.attention.combining import by_total_log_sum, declare_partials
from simgemm.kernels.shared.attention.dealing import Dealt, check_dealable
from simgemm.kernels.shared.attention.limits import check_head_sizes, check_page_size, check_wide_cache
from simgemm.kernels.shared.attention.work import QueryTiles
from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.operators.values import Values
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_PAGES_AROUND_A_SEQUENCE = 5
"""What the scheduler reckons that starting and ending a sequence costs."""


class FlashMla(AttentionKernel[Values]):
    """FlashMLA's dense decoding of a latent cache on Hopper."""

    name = "flash-mla"
    features = frozenset({"q_lens", "kv_lens", "page_size", "latent"})

    def check(self) -> None:
        if not self.problem.latent:
            raise SimgemmError(
                f"{self.name} reads its values from its keys. Give latent = true, with head_dim = "
                f"{LATENT + ROTARY} and v_dim = {LATENT}."
            )
        check_head_sizes(self.name, self.problem, [(LATENT + ROTARY, LATENT)])
        check_page_size(self.name, self.problem, PAGE_KEYS)
        check_wide_cache(self.name, self.problem)

    def build(self, program: Program[Attention]) -> None:
        problem = self.problem
        tiles = QueryTiles(
            program, GROUP_ROWS, PAGE_KEYS, packed=problem.group, least_steps=1, columns=pairs_of_pages
        )
        side_by_side = tiles.rows * tiles.heads
        check_dealable(tiles.count * (problem.split_kv or 1))
        pages = np.maximum(-(-problem.lengths[1] // PAGE_KEYS), 1)
        workers = max(1, self.arch.cores // side_by_side)
        shares = (
            _split_evenly(pages, problem.split_kv, workers)
            if problem.split_kv
            else _share_out(pages, workers)
        )
        counts = np.bincount(shares[:, 1])
        worker, sequence, first, stop, plane = np.repeat(shares, side_by_side, axis=0).T
        place = np.tile(np.arange(side_by_side), len(shares))
        items = tiles.at(sequence, place // tiles.rows, place % tiles.rows, (first, stop), plane)
        items, real = items.changed(is_split=(counts[sequence] > 1) * 1), items.real
        work = Dealt(items.take(real), (worker * side_by_side + place)[real], tiles.open_axes)
        parts = counts * (counts > 1) * (problem.lengths[0] > 0)
        partials = declare_partials(program, int(parts.max())) if parts.any() else None
        phase = program.phase("attention", work, blocks=work.blocks, dynamic=work.blocks > self.arch.cores)
        Schedule(self, phase, partials)
        if partials:
            # It is launched early, and waits for the main kernel on the chip.
            self.combine(program, by_total_log_sum, parts, launches=False)

    def caveats(self) -> list[str]:
        return ["the published rows are of its kernel of February 2025"] * (self.name in self.arch.accuracy)

    def source(self) -> str:
        return "# FlashMLA has one tiling, and get_mla_metadata chooses the splits."


def _share_out(pages: Array, workers: int) -> Array:
    """Rows of (worker, sequence, first page, the page past the last, part). Each worker has one budget."""
    budget = ceil_div(int((pages + _PAGES_AROUND_A_SEQUENCE).sum()), workers) + _PAGES_AROUND_A_SEQUENCE
    shares, worker, left = [], 0, budget
    for sequence, count in enumerate(pages.tolist()):
        first = part = 0
        while first < count:
            if (taken := min(count - first, left - _PAGES_AROUND_A_SEQUENCE)) > 0:
                shares.append((worker, sequence, first, first + taken, part))
                first, part, left = first + taken, part + 1, left - taken - _PAGES_AROUND_A_SEQUENCE
            if first < count:
                worker, left = worker + 1, budget
    return np.array(shares)


def _split_evenly(pages: Array, parts: int, workers: int) -> Array:
    """The same rows, for a `split_kv` that is given. Workers take the parts in turn."""
    number = np.arange(len(pages) * parts)
    sequence, part = np.divmod(number, parts)
    share = -(-pages[sequence] // parts)
    return np.column_stack((number % workers, sequence, part * share, (part + 1) * share, part))
