"""When two spellings are one name, and when one is a slip of the finger for the other."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_SHORTEST_SLIP = 4


@lru_cache(maxsize=4096)
def squeeze(name: str) -> str:
    """A name without its letter case, spaces, hyphens and underscores, none of which matter."""
    return re.sub(r"[\s_-]", "", name).lower()


def words_of(name: str) -> list[str]:
    """In lower case: `batchSize`, `BATCH_SIZE` and `Batch (size)` give the same two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.lower())


def respelt(name: str, names: Iterable[str]) -> str:
    """The one of `names` that this spells, or else the name itself."""
    squeezed = squeeze(name)
    alike = [each for each in names if squeeze(each) == squeezed]
    return alike[0] if len(alike) == 1 else name


def slips_for(typed: str, names: Iterable[str]) -> list[str]:
    """The names from which one letter was added, dropped or changed, or two neighbours were swapped."""
    key = squeeze(typed)
    return [
        name
        for name in names
        if min(len(key), len(squeeze(name))) >= _SHORTEST_SLIP and _is_one_slip_from(key, squeeze(name))
    ]


def _is_one_slip_from(typed: str, name: str) -> bool:
    at = next((at for at, pair in enumerate(zip(typed, name, strict=False)) if pair[0] != pair[1]), None)
    if at is None:
        return abs(len(typed) - len(name)) == 1
    a, b = typed[at:], name[at:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a[1::-1] + a[2:] == b
