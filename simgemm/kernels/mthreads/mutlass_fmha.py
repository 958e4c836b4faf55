"""MUTLASS's `mp31_fmha_fwd` and, with pages, `mp31_paged_fmha_fwd`."""

from collections.abc import Iterator, Mapping
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.mthreads.attention.family import PAGE_KEYS, MutlassAttention
from simgemm.kernels.mthreads.attention.squads import SQUAD_ROWS, FmhaParams, Squads
from simgemm.kernels.shared.attention.limits import check_head_sizes
from simgemm.kernels.shared.space import combinations
from simgemm.operators.attention import Attention
from simgemm.program import Program
from simgemm.support.errors import SimgemmError

_HEIGHTS, _WIDTHS = (64, 128, 192, 256), (64, 128)
_HEAD_SIZES = ((128, 128), (192, 128))


class MutlassFmha(MutlassAttention[FmhaParams]):
    """MUTLASS's fused attention on MP31: plain, variable-length or paged."""

    name = "mutlass-fmha"
    Params = FmhaParams
    features = frozenset({"q_lens", "kv_lens", "page_size"})

    @classmethod
    def defaults(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        is_paged = bool(problem.page_size)
        return {
            "tile_m": 256,
            "tile_n": 64 if is_paged or problem.head_dim > 128 else 128,
            "stages": 1 + is_paged,
            "varlen": given.get("varlen", problem.is_ragged and not is_paged),
        }

    @classmethod
    def search_space(
        cls, problem: Attention, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        widths = (PAGE_KEYS,) if problem.page_size else _WIDTHS
        return combinations(given, tile_m=_HEIGHTS, tile_n=widths, stages=(1, 2))

    def check(self) -> None:
        problem, varlen = self.problem, self.params.varlen
        super().check()
        self.check_choice("tile_m", f"each of up to four squads has {SQUAD_ROWS} rows", *_HEIGHTS)
        if not problem.page_size:
            check_head_sizes(self.name, problem, _HEAD_SIZES)
            self.check_choice("tile_n", "a step is one SQMMA wide", *_WIDTHS)
            if problem.is_ragged and not varlen:
                raise SimgemmError("Without pages, sequences of unequal length need varlen = true.")
            return
        check_head_sizes(f"With pages, {self.name}", problem, _HEAD_SIZES[:1])
        self.check_choice("tile_n", "a step is one page", PAGE_KEYS)
        if varlen or problem.q_lens:
            raise SimgemmError(
                f"With pages, {self.name} takes no {'varlen' if varlen else 'q_lens'}. Give one q_len with "
                "kv_lens, or leave out page_size."
            )

    def build(self, program: Program[Attention]) -> None:
        Squads(program, self.params, self.cost)

    def details(self) -> dict[str, Any]:
        name = "mp31_paged_fmha_fwd" if self.problem.page_size else "mp31_fmha_fwd"
        return {"example": {"program": name, "consumer squads": self.params.tile_m // SQUAD_ROWS}}

    def source(self) -> str:
        problem = self.problem
        shape = f"--b={problem.batch} --q={problem.q_len} --k={problem.kv_len}"
        heads = (
            f"--h={problem.heads} --h_k={problem.kv_heads} --d_qk={problem.head_dim} --d_vo={problem.v_dim}"
        )
        if problem.page_size:
            return f"mp31_paged_fmha_fwd {shape} {heads} --page={problem.page_size}"
        return (
            f"mp31_fmha_fwd {shape} {heads}{' --causal' * problem.causal}{' --varlen' * self.params.varlen}"
        )
