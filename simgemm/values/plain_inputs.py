"""Inputs that need no more than their tensor's shape and type."""

from collections.abc import Mapping

from simgemm.numerics.arrays import read_as
from simgemm.numerics.formats import Array
from simgemm.operators.operator import Operator
from simgemm.program import Tensor


def read_inputs(
    problem: Operator, tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]
) -> dict[str, Array]:
    """Every input tensor as a carrier of matrices x rows x columns."""
    return {
        name: read_as(array.reshape(tensors[name].logical_shape), tensors[name].format, name)
        for name, array in arrays.items()
        if name in tensors
    }
