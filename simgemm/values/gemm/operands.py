"""The input matrices: what they say about the case, and whether they fit it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simgemm.cases.case import Layer
from simgemm.numerics.arrays import as_array, is_raw, read_as
from simgemm.numerics.formats import FORMATS, Array, Format, format_named, format_stored_as
from simgemm.numerics.mx import quantize_mx
from simgemm.operators.gemm import Problem
from simgemm.program import Tensor
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div
from simgemm.support.spelling import squeeze

_MX_OF = {"e4m3": "mxfp8", "e5m2": "mxfp8_e5m2"}
_NEEDED_BY = {"c": "beta is not 0", "bias": "has_bias is set"}


def given_arrays(arrays: Mapping[str, Any]) -> dict[str, Array]:
    """The user's arrays as numpy's, if A and B fit each other."""
    given = {name: as_array(array, name) for name, array in arrays.items() if array is not None}
    for pair in (("a", "b"), ("scale_a", "scale_b")):
        for name, partner in (pair, pair[::-1]):
            if name in given and partner not in given:
                raise SimgemmError(f"{name} is given without {partner}. Give both or neither.")
            if name in given and (given[name].ndim not in (2, 3) or not given[name].size):
                raise SimgemmError(
                    f"{name} has the shape {given[name].shape}. Accepted: a matrix that is not empty, "
                    "or a batch of them along a leading axis."
                )
    if "a" not in given:
        if given:
            raise SimgemmError(f"{next(iter(given))} is given without a and b. Give those too.")
        return given
    a, b = given["a"].shape, given["b"].shape
    if a[-1] != b[-2]:
        hint = " If b is stored as n x k, pass its transpose." if a[-1] == b[-1] else ""
        raise SimgemmError(f"a is {a} and b is {b}, but a must be m x k and b must be k x n.{hint}")
    if len({*a[:-2], *b[:-2]} - {1}) > 1:
        raise SimgemmError(
            f"a is a batch of {a[0]} matrices and b of {b[0]}. They must agree, or one be single."
        )
    return given


def with_implied(layers: Sequence[Layer], arrays: Mapping[str, Array]) -> list[Layer]:
    """The layers, with what the arrays settle put just before the last: over a scenario, under keywords."""
    if not arrays:
        return list(layers)

    def stated(name: str, among: Sequence[Layer] = layers) -> Any:
        found = (layer.get(squeeze(name)) for layer in reversed(among))
        return next((value for value in found if value is not None), None)

    values: dict[str, Any] = _sizes(arrays)
    values |= _operand_types(arrays, stated("dtype", layers[-1:]), stated("dtype", layers[:-1]))
    if "c" in arrays:
        values["beta"] = stated("beta", layers[:-1]) or 1
        values["c_dtype"] = getattr(format_stored_as(arrays["c"].dtype), "name", None)
    if "bias" in arrays:
        values["has_bias"] = True
    if "scale_a" in arrays and not format_named(values["dtype"], "dtype").block:
        counts = (*arrays["scale_a"].shape[-2:], arrays["scale_b"].shape[-1])
        for axis, count in zip("mkn", counts, strict=True):
            if stated(f"scale_group_{axis}") is None:
                values[f"scale_group_{axis}"] = _group_size(axis, values[axis], count)
    return [*layers[:-1], Layer(values, "from the arrays"), layers[-1]]


def check_sizes(problem: Problem, arrays: Mapping[str, Array]) -> None:
    for name, size in _sizes(arrays).items() if arrays else ():
        if getattr(problem, name) != size:
            raise SimgemmError(
                f"{name} = {getattr(problem, name)} contradicts the arrays: a is {arrays['a'].shape} and "
                f"b is {arrays['b'].shape}, so {name} is {size}. Leave {name} out."
            )


def read_inputs(
    problem: Problem, tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]
) -> dict[str, Array]:
    """Every input tensor as a carrier of batch x rows x columns."""
    arrays = dict(arrays)
    if tensors["a"].format.block and "scale_a" not in arrays:
        for name, axis in (("a", -1), ("b", -2)):
            if arrays[name].itemsize > 1:
                arrays[name], arrays[f"scale_{name}"] = quantize_mx(
                    arrays[name], tensors[name].format.name, axis
                )
    if "bias" in arrays and "bias" not in tensors:
        raise SimgemmError("bias is given, but has_bias is false. Leave one of them out.")
    if "c" in arrays and "c" not in tensors:
        # As in BLAS, an explicit beta of 0 means that C is not read.
        fitted(arrays["c"], "c", FORMATS[problem.c_dtype], (problem.batch, problem.m, problem.n))
    inputs = {}
    for name in problem.INPUTS:
        if tensor := tensors.get(name):
            if name not in arrays:
                reason = _NEEDED_BY.get(name, f"this {problem.dtype} case has scales")
                raise SimgemmError(f"{name} is missing: {reason}, so give it along with a and b.")
            inputs[name] = fitted(arrays[name], name, tensor.format, (problem.batch, *tensor.shape))
    return inputs


def fitted(array: Array, name: str, target: Format, shape: tuple[int, int, int]) -> Array:
    """The array as a carrier of this shape. One matrix serves every batch."""
    batch, rows, columns = shape
    matrix = array.reshape(1, -1) if name == "bias" and array.ndim == 1 else array
    if matrix.shape not in ((rows, columns), (1, rows, columns), shape):
        accepted = f"{(columns,) if name == 'bias' else (rows, columns)}" + (
            f" or {shape}" if batch > 1 else ""
        )
        raise SimgemmError(f"{name} has the shape {array.shape}. Accepted for this case: {accepted}.")
    return np.broadcast_to(read_as(matrix, target, name), shape)


def shaped_output(problem: Problem, arrays: Mapping[str, Array], output: Array) -> Array:
    """It keeps its batch axis only if the case or an input has one."""
    is_batched = problem.batch > 1 or any(arrays[name].ndim == 3 for name in ("a", "b") if name in arrays)
    return output if is_batched else output[0]


def _sizes(arrays: Mapping[str, Array]) -> dict[str, int]:
    a, b = arrays["a"].shape, arrays["b"].shape
    return {"m": a[-2], "n": b[-1], "k": a[-1], "batch": max((1, *a[:-2], *b[:-2]))}


def _operand_types(arrays: Mapping[str, Array], explicit: Any, of_scenario: Any) -> dict[str, Any]:
    own_a, own_b = (format_stored_as(arrays[name].dtype) for name in ("a", "b"))
    scenario = format_named(of_scenario, "dtype") if of_scenario is not None else None
    if explicit is not None:
        source = format_named(explicit, "dtype")
    elif scenario and (own_a is None or scenario.block or scenario.storage == own_a.storage):
        source = scenario
    elif own_a is None or own_b is None:
        name = "b" if own_a else "a"
        meaning = "whose bit patterns it holds" if is_raw(arrays[name]) else "to convert it to"
        raise SimgemmError(
            f"{name} has the type {arrays[name].dtype}, which no matrix unit takes. "
            f"Give the dtype {meaning}, such as bf16 or int8."
        )
    else:
        has_mx_scales = "scale_a" in arrays and arrays["scale_a"].itemsize == 1
        source = FORMATS[_MX_OF.get(own_a.name, own_a.name)] if has_mx_scales else own_a
        if own_b != own_a and not (own_a.name in _MX_OF and own_b.name in _MX_OF):
            raise SimgemmError(
                f"a is {own_a.storage_name} and b is {own_b.storage_name}; only 8-bit floats can mix. "
                "Convert one of them, or give dtype."
            )
    if own_b and own_b != own_a and own_b.name in _MX_OF and source.bits == 8:
        return {"dtype": source.name, "dtype_b": _MX_OF[own_b.name] if source.block else own_b.name}
    return {"dtype": source.name}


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
