"""Into how many parts each library splits the keys, so that a few tiles can fill the chip."""

from collections.abc import Iterator
from math import ceil
from typing import Any

from simgemm.operators.attention import Attention
from simgemm.support.integers import ceil_div

_MOST_PARTS = 128
_TRIED_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_FULL_ENOUGH, _GOOD_ENOUGH = 0.8, 0.85
_CUDNN_FEWEST_PARTS, _CUDNN_MOST_PARTS = 4, 32


def flash_splits(tiles: int, places: int, steps: int, *, only_shorter: bool) -> int:
    """The fewest that fill the last wave nearly as well as the best number does."""
    if tiles >= _FULL_ENOUGH * places:
        return 1
    filled = {
        parts: (waves := tiles * parts / places) / ceil(waves)
        for parts in range(1, min(_MOST_PARTS, places, steps) + 1)
        if parts == 1 or not only_shorter or ceil_div(steps, parts) < ceil_div(steps, parts - 1)
    }
    best = max(filled.values())
    return next(parts for parts, share in filled.items() if share >= _GOOD_ENOUGH * best)


def cudnn_splits(tiles: int, places: int, keys: int, step_keys: int) -> int:
    """A power of two that keeps to one wave of whole steps. Read from the grids that cuDNN 9.19 launched."""
    most = min(places // tiles, keys // step_keys, _CUDNN_MOST_PARTS)
    if most < _CUDNN_FEWEST_PARTS or keys <= _CUDNN_FEWEST_PARTS * step_keys:
        return 1
    return 1 << most.bit_length() - 1


def split_choices(problem: Attention, own: int, step_keys: int) -> Iterator[dict[str, Any]]:
    """For `tune`: the library's own number, and others if it has any reason to split."""
    yield {}
    if not problem.split_kv and (own > 1 or problem.q_len < step_keys):
        most = ceil_div(problem.most_keys_seen, step_keys)
        yield from ({"split_kv": parts} for parts in _TRIED_PARTS if parts <= most and parts != own)
