"""MUTLASS's `mp31_mla_decode`."""

from collections.abc import Iterator, Mapping
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.mthreads.attention.family import PAGE_KEYS, MutlassAttention, ProgramParams
from simgemm.kernels.mthreads.attention.latent import LatentSquads
from simgemm.kernels.shared.attention.limits import check_latent
from simgemm.kernels.shared.space import combinations
from simgemm.operators.attention import Attention
from simgemm.program import Program
from simgemm.support.errors import SimgemmError

_HEIGHTS = (16, 32)
_MODEL_HEADS = 128


def _heads_of_one_card(cards: Any) -> Mapping[str, Any]:
    shares = {str(1 << power): _MODEL_HEADS >> power for power in range(_MODEL_HEADS.bit_length())}
    if str(cards) not in shares:
        raise SimgemmError(
            f"tp = {cards} must divide the {_MODEL_HEADS} heads. Accepted: {', '.join(shares)}."
        )
    return {"heads": shares[str(cards)]}


class MutlassMla(MutlassAttention[ProgramParams]):
    """MUTLASS's decoding from a latent cache on MP31."""

    name = "mutlass-mla"
    Params = ProgramParams
    features = frozenset({"latent", "kv_lens", "page_size"})
    flags = {**MutlassAttention.flags, "tp": _heads_of_one_card}

    @classmethod
    def defaults(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"tile_m": 32, "tile_n": PAGE_KEYS}

    @classmethod
    def search_space(
        cls, problem: Attention, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        return combinations(given, tile_m=_HEIGHTS)

    def check(self) -> None:
        check_latent(self.name, self.problem, "mutlass-fmha")
        super().check()
        self.check_choice("tile_m", "no more rows of Q fit beside the keys", *_HEIGHTS)
        self.check_choice("tile_n", "a step is one page", PAGE_KEYS)

    def build(self, program: Program[Attention]) -> None:
        LatentSquads(program, self.params, self.cost)
