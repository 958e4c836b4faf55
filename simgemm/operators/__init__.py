"""The work to be done, apart from any chip or schedule."""

from typing_extensions import TypeVar

from simgemm.operators.attention import Attention
from simgemm.operators.elementwise import Elementwise
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped
from simgemm.operators.operator import Operator

OPERATORS: dict[str, type[Operator]] = {
    "gemm": Problem,
    "grouped": Grouped,
    "attention": Attention,
    "elementwise": Elementwise,
}
INPUT_NAMES = tuple(dict.fromkeys(name for operator in OPERATORS.values() for name in operator.INPUTS))
VALUE_NAMES = frozenset(name for operator in OPERATORS.values() for name in operator.model_fields)

OperatorT = TypeVar("OperatorT", bound=Operator, default=Problem)
