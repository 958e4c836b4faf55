"""`matmul`: the bits of a product on a given matrix unit, with no schedule and no timing."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from simgemm.arch import Arch, load_arch
from simgemm.cases.case import Layer
from simgemm.numerics.arrays import as_array
from simgemm.numerics.formats import FORMATS, Array
from simgemm.numerics.units import UNITS, unit_named
from simgemm.operators.gemm import Problem
from simgemm.operators.values import Size
from simgemm.program import Program
from simgemm.support.errors import SimgemmError, invalid, unknown
from simgemm.values.executor import check_memory
from simgemm.values.gemm.operands import fitted, given_arrays, read_inputs, shaped_output, with_implied
from simgemm.values.gemm.plain_order import Operands, PlainOrder

_TYPES = ("dtype", "dtype_b", "acc_dtype", "out_dtype")
_KEYWORDS = (*_TYPES, "promote_k", "scale_group_m", "scale_group_n", "scale_group_k", "instruction_k")


class _Product(Problem):
    instruction_k: Size | None = None


def matmul(
    a: Any,
    b: Any,
    *,
    arch: str | Path | Arch | None = None,
    unit: str | None = None,
    acc: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
    **values: Any,
) -> Array:
    """acc + A B in rising k, bit for bit as the matrix unit of `arch`, or the one named by `unit`, adds.

    The other keywords are `dtype`, `dtype_b`, `acc_dtype`, `out_dtype`, `promote_k` and `scale_group_m/n/k`,
    as in a case, and `instruction_k`: the products in one instruction, if fewer than the unit can take.
    """
    for name in values:
        if name not in _KEYWORDS:
            raise unknown(
                "keyword", name, [*_KEYWORDS, "arch", "unit", "acc", "scale_a", "scale_b"], "of matmul"
            )
    if arch is None and unit is None:
        raise SimgemmError(f"matmul needs an arch, such as 'h100-sxm', or a unit: {', '.join(UNITS)}.")
    arrays = given_arrays(
        {"a": as_array(a, "a"), "b": as_array(b, "b"), "scale_a": scale_a, "scale_b": scale_b}
    )
    problem = _problem(values, arrays)
    # The tensors do not depend on the chip, so any will do where only a unit is named.
    chip = load_arch("toy" if arch is None else arch, "a keyword")
    arithmetic = chip.pipe(chip.matrix_pipe(problem.dtype)).arithmetic if unit is None else unit
    rule = unit_named(arithmetic).rule_for(problem.dtype, problem.acc_dtype)
    tensors = Program(problem, chip).tensors
    check_memory(tensors.values())
    held, shape = FORMATS[problem.acc_dtype], (problem.batch, problem.m, problem.n)
    if problem.scaled_k and held.carrier == np.float64:
        raise SimgemmError(f"{problem.dtype} takes no group scales. Accepted: types of 32 bits or fewer.")
    operands = Operands(problem, tensors, read_inputs(problem, tensors, arrays))
    if acc is None:
        start = np.broadcast_to(held.carrier.type(0), shape)
    else:
        start = fitted(as_array(acc, "acc"), "acc", held, shape)
    output = PlainOrder(operands, rule, problem.instruction_k).output(start)
    return shaped_output(problem, arrays, output)


def _problem(keywords: dict[str, Any], arrays: dict[str, Array]) -> _Product:
    layers = with_implied([Layer(keywords, "a keyword")], arrays)
    origins = {name: layer.where for layer in layers for name, _ in layer.items()}
    try:
        values = {name: value for layer in layers for name, value in layer.items()}
        return _Product.model_validate(values, context=origins)
    except ValidationError as error:
        raise invalid(error, origins) from None
