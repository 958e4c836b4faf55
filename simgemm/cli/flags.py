"""Case values as flags. They differ from kernel to kernel, so they are read here and not by typer."""

from typing import TYPE_CHECKING, Any

from simgemm.errors import SimgemmError

if TYPE_CHECKING:
    from simgemm.case import Layer

TAKES_CASE_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True}
CASE_HELP = (
    "Any case value is a flag: --arch, --kernel, --m, --n, --k, --dtype, --tile 128x256x256, --stages, "
    "--set cores=28, ... `simgemm show KERNEL` lists them."
)
_TRUTH_WORDS = ("true", "false", "yes", "no", "on", "off", "0", "1")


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
        if not value.strip():
            raise SimgemmError(f"--{name} needs a value.")
        if values.setdefault(name, value) != value:
            raise SimgemmError(f"--{name} is given twice, as {values[name]} and as {value}.")
    return plain, values


def split_assignment(text: str, flag: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise SimgemmError(f"{flag} {text}: write it as NAME=VALUE.")
    return name.strip(), value.strip()


def case_layers(arguments: list[str]) -> "list[Layer]":
    """The layers of `[SCENARIO] [case flags]`. The flags are the last."""
    from simgemm.case import Layer, scenario_layer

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
    return name, waiting.pop(0) if has_next else "true" if _is_foreign(name) else ""


def _is_switch(flag: str) -> bool:
    from simgemm.case_names import all_spellings, squeeze, switches

    return all_spellings().get(squeeze(flag)) in switches()


def _is_foreign(flag: str) -> bool:
    """Whether only a user's own kernel could know this flag."""
    from simgemm.case_names import all_spellings, squeeze

    return squeeze(flag) not in all_spellings()
