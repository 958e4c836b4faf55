"""Queries, keys and values: what they say about the case, and whether they fit it."""

from collections.abc import Mapping, Sequence
from typing import Any

from simgemm.cases.case import Layer
from simgemm.numerics.arrays import as_array
from simgemm.numerics.formats import Array, format_stored_as
from simgemm.operators.attention import Attention
from simgemm.support.errors import SimgemmError
from simgemm.values import plain_inputs

read_inputs = plain_inputs.read_inputs


def given_arrays(arrays: Mapping[str, Any]) -> dict[str, Array]:
    """The user's arrays as numpy's, if they fit each other."""
    given = {name: as_array(array, name) for name, array in arrays.items() if array is not None}
    for name in ("query", "key") if given else ():
        if name not in given:
            raise _missing(name)
    for name, array in given.items():
        if array.ndim != 4 or not array.size:
            raise SimgemmError(f"{name} has the shape {array.shape}. Accepted: (batch, heads, length, size).")
    if given:
        query, key, value = (given.get(name, given["key"]).shape for name in Attention.INPUTS)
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
    own, cached = (format_stored_as(arrays[name].dtype) for name in ("query", "key"))
    values: dict[str, Any] = {"op": "attention", **_sizes(arrays)}
    cache_types = {arrays[name].dtype for name in arrays if name != "query"}
    if cached and cached.bits == 8 and len(cache_types) == 1:
        values["kv_dtype"], cache_types = cached.name, set()
    if own and own.bits == 16 and cache_types <= {arrays["query"].dtype}:
        values["dtype"] = own.name
    elif all(layer.get("dtype") is None for layer in layers):
        types = ", ".join(f"{name} is {array.dtype}" for name, array in arrays.items())
        raise SimgemmError(f"{types}. Give the dtype to convert them to: f16 or bf16.")
    return [*layers[:-1], Layer(values, "from the arrays"), layers[-1]]


def check_sizes(problem: Attention, arrays: Mapping[str, Array]) -> None:
    if not arrays:
        return
    if not problem.latent and "value" not in arrays:
        raise _missing("value")
    if problem.latent and "value" in arrays:
        columns = arrays["key"][..., : problem.v_dim]
        if columns.tobytes() != arrays["value"].tobytes():
            raise SimgemmError(
                f"With latent, the values are the first {problem.v_dim} columns of key, but value differs "
                "from those. Leave value out, and give v_dim."
            )
    for name, size in _sizes(arrays).items():
        if getattr(problem, name) != size:
            raise SimgemmError(
                f"{name} = {getattr(problem, name)} contradicts the arrays' {size}. Leave {name} out."
            )


def shaped_output(problem: Attention, arrays: Mapping[str, Array], output: Array) -> Array:
    """No kernel writes the rows past a sequence's end. They are given as zeros."""
    shaped = output.reshape(problem.batch, problem.heads, problem.q_len, problem.v_dim)
    for sequence, length in enumerate(problem.q_lens or ()):
        shaped[sequence, :, length:] = 0
    return shaped


def _missing(name: str) -> SimgemmError:
    return SimgemmError(
        f"{name} is missing. Give all of query, key and value, or none. Only a latent cache needs no value."
    )


def _sizes(arrays: Mapping[str, Array]) -> dict[str, int]:
    names = ("batch", "heads", "q_len", "head_dim", "kv_heads", "kv_len")
    sizes = dict(zip(names, (*arrays["query"].shape, *arrays["key"].shape[1:3]), strict=True))
    return sizes | ({"v_dim": arrays["value"].shape[3]} if "value" in arrays else {})
