"""Building a kernel's search space."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any


def combinations(given: Mapping[str, Any], **choices: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Every combination of the choices, with the user's values held fixed."""
    lists = [[given[name]] if name in given else list(values) for name, values in choices.items()]
    for values in product(*lists):
        yield dict(zip(choices, values, strict=True))


def covering(sizes: Iterable[int], extent: int) -> list[int]:
    """The sizes up to the first that covers `extent`; larger ones would only add padding."""
    ordered = sorted(sizes)
    return [size for at, size in enumerate(ordered) if at == 0 or ordered[at - 1] < extent]
