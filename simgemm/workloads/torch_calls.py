"""From a PyTorch call, as the profiler records it, to a launch."""

from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from simgemm.support.integers import ceil_div
from simgemm.workloads.launches import Alternative, Launch, attention, pass_over, pointwise, product
from simgemm.workloads.step.routing import visits_by_expert

_TYPES = {
    "c10::BFloat16": "bf16",
    "c10::Half": "f16",
    "float": "f32",
    "double": "f64",
    "signed char": "int8",
    "c10::Float8_e4m3fn": "e4m3",
    "c10::Float8_e5m2": "e5m2",
}
# The place of A among the arguments. B follows it.
_PRODUCTS = {"mm": 0, "bmm": 0, "_int_mm": 0, "_scaled_mm": 0, "_grouped_mm": 0}
_PRODUCTS |= {"addmm": 1, "baddbmm": 1, "_addmm_activation": 1}
# The place of is_causal.
_ATTENTIONS = {
    "_scaled_dot_product_cudnn_attention": 6,
    "_scaled_dot_product_efficient_attention": 6,
    "_scaled_dot_product_flash_attention": 4,
    "_scaled_dot_product_flash_attention_for_cpu": 4,
}
_OF_ROWS = {
    "native_layer_norm": "layer_norm",
    "_fused_rms_norm": "rms_norm",
    "_softmax": "softmax",
    "mean": "row_mean",
}
_OF_ELEMENTS = {
    **{name: name for name in ("silu", "gelu", "relu", "tanh")},
    **dict.fromkeys(("pow", "rsqrt", "mul", "div", "add", "sub"), "square"),
    **dict.fromkeys(("sin", "cos", "exp", "sigmoid"), "tanh"),
    "neg": "negate",
    "copy_": "copy",
    "cat": "copy",
}
_ACCESS = {
    "unrolled_elementwise_kernel": "converting",
    "native::elementwise_kernel": "strided",
    "CatArrayBatchedCopy<": "joining",
    "layer_norm_kernel": "strided",
    "reduce_kernel": "reducing",
}

PRODUCTS_AND_ATTENTION = frozenset(f"aten::{name}" for name in (*_PRODUCTS, *_ATTENTIONS))


class _Arguments(NamedTuple):
    shapes: list[Any]
    strides: list[Any]
    types: list[str]
    scalars: list[str]


def is_known(name: str) -> bool:
    return name in PRODUCTS_AND_ATTENTION or name.removeprefix("aten::") in _OF_ROWS | _OF_ELEMENTS


def launch_of(call: dict[str, Any], kernels: str) -> Launch | None:
    """None for a call, a type or a form that is not understood. `kernels` has the names of those it ran."""
    if not is_known(call["name"]):
        return None
    name, recorded = call["name"].removeprefix("aten::"), call.get("args", {})
    shapes = recorded.get("Input Dims", [])
    others = (
        recorded.get(key) or [""] * len(shapes) for key in ("Input Strides", "Input type", "Concrete Inputs")
    )
    read = _product if name in _PRODUCTS else _attention if name in _ATTENTIONS else _pass
    try:
        return read(name, _Arguments(shapes, *others), kernels)
    except (IndexError, KeyError, TypeError, ValueError, ZeroDivisionError):
        return None


def _product(name: str, given: _Arguments, kernels: str) -> Launch | None:
    at = _PRODUCTS[name]
    (*batch, m, k), (*groups, _, n) = given.shapes[at : at + 2]
    if min(m, n, k, *batch) < 1:
        return None
    values: dict[str, Any] = {"dtype": _TYPES[given.types[at]]}
    if values["dtype"] == "f32" and ("tf32" in kernels or "tensorop_s1688" in kernels):
        values["dtype"] = "tf32"
    for layout, strides in zip(("layout_a", "layout_b"), given.strides[at : at + 2], strict=True):
        values[layout] = "column" if strides and strides[-2] == 1 and strides[-1] != 1 else "row"
    if at:
        values |= {"has_bias": True} if prod(given.shapes[0]) == n else {"beta": 1}
    if name == "_addmm_activation":
        values["activation"] = "gelu" if given.scalars[-1] == "True" else "relu"
    if name == "_scaled_mm" and given.shapes[2] == [m, 1]:
        values |= {"scale_group_m": 1, "scale_group_n": 1}
    sizes: dict[str, Any] = {"m": m, "n": n, "k": k, "batch": prod(batch)}
    if name == "_grouped_mm" and not batch:
        # The offsets are a tensor on the device, which no trace holds.
        (count,) = groups
        sizes = {
            "op": "grouped",
            "group_rows": visits_by_expert("even", m, 1, count, 1),
            "m": m,
            "n": n,
            "k": k,
        }
    launch = product(name.lstrip("_"), sizes, values)
    if values["dtype"] in ("f32", "tf32"):
        halved = replace(launch, suggested=values | {"dtype": "f16"})
        return replace(launch, instead=(*launch.instead, Alternative("in f16", (halved,))))
    return launch


def _attention(name: str, given: _Arguments, kernels: str) -> Launch:
    (batch, heads, q_len, head_dim), (_, kv_heads, kv_len, _), (*_, v_dim) = given.shapes[:3]
    sizes = {"batch": batch, "heads": heads, "kv_heads": kv_heads, "q_len": q_len, "kv_len": kv_len}
    sizes |= {"head_dim": head_dim, "v_dim": v_dim, "causal": given.scalars[_ATTENTIONS[name]] == "True"}
    suggested = {"dtype": _TYPES[given.types[0]]} | (
        {"kernel": "flash-2"} if "pytorch_flash" in kernels else {}
    )
    return attention("attention", sizes, suggested)


def _pass(name: str, given: _Arguments, kernels: str) -> Launch | None:
    access = next((access for mark, access in _ACCESS.items() if mark in kernels), "packed")
    if name == "_fused_rms_norm":
        access = "packed"
    if "Memcpy" in kernels and "DtoD" not in kernels:
        return None
    if name == "cat":
        # A list's type is not recorded, but the kernel's name has the size of an element.
        dtype = next(own for size, own in (("<2u>", "bf16"), ("<4u>", "f32"), ("", "")) if size in kernels)
        access = "appending" if access == "joining" and [0] in given.shapes[0] else access
        return pointwise(name, "copy", sum(map(prod, given.shapes[0])), dtype, access=access)
    shape, dtype = given.shapes[0], _TYPES[given.types[0]]
    if name in _OF_ROWS:
        return pass_over(
            name.lstrip("_"),
            _OF_ROWS[name],
            ceil_div(prod(shape), shape[-1]),
            shape[-1],
            dtype,
            access=access,
        )
    if name == "copy_":
        return pointwise("copy", "copy", prod(shape), _TYPES[given.types[1]], dtype, access)
    sizes = sorted(map(prod, given.shapes[:2]))
    function = "add" if len(sizes) == 2 and sizes[0] == sizes[1] > 1 else _OF_ELEMENTS[name]
    return pointwise(name, function, sizes[-1], dtype, access=access)
