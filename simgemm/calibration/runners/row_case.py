"""The case that a runner gets for a row, even one that names no chip."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from simgemm.calibration.case_tables import is_tiling, own_values
from simgemm.calibration.row_operators import operator_of
from simgemm.cases.case import Case, Layer, named_operator, read_request, resolve
from simgemm.kernels.shared.kernel import Kernel
from simgemm.operators import OPERATORS
from simgemm.program import Program


@dataclass(frozen=True, eq=False)
class RowCase(Case):
    named: Mapping[str, Any]
    """All that is known of the row, by name: case values with their defaults, and its other cells."""
    settled: Mapping[str, Any]
    """The kernel and all its values, if the row names a chip. Written down, as defaults may change."""
    gives_tiling: bool


class _StandIn(Kernel[Any, Any]):
    ops = tuple(OPERATORS)

    def build(self, program: Program[Any]) -> None:
        raise NotImplementedError


def whole_case(layers: list[Layer], other_cells: Mapping[str, str]) -> RowCase:
    case = resolve(*layers)
    settled = {"kernel": case.values["kernel"], **case.kernel.params.model_dump()}
    settled |= {"split_k": case.problem.split_k} if getattr(case.problem, "split_k", 1) > 1 else {}
    return RowCase(
        case.request,
        case.kernel,
        case.program,
        {**other_cells, **case.values},
        settled,
        bool(case.request.given),
    )


def problem_case(layers: list[Layer], other_cells: Mapping[str, str], keeps_tiling: bool) -> RowCase:
    """Only the problem is checked. The chip `toy` and an empty program stand in for the rest."""
    given = [
        {name: value for name, value in own_values(layer).items() if keeps_tiling or not is_tiling(name)}
        for layer in layers
    ]
    op = operator_of(
        named_operator(layers), next((each["kernel"] for each in given[::-1] if "kernel" in each), None)
    )
    request = read_request(
        Layer({"arch": "toy", "kernel": _StandIn, "op": op}, "a stand-in"),
        *(
            Layer({name: values[name] for name in values if name in OPERATORS[op].model_fields}, layer.where)
            for values, layer in zip(given, layers, strict=True)
        ),
    )
    problem, arch = request.problem, request.arch
    named: dict[str, Any] = dict(other_cells)
    for values in (*given, problem.model_dump()):
        named |= values
    kernel = request.family(
        problem, request.family.Params(**request.family.defaults(problem, arch, {})), arch
    )
    return RowCase(
        request,
        kernel,
        Program(problem, arch),
        named,
        {},
        any(is_tiling(name) for values in given for name in values),
    )
