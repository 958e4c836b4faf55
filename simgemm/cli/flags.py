"""Case values as flags. They differ from kernel to kernel, so they are read here and not by typer."""

import re
from typing import TYPE_CHECKING, Any

from typer.core import TyperCommand

from simgemm.support.assignments import split_assignment
from simgemm.support.errors import SimgemmError
from simgemm.support.spelling import slips_for, squeeze

if TYPE_CHECKING:
    from simgemm.cases.case import Layer

CASE_HELP = (
    "Any case value is a flag: --arch, --kernel, --m, --n, --k, --dtype, --tile 128x256x256, --stages, "
    "--set cores=28, ... `simgemm show KERNEL` lists them."
)
_TRUTH_WORDS = ("true", "false", "yes", "no", "on", "off", "0", "1")


class CaseCommand(TyperCommand):
    """A command that leaves the case's flags, and the plain arguments, in `context.args`."""

    allow_extra_args = True
    ignore_unknown_options = True

    def invoke(self, ctx: Any) -> Any:
        options = [name for each in self.get_params(ctx) for name in each.opts]
        has_own_kernel = any(".py" in word for word in ctx.args)
        sweeps_workload = ctx.info_name == "sweep" and _has_workload(ctx.args)
        for flag in (word.partition("=")[0] for word in ctx.args):
            if flag[:1] == "-" and flag[1:2].isalpha():
                hint = {"-o": "--output", "-h": "--help"}.get(flag, f"-{flag}")
                raise SimgemmError(f"{ctx.info_name} has no option {flag}. Flags take two hyphens: {hint}.")
            if flag.startswith("--") and not (has_own_kernel or sweeps_workload) and _is_foreign(flag[2:]):
                if is_program_flag(flag[2:], ctx.args):
                    continue
                _refuse_misplaced(flag, options, ctx)
        return super().invoke(ctx)


def is_program_flag(name: str, arguments: list[str]) -> bool:
    """Whether the kernel that the arguments ask for takes this flag of its vendor's program."""
    from simgemm.cases.case import first_family

    try:
        layers = case_layers(arguments)
        # A user's file is not to be run just for this.
        is_shipped = not any(str(layer.get("kernel")).endswith(".py") for layer in layers)
        return is_shipped and squeeze(name) in first_family(layers).flags
    except SimgemmError:
        return False


def _has_workload(arguments: list[str]) -> bool:
    """Its options then come among the case's flags."""
    from simgemm.workloads.sweeping import is_workload

    return any(map(is_workload, split_flags(arguments)[0]))


def _refuse_misplaced(flag: str, options: list[str], context: Any) -> None:
    """An option that is misspelt, or another command's, is not to be reported as an unknown case value."""
    if meant := [name for name in options if squeeze(name) == squeeze(flag)] or slips_for(flag, options):
        raise SimgemmError(f"{context.info_name} has no option {flag}. Did you mean {meant[0]}?")
    commands = context.parent.command.commands.values()
    if owners := [each.name for each in commands if any(flag in option.opts for option in each.params)]:
        raise SimgemmError(
            f"{flag} is an option of {', '.join(owners)}, but not of {context.info_name}. "
            f"Accepted: {', '.join(options)}, and case values."
        )


def split_flags(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The plain arguments, and the flags' values by name. `--set KEY=VALUE` becomes `set.KEY`."""
    plain: list[str] = []
    values: dict[str, Any] = {}
    waiting = list(arguments)
    while waiting:
        word = waiting.pop(0)
        if not word.startswith("--"):
            plain.append(word)
            continue
        name, has_value, value = word[2:].partition("=")
        if not has_value:
            name, value = _value_after(name, waiting)
        if name == "set":
            key, value = split_assignment(value, "--set")
            name = f"set.{key}"
            if "=" in value:
                raise SimgemmError(f"--set {key}={value}: give each number a --set of its own.")
        if not value.strip():
            raise SimgemmError(f"--{name} needs a value.")
        if values.setdefault(name, value) != value:
            raise SimgemmError(
                f"--{name.replace('set.', 'set ', 1)} is given twice, as {values[name]} and as {value}."
            )
    return plain, values


def case_layers(arguments: list[str]) -> "list[Layer]":
    """The layers of `[SCENARIO] [case flags]`. The flags are the last."""
    from simgemm.cases.case import Layer, scenario_layer

    plain, values = split_flags(arguments)
    if len(plain) > 1:
        raise SimgemmError(f"Expected at most one scenario, but got: {' '.join(plain)}.")
    return [*map(scenario_layer, plain), Layer(values, "on the command line", may_run_code=True)]


def _value_after(name: str, waiting: list[str]) -> tuple[str, str]:
    if name.startswith("no-") and _is_switch(name[3:]):
        return name[3:], "false"
    has_next = bool(waiting) and not waiting[0].startswith("--")
    if _is_switch(name) and not (has_next and waiting[0].lower().split(",")[0] in _TRUTH_WORDS):
        return name, "true"
    if has_next and _is_list(name):
        words = [waiting.pop(0)]
        while waiting and re.fullmatch(r"-?[0-9][0-9,]*", waiting[0]):
            words.append(waiting.pop(0))
        return name, " ".join(words)
    return name, waiting.pop(0) if has_next else "true" if _is_foreign(name) else ""


def _is_switch(flag: str) -> bool:
    from simgemm.cases.names import is_switch, own_name

    return is_switch(own_name(flag))


def _is_list(flag: str) -> bool:
    from simgemm.cases.names import list_names, own_name

    return own_name(flag) in list_names()


def _is_foreign(flag: str) -> bool:
    """Whether only a user's own kernel could know this flag."""
    from simgemm.cases.names import own_name

    return own_name(flag) is None
