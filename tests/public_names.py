"""The names that users may rely on. `python tests/public_names.py` adds new ones to the pinned list.

It never takes one out: that breaks users' code, so it needs an edit by hand.
"""

import inspect
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from manual import ROOT, prose

import simgemm
from simgemm.arch.schema import Accuracy, Arch, Buffer, Level, Pipe, Provenance
from simgemm.calibration.figures import Figures
from simgemm.calibration.fitting import Calibration, Estimate
from simgemm.calibration.validation import Validation
from simgemm.cases.names import spellings, squeeze
from simgemm.cli import make_app
from simgemm.explore.advice import Suggestion
from simgemm.explore.comparing import Comparison
from simgemm.explore.sweeping import Sweep
from simgemm.explore.tuning import Tiling, Tuning
from simgemm.kernels import kernel_named, kernel_names
from simgemm.numerics import formats, layout
from simgemm.numerics.units import UNITS
from simgemm.operators import OPERATORS
from simgemm.operators.gemm import Problem
from simgemm.program import Agent
from simgemm.program.ops import Ring, Slot
from simgemm.program.program import Phase
from simgemm.support import files
from simgemm.values.differences import Differences
from simgemm.values.races import Race
from simgemm.values.verification import Verification
from simgemm.vendors.profiler import flags as profiler_flags
from simgemm.views.plots import VIEWS
from simgemm.workloads.records import TimedOp, Total
from simgemm.workloads.report import Workload

PINNED = Path(__file__).with_suffix(".txt")

# Of these classes, only the members and parameters that the page names are public.
CLASSES = {
    "results.md": [
        *(simgemm.Result, Race, Suggestion, Comparison, Differences, Sweep, Tuning, Tiling),
        *(Workload, TimedOp, Total, Validation, Figures, Calibration, Estimate),
    ],
    "numerics.md": [Verification],
    "python.md": [simgemm.Layout],
    "kupl.md": [simgemm.kupl.Core],
    "own-kernel.md": [
        *(simgemm.Kernel, simgemm.Program, simgemm.TileGrid, simgemm.Tile, simgemm.Semaphore),
        *(simgemm.WorkList, simgemm.Function, simgemm.Gather),
        *(Phase, Ring, Slot, Agent),
    ],
}
MADE_BY_USERS = (
    simgemm.Layout,
    simgemm.kupl.Core,
    simgemm.TileGrid,
    simgemm.Semaphore,
    simgemm.WorkList,
    simgemm.Function,
    simgemm.Gather,
)


def named_in(page, pattern=r"\w+"):
    spans = re.findall(r"`([^`\n]+)`", prose(ROOT / "docs" / page))
    return {name for span in spans for name in re.findall(pattern, span)}


def parameters(function, public=None):
    """Each one's name, position and plain default, and which are required, so that a new one shows."""
    every = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = [
        e.name for e in every if e.default is e.empty and e.kind not in (e.VAR_POSITIONAL, e.VAR_KEYWORD)
    ]
    yield f"requires({','.join(required)})"
    for position, each in enumerate(every):
        if public is not None and each.name not in (*public, *required):
            continue
        if each.kind is each.VAR_POSITIONAL:
            yield "*"
        elif each.kind is each.VAR_KEYWORD:
            yield "**"
        else:
            yield each.name if each.kind is each.KEYWORD_ONLY else f"{position}:{each.name}"
            if isinstance(each.default, str | int | float):
                yield f"{each.name}={each.default!r}"


def attributes(kind):
    bases = [base for base in kind.__mro__ if base.__module__.startswith("simgemm")]
    source = "".join(map(inspect.getsource, bases))
    assigned = re.findall(r"self\.(\w+)(?=(?:, self\.\w+)*(?::[^=\n]+)? = )", source)
    return set(assigned).union(*map(vars, bases), *map(inspect.get_annotations, bases))


def python_names():
    for module in (simgemm, simgemm.kupl):
        yield module.__name__, module.__all__
        for name in module.__all__:
            if inspect.isfunction(function := getattr(module, name)):
                yield f"{module.__name__}.{name}()", parameters(function)
    for page, classes in CLASSES.items():
        public = named_in(page)
        named_as_members = named_in(page, r"(?:^|\.)(\w+)")
        for kind in classes:
            members = named_as_members & attributes(kind)
            yield f"class {kind.__name__}", members
            if kind in MADE_BY_USERS:
                yield f"{kind.__name__}()", parameters(kind, public)
            for name in members:
                if inspect.isfunction(method := getattr(kind, name, None)) or inspect.ismethod(method):
                    yield f"{kind.__name__}.{name}()", parameters(method, public)


def flags():
    for name, command in typer.main.get_command(make_app()).commands.items():
        yield f"command {name}", [flag for each in command.params for flag in each.opts if flag[0] == "-"]
    yield "profiler flags", profiler_flags._NAMES


def choices(model):
    for name, field in model.model_fields.items():
        if get_origin(field.annotation) is Literal:
            yield from (f"{name}:{choice}" for choice in get_args(field.annotation))


def case_names():
    defaults = [f"{name}={f.default}" for name, f in Problem.model_fields.items() if not f.is_required()]
    yield "problem", [*Problem.model_fields, *defaults, *choices(Problem)]
    for op, operator in list(OPERATORS.items())[1:]:
        defaults = [f"{name}={f.default}" for name, f in operator.model_fields.items() if not f.is_required()]
        yield f"op {op}", [*operator.model_fields, *defaults, *choices(operator)]
    for kernel in map(kernel_named, kernel_names()):
        yield (
            f"kernel {kernel.name}",
            [*kernel.Params.model_fields, *kernel.features, *choices(kernel.Params)],
        )
        others = [f"{other}={name}" for other, name in spellings(kernel).items() if other != squeeze(name)]
        yield f"spellings of {kernel.name}", others
    yield "types", [f"{spelling}={each.name}" for spelling, each in formats._BY_SPELLING.items()]
    yield "layouts", [f"{a}={b}" for a, b in (layout._SPELLINGS | layout._FRACTAL_SPELLINGS).items()]
    yield "archs", files.shipped("arch")
    yield "scenarios", files.shipped("scenario")
    yield "matrix units", UNITS
    yield "views", VIEWS


def file_keys():
    for record in (Arch, Buffer, Pipe, Level, Accuracy, Provenance):
        yield (
            f"arch keys of {record.__name__}",
            [n for n, field in record.model_fields.items() if not field.exclude],
        )
    yield "run --json", simgemm.simulate(arch="toy", m=1, n=1, k=1).to_dict()


def current():
    groups = (*python_names(), *flags(), *case_names(), *file_keys())
    return {group: set(names) for group, names in groups}


def pinned():
    lines = (line.partition(" | ") for line in PINNED.read_text("utf-8").splitlines())
    return {group.removesuffix(" |"): set(names.split()) for group, _, names in lines}


def lost(before, now):
    gone = {group: sorted(names - now.get(group, set())) for group, names in before.items()}
    return {group: names for group, names in gone.items() if names or group not in now}


if __name__ == "__main__":
    before, now = pinned(), current()
    merged = {group: before.get(group, set()) | now.get(group, set()) for group in sorted(before | now)}
    lines = (" ".join([group, "|", *sorted(names)]) for group, names in merged.items())
    PINNED.write_text("\n".join(lines) + "\n", "utf-8")
