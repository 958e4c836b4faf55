"""What can time cases on a real device, by the name that `simgemm measure --runner` takes."""

import importlib
import inspect
from dataclasses import dataclass
from typing import Any, Literal

from simgemm.calibration.runners.runner import Runner
from simgemm.support.errors import SimgemmError, unknown


@dataclass(frozen=True)
class RunnerKind:
    module: str
    class_name: str
    tiling: Literal["required", "optional", "its own"]
    """Whether it needs a case with an arch and a kernel, can do without, or picks the tiling itself."""


RUNNERS = {
    "triton": RunnerKind("triton_runner", "TritonRunner", "required"),
    "torch": RunnerKind("torch_runner", "TorchRunner", "its own"),
    "command": RunnerKind("command_runner", "CommandRunner", "optional"),
    "mstuner_catlass": RunnerKind("profiler_runners", "TunerRunner", "required"),
    "mutlass_profiler": RunnerKind("profiler_runners", "MutlassRunner", "required"),
}


def runner_kind(name: str) -> RunnerKind:
    if name not in RUNNERS:
        raise unknown("runner", name, RUNNERS, "--runner")
    return RUNNERS[name]


def open_runner(name: str, **options: Any) -> Runner:
    """The runner, with those options that are not None. They are named as the flags are."""
    kind = runner_kind(name)
    runner_class: type[Runner] = getattr(
        importlib.import_module(f"{__name__}.{kind.module}"), kind.class_name
    )
    given = {option: value for option, value in options.items() if value is not None}
    accepted = inspect.signature(runner_class).parameters
    for option in given.keys() - accepted.keys():
        own = ", ".join(f"--{each}" for each in accepted)
        raise SimgemmError(f"The runner {name} takes no --{option}. Its options: {own}.".replace("_", "-"))
    return runner_class(**given)
