"""Which operator a table's row has, and so which columns are its case values."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from simgemm.cases.names import all_spellings, spellings
from simgemm.kernels import kernel_named, kernel_names
from simgemm.operators import OPERATORS
from simgemm.support.spelling import respelt


def operator_of(op: Any, kernel: Any) -> str:
    """From a row's cells or the flags. An unknown one counts as the GEMM, and is refused with its row."""
    if op:
        return name if (name := respelt(str(op), OPERATORS)) in OPERATORS else "gemm"
    if ops := getattr(kernel, "ops", ()):
        return str(ops[0])
    shipped = respelt(str(kernel), kernel_names())
    return kernel_named(shipped).ops[0] if kernel and shipped in kernel_names() else "gemm"


@cache
def names_foreign_to(op: str) -> frozenset[str]:
    """The case values that only other operators and their kernels have."""
    kernels = [kernel for kernel in map(kernel_named, kernel_names()) if op in kernel.ops]
    own = {name for kernel in kernels for name in spellings(kernel, OPERATORS[op]).values()}
    return frozenset(all_spellings().values()) - own


def missing_size(op: str, given: Collection[str]) -> str | None:
    return next((either[-1] for either in OPERATORS[op].NEEDED if not set(either) & set(given)), None)


def shape_of(op: str, values: Mapping[str, Any]) -> str:
    """One word that tells a problem's sizes from another's."""
    if op == "gemm":
        return "x".join(str(values[name]) for name in "mnk")
    sizes = [
        "+".join(map(str, size)) if isinstance(size, list | tuple) else "+".join(str(size).split())
        for name in OPERATORS[op].SIZES
        if (size := values.get(name)) is not None
    ]
    return f"{op}:{'x'.join(sizes)}"
