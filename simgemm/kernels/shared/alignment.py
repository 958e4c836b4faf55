"""Sizes that must be whole multiples: a tile's sides, and each operand's contiguous extent."""

from math import ceil, gcd

from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.operators.values import Values
from simgemm.support.errors import SimgemmError

_AXES = {"a": "mk", "b": "kn", "c": "mn"}
WIDEST_ACCESS_BYTES = 16


def contiguous_axis(problem: Problem, operand: str) -> str:
    return _AXES[operand][getattr(problem, f"layout_{operand}") == "row"]


def access_bytes(problem: Problem, operands: str = "ab") -> int:
    """The widest access that the pitches of these operands allow. "c" stands for C and D."""
    pitches = (
        ceil(stride * _element_bytes(problem, operand))
        for operand in operands
        for stride in problem.strides(operand)
    )
    return gcd(WIDEST_ACCESS_BYTES, *pitches)


def threads_tile_a_copy(threads: int, extents: tuple[int, ...], alignment: int) -> bool:
    """Whether a block's threads, each with one access of `alignment` elements, cover a tile evenly.

    The tile's contiguous extent comes first.
    """
    contiguous, other = extents
    along = min(threads, contiguous // alignment)
    return along > 0 and not (
        contiguous % (along * alignment) or threads % along or other % (threads // along)
    )


def check_multiples(params: Values, reason: str, **steps: int) -> None:
    for name, step in steps.items():
        if (size := getattr(params, name)) % step:
            raise SimgemmError(f"{name} = {size} must be a multiple of {step}: {reason}.")


def check_alignment(problem: Problem, operands: str, needed_bytes: int, rule: str, remedy: str) -> None:
    for operand in operands:
        axis, step = contiguous_axis(problem, operand), int(needed_bytes / _element_bytes(problem, operand))
        for name, stride in zip(
            (f"ld{operand}", f"batch_stride_{operand}"), problem.strides(operand), strict=True
        ):
            if step and stride % step and getattr(problem, name):
                raise SimgemmError(f"{name} = {stride} must be a multiple of {step}: {rule}. {remedy}")
        if step and problem.strides(operand)[0] % step:
            raise SimgemmError(
                f"{axis} = {getattr(problem, axis)} must be a multiple of {step}: it is the contiguous "
                f"extent of the {getattr(problem, f'layout_{operand}')}-major {operand.upper()}, and {rule}. "
                f"{remedy}"
            )


def check_plain_layouts(problem: Problem, kernel: str) -> None:
    for operand in _AXES:
        if (layout := getattr(problem, f"layout_{operand}")) not in ("row", "column"):
            raise SimgemmError(f"layout_{operand} = {layout}: {kernel} accepts row and column.")


def _element_bytes(problem: Problem, operand: str) -> float:
    return FORMATS[{"a": problem.dtype, "b": problem.dtype_b, "c": problem.out_dtype}[operand]].bytes
