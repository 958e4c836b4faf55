"""From a case to its result: always the time, and the values when they are asked for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simgemm.case import Case, Layer, resolve, scenario_layer
from simgemm.engine import run_program
from simgemm.result import Result
from simgemm.values.operands import OPERAND_NAMES, implied_values, prepare_inputs

MAX_TRACE_OPS = 2_000_000


def simulate(
    scenario: str | Path | None = None, *, verify: bool = False, seed: int = 0, **values: Any
) -> Result:
    """Run every op of a case, or fold it if it has more than `MAX_TRACE_OPS`.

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
    return Result(case, run_program(case.program, fast or case.program.op_count > MAX_TRACE_OPS))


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
    case = resolve(*layers[:-1], Layer(implied_values(arrays), "from the arrays"), layers[-1])
    result = time_case(case, fast)
    if arrays or verify or wants_output:
        from simgemm.values.executor import compute
        from simgemm.values.verification import verify as check

        inputs = prepare_inputs(case.program, arrays, seed)
        output, result.races = compute(case.program, inputs)
        result.verification = check(case.program, inputs, output) if verify else None
        batched = case.problem.batch > 1 or ("a" in arrays and arrays["a"].ndim == 3)
        result.output = output if batched else output[0]
    elif case.kernel.name == "custom" or case.kernel.file:
        from simgemm.values.executor import find_races

        result.races = find_races(case.program)
    return result


def _run_keywords(
    scenario: str | Path | None, values: dict[str, Any], fast: bool, verify: bool, seed: int
) -> Result:
    arrays = {name: array for name in OPERAND_NAMES if (array := values.pop(name, None)) is not None}
    return run_layers(python_layers(scenario, values), arrays, fast=fast, verify=verify, seed=seed)
