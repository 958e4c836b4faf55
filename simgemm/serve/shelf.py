"""What a request may name, and a case as the page holds it: the values that were given, as text."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from simgemm.cases.case import Layer, Request, scenario_layer
from simgemm.cases.names import TRIPLES, spellings
from simgemm.kernels import kernel_names
from simgemm.operators import OPERATORS
from simgemm.support import files
from simgemm.support.errors import SimgemmError, shown
from simgemm.support.spelling import squeeze

Texts = dict[str, str]

_WHERE = "on this page"


@cache
def _shipped(kind: str) -> tuple[str, ...]:
    return tuple(files.shipped(kind))


@dataclass(frozen=True)
class Shelf:
    """The shipped names, and the files that the command line named. A request can only choose among them."""

    own_arch: str | None = None
    own_kernel: str | None = None

    @classmethod
    def of(cls, request: Request) -> "Shelf":
        arch, file = request.arch_name, request.family.file
        return cls(None if arch in _shipped("arch") else arch, str(file) if file else None)

    def names(self, kind: str) -> list[str]:
        shipped = kernel_names() if kind == "kernel" else _shipped(kind)
        own = {"arch": self.own_arch, "kernel": self.own_kernel}.get(kind)
        return [own, *shipped] if own else list(shipped)

    def layers(self, values: Mapping[str, str]) -> list[Layer]:
        chosen, others = {}, {}
        for key, value in values.items():
            if (kind := squeeze(key)) not in ("scenario", "arch", "kernel"):
                others[key] = value
            elif value in self.names(kind):
                chosen[kind] = value
            else:
                raise SimgemmError(
                    f"This page has no {kind} {shown(value)}. A file of your own must be named on the "
                    f"command line of simgemm serve. Accepted: {', '.join(self.names(kind))}."
                )
        below = [scenario_layer(chosen.pop("scenario"))] if "scenario" in chosen else []
        return [*below, Layer(others, _WHERE), Layer(chosen, _WHERE, may_run_code=True)]


def given_values(layers: list[Layer], request: Request) -> dict[str, Any]:
    """What the layers give, by its own names. The kernel chooses the rest anew in each run."""
    problem, family = request.problem, request.family
    known = spellings(family, OPERATORS[problem.op])
    named = {known.get(squeeze(key), "") for layer in layers for key, _ in layer.items()}
    named |= {part for name in named for part in TRIPLES.get(name, ())}
    values: dict[str, Any] = {"arch": request.arch_name}
    if problem.op != "gemm":
        values["op"] = problem.op
    if "kernel" in named:
        values["kernel"] = str(family.file or family.name)
    values |= {name: value for name, value in problem.model_dump().items() if name in named - {"op"}}
    values |= request.given | {f"set.{key}": value for key, value in request.arch.changes.items()}
    return {name: value for name, value in values.items() if value is not None}


def as_texts(values: Mapping[str, Any]) -> Texts:
    return {name: as_text(value) for name, value in values.items()}


def as_text(value: Any) -> str:
    """As a flag takes it."""
    if isinstance(value, list | tuple):
        return " ".join(map(as_text, value))
    if isinstance(value, bool | float):
        return repr(value).lower().removesuffix(".0")
    return "" if value is None else str(value)
