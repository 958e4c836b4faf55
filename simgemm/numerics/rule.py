"""What every rule for adding products offers."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from simgemm.numerics.formats import Array, Format

NO_EXPONENT = -4000
"""The exponent given to a zero, which is below every other."""


class Factor(NamedTuple):
    """A or B as a rule takes it."""

    values: Array
    """A matrix of the format's carrier."""
    format: Format
    scales: Array | None = None
    """For an MX format: each element's scale, in the same shape."""

    @property
    def scaled(self) -> Array:
        """The values times their scales, in the carrier."""
        return self.values if self.scales is None else self.values * self.scales

    def take(self, *index: "slice | Array") -> "Factor":
        return Factor(self.values[index], self.format, None if self.scales is None else self.scales[index])


class Loss(NamedTuple):
    """Roundings of one kind on the way to one output element."""

    times: int
    relative_size: float


class Rule(ABC):
    """A plain numpy definition and a compiled twin, which give the same bits. Both take k in whole steps."""

    @property
    @abstractmethod
    def step(self) -> int:
        """How many products it takes at once."""

    @abstractmethod
    def define(self, acc: Array, a: Factor, b: Factor) -> Array:
        """acc + A B, written to be read."""

    @abstractmethod
    def run(self, acc: Array, a: Factor, b: Factor) -> None:
        """Add A B to `acc` in place, fast. `acc` is C-contiguous."""

    def few_macs(self, operand: Format) -> int:
        """The definition takes about so many in the time that the twin takes to start."""
        return 0

    @abstractmethod
    def losses(self, k: int) -> list[Loss]:
        """What a sum of k products loses, for the tolerance of a verification."""
