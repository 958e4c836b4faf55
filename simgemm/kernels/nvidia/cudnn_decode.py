"""cuDNN's kernel for one query. Its source is closed: this is FlashAttention-2's block in cuDNN's grid."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.nvidia.attention.family import AttentionKernel
from simgemm.kernels.nvidia.attention.lockstep import Plan, Schedule, resident_blocks
from simgemm.kernels.nvidia.attention.splits import cudnn_splits, split_choices
from simgemm.kernels.shared.attention.combining import by_total_log_sum
from simgemm.kernels.shared.attention.limits import check_wide_cache
from simgemm.kernels.shared.attention.recurrence import Recurrence
from simgemm.kernels.shared.attention.row_sums import FLASH_SUMS
from simgemm.operators.attention import Attention
from simgemm.operators.values import Values
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div, round_up

_ROWS, _KEYS, _WARPS, _MOST_COLUMNS, _SIZE_STEP = 16, 128, 4, 128, 64
_THREAD_REGISTERS = {64: 120, 128: 184}
"""By the columns of a block's output, as the profiler shows them."""
_PLACES_OF_A_CORE = 2
_RECURRENCE = Recurrence(FLASH_SUMS, "raw")


class CudnnDecode(AttentionKernel[Values]):
    """What PyTorch runs for one query, through cuDNN: 16 rows of packed heads over split keys."""

    name = "cudnn-decode"

    @classmethod
    def defaults(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"split_kv": _splits(problem, arch)}

    @classmethod
    def search_space(
        cls, problem: Attention, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        return split_choices(problem, _splits(problem, arch), _KEYS)

    def check(self) -> None:
        self.check_sizes()
        check_wide_cache(self.name, self.problem)
        if self.problem.q_len > 1:
            raise SimgemmError(
                f"q_len = {self.problem.q_len}: {self.name} takes one query. Use cudnn-attention."
            )

    @cached_property
    def plan(self) -> Plan:
        problem = self.problem
        size, columns = (
            round_up(problem.head_dim, _SIZE_STEP),
            min(round_up(problem.v_dim, _SIZE_STEP), _MOST_COLUMNS),
        )
        splits = _splits(problem, self.arch)
        block = _ROWS, _KEYS, _WARPS, _THREAD_REGISTERS[columns], size, columns
        # One block on an SM draws main memory's full rate, which a single copy at a time could not.
        return Plan(*block, problem.group, splits, "qshb", values_ahead=True)

    def build(self, program: Program[Attention]) -> None:
        Schedule(self, program, self.plan, _RECURRENCE)
        if self.plan.splits > 1:
            self.combine(program, by_total_log_sum)

    def details(self) -> dict[str, Any]:
        plan = self.plan
        blocks = resident_blocks(self, plan)
        return {"schedule": {"split_kv": plan.splits, "packed_heads": plan.packed, "blocks_per_sm": blocks}}

    def library(self) -> str:
        return "cuDNN"

    def objections(self) -> Iterator[str]:
        if self.plan.splits != (
            own := _splits(self.problem.model_copy(update={"split_kv": None}), self.arch)
        ):
            yield f"it chooses the splits itself, here {own}"

    def softmax_trust(self) -> tuple[bool, str]:
        return False, "cuDNN's source is closed, so its softmax is taken to round as FlashAttention's does"

    def source(self) -> str:
        return "torch.nn.functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)"


def _splits(problem: Attention, arch: Arch) -> int:
    tiles = problem.batch * problem.kv_heads * ceil_div(problem.group, _ROWS)
    return problem.split_kv or cudnn_splits(tiles, _PLACES_OF_A_CORE * arch.cores, problem.kv_len, _KEYS)
