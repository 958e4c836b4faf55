"""Rounding of sizes to whole tiles."""


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def pieces(size: int, step: int) -> list[tuple[int, int]]:
    """(start, length) of each piece when `size` is cut every `step`; the last may be short."""
    return [(start, min(step, size - start)) for start in range(0, size, step)]
