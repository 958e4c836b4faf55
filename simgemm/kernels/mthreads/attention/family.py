"""What MUTLASS's attention kernels share: their programs' flags, their limits and their masked steps."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from simgemm.kernels.shared.attention.example import ExampleKernel
from simgemm.kernels.shared.attention.limits import check_page_size, check_unsplit, check_wide_cache
from simgemm.kernels.shared.kernel import ParamsT
from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.operators.values import Size, Values
from simgemm.program import Items
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

PAGE_KEYS = 64


class ProgramParams(Values):
    tile_m: Size = Field(description="Query rows in a tile.")
    tile_n: Size = Field(description="Keys in a step.")


def _refuse_spread(value: Any) -> Mapping[str, Any]:
    raise SimgemmError(
        "MUTLASS's programs list spread, but never read it. For unequal lengths, give kv_lens."
    )


class MutlassAttention(ExampleKernel[ParamsT]):
    for_latent = "mutlass-mla"
    aliases: ClassVar[Mapping[str, str]] = {"h_k": "kv_heads", "d_qk": "head_dim", "d_vo": "v_dim"}
    flags: ClassVar[Mapping[str, Callable[[Any], Mapping[str, Any]]]] = {
        "b": lambda value: {"batch": value},
        "q": lambda value: {"q_len": value},
        "k": lambda value: {"kv_len": value},
        "h": lambda value: {"heads": value},
        "page": lambda value: {"page_size": value},
        # The programs time launches that follow a first one on the same inputs.
        "perf": lambda value: {} if str(value).lower() in ("false", "0") else {"l2": "warm"},
        "loop": lambda value: {},
        "verbose": lambda value: {},
        "spread": _refuse_spread,
    }

    def check(self) -> None:
        problem = self.problem
        if problem.dtype != "f16":
            raise SimgemmError(f"{self.name} cannot run dtype = {problem.dtype}. Accepted: f16.")
        check_wide_cache(self.name, problem)
        check_unsplit(self.name, problem)
        check_page_size(self.name, problem, PAGE_KEYS)

    def softmax_trust(self) -> tuple[bool, str]:
        return (
            False,
            "the order of MUTLASS's softmax, with exact functions, and compared with no chip",
        )

    def library(self) -> str:
        return "MUTLASS"


def step_columns(problem: Attention, params: ProgramParams, items: Items, lead: Array) -> dict[str, Array]:
    """The first step and the last few are masked, needed or not. Steps start `lead` keys early."""
    last_token = (items.m0 + params.tile_m - 1) // items.packed
    stop = problem.keys_seen(last_token, items.q_len, items.kv_len)[1]
    steps = np.maximum(-(-(stop + lead) // params.tile_n), 1)
    masked = np.minimum(steps, 1 + ceil_div(params.tile_m, params.tile_n) * problem.causal)
    early = np.minimum(steps - masked, 1)
    return {
        "lead": lead,
        "n": np.minimum(steps * params.tile_n - lead, items.kv_len),
        "steps": steps,
        "early_steps": early,
        "clear_steps": steps - masked - early,
        "masked_steps": masked,
    }
