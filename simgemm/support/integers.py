"""Rounding of sizes to whole tiles."""

from math import floor
from numbers import Real

from simgemm.support.errors import SimgemmError, shown


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def pieces(size: int, step: int) -> list[tuple[int, int]]:
    """(start, length) of each piece when `size` is cut every `step`; the last may be short."""
    return [(start, min(step, size - start)) for start in range(0, size, step)]


def whole_number(value: object, name: str, most: int = 1 << 62) -> int:
    """A count that a user gave. numpy's integers will do, and so will 4.0."""
    if isinstance(value, bool) or not isinstance(value, Real) or value < 1 or value % 1 != 0:
        raise SimgemmError(f"{name} = {shown(value)} must be a whole number, at least 1.")
    if not value <= most:
        raise SimgemmError(f"{name} = {shown(value)} is past the limit of {most:,}.")
    return int(floor(value))  # noqa: RUF046 (a numpy integer's floor need not be an int)
