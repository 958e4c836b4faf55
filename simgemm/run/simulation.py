"""From a case to its result: always the time, and the values when they are asked for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simgemm.cases.case import Case, Layer, named_operator, read_request, scenario_layer
from simgemm.engine import run_program
from simgemm.engine.governor import sustained
from simgemm.engine.limits import limit_passed
from simgemm.engine.running import Folds
from simgemm.operators import INPUT_NAMES
from simgemm.run.result import Result
from simgemm.support.errors import SimgemmError
from simgemm.values.by_operator import HANDLING, operands_for, verify_output
from simgemm.values.executor import check_computable, compute, find_races
from simgemm.values.seeded import seeded_inputs


def simulate(
    scenario: str | Path | None = None,
    *,
    verify: bool = False,
    seed: int = 0,
    engine: str | None = None,
    **values: Any,
) -> Result:
    """Run every op of a case, or fold it if it has over 20,000,000 ops or 2,000,000 tiles.

    The keywords are the case's values, and the arrays: `a`, `b`, `c`, `bias`, `scale_a` and `scale_b`, or
    `query`, `key` and `value`. `engine` is "simpy" or "compiled"; by default, the quicker.
    """
    return _run_keywords(scenario, values, False, verify, seed, engine)


def estimate(
    scenario: str | Path | None = None,
    *,
    verify: bool = False,
    seed: int = 0,
    engine: str | None = None,
    **values: Any,
) -> Result:
    """Like `simulate`, but folded wherever that is safe: nearly the same time, and sooner."""
    return _run_keywords(scenario, values, True, verify, seed, engine)


def python_layers(scenario: str | Path | None, values: Mapping[str, Any]) -> list[Layer]:
    """The layers of a call from Python: the scenario if there is one, then the keywords."""
    keywords = Layer(values, "a keyword", may_run_code=True)
    return [scenario_layer(scenario), keywords] if scenario is not None else [keywords]


def time_case(case: Case, fast: Folds = True, engine: str | None = None) -> Result:
    """The timing alone."""
    folds = fast or bool(limit_passed(case.program))
    trace = run_program(case.program, folds, engine)
    return Result(case, sustained(trace, folds, engine) if case.problem.duty == "sustained" else trace)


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
    engine: str | None = None,
) -> Result:
    """The timing, and the values if there are arrays, or they are wanted or to be verified."""
    arrays = (operands := operands_for(arrays, named_operator(layers))).given_arrays(arrays)
    request = read_request(*operands.with_implied(layers, arrays))
    operands = operands_for(arrays, request.problem.op)
    operands.check_sizes(request.problem, arrays)
    case = request.complete()
    program = case.program
    if not (arrays or verify or wants_output):
        result = time_case(case, fast, engine)
        # Only a kernel that a user wrote is watched.
        if program.watch:
            result.races = find_races(program)
        return result
    check_computable(program)
    inputs = (
        operands.read_inputs(case.problem, program.tensors, arrays)
        if arrays
        else seeded_inputs(program, seed)
    )
    result = time_case(case, fast, engine)
    output, result.races = compute(program, inputs)
    result.verification = verify_output(program, inputs, output) if verify else None
    result.quantization = HANDLING[case.problem.op].quantization(program, arrays, inputs, output)
    result.output = operands.shaped_output(case.problem, arrays, output)
    return result


def _run_keywords(
    scenario: str | Path | None,
    values: dict[str, Any],
    fast: bool,
    verify: bool,
    seed: int,
    engine: str | None,
) -> Result:
    arrays = {name: values.pop(name, None) for name in INPUT_NAMES}
    return run_layers(
        python_layers(scenario, values), arrays, fast=fast, verify=verify, seed=seed, engine=engine
    )
