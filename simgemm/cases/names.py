"""The names of a case's values, and the other spellings that mean the same."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, get_args

from simgemm.arch.schema import flatten
from simgemm.kernels import kernel_named, kernel_names
from simgemm.kernels.shared.kernel import AnyKernel
from simgemm.operators import OPERATORS
from simgemm.operators.operator import Operator
from simgemm.operators.values import Values, read_lengths
from simgemm.support.errors import SimgemmError
from simgemm.support.spelling import squeeze as squeeze

TRIPLES = {"tile": ("tile_m", "tile_n", "tile_k"), "l0_tile": ("l0_m", "l0_n", "l0_k")}

ALIASES = {
    **{f"{axis}L1": f"tile_{axis}" for axis in "mnk"},
    **{f"cta_{axis}": f"tile_{axis}" for axis in "mnk"},
    **{f"BLOCK_{axis.upper()}": f"tile_{axis}" for axis in "mnk"},
    **{f"BLOCK_SIZE_{axis.upper()}": f"tile_{axis}" for axis in "mnk"},
    **{f"base{axis.upper()}": f"l0_{axis}" for axis in "mnk"},
    "l1BufferNum": "stages",
    "num_stages": "stages",
    "l0cDB": "l0c_stages",
    "batch_count": "batch",
    "dtype_a": "dtype",
    "split_k_slices": "split_k",
}


@cache
def spellings(kernel: type[AnyKernel], operator: type[Operator] | None = None) -> dict[str, str]:
    """From each squeezed spelling that this kernel accepts to the value's own name."""
    operators = [operator] if operator else [OPERATORS[op] for op in kernel.ops]
    own = [
        "arch",
        "kernel",
        "set",
        *(name for each in operators for name in each.model_fields),
        *kernel.Params.model_fields,
    ]
    own += [name for name, parts in TRIPLES.items() if set(parts) <= set(own)]
    names = {name: name for name in own} | ALIASES | dict(kernel.aliases)
    return {squeeze(spelling): name for spelling, name in names.items() if name in own}


@cache
def all_spellings() -> dict[str, str]:
    """The spellings that any shipped kernel accepts."""
    return {key: name for kernel in kernel_names() for key, name in spellings(kernel_named(kernel)).items()}


@cache
def _common_names() -> frozenset[str]:
    of_operators = (name for operator in OPERATORS.values() for name in operator.model_fields)
    return frozenset(("arch", "kernel", "set", "stages", *TRIPLES, *TRIPLES["tile"], *of_operators))


def own_name(spelling: str) -> str | None:
    """What a spelling means to any shipped kernel. The common ones are known without importing them all."""
    name = spelling.replace("-", "_")
    return name if name in _common_names() else all_spellings().get(squeeze(spelling))


def set_key(name: str) -> str | None:
    """The chip's number that a name such as `set.cores` changes."""
    prefix, dot, key = name.strip().partition(".")
    return key.strip() if dot and prefix.strip().lower() == "set" else None


def expand(name: str, value: Any, origin: str) -> Iterator[tuple[str, Any]]:
    """The single values that a value stands for: three for `tile`, and `set.KEY` for each key of `set`."""
    if name == "set":
        if not isinstance(value, Mapping):
            raise SimgemmError(f"set = {value!r} ({origin}) must be a table such as {{'cores': 28}}.")
        yield from ((f"set.{key}", each) for key, each in flatten(value))
    elif name in TRIPLES:
        is_list = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
        sizes = value if is_list else re.split(r"\s*[x\u00d7*,]\s*", str(value).lower())
        if len(sizes) != 3:
            raise SimgemmError(f"{name} = {value!r} ({origin}) must be three sizes, such as 128x256x64.")
        yield from zip(TRIPLES[name], sizes, strict=True)
    else:
        yield name, value


@cache
def list_names() -> frozenset[str]:
    """The values that are always lists."""
    return frozenset(
        name
        for operator in OPERATORS.values()
        for name, field in operator.model_fields.items()
        for part in (field.rebuild_annotation(), *get_args(field.annotation))
        if any(getattr(each, "func", None) is read_lengths for each in get_args(part))
    )


def is_switch(name: str | None) -> bool:
    """Whether the value of this name is true or false."""
    models: list[type[Values]] = list(OPERATORS.values())
    if name not in _common_names():
        models += [kernel_named(kernel).Params for kernel in kernel_names()]
    return any(name in model.model_fields and model.model_fields[name].annotation is bool for model in models)
