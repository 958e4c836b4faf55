"""A grouped GEMM's arrays, and its float64 reference: a plain GEMM's for each group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simgemm.cases.case import Layer
from simgemm.numerics.formats import Array
from simgemm.operators.grouped import LIST_OF_AXIS, Group, Grouped
from simgemm.program import Program, Tensor
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div
from simgemm.values.executor import matrix_rule
from simgemm.values.gemm import operands as plain
from simgemm.values.gemm.plain_order import Operands, PlainOrder
from simgemm.values.gemm.reference import check_product
from simgemm.values.verification import Checked

read_inputs = plain.read_inputs


def given_arrays(arrays: Mapping[str, Any]) -> dict[str, Array]:
    given = plain.given_arrays(arrays)
    if given and given["a"].ndim != 2:
        raise SimgemmError(f"a has the shape {given['a'].shape}, but all groups share one m x k matrix.")
    return given


def with_implied(layers: Sequence[Layer], arrays: Mapping[str, Array]) -> list[Layer]:
    if not arrays:
        return list(layers)
    *below, implied, last = plain.with_implied(layers, arrays, leading_groups=True)
    return [*below, replace(implied, values={**implied.values, "batch": None}), last]


def check_sizes(problem: Grouped, arrays: Mapping[str, Array]) -> None:
    if not arrays:
        return
    plain.check_sizes(problem, arrays, "mnk")
    wanted = (len(problem.lengths),) * (problem.axis == "m") + (problem.k, problem.n)
    if (shape := arrays["b"].shape) != wanted and (1, *shape) != wanted:
        raise SimgemmError(
            f"b has the shape {shape}, but {len(problem.lengths)} {LIST_OF_AXIS[problem.axis]} need {wanted}."
        )


def shaped_output(problem: Grouped, arrays: Mapping[str, Array], output: Array) -> Array:
    return output[0] if problem.axis == "m" else output


def check_output(program: Program[Grouped], inputs: Mapping[str, Array], output: Array) -> Iterator[Checked]:
    problem, tensors, rule = program.problem, program.tensors, matrix_rule(program)
    for group in problem.groups():
        own = {name: _part(problem, tensors[name], array, group) for name, array in inputs.items()}
        if not group.length:
            if problem.axis == "m":
                continue
            # An empty sum is that of one step of zeros.
            own |= {
                name: np.zeros(np.maximum(array.shape, 1), array.dtype)
                for name, array in own.items()
                if "k" in tensors[name].axes
            }
        alone = problem.model_copy(update={problem.axis: max(group.length, 1)})
        found = _part(problem, program.output, output, group)
        yield from check_product(PlainOrder(Operands(alone, tensors, own), rule), found)


def _part(problem: Grouped, tensor: Tensor, matrices: Array, group: Group) -> Array:
    if tensor.chosen_by == "group":
        return matrices[group.number : group.number + 1]
    spans = (
        slice(group.start // step, group.start // step + ceil_div(group.length, step))
        if axis == problem.axis
        else slice(None)
        for axis, step in zip(tensor.axes, tensor.groups, strict=True)
    )
    return matrices[:, *spans]
