"""cuDNN's kernel for many queries. Its source is closed: this is FlashAttention-3's block in its tiling."""

from simgemm.kernels.nvidia.attention.family import AttentionKernel
from simgemm.kernels.nvidia.attention.turns import Plan, Schedule
from simgemm.kernels.shared.attention.limits import check_unsplit, check_wide_cache
from simgemm.operators.attention import Attention
from simgemm.operators.values import Values
from simgemm.program import Program
from simgemm.support.integers import round_up

_ROWS, _KEYS, _SIZE_STEP = 128, 128, 64
_MOST_COLUMNS_FOR_TWO_STAGES, _MOST_COLUMNS_FOR_STAGING = 320, 256
"""Of a key and a value together, if shared memory is to hold those."""


class CudnnAttention(AttentionKernel[Values]):
    """What PyTorch runs for many queries, through cuDNN: persistent, with two warp groups."""

    name = "cudnn-attention"

    def check(self) -> None:
        self.check_sizes()
        check_unsplit(self.name, self.problem)
        check_wide_cache(self.name, self.problem)

    def build(self, program: Program[Attention]) -> None:
        problem = self.problem
        size, v_size = round_up(problem.head_dim, _SIZE_STEP), round_up(problem.v_dim, _SIZE_STEP)
        # Its times show tiles handed out in order, and no product under a group's own softmax.
        plan = Plan(
            *(_ROWS, _KEYS, 2 if size + v_size <= _MOST_COLUMNS_FOR_TWO_STAGES else 1, size, v_size),
            scheduler="counter" if problem.causal else "static",
            takes_turns=False,
            overlaps=False,
            stages_in_values=size + v_size > _MOST_COLUMNS_FOR_STAGING,
        )
        Schedule(self, program, plan)

    def softmax_trust(self) -> tuple[bool, str]:
        return False, "cuDNN's source is closed, so its softmax is taken to round as FlashAttention's does"

    def source(self) -> str:
        options = ", is_causal=True" * self.problem.causal + ", enable_gqa=True" * (self.problem.group > 1)
        return f"torch.nn.functional.scaled_dot_product_attention(query, key, value{options})"
