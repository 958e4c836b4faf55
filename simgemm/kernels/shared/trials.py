"""A default tiling where no vendor has a rule: the fastest of a few that are each run roughly."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from typing import Any

from simgemm.arch import Arch
from simgemm.engine import run_program
from simgemm.kernels.shared.kernel import AnyKernel
from simgemm.program import Program
from simgemm.support.errors import SimgemmError

_LEAST_GAIN = 0.01
"""A rough run is about this far off, so a smaller gain leaves the earlier tiling in place."""


@dataclass(frozen=True)
class _Question:
    """Archs and problems hold dicts, so their text stands for them in the cache."""

    family: type[AnyKernel]
    text: str
    problem: Any = field(compare=False)
    arch: Arch = field(compare=False)
    given: Mapping[str, Any] = field(compare=False)
    rounds: list[list[dict[str, Any]]] = field(compare=False)


def best_of_trials(
    family: type[AnyKernel], problem: Any, arch: Arch, given: Mapping[str, Any]
) -> Mapping[str, Any]:
    """The given values, with the changes to the kernel's defaults that won its `trials`."""
    if given.keys() & {"tile_m", "tile_n"} or not (rounds := family.trials(problem, arch, given)):
        return given
    text = f"{problem!r} {given!r} {arch.model_dump_json()}"
    return _winner(_Question(family, text, problem, arch, given, rounds))


@lru_cache(maxsize=256)
def _winner(question: _Question) -> Mapping[str, Any]:
    cycles_of: dict[str, float] = {}
    best = dict(question.given)
    least = usual = _cycles(question, best, cycles_of)
    for changes in question.rounds:
        for values in [best | change | dict(question.given) for change in changes]:
            if (cycles := _cycles(question, values, cycles_of)) < least * (1 - _LEAST_GAIN):
                best, least = values, cycles
    return best if least < usual * (1 - question.family.least_trial_gain) else question.given


def _cycles(question: _Question, values: dict[str, Any], known: dict[str, float]) -> float:
    """Infinite for a tiling that cannot run."""
    family, problem, arch = question.family, question.problem, question.arch
    try:
        params = family.Params.model_validate(family.defaults(problem, arch, values) | values)
        if (key := repr(params)) not in known:
            kernel, program = family(problem, params, arch), Program(problem, arch)
            kernel.check()
            kernel.build(program)
            program.check_capacity()
            known[key] = run_program(program, "roughly").total_cycles
        return known[key]
    except (SimgemmError, ValueError):
        return inf
