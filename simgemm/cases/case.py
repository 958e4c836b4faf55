"""A case: one flat set of named values, from a scenario, flags, a row or keywords, checked and completed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError, create_model

from simgemm.arch import Arch, load_arch, with_changes
from simgemm.arch.loading import at_own_speeds
from simgemm.cases.names import all_spellings, expand, set_key, spellings
from simgemm.kernels import blaming, guarded, kernel_from_file, kernel_named, kernel_names
from simgemm.kernels.shared.kernel import AnyKernel, Kernel
from simgemm.kernels.shared.trials import best_of_trials
from simgemm.operators import OPERATORS
from simgemm.operators.operator import Operator
from simgemm.operators.values import Values
from simgemm.program import AnyProgram, Program
from simgemm.support import files
from simgemm.support.errors import SimgemmError, invalid, shown, unknown
from simgemm.support.spelling import respelt, slips_for, squeeze

_SCENARIO_KEYS = ("description", "format_version")


@dataclass(frozen=True)
class Layer:
    """Values from one place. Later layers override earlier ones; an empty value counts as not given."""

    values: Mapping[str, Any]
    where: str
    """Such as "in cases.csv, line 3"."""
    may_run_code: bool = False
    """Only the command line and Python may name a kernel file."""
    folder: Path = Path()
    """What an arch's path is relative to."""

    def get(self, name: str) -> Any:
        return next((value for key, value in self.items() if squeeze(key) == name), None)

    def items(self) -> Iterator[tuple[str, Any]]:
        for key, value in self.values.items():
            if not isinstance(key, str):
                raise SimgemmError(f"The name {shown(key)} ({self.where}) must be text, such as 'stages'.")
            if isinstance(value, str) and not isinstance(value, _ClassName):
                value = value.strip() or None
            if value is not None:
                yield key, value


def scenario_layer(name: str | Path) -> Layer:
    """The values of a shipped scenario, or of a TOML file."""
    if not isinstance(name, str | os.PathLike):
        raise SimgemmError(
            f"The scenario {shown(name)} must be a name or a path. Give a case's values as keywords."
        )
    path = files.locate("scenario", os.fspath(name))
    table = files.read_toml(path)
    if describes_arch(table):
        raise SimgemmError(f"{name} describes an arch, not a scenario. Give it as the arch: --arch {name}.")
    if (version := table.get(respelt("format_version", table), 1)) != 1:
        raise SimgemmError(f"{path} has format_version {version!r}; this simgemm reads 1.")
    values = {
        key: value for key, value in table.items() if respelt(key, _SCENARIO_KEYS) not in _SCENARIO_KEYS
    }
    return Layer(values, f"in {name}", folder=path.parent)


def describes_arch(table: Mapping[str, Any]) -> bool:
    """Whether a TOML file's table is an arch's, and not a scenario's."""
    keys = set(map(squeeze, table))
    return "arch" not in keys and bool(keys & {"extends", "pipes", "buffers", "memory"})


