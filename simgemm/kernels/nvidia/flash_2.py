"""FlashAttention-2, as PyTorch builds it, with its kernel for split keys."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.nvidia.attention.family import MMA_DEPTH, MOST_HEAD_DIM, AttentionKernel
from simgemm.kernels.nvidia.attention.lockstep import Plan, Schedule, resident_blocks
from simgemm.kernels.nvidia.attention.splits import flash_splits, split_choices
from simgemm.kernels.nvidia.threaded.block import MAX_THREAD_REGISTERS, MMA_ROWS, WARP_THREADS
from simgemm.kernels.shared.attention.combining import by_total_log_sum
from simgemm.kernels.shared.attention.limits import check_page_size, check_wide_cache
from simgemm.kernels.shared.attention.recurrence import Recurrence
from simgemm.kernels.shared.attention.row_sums import FLASH_SUMS
from simgemm.operators.attention import Attention
from simgemm.operators.values import Size, Values
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_TILINGS = {32: (128, 128, 4), 64: (128, 128, 4), 96: (128, 64, 4), 128: (128, 64, 4), 192: (128, 64, 8)}
_TILINGS |= {MOST_HEAD_DIM: (64, 64, 4)}
_SPLIT_ROWS, _PAGE_KEYS, _PLACES_OF_A_CORE = 64, 256, 2
_TIGHT_SUMS = 192
_RECURRENCE = Recurrence(FLASH_SUMS, "raw", fuses=False)


class Params(Values):
    tile_m: Size = Field(description="`kBlockM`: queries in a tile.")
    tile_n: Size = Field(description="`kBlockN`: keys in a step.")
    warps: Size = Field(le=16, description="`kNWarps`. They divide the rows.")


class Flash2(AttentionKernel[Params]):
    """FlashAttention-2 as in PyTorch: `cp.async` and `mma.sync`, with split keys."""

    name = "flash-2"
    Params = Params
    features = frozenset({"window", "q_lens", "kv_lens", "page_size"})

    @classmethod
    def defaults(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        tile_m, tile_n, warps = _TILINGS[_compiled_size(problem)]
        if (splits := _splits(problem, arch)) > 1 or problem.page_size:
            tile_m, tile_n, warps = _SPLIT_ROWS, _split_keys(problem), 4
        return {
            "split_kv": splits,
            "tile_m": tile_m,
            "tile_n": tile_n,
            "warps": min(warps, ceil_div(given.get("tile_m", tile_m), MMA_ROWS)),
        }

    @classmethod
    def search_space(
        cls, problem: Attention, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """The library has one tiling for each head size, but takes any number of splits."""
        return split_choices(problem, _splits(problem, arch), _split_keys(problem))

    def check(self) -> None:
        params = self.params
        self.check_sizes(equal=True)
        check_page_size(self.name, self.problem, _PAGE_KEYS, or_multiple=True)
        check_wide_cache(self.name, self.problem)
        if params.tile_m % (params.warps * MMA_ROWS) or params.tile_n % MMA_DEPTH:
            raise SimgemmError(
                f"{self.name} needs tile_m = {params.tile_m} to be a multiple of {params.warps * MMA_ROWS}, "
                f"which is {MMA_ROWS} for each warp, and tile_n = {params.tile_n} of {MMA_DEPTH}."
            )
        if (sums := self._sums) > MAX_THREAD_REGISTERS:
            raise SimgemmError(
                f"The tile does not fit registers: its scores and output need {sums} for each thread, and a "
                f"thread has {MAX_THREAD_REGISTERS}. Use more warps or a smaller tile."
            )

    @cached_property
    def plan(self) -> Plan:
        problem, params, size = self.problem, self.params, _compiled_size(self.problem)
        splits = _splits(problem, self.arch)
        tiling = (params.tile_m, params.tile_n, params.warps, MAX_THREAD_REGISTERS)
        plan = Plan(*tiling, size, size, _packed(problem), splits, "qshb" if splits > 1 else "qbhs")
        if not problem.causal or problem.q_len == 1:
            return plan
        is_ragged = bool(problem.is_ragged or problem.q_len % params.tile_m or problem.kv_len % params.tile_n)
        # The masked steps are unrolled. With few registers to spare they spill, the more so with bounds.
        spills = self.cost("ragged_spill_passes" if is_ragged else "spill_passes") * (
            self._sums >= _TIGHT_SUMS
        )
        return plan._replace(
            masked_steps=ceil_div(params.tile_m, params.tile_n) + is_ragged, spill_passes=spills
        )

    @property
    def _sums(self) -> int:
        """The registers of each thread that hold scores and output."""
        params = self.params
        return params.tile_m * (params.tile_n + _compiled_size(self.problem)) // (params.warps * WARP_THREADS)

    def build(self, program: Program[Attention]) -> None:
        Schedule(self, program, self.plan, _RECURRENCE)
        if self.plan.splits > 1:
            self.combine(program, by_total_log_sum)

    def softmax_trust(self) -> tuple[bool, str]:
        problem = self.problem
        if self.plan.splits > 1:
            return False, (
                f"split_kv = {self.plan.splits} takes logarithms whose bits are not known, and about 1 "
                "element in 7,000 differs from PyTorch's on an H100"
            )
        if _TILINGS[self.plan.size] != self.plan[:3] and not problem.page_size:
            return False, "the library is not built with this tiling"
        if problem.window or problem.is_ragged or problem.page_size:
            return False, "PyTorch's bits were matched only without a window, lists of lengths and pages"
        return True, "every bit of 14 outputs of PyTorch 2.11 on an H100"

    def details(self) -> dict[str, Any]:
        plan = self.plan
        blocks = resident_blocks(self, plan)
        return {"schedule": {"split_kv": plan.splits, "packed_heads": plan.packed, "blocks_per_sm": blocks}}

    def source(self) -> str:
        plan = self.plan
        traits = f"{plan.size}, {plan.tile_m}, {plan.tile_n}, {plan.warps}"
        return f"Flash_fwd_kernel_traits<{traits}, false, false, T>  // num_splits = {plan.splits}"


def _compiled_size(problem: Attention) -> int:
    return next((size for size in _TILINGS if size >= problem.head_dim), MOST_HEAD_DIM)


def _packed(problem: Attention) -> int:
    """With one query, a group's heads become its rows."""
    return problem.group if problem.q_len == 1 and not problem.window else 1


def _split_keys(problem: Attention) -> int:
    return 256 if problem.head_dim <= 64 else 128 if problem.head_dim <= 128 else 64


def _splits(problem: Attention, arch: Arch) -> int:
    packed = _packed(problem)
    tiles = problem.matrices // packed * ceil_div(problem.q_len * packed, _SPLIT_ROWS)
    steps = ceil_div(problem.most_keys_seen, _split_keys(problem))
    return problem.split_kv or flash_splits(tiles, _PLACES_OF_A_CORE * arch.cores, steps, only_shorter=True)
