"""Float arrays that are given for narrow operands with scales, and what quantising them costs."""

from collections.abc import Iterator, Mapping
from math import sqrt

import numpy as np

from simgemm.numerics.activations import ACTIVATIONS
from simgemm.numerics.formats import Array, Format, format_stored_as
from simgemm.numerics.mx import quantize_mx
from simgemm.numerics.quantizing import quantize
from simgemm.numerics.rounding import round_to
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped
from simgemm.program import Program, Tensor
from simgemm.values.verification import Quantization


def is_wide_float(array: Array) -> bool:
    held = format_stored_as(array.dtype)
    return bool(held and held.bits > 8 and not held.is_integer)


def has_fractions(array: Array, target: Format) -> bool:
    """Whether it holds floats that the narrow type lacks."""
    return is_wide_float(array) and bool((round_to(wide := array.astype(np.float64), target) != wide).any())


def to_quantize(tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> list[str]:
    """The operands that need scales, and came as wider numbers without."""
    scaled = [name for name in ("a", "b") if f"scale_{name}" in tensors]
    if not arrays or "scale_b" in arrays:
        return []
    for name in scaled:
        target, array = tensors[name].format, arrays[name]
        if target.bits > 8 or not (array.itemsize > 1 if target.block else is_wide_float(array)):
            return []
    return scaled


def quantized(tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Their elements and their scales."""
    made: dict[str, Array] = {}
    for name in to_quantize(tensors, arrays):
        array, target, scales = arrays[name], tensors[name].format, tensors[f"scale_{name}"]
        if target.block:
            made[name], made[scales.name] = quantize_mx(array, target.name, tensors[name].axes.index("k") - 2)
            continue
        rows, columns = (
            extent if axis == "1" else group
            for axis, group, extent in zip(scales.axes, scales.groups, array.shape[-2:], strict=True)
        )
        made[name], made[scales.name] = quantize(array, name, target, (rows, columns), scales.format)
    return made


def quantization_error(
    program: Program, arrays: Mapping[str, Array], inputs: Mapping[str, Array], output: Array
) -> Quantization | None:
    """None unless simgemm chose the scales."""
    problem = program.problem
    if not (names := to_quantize(program.tensors, arrays)):
        return None
    a, b = (
        np.broadcast_to(arrays[name], inputs[name].shape) if name in names else inputs[name] for name in "ab"
    )
    if problem.batch > 1:
        a, b = (np.broadcast_to(each, (problem.batch, *each.shape[1:])) for each in (a, b))
    squared_error = squared_size = largest = 0.0
    for of_a, of_b, of_d in _products(problem):
        with np.errstate(all="ignore"):
            exact = problem.alpha * (a[of_a].astype(np.float64) @ b[of_b].astype(np.float64))
            if "c" in inputs:
                exact += problem.beta * inputs["c"][of_d].astype(np.float64)
            if "bias" in inputs:
                exact += inputs["bias"][max(of_b[0], of_d[0])]
            exact = ACTIVATIONS[problem.activation](exact)
            errors = np.abs(output[of_d].astype(np.float64) - exact)
            finite = np.isfinite(errors)
            squared_error += np.square(errors[finite]).sum()
            squared_size += np.square(exact[finite]).sum()
        largest = errors[finite].max(initial=largest)
    operands = {name: program.tensors[name].format.name for name in names}
    return Quantization(operands, sqrt(squared_error / (squared_size or 1)), float(largest))


_Place = tuple[int, slice, slice]


def _products(problem: Problem) -> Iterator[tuple[_Place, _Place, _Place]]:
    """Where the A, B and D of each plain product lie."""
    whole = slice(None)
    if not isinstance(problem, Grouped):
        yield from (((batch, whole, whole),) * 3 for batch in range(problem.batch))
        return
    for number, start, length in problem.groups():
        own, matrix = slice(start, start + length), (number, whole, whole)
        if problem.axis == "m":
            yield (0, own, whole), matrix, (0, own, whole)
        else:
            yield (0, whole, own), (0, own, whole), matrix
