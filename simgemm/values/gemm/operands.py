"""The input matrices: whether they fit the case, and how they are read."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from simgemm.numerics.arrays import as_array, read_as
from simgemm.numerics.formats import FORMATS, Array, Format
from simgemm.operators.gemm import Problem
from simgemm.program import Tensor
from simgemm.support.errors import SimgemmError
from simgemm.values.gemm.implied import sizes_of
from simgemm.values.gemm.implied import with_implied as with_implied
from simgemm.values.gemm.quantized import quantized

_NEEDED_BY = {"c": "beta is not 0", "bias": "has_bias is set"}


def given_arrays(arrays: Mapping[str, Any]) -> dict[str, Array]:
    """The user's arrays as numpy's, if A and B fit each other."""
    given = {name: as_array(array, name) for name, array in arrays.items() if array is not None}
    for name, shape in (("scale_a", (-1, 1)), ("scale_b", (1, -1))):
        if name in given and given[name].ndim < 2 and given[name].size:
            given[name] = given[name].reshape(shape)
    for name, partner in (("a", "b"), ("b", "a"), ("scale_a", "scale_b"), ("scale_b", "scale_b")):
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


def check_sizes(
    problem: Problem, arrays: Mapping[str, Array], names: Iterable[str] = ("m", "n", "k", "batch")
) -> None:
    for name in names if arrays else ():
        if getattr(problem, name) != (size := sizes_of(arrays)[name]):
            raise SimgemmError(
                f"{name} = {getattr(problem, name)} contradicts the arrays: a is {arrays['a'].shape} and "
                f"b is {arrays['b'].shape}, so {name} is {size}. Leave {name} out."
            )


def read_inputs(
    problem: Problem, tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]
) -> dict[str, Array]:
    """Every input tensor as a carrier of batch x rows x columns."""
    arrays = {**arrays, **quantized(tensors, arrays)}
    if "scale_b" in arrays and "scale_a" in tensors and "scale_a" not in arrays:
        raise SimgemmError("scale_b is given without scale_a. Give both or neither.")
    if "scale_a" in arrays and "scale_a" not in tensors:
        raise SimgemmError(f"scale_a is given, but A is {problem.dtype} and only B has scales. Leave it out.")
    if "bias" in arrays and "bias" not in tensors:
        raise SimgemmError("bias is given, but has_bias is false. Leave one of them out.")
    if "c" in arrays and "c" not in tensors:
        # As in BLAS, an explicit beta of 0 means that C is not read.
        fitted(arrays["c"], "c", FORMATS[problem.c_dtype], (problem.matrices, problem.m, problem.n))
    inputs = {}
    for name in problem.INPUTS:
        if tensor := tensors.get(name):
            if name not in arrays:
                reason = _NEEDED_BY.get(name, f"this {problem.dtype} case has scales")
                raise SimgemmError(f"{name} is missing: {reason}, so give it along with a and b.")
            inputs[name] = fitted(arrays[name], name, tensor.format, (tensor.matrices, *tensor.shape))
    return inputs


def fitted(array: Array, name: str, target: Format, shape: tuple[int, int, int]) -> Array:
    """The array as a carrier of this shape. One matrix serves every batch."""
    batch, rows, columns = shape
    matrix = array.reshape(1, -1) if name == "bias" and array.ndim == 1 else array
    if rows == 1 and matrix.shape == (batch, columns) and name in ("bias", "scale_b"):
        matrix = matrix[:, None]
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
