"""From a case to its result: always the time, and the values when they are asked for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simgemm.cases.case import Case, Layer, read_request, scenario_layer
from simgemm.engine import run_program
from simgemm.engine.limits import limit_passed
from simgemm.program.program import OPERAND_NAMES
from simgemm.run.result import Result
from simgemm.support.errors import SimgemmError
from simgemm.values.executor import check_computable, compute, find_races
from simgemm.values.operands import (
    check_sizes,
    given_arrays,
    is_batched,
    read_inputs,
    with_implied,
)
from simgemm.values.seeded import seeded_inputs
from simgemm.values.verification import verify_output


def simulate(
    scenario: str | Path | None = None, *, verify: bool = False, seed: int = 0, **values: Any
) -> Result:
    """Run every op of a case, or fold it if it has over 2,000,000 ops or 100,000 tiles.

    The keywords are the case's values, and the arrays `a`, `b`, `c`, `bias`, `scale_a` and `scale_b`.
    """
    return _run_keywords(scenario, values, False, verify, seed)


def estimate(
    scenario: str | Path | None = None, *, verify: bool = False, seed: int = 0, **values: Any
) -> Result:
    """Like `simulate`, but always folded: nearly the same time in milliseconds."""
    return _run_keywords(scenario, values, True, verify, seed)


def python_layers(scenario: str | Path | None, values: Mapping[str, Any]) -> list[Layer]:
    """The layers of a call from Python: the scenario if there is one, then the keywords."""
    keywords = Layer(values, "a keyword", may_run_code=True)
    return [scenario_layer(scenario), keywords] if scenario is not None else [keywords]


def time_case(case: Case, fast: bool = True) -> Result:
    """The timing alone."""
    return Result(case, run_program(case.program, fast or bool(limit_passed(case.program))))


def refuse_races(case: Case) -> None:
    """For where only a time is shown: that of a user's kernel which lacks a wait is too good."""
    if case.program.watch and (races := find_races(case.program)):
        raise SimgemmError(str(races[0]))


def run_layers(
    layers: list[Layer],
    arrays: Mapping[str, Any],
    *,
    fast: bool = False,
    verify: bool = False,
    wants_output: bool = False,
    seed: int = 0,
) -> Result:
    """The timing, and the values if there are arrays, or they are wanted or to be verified."""
    arrays = given_arrays(arrays)
    request = read_request(*with_implied(layers, arrays))
    check_sizes(request.problem, arrays)
    case = request.complete()
    program = case.program
    if not (arrays or verify or wants_output):
        result = time_case(case, fast)
        # Only a kernel that a user wrote is watched.
        if program.watch:
            result.races = find_races(program)
        return result
    check_computable(program)
    inputs = read_inputs(case.problem, program.tensors, arrays) if arrays else seeded_inputs(program, seed)
    result = time_case(case, fast)
    output, result.races = compute(program, inputs)
    result.verification = verify_output(program, inputs, output) if verify else None
    result.output = output if is_batched(case.problem, arrays) else output[0]
    return result


def _run_keywords(
    scenario: str | Path | None, values: dict[str, Any], fast: bool, verify: bool, seed: int
) -> Result:
    arrays = {name: values.pop(name, None) for name in OPERAND_NAMES}
    return run_layers(python_layers(scenario, values), arrays, fast=fast, verify=verify, seed=seed)
