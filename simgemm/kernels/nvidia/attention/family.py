"""What the attention kernels of NVIDIA's chips have in common."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from simgemm.arch import Arch
from simgemm.kernels.shared.attention.combining import Weighing, add_combining
from simgemm.kernels.shared.attention.softmax import Passes
from simgemm.kernels.shared.kernel import Kernel, ParamsT
from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.program import Program
from simgemm.support.errors import SimgemmError

GROUP_ROWS, MMA_DEPTH = 64, 16
"""Of a warp group's wgmma."""
MOST_HEAD_DIM = 256

_HEAD_STEP = 8
_TIMED_SIZES = (64, 128, 256)
_COMBINED_ELEMENTS, _COMBINING_BLOCKS = 512, 4


class AttentionKernel(Kernel[ParamsT, Attention]):
    ops = ("attention",)
    portable = False
    aliases: ClassVar[Mapping[str, str]] = {
        "kBlockM": "tile_m",
        "kBlockN": "tile_n",
        "num_splits": "split_kv",
    }

    @classmethod
    def library_choice(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> str:
        """What PyTorch runs, or for what `scaled_dot_product_attention` lacks, what servers do."""
        return next((name for name in _preferred(problem, given) if name in arch.kernels), cls.name)

    @property
    def passes(self) -> Passes:
        return Passes(*(self.cost(f"{name}_passes") for name in ("top", "mask", "add", "convert", "rescale")))

    def crowding_cycles(self, rows: int, keys: int, pipe: str) -> float:
        """What a step's products take of the vector pipe: their sums pass through the same register ports."""
        problem = self.problem
        rate = self.arch.pipes[pipe].macs_per_cycle[problem.dtype]
        return self.cost("crowding_share") * rows * keys * (problem.head_dim + problem.v_dim) / rate

    def check_sizes(self, *, equal: bool = False) -> None:
        sizes = size, v_dim = self.problem.head_dim, self.problem.v_dim
        if any(each % _HEAD_STEP or each > MOST_HEAD_DIM for each in sizes) or (equal and size != v_dim):
            raise SimgemmError(
                f"{self.name} has no kernel for head_dim = {size} with v_dim = {v_dim}. Accepted for each: "
                f"a multiple of {_HEAD_STEP} up to {MOST_HEAD_DIM}{', the same for both' * equal}. "
                "flash-mla takes a latent cache of 576 with v_dim 512."
            )

    def caveats(self) -> list[str]:
        problem = self.problem
        untimed = {
            "a window": problem.window,
            "lists of lengths": problem.is_ragged,
            "pages": problem.page_size,
            "that head size": problem.head_dim not in _TIMED_SIZES or problem.v_dim != problem.head_dim,
        }
        found = [what for what, applies in untimed.items() if applies]
        return [f"no timed row had {' or '.join(found)}"] if found and self.name in self.arch.accuracy else []

    def combine(
        self,
        program: Program[Attention],
        weighing: Weighing,
        parts: Array | None = None,
        launches: bool = True,
    ) -> None:
        add_combining(
            program,
            "registers",
            rows=max(1, _COMBINED_ELEMENTS // self.problem.v_dim),
            parts=parts,
            weighing=weighing,
            resident=_COMBINING_BLOCKS,
            launches=launches,
            start_cycles=self.cost("combine_start_cycles"),
            tile_cycles=self.cost("combine_tile_cycles"),
            part_cycles=self.cost("combine_part_cycles"),
        )


def _preferred(problem: Attention, given: Mapping[str, Any]) -> Iterator[str]:
    if problem.latent:
        yield "flash-mla" if problem.head_dim > MOST_HEAD_DIM else "flash-3"
    if "warps" in given:
        yield "triton-attention"
    served = problem.window or problem.is_ragged or problem.page_size or problem.kv_dtype != problem.dtype
    if not (served or given):
        if problem.q_len == 1:
            yield "cudnn-decode"
        elif (problem.split_kv or 1) > 1 or (problem.causal and problem.q_len != problem.kv_len):
            # PyTorch hands a mask that ends at the last key to FlashAttention-2.
            yield from ["flash-2"] * (problem.v_dim == problem.head_dim)
        else:
            yield "cudnn-attention"
    yield from ("flash-3", "flash-2")
