"""From a file and the user's options to the launches of each run."""

from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from simgemm.cases.case import Layer
from simgemm.explore.axes import values_of
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import whole_number
from simgemm.workloads.chips import own_name
from simgemm.workloads.launches import Launch, Step
from simgemm.workloads.models.building import read_model
from simgemm.workloads.models.quantization import UNQUANTIZED_ADVICE
from simgemm.workloads.profiler_trace import Unknown, is_trace, read_trace
from simgemm.workloads.step.building import generates, step_launches
from simgemm.workloads.step.number_types import SCALE_NAMES, TYPE_NAMES, types_for
from simgemm.workloads.step.routing import read_routing
from simgemm.workloads.step.setup import Setup
from simgemm.workloads.step.stacks import STACKS
from simgemm.workloads.topologies import read_topology

DEFAULT_TOKENS = 1024
MAX_STEPS = 5000
OPTIONS = ("tokens", "context", "sequences", "stack", "tp", "ep", "routing", "fuse", "mlp")

_LEFT_OUT = "sampling, the host's work and the time between launches"


@dataclass(frozen=True)
class Plan:
    runs: dict[Step | None, list[Launch]]
    """A config has one for each step asked for. Another file has one, under None."""
    layer: Layer
    """The user's values that are left for the chips."""
    left_out: str
    warnings: list[str] = field(default_factory=list)
    setup: Setup | None = None
    type_advice: str = ""
    """For a chip that lacks a type."""
    not_understood: list[Unknown] | None = None
    """Only a trace has this."""

    def next_step(self, step: Step | None) -> Step | None:
        """The one that gives the token after a prompt's first."""
        if step and step.tokens > 1 and self.setup and generates(self.setup.model):
            return Step(1, step.context + 1, step.sequences)
        return None


def read_plan(path: Path, options: dict[str, Any], layer: Layer) -> Plan:
    given = {name: value for name, value in options.items() if value is not None}
    is_profile = is_trace(path)
    if path.suffix.lower() == ".json" and not is_profile:
        return _of_config(path, given, layer)
    if unused := [name for name, value in given.items() if value is not False]:
        kind = "profiler trace" if is_profile else "CSV"
        raise SimgemmError(f"{unused[0]} is for a Hugging Face config.json, but {path} is read as a {kind}.")
    if is_profile:
        trace = read_trace(path)
        left_out = "what was not understood, and the time between launches"
        return Plan(
            {None: trace.launches}, layer, left_out, trace.warnings, not_understood=trace.not_understood
        )
    network = read_topology(path)
    return Plan({None: network.launches}, layer, network.left_out, network.warnings)


def _of_config(path: Path, given: dict[str, Any], layer: Layer) -> Plan:
    steps = _steps(given)
    of_types = {
        own: value for name, value in layer.items() if (own := own_name(name)) in TYPE_NAMES + SCALE_NAMES
    }
    others = {name: value for name, value in layer.items() if own_name(name) not in of_types}
    gives_type = bool(of_types.keys() & {"dtype", "dtype_b"})
    model = read_model(path, given.get("mlp"), unquantized=gives_type)
    if (stack := str(given.get("stack", "serving")).lower()) not in STACKS:
        raise unknown("stack", given["stack"], STACKS)
    types = types_for(model, of_types, layer.where)
    tp, ep = (whole_number(given.get(name, 1), name) for name in ("tp", "ep"))
    routing = read_routing(given.get("routing", "random"))
    setup = Setup(model, types, STACKS[stack](model, types.wide), tp, ep, given.get("fuse"), routing)
    setup.check()
    advice = "" if "dtype" in of_types else " That is the config's type: choose another with --dtype."
    if model.quantization:
        advice = f" The quantization_config needs that. {UNQUANTIZED_ADVICE}"
    runs: dict[Step | None, list[Launch]] = {step: step_launches(setup, step) for step in steps}
    left_out = "; ".join([_LEFT_OUT, *model.left_out])
    return Plan(runs, replace(layer, values=others), left_out, [], setup, advice)


def _steps(given: dict[str, Any]) -> list[Step]:
    defaults = {"tokens": DEFAULT_TOKENS, "context": 0, "sequences": 1}
    lists = [
        [whole_number(each, name) for each in values_of(name, given[name], MAX_STEPS)]
        if name in given
        else [default]
        for name, default in defaults.items()
    ]
    if (count := prod(map(len, lists))) > MAX_STEPS:
        raise SimgemmError(f"tokens, context and sequences make {count:,} steps; the limit is {MAX_STEPS:,}.")
    return [Step(tokens, context or tokens, sequences) for tokens, context, sequences in product(*lists)]
