"""Wraps a user's kernel, so that its program is checked and each fault is traced to a line."""

import inspect
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.shared.kernel import AnyKernel
from simgemm.kernels.user.faults import blaming
from simgemm.kernels.user.program_checks import check_program
from simgemm.kernels.user.watcher import Watcher
from simgemm.operators import OPERATORS
from simgemm.operators.values import Values
from simgemm.program import AnyProgram
from simgemm.support.errors import SimgemmError


@lru_cache(maxsize=64)
def guarded(family: type[AnyKernel]) -> type[AnyKernel]:
    """The same kernel, with the checks. A shipped kernel has its tests instead, and stays as it is."""
    if family.__module__.startswith("simgemm.") or vars(family).get("is_guarded"):
        return family
    _check_class(family)

    class Guarded(family):  # type: ignore[valid-type, misc]
        __doc__ = family.__doc__
        is_guarded = True

        @classmethod
        def search_space(cls, problem: Any, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
            with blaming(family.file):
                yield from map(dict, super().search_space(problem, arch, given))

        def build(self, program: AnyProgram) -> None:
            watcher = program.watch = Watcher()
            super().build(program)
            check_program(program, watcher)

        def objections(self) -> Iterator[str]:
            with blaming(family.file):
                yield from map(str, super().objections())

        def details(self) -> dict[str, Any]:
            with blaming(family.file):
                return dict(super().details())

        def source(self) -> str:
            with blaming(family.file):
                return str(super().source())

    return Guarded


def _check_class(family: type[AnyKernel]) -> None:
    name = f"The kernel {family.__name__}" + (f" in {family.file}" if family.file else "")
    if inspect.isabstract(family):
        raise SimgemmError(f"{name} needs a method build(self, program).")
    if not (isinstance(family.Params, type) and issubclass(family.Params, Values)):
        raise SimgemmError(f"{name} needs its Params to be a subclass of simgemm.Values.")
    if not (isinstance(family.ops, tuple) and family.ops and set(family.ops) <= OPERATORS.keys()):
        raise SimgemmError(f"{name} needs its ops to be a tuple of some of: {', '.join(OPERATORS)}.")
    of_problem = (value for op in family.ops for value in OPERATORS[op].model_fields)
    if taken := sorted({"arch", "kernel", "set", *of_problem} & set(family.Params.model_fields)):
        raise SimgemmError(
            f"{name} cannot have {taken[0]} in its Params: every case has that value already. The "
            "problem's are in self.problem."
        )
