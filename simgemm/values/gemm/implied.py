"""What the input matrices say about the case: its sizes, its types and its groups of scales."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from simgemm.cases.case import Layer
from simgemm.numerics.arrays import is_raw
from simgemm.numerics.formats import FORMATS, Array, format_named, format_stored_as
from simgemm.operators.gemm import SCALE_GROUPS, partners_of
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div
from simgemm.support.spelling import squeeze
from simgemm.values.gemm.quantized import has_fractions

_MX_OF = {"e4m3": "mxfp8", "e5m2": "mxfp8_e5m2", "int8": "mxint8"}


def with_implied(
    layers: Sequence[Layer], arrays: Mapping[str, Array], leading_groups: bool = False
) -> list[Layer]:
    """The layers, with what the arrays settle put just before the last: over a scenario, under keywords.

    With `leading_groups`, a matrix of B's scales may be one row of them for each of its matrices.
    """
    if not arrays:
        return list(layers)

    def stated(name: str, among: Sequence[Layer] = layers) -> Any:
        found = (layer.get(squeeze(name)) for layer in reversed(among))
        return next((value for value in found if value is not None), None)

    values: dict[str, Any] = sizes_of(arrays)
    values |= _operand_types(
        arrays, stated("dtype", layers[-1:]), stated("dtype", layers[:-1]), stated("dtype_b")
    )
    if "c" in arrays:
        values["beta"] = stated("beta", layers[:-1]) or 1
        values["c_dtype"] = getattr(format_stored_as(arrays["c"].dtype), "name", None)
    if "bias" in arrays:
        values["has_bias"] = True
    values |= _scale_groups(values, arrays, stated, leading_groups)
    return [*layers[:-1], Layer(values, "from the arrays"), layers[-1]]


def sizes_of(arrays: Mapping[str, Array]) -> dict[str, int]:
    a, b = arrays["a"].shape, arrays["b"].shape
    return {"m": a[-2], "n": b[-1], "k": a[-1], "batch": max((1, *a[:-2], *b[:-2]))}


def _operand_types(arrays: Mapping[str, Array], explicit: Any, of_scenario: Any, of_b: Any) -> dict[str, Any]:
    own_a, own_b = (format_stored_as(arrays[name].dtype) for name in ("a", "b"))
    scenario = format_named(of_scenario, "dtype") if of_scenario is not None else None
    is_stated = True
    if explicit is not None:
        source = format_named(explicit, "dtype")
    elif scenario and (own_a is None or scenario.block or scenario.storage == own_a.storage):
        source = scenario
    elif own_a is None or (own_b is None and of_b is None):
        name = "b" if own_a else "a"
        meaning = "whose bit patterns it holds" if is_raw(arrays[name]) else "to convert it to"
        raise SimgemmError(
            f"{name} has the type {arrays[name].dtype}, which no matrix unit takes. "
            f"Give the dtype {meaning}, such as bf16 or int8."
        )
    else:
        is_stated, has_mx_scales = False, "scale_a" in arrays and arrays["scale_a"].itemsize == 1
        source = FORMATS[_MX_OF.get(own_a.name, own_a.name)] if has_mx_scales else own_a
    has_scales = "scale_b" in arrays
    if own_b and own_b != own_a and own_b.bits <= 8:
        is_mx = source.block or (source.bits == 16 and has_scales and arrays["scale_b"].itemsize == 1)
        stored = _MX_OF.get(own_b.name, own_b.name) if is_mx else own_b.name
        # Numbers are converted to a stated type that is wider, and int8 also carries int4.
        converted = (source.bits == 16 and is_stated and not has_scales) or (of_b and own_b.is_integer)
        if stored in partners_of(source) and not converted:
            return {"dtype": source.name, "dtype_b": stored}
    if own_a and own_b and own_b != own_a and not is_stated and of_b is None:
        raise SimgemmError(
            f"a is {own_a.storage_name} and b is {own_b.storage_name}, which cannot mix. "
            "Convert one of them, or give dtype."
        )
    return {"dtype": source.name}


def _scale_groups(
    values: Mapping[str, Any], arrays: Mapping[str, Array], stated: Callable[[str], Any], leading_groups: bool
) -> dict[str, Any]:
    """The groups that the scales' shapes settle; or, for floats that need scales, a row and a column each."""
    a = format_named(values["dtype"], "dtype")
    b = format_named(values.get("dtype_b") or stated("dtype_b") or a.name, "dtype_b")
    only_b = a.bits == 16 and b.bits < 16
    names = SCALE_GROUPS[only_b:]
    if b.block:
        return {}
    if "scale_b" not in arrays:
        wants_floats = not format_named(stated("out_dtype") or "bf16", "out_dtype").is_integer
        rounded = (
            ["b"] if only_b else ["a", "b"] * (a.is_integer and bool(stated("out_dtype")) and wants_floats)
        )
        if any(has_fractions(arrays[name], b) for name in rounded) and not any(map(stated, SCALE_GROUPS)):
            return dict.fromkeys(names[:-1], 1)
        return {}
    counts = dict(zip(SCALE_GROUPS[:0:-1], arrays["scale_b"].shape[-2:], strict=True))
    if leading_groups and arrays["scale_b"].ndim == 2 and counts["scale_group_k"] == values["batch"] > 1:
        counts["scale_group_k"] = 1
    if "scale_a" in arrays and not only_b:
        counts |= dict(zip(SCALE_GROUPS[::2], arrays["scale_a"].shape[-2:], strict=True))
    # One scale along k of 8-bit floats is a group like any other, unless the groups along m or n are stated.
    if counts["scale_group_k"] == 1 and (b.is_integer or only_b or any(map(stated, SCALE_GROUPS[:2]))):
        del counts["scale_group_k"]
    return {
        name: _group_size(name[-1], values[name[-1]], count)
        for name, count in counts.items()
        if stated(name) is None
    }


def _group_size(axis: str, extent: int, count: int) -> int:
    """The group that gives `count` scales along an axis, if only one even split or power of two does."""
    power = 1 << (ceil_div(extent, count) - 1).bit_length()
    sizes = {power} if ceil_div(extent, power) == count else set()
    if extent % count == 0 and count > 1:
        sizes.add(extent // count)
    if len(sizes) != 1:
        raise SimgemmError(
            f"The scales have {count} groups along {axis} = {extent}, which does not settle their size. "
            f"Give scale_group_{axis}. scale_a runs along m and k, and scale_b along k and n."
        )
    return sizes.pop()
