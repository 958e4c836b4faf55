"""x, y and gain: what they say about the case, and whether they fit it."""

from collections.abc import Mapping, Sequence
from typing import Any

from simgemm.cases.case import Layer
from simgemm.numerics.arrays import as_array
from simgemm.numerics.formats import Array, format_stored_as
from simgemm.operators.elementwise import Elementwise
from simgemm.support.errors import SimgemmError
from simgemm.values import plain_inputs

read_inputs = plain_inputs.read_inputs


def given_arrays(arrays: Mapping[str, Any]) -> dict[str, Array]:
    given = {name: as_array(array, name) for name, array in arrays.items() if array is not None}
    if given and ("x" not in given or given["x"].ndim not in (2, 3) or not given["x"].size):
        raise SimgemmError("A pass needs x, with the shape (m, n) or (batch, m, n).")
    return given


def with_implied(layers: Sequence[Layer], arrays: Mapping[str, Array]) -> list[Layer]:
    if not arrays:
        return list(layers)
    values: dict[str, Any] = dict(zip(("n", "m", "batch"), reversed(arrays["x"].shape), strict=False))
    stored = format_stored_as(arrays["x"].dtype)
    values |= {"op": "elementwise", "dtype": stored and stored.name}
    return [*layers[:-1], Layer(values, "from the arrays"), layers[-1]]


def check_sizes(problem: Elementwise, arrays: Mapping[str, Array]) -> None:
    if not arrays:
        return
    shapes = {each.name: _shape(problem, each.axes, arrays) for each in problem.operands()}
    del shapes["output"]
    if shapes.keys() != arrays.keys():
        raise SimgemmError(f"function = {problem.function} takes {' and '.join(shapes)}, and no other array.")
    for name, shape in shapes.items():
        if arrays[name].shape != shape:
            raise SimgemmError(f"{name} has the shape {arrays[name].shape}, but this case needs {shape}.")


def shaped_output(problem: Elementwise, arrays: Mapping[str, Array], output: Array) -> Array:
    return output.reshape(_shape(problem, problem.form.output, arrays))


def _shape(problem: Elementwise, axes: str, arrays: Mapping[str, Array]) -> tuple[int, ...]:
    if axes == "1n":
        return (problem.n,)
    is_batched = problem.batch > 1 or ("x" in arrays and arrays["x"].ndim == 3)
    return (*[problem.batch] * is_batched, problem.m, *[problem.n] * (axes == "mn"))
