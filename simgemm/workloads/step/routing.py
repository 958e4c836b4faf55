"""How many tokens each expert gets."""

from typing import Any

import numpy as np

from simgemm.operators.values import read_lengths
from simgemm.support.errors import SimgemmError, shown

_KINDS = ("even", "random")
_MOST_DRAWS = 1 << 22


def read_routing(value: Any) -> Any:
    """One of the kinds, or each expert's share."""
    if isinstance(value, str) and value.lower() in _KINDS:
        return value.lower()
    try:
        if any(shares := read_lengths(value)):
            return shares
    except ValueError:
        pass
    raise SimgemmError(
        f"routing = {shown(value)}. Accepted: even, random, or each expert's tokens, such as '3 0 61'."
    )


def visits_by_expert(routing: Any, tokens: int, active: int, experts: int, chips: int) -> list[int]:
    """Those of the busiest chip, which the others wait for."""
    visits = tokens * active
    if routing == "random":
        random = np.random.default_rng(0)
        if tokens * experts <= _MOST_DRAWS:
            chosen = random.random((tokens, experts)).argpartition(active - 1)[:, :active]
            counts = np.bincount(chosen.ravel(), minlength=experts).tolist()
        else:
            counts = random.multinomial(visits, np.full(experts, 1 / experts)).tolist()
    else:
        shares = [1] * experts if routing == "even" else routing
        ends = [visits * int(end) // sum(shares) for end in np.cumsum([0, *shares])]
        counts = np.diff(ends).tolist()
    busiest: list[int] = max((part.tolist() for part in np.array_split(counts, chips)), key=sum)
    return busiest
