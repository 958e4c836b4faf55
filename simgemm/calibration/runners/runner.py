"""What `simgemm measure` needs from anything that can time a case on a real device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simgemm.cases.case import Case


@dataclass(frozen=True)
class Timing:
    time_us: float
    spread_percent: float
    """The range of the repeats, over their median."""
    found: Mapping[str, Any] = field(default_factory=dict)
    """Columns that the run itself settles, such as the tiling that a library chose."""


class Runner(ABC):
    """Its constructor raises `SimgemmError` if there is no such device."""

    device: str
    driver: str
    protocol: str

    @abstractmethod
    def measure(self, cases: Sequence[Case]) -> Iterator[tuple[int, Timing | str]]:
        """Each case's index with its timing, or with why it could not run, as soon as that is known."""
