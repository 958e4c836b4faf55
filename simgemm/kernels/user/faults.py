"""Errors that say which line of a user's kernel they come from."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import simgemm
from simgemm.support.errors import SimgemmError

_PACKAGE = str(Path(simgemm.__file__).parent / "_").removesuffix("_")
_NOT_THE_USERS = (_PACKAGE, contextmanager.__code__.co_filename)


class KernelFault(SimgemmError):
    """Its message already starts with the place."""


class Place(NamedTuple):
    file: str
    line: int

    def fault(self, message: object) -> KernelFault:
        return KernelFault(f"{self.file}, line {self.line}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Make this the place of any refusal inside that has none."""
        try:
            yield
        except KernelFault:
            raise
        except SimgemmError as error:
            raise self.fault(error) from None


def calling_place() -> Place:
    """The innermost running line that is not simgemm's own."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno)


def fault_in(path: Path, error: BaseException) -> KernelFault:
    """An exception from a user's kernel file, as a message that points at their line."""
    if isinstance(error, KernelFault):
        return error
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == str(path)]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename == str(path) and error.lineno:
        lines, text = [error.lineno], error.msg
    message = text if isinstance(error, SimgemmError) else f"{type(error).__name__}: {text}"
    return Place(str(path), lines[-1]).fault(message) if lines else KernelFault(f"{path}: {message}")


@contextmanager
def blaming(path: Path | None) -> Iterator[None]:
    """Trace any exception inside to the kernel's file. A kernel without one keeps its traceback."""
    try:
        yield
    except Exception as error:
        if path is None:
            raise
        raise fault_in(path, error) from None
