"""Many GEMMs of unequal size in one launch, as in a layer of experts."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from pydantic import Field, model_validator

from simgemm.operators.gemm import Problem
from simgemm.operators.operator import Operand
from simgemm.operators.values import MAX_DIMENSION, Lengths, Size, read_lengths
from simgemm.support.errors import SimgemmError

LIST_OF_AXIS = {"m": "group_rows", "k": "group_depths"}
_OF_EACH_GROUP = {"m": ("b", "scale_b", "bias"), "k": ("c", "d", "bias")}


class Group(NamedTuple):
    number: int
    start: int
    length: int


class Grouped(Problem):
    """Along m, each group has its rows of A and D, and its own B. Along k, its part of k, and its own D."""

    SIZES = ("group_rows", "group_depths", "m", "n", "k")
    NEEDED = (("group_depths", "group_rows"), ("n",), ("m", "k"))

    op: Literal["grouped"] = Field("grouped", description="The operator.")  # type: ignore[assignment]
    group_rows: Lengths | None = Field(
        None, description="The rows of A that each group's own B multiplies. Zero is allowed. m is their sum."
    )
    group_depths: Lengths | None = Field(
        None, description="Instead: the steps of k that are summed into each group's own D. k is their sum."
    )
    batch: Size = Field(1, description="Always 1.")

    @model_validator(mode="before")
    @classmethod
    def _derive_total(cls, values: dict[str, Any]) -> dict[str, Any]:
        given = {axis: name for axis, name in LIST_OF_AXIS.items() if values.get(name) is not None}
        if len(given) != 1:
            raise SimgemmError(
                "op = grouped needs either group_rows or group_depths"
                + (", not both." if given else ", such as group_rows = '3 0 61'.")
            )
        ((axis, name),) = given.items()
        try:
            total = sum(read_lengths(values[name]))
        except ValueError:
            # The field's own check says what is wrong, and where the value came from.
            return {axis: 1} | values
        if not 0 < total <= MAX_DIMENSION:
            raise SimgemmError(f"{name} adds up to {total:,}. Accepted: 1 to {MAX_DIMENSION:,}.")
        return {axis: total} | values

    @model_validator(mode="after")
    def _groups_agree(self) -> "Grouped":
        axis, name = self.axis, LIST_OF_AXIS[self.axis]
        if (total := sum(self.lengths)) != getattr(self, axis):
            whole = f"the {'rows' if axis == 'm' else 'columns'} of A"
            raise SimgemmError(f"{name} adds up to {total}, but {axis}, {whole}, is {getattr(self, axis)}.")
        if self.batch > 1:
            raise SimgemmError(f"batch = {self.batch}: a grouped GEMM has no batch. List more groups.")
        if self.split_k > 1:
            raise SimgemmError(f"split_k = {self.split_k}: no grouped kernel splits k.")
        step = max(each.groups[each.axes.find(axis)] for each in self.operands() if axis in each.axes)
        # One scale for all of A is every group's.
        step = 1 if axis == "m" and step >= self.m else step
        if stray := next((group for group in self.groups() if group.length and group.start % step), None):
            raise SimgemmError(
                f"Group {stray.number} of {name} starts at {stray.start}, inside a run of {step} along "
                f"{axis} that shares a scale. Make the sizes multiples of {step}."
            )
        return self

    @property
    def axis(self) -> str:
        """The one that the groups divide."""
        return "k" if self.group_rows is None else "m"

    @property
    def lengths(self) -> tuple[int, ...]:
        return self.group_rows or self.group_depths or ()

    def groups(self) -> Iterator[Group]:
        starts = accumulate(self.lengths, initial=0)
        return (Group(number, *each) for number, each in enumerate(zip(starts, self.lengths, strict=False)))

    @property
    def matrices(self) -> int:
        return 1 if self.axis == "m" else len(self.lengths)

    def operands(self) -> Iterator[Operand]:
        for operand in super().operands():
            if operand.name in _OF_EACH_GROUP[self.axis]:
                yield operand._replace(matrices=len(self.lengths), chosen_by="group")
            else:
                yield operand._replace(matrices=1)

    @property
    def size_text(self) -> str:
        count = len(self.lengths)
        return f"{super().size_text} in {count} group{'s' * (count > 1)} along {self.axis}"

    @property
    def least_bytes(self) -> float:
        """The B of an empty group is never read, but its D is written."""
        a, b, d = self.operand_bytes
        if self.axis == "m":
            return a + b * sum(map(bool, self.lengths)) + d
        return a + b + d * len(self.lengths)
