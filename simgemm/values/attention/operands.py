"""Queries, keys and values: what they say about the case, and whether they fit it."""

from collections.abc import Mapping, Sequence
from typing import Any

from simgemm.cases.case import Layer
from simgemm.numerics.arrays import as_array, read_as
from simgemm.numerics.formats import Array, format_stored_as
from simgemm.operators.attention import Attention
from simgemm.program import Tensor
from simgemm.support.errors import SimgemmError


def given_arrays(arrays: Mapping[str, Any]) -> dict[str, Array]:
    """The user's arrays as numpy's, if they fit each other."""
    given = {name: as_array(array, name) for name, array in arrays.items() if array is not None}
    for name in Attention.INPUTS if given else ():
        if name not in given:
            raise SimgemmError(f"{name} is missing. Give all of query, key and value, or none.")
        if given[name].ndim != 4 or not given[name].size:
            raise SimgemmError(
                f"{name} has the shape {given[name].shape}. Accepted: (batch, heads, length, size)."
            )
    if given:
        query, key, value = (given[name].shape for name in Attention.INPUTS)
        if key[:3] != value[:3] or (query[0], query[3]) != (key[0], key[3]):
            raise SimgemmError(
                f"query is {query}, key {key} and value {value}. All need the same batch, key and value the "
                "same heads and length, and query and key the same size."
            )
    return given


def with_implied(layers: Sequence[Layer], arrays: Mapping[str, Array]) -> list[Layer]:
    """The layers, with what the arrays settle put just before the last: over a scenario, under keywords."""
    if not arrays:
        return list(layers)
    own = format_stored_as(arrays["query"].dtype)
    values: dict[str, Any] = {"op": "attention", **_sizes(arrays)}
    if own and own.bits == 16 and all(array.dtype == arrays["query"].dtype for array in arrays.values()):
        values["dtype"] = own.name
    elif all(layer.get("dtype") is None for layer in layers):
        types = ", ".join(str(array.dtype) for array in arrays.values())
        raise SimgemmError(
            f"query, key and value are {types}. Give the dtype to convert them to: f16 or bf16."
        )
    return [*layers[:-1], Layer(values, "from the arrays"), layers[-1]]


def check_sizes(problem: Attention, arrays: Mapping[str, Array]) -> None:
    for name, size in _sizes(arrays).items() if arrays else ():
        if getattr(problem, name) != size:
            raise SimgemmError(
                f"{name} = {getattr(problem, name)} contradicts the arrays' {size}. Leave {name} out."
            )


def read_inputs(
    problem: Attention, tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]
) -> dict[str, Array]:
    """Every input tensor as a carrier of matrices x rows x columns."""
    return {
        name: read_as(array.reshape(-1, *tensors[name].shape), tensors[name].format, name)
        for name, array in arrays.items()
    }


def shaped_output(problem: Attention, arrays: Mapping[str, Array], output: Array) -> Array:
    return output.reshape(problem.batch, problem.heads, problem.q_len, problem.v_dim)


def _sizes(arrays: Mapping[str, Array]) -> dict[str, int]:
    query, value = arrays["query"].shape, arrays["value"].shape
    names = ("batch", "heads", "q_len", "head_dim", "kv_heads", "kv_len", "v_dim")
    return dict(zip(names, (*query, *value[1:]), strict=True))
