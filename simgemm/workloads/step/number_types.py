"""The types of a model's weights, activations and cache, from its config and the user's values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from simgemm.numerics.formats import FORMATS, format_named
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import whole_number
from simgemm.workloads.models.quantization import UNQUANTIZED_ADVICE
from simgemm.workloads.models.structure import Block, Linear, Model

TYPE_NAMES = ("dtype", "dtype_b", "kv_dtype")
SCALE_NAMES = ("scale_group_m", "scale_group_n", "scale_group_k")

_INT4_GROUP = 128
_NEVER_QUANTIZED = ("router", "shared_expert_gate")


@dataclass(frozen=True)
class Types:
    wide: str
    """Of the hidden state, of attention, and of every linear layer that is not quantised."""
    cache: str
    narrow: dict[str, Any]
    """The case values of a quantised linear layer. Empty if there is none."""
    follows_config: bool
    covers_head: bool

    def of(self, linear: Linear, block: Block | None) -> dict[str, Any]:
        if block is None:
            is_narrow = self.covers_head and linear.name == "lm_head"
        elif self.follows_config:
            is_narrow = linear.name in block.quantized
        else:
            is_narrow = linear.name not in _NEVER_QUANTIZED
        return self.narrow if is_narrow and self.narrow else {"dtype": self.wide}


def types_for(model: Model, given: Mapping[str, Any], where: str) -> Types:
    """`given` has the user's values of TYPE_NAMES and SCALE_NAMES."""
    named = {name: format_named(given[name], where).name for name in TYPE_NAMES if name in given}
    scales = {name: whole_number(given[name], name) for name in SCALE_NAMES if name in given}
    wide = named.get("dtype") or format_named(model.dtype or "f16", "from the config").name
    activations, weights, cache = wide, named.get("dtype_b", wide), named.get("kv_dtype")
    if scheme := model.quantization:
        activations, weights, cache = scheme.activations or wide, scheme.weights, cache or scheme.kv_cache
        if not {activations, weights, cache or wide} <= FORMATS.keys():
            raise SimgemmError(
                f"The quantization_config ({scheme.method}) multiplies {weights} weights by {activations} "
                f"activations, which no kernel here does. {UNQUANTIZED_ADVICE}"
            )
        scales = dict(zip(SCALE_NAMES[1:], scheme.scale_block or (), strict=False)) | scales
    is_narrow = FORMATS[weights].bits < 16
    if is_narrow and FORMATS[wide].bits != 16:
        wide = "f16" if model.dtype in ("float16", "f16") else "bf16"
        activations = activations if FORMATS[activations].bits < 16 else wide
    narrow = _narrow(activations, weights, wide, scales) if is_narrow or weights != wide else {}
    return Types(wide, cache or wide, narrow, bool(scheme), bool(scheme and scheme.covers_head))


def _narrow(activations: str, weights: str, wide: str, scales: dict[str, int]) -> dict[str, Any]:
    values: dict[str, Any] = {"dtype": activations} | ({"dtype_b": weights} if weights != activations else {})
    if FORMATS[weights].block:
        return values
    if activations != wide:
        return values | {"out_dtype": wide, "scale_group_m": 1, "scale_group_n": 1} | scales
    return values | (
        scales or {"scale_group_n": 1} | ({"scale_group_k": _INT4_GROUP} if weights == "int4" else {})
    )


def weight_bytes(values: Mapping[str, Any]) -> float:
    """Of one weight, with its share of a scale."""
    held = FORMATS[values.get("dtype_b", values["dtype"])]
    if held.block:
        return held.bytes + 1 / held.block
    scale_bytes = 2 if "dtype_b" in values else 4
    group = values.get("scale_group_k", 0) * values.get("scale_group_n", 1)
    return float(held.bytes + (scale_bytes / group if group else 0))
