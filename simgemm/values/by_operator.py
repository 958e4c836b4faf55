"""For each operator: how its arrays are read, and how its output is checked."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from simgemm.cases.case import Layer
from simgemm.numerics.formats import Array
from simgemm.operators import OPERATORS
from simgemm.program import AnyProgram, Tensor
from simgemm.support.errors import SimgemmError
from simgemm.values.attention import operands as attention_operands
from simgemm.values.attention import reference as attention_reference
from simgemm.values.elementwise import operands as elementwise_operands
from simgemm.values.elementwise import reference as elementwise_reference
from simgemm.values.gemm import grouped
from simgemm.values.gemm import operands as gemm_operands
from simgemm.values.gemm import reference as gemm_reference
from simgemm.values.gemm.quantized import quantization_error
from simgemm.values.verification import Checked, Quantization, Verification, summed_up

Arrays = Mapping[str, Array]


class Operands(Protocol):
    def given_arrays(self, arrays: Mapping[str, Any]) -> dict[str, Array]: ...
    def with_implied(self, layers: Sequence[Layer], arrays: Arrays) -> list[Layer]: ...
    def check_sizes(self, problem: Any, arrays: Arrays) -> None: ...
    def read_inputs(
        self, problem: Any, tensors: Mapping[str, Tensor], arrays: Arrays
    ) -> dict[str, Array]: ...
    def shaped_output(self, problem: Any, arrays: Arrays, output: Array) -> Array: ...


class Handling(NamedTuple):
    operands: Operands
    check_output: Callable[[AnyProgram, Arrays, Array], Iterator[Checked]]
    quantization: Callable[[AnyProgram, Arrays, Arrays, Array], Quantization | None] = lambda *_: None


HANDLING = {
    "gemm": Handling(gemm_operands, gemm_reference.check_output, quantization_error),
    "grouped": Handling(grouped, grouped.check_output, quantization_error),
    "attention": Handling(attention_operands, attention_reference.check_output),
    "elementwise": Handling(elementwise_operands, elementwise_reference.check_output),
}


def operands_for(arrays: Mapping[str, Any], op: str | None) -> Operands:
    """Of the operator that takes the arrays given: the one named, if it does."""
    given = {name for name, array in arrays.items() if array is not None}
    takers = [name for name, operator in OPERATORS.items() if given <= set(operator.INPUTS)]
    if not takers or (op in OPERATORS and op not in takers):
        accepted = "; ".join(f"{name} takes {', '.join(each.INPUTS)}" for name, each in OPERATORS.items())
        of_op = f"op = {op}" if takers else "one operator"
        raise SimgemmError(f"The arrays {', '.join(sorted(given))} are not those of {of_op}: {accepted}.")
    return HANDLING[op if op in takers else takers[0]].operands


def verify_output(program: AnyProgram, inputs: Arrays, output: Array) -> Verification:
    parts = HANDLING[program.problem.op].check_output(program, inputs, output)
    numbers = (output.size - program.problem.padding_elements) * (1 + program.output.format.is_complex)
    return summed_up(parts, numbers, program.output.format)