@dataclass(frozen=True)
class Request:
    """A case with what the user gave checked, before the kernel has filled in the rest."""

    arch: Arch
    arch_name: str
    family: type[AnyKernel]
    problem: Any
    """An `Operator`: the one that the family runs."""
    given: dict[str, Any]
    """The kernel's own values."""
    tiling_arch: Arch | None = None
    """The chip that defaults are chosen for, so that a `set` of its speeds changes nothing else."""

    def changed(self, values: Mapping[str, Any]) -> "Request":
        """With some of the problem's or the kernel's values changed, by their own names."""
        operator = type(self.problem)
        of_problem = {name: value for name, value in values.items() if name in operator.model_fields}
        given = self.given | {name: value for name, value in values.items() if name not in of_problem}
        problem = _changed(self.problem, of_problem)
        return replace(self, problem=problem, given=given)

    def checked(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Some of the problem's or the kernel's values, by their own names, read as a layer's would be."""
        operator = type(self.problem)
        own = _own_names(Layer(values, "in a list"), self.family, operator)
        of_kernel = {name: value for name, value in own.items() if name not in operator.model_fields}
        given = _validate(_all_optional(self.family.Params), of_kernel, {}).model_dump(exclude_unset=True)
        problem = self.changed(own).problem
        return {name: given[name] if name in given else getattr(problem, name) for name in own}

    def check_support(self) -> None:
        """Refuse what the kernel or the chip lacks, whatever the sizes and the tiling."""
        self.check_features()
        if self.problem.MULTIPLIES:
            self.arch.matrix_pipe(self.problem.dtype)

    def check_features(self) -> None:
        for feature, refusal in self.problem.needs():
            if feature not in self.family.features:
                shipped = (kernel_named(name) for name in self.arch.kernels if name in kernel_names())
                able = [
                    each.name for each in shipped if self.problem.op in each.ops and feature in each.features
                ]
                others = f" These have it on {self.arch.name}: {', '.join(able)}." if able else ""
                if not able and self.problem.op == "attention":
                    others = f" Nor has any other on {self.arch.name}: leave it out."
                raise SimgemmError(refusal.format(self.family.name) + others)

    def complete(self) -> "Case":
        """Fill in the defaults, and refuse a case that the kernel or the chip cannot run."""
        family, problem = self.family, self.problem
        self.check_support()
        with blaming(family.file):
            arch = self.tiling_arch or self.arch
            # A user's kernel may build on a shipped one, but its own defaults hold.
            is_own = vars(family).get("is_guarded")
            given = self.given if is_own else best_of_trials(family, problem, arch, self.given)
            defaults = family.defaults(problem, arch, given)
            # A split is part of the tiling, though the operator holds it.
            of_problem = defaults.keys() & type(problem).model_fields.keys()
            problem = _changed(
                problem, {name: defaults[name] for name in of_problem - problem.model_fields_set}
            )
            of_kernel = {name: value for name, value in defaults.items() if name not in of_problem}
            params = _validate(family.Params, {**of_kernel, **given}, {})
            kernel = family(problem, params, self.arch)
            kernel.check()
            program = Program(problem, self.arch)
            kernel.build(program)
            if not program.phases:
                raise SimgemmError(f"The kernel {family.name} added no phase to its program.")
            program.check_capacity()
            if family.file:
                program.op_count  # noqa: B018 (issues the ops now, so that a fault is traced to the file)
        return Case(self, kernel, program)


@dataclass(frozen=True, eq=False)
class Case:
    request: Request
    kernel: AnyKernel
    program: AnyProgram

    @property
    def arch(self) -> Arch:
        return self.request.arch

    @property
    def problem(self) -> Any:
        """With what the kernel chose of it, such as `split_k`."""
        return self.program.problem

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every value by its own name. Passed back as keywords, they give the same case."""
        family = self.request.family
        values = {"arch": self.request.arch_name, "kernel": _kernel_value(family)}
        changes = {"set": dict(self.arch.changes)} if self.arch.changes else {}
        return values | dict(self.problem) | dict(self.kernel.params.model_dump()) | changes


class _ClassName(str):
    """The name of a kernel that was given as a class. No name finds that, so this one carries it."""

    family: type[AnyKernel]


def _kernel_value(family: type[AnyKernel]) -> str:
    if family.file or (family.__module__.startswith("simgemm.") and not vars(family).get("is_guarded")):
        return str(family.file or family.name)
    name = _ClassName(family.name)
    # The user's own class, which pickle can find, and not its guarded subclass.
    name.family = family.__bases__[0]
    return name


def resolve(*layers: Layer) -> Case:
    return read_request(*layers).complete()


def read_request(*layers: Layer) -> Request:
    arch, arch_name = _find_arch(layers)
    op = named_operator(layers)
    if named := _naming_kernel(layers):
        return _read(layers, arch, arch_name, _find_kernel(named.get("kernel"), named, arch), op)
    family = _find_kernel(_default_kernel(arch, op or "gemm"), None, arch)
    request = _read(layers, arch, arch_name, family, op or "gemm")
    chosen = family.library_choice(request.problem, request.tiling_arch or arch, request.given)
    if chosen == family.name:
        return request
    return _read(layers, arch, arch_name, _find_kernel(chosen, None, arch), request.problem.op)


def first_family(layers: Sequence[Layer]) -> type[AnyKernel]:
    """The kernel that is named, or else the chip's first for the operator, which chooses among the others."""
    arch, named = _find_arch(tuple(layers))[0], _naming_kernel(layers)
    name = named.get("kernel") if named else _default_kernel(arch, named_operator(layers) or "gemm")
    return _find_kernel(name, named, arch)


def _naming_kernel(layers: Sequence[Layer]) -> Layer | None:
    return next((layer for layer in reversed(layers) if layer.get("kernel") is not None), None)


def named_operator(layers: Sequence[Layer]) -> str | None:
    for layer in reversed(layers):
        if (name := layer.get("op")) is not None:
            if (op := respelt(str(name), OPERATORS)) not in OPERATORS:
                advice = "If that is a column of your own, rename it."
                raise SimgemmError(f"{unknown('op', name, OPERATORS, layer.where)} {advice}")
            return op
    return None


def _read(
    layers: Sequence[Layer], arch: Arch, arch_name: str, family: type[AnyKernel], op: str | None
) -> Request:
    if op not in (None, *family.ops):
        raise SimgemmError(f"The kernel {family.name} runs op = {' or '.join(family.ops)}, not {op}.")
    operator, unchanged = OPERATORS[op or family.ops[0]], arch
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in layers:
        own = _own_names(layer, family, operator)
        changes = {key: own.pop(name) for name in list(own) if (key := set_key(name))}
        arch = with_changes(arch, changes, layer.where)
        values |= own
        origins |= dict.fromkeys(own, layer.where)
    of_problem = {
        name: value for name, value in values.items() if name in operator.model_fields and name != "op"
    }
    of_kernel = {name: value for name, value in values.items() if name in family.Params.model_fields}
    problem = _validate(operator, of_problem, origins)
    given = _validate(_all_optional(family.Params), of_kernel, origins).model_dump(exclude_unset=True)
    return Request(arch, arch_name, family, problem, given, at_own_speeds(unchanged, arch))


def _find_arch(layers: tuple[Layer, ...]) -> tuple[Arch, str]:
    for layer in reversed(layers):
        if (name := layer.get("arch")) is not None:
            if isinstance(name, Arch):
                return name, name.name
            if str(name).lower().endswith(".toml") or os.sep in str(name):
                name = files.locate("arch", str(name), layer.folder)
                return load_arch(name), str(name)
            arch = load_arch(name, layer.where)
            return arch, arch.name
    for layer in layers:
        for key in slips_for("arch", layer.values):
            raise unknown("name", key, all_spellings().values(), layer.where)
    raise SimgemmError(f"arch is missing. Accepted: {', '.join(files.shipped('arch'))}, or a .toml file.")


def _default_kernel(arch: Arch, op: str) -> str:
    """For another operator than the GEMM, the first of the chip's kernels that runs it."""
    if op == "gemm":
        return arch.default_kernel
    for name in (arch.default_kernel, *arch.kernels, "streaming"):
        if name in kernel_names() and op in kernel_named(name).ops:
            return name
    raise SimgemmError(f"No shipped kernel runs op = {op} on {arch.name}. Name one of your own with kernel.")


def _find_kernel(name: Any, layer: Layer | None, arch: Arch) -> type[AnyKernel]:
    where = layer.where if layer else f"default_kernel of {arch.name}"
    name = name.family if isinstance(name, _ClassName) else name
    if isinstance(name, type) and issubclass(name, Kernel):
        return guarded(name)
    if str(name).endswith(".py"):
        if not (layer and layer.may_run_code):
            raise SimgemmError(
                f"kernel = {name!r} ({where}) would run code. Name a kernel file with --kernel or in Python."
            )
        return kernel_from_file(files.as_path(name, "kernel"))
    family = kernel_named(respelt(str(name), kernel_names()), where)
    if not family.portable and family.name not in arch.kernels:
        accepted = ", ".join(["simple", *arch.kernels])
        raise SimgemmError(
            f"The kernel {family.name} ({where}) does not run on {arch.name}. Accepted: {accepted}."
        )
    return family


def _own_names(layer: Layer, family: type[AnyKernel], operator: type[Operator]) -> dict[str, Any]:
    known = spellings(family, operator)
    values: dict[str, Any] = {}
    spelt: dict[str, str] = {}
    for key, value in layer.items():
        name = f"set.{set_key(key)}" if set_key(key) else known.get(squeeze(key))
        if name is None and squeeze(key) not in family.flags:
            raise _refusal(key, family, operator, layer.where)
        singles = expand(name, value, layer.where) if name else family.flags[squeeze(key)](value).items()
        for single, each in singles:
            if single in values and str(values[single]).removesuffix(".0") != str(each).removesuffix(".0"):
                raise SimgemmError(
                    f"{spelt[single]} and {key} ({layer.where}) conflict: they give {single} as "
                    f"{values[single]} and as {each}."
                )
            values[single], spelt[single] = each, key
    return values


def _refusal(key: str, family: type[AnyKernel], operator: type[Operator], where: str) -> SimgemmError:
    for name, reason in family.refusals.items():
        if squeeze(name) == squeeze(key):
            return SimgemmError(f"{key} ({where}) is not accepted: {reason}")
    if (meant := all_spellings().get(squeeze(key))) in operator.model_fields:
        return SimgemmError(f"{key} ({where}) is another kernel's name for {meant}. Give {meant}.")
    for op, other in OPERATORS.items():
        if meant in other.model_fields:
            own_op = operator.model_fields["op"].default
            return SimgemmError(
                f"{key} ({where}) is a value of op = {op}, but this case has op = {own_op}. Give op = {op}."
            )
    if squeeze(key) in all_spellings():
        own = ", ".join(family.Params.model_fields)
        return SimgemmError(f"{key} ({where}) is not a value of the kernel {family.name}. Its own: {own}.")
    return unknown("name", key.replace("-", "_"), spellings(family, operator).values(), where)


def _validate(model: type[Values], values: Mapping[str, Any], origins: Mapping[str, str]) -> Any:
    try:
        return model.model_validate(values, context=origins)
    except ValidationError as error:
        raise invalid(error, origins) from None


def _changed(problem: Any, values: Mapping[str, Any]) -> Any:
    """A value that was never given stays so, as a kernel may still choose it."""
    if not values:
        return problem
    return _validate(type(problem), problem.model_dump(exclude_unset=True) | dict(values), {})


@cache
def _all_optional(model: type[Values]) -> type[Values]:
    fields: dict[str, Any] = {
        name: (field.rebuild_annotation(), None) for name, field in model.model_fields.items()
    }
    return create_model(model.__name__, __base__=Values, **fields)
