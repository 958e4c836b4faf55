"""The kinds of value that a case is made of."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationInfo

from simgemm.numerics.formats import format_named
from simgemm.numerics.layout import layout_name

MAX_DIMENSION = 1 << 24
MAX_BATCH = 1 << 20
MAX_LIST = 1 << 14


class LengthList(tuple[int, ...]):
    """A list that can be hashed, and that is written as a flag or a cell takes it."""

    def __str__(self) -> str:
        return " ".join(map(str, self))

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, list | tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


def read_lengths(value: Any) -> LengthList:
    """From a list, an array, one number, or text with spaces or commas between the numbers."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        words = value.strip("[]() ").split("," if "," in value else None, MAX_LIST)
        value = [int(word) if re.fullmatch(r"\s*-?(0|[1-9][0-9]{0,30})\s*", word) else word for word in words]
    lengths = value if isinstance(value, Sequence) else [value]
    if not 0 < len(lengths) <= MAX_LIST:
        raise ValueError(f"it must list 1 to {MAX_LIST:,} sizes")
    for each in lengths:
        length = each.tolist() if hasattr(each, "tolist") else each
        if isinstance(length, bool) or not isinstance(length, int | float) or length % 1:
            raise ValueError("it must be a list of whole numbers, such as 3 0 61")
        if not 0 <= length <= MAX_DIMENSION:
            raise ValueError(f"it holds {length}, but a size cannot be negative or over {MAX_DIMENSION:,}")
    return LengthList(map(int, lengths))


def _not_a_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it needs a whole number")
    return value


def lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _type_name(value: Any, info: ValidationInfo) -> str:
    return format_named(value, _origin(info)).name


def _layout_name(value: Any, info: ValidationInfo) -> str:
    return layout_name(value, _origin(info))


def _origin(info: ValidationInfo) -> str:
    return str((info.context or {}).get(info.field_name) or info.field_name)


Size = Annotated[int, BeforeValidator(_not_a_truth_value), Field(gt=0, le=MAX_DIMENSION)]
Lengths = Annotated[tuple[int, ...], PlainValidator(read_lengths)]
"""Always a list, so that in a sweep only a list of lists is an axis."""
TypeName = Annotated[str, BeforeValidator(_type_name)]
LayoutName = Annotated[str, BeforeValidator(_layout_name)]
Warmth = Annotated[Literal["cold", "warm"], BeforeValidator(lower_case)]
Duty = Annotated[
    Literal["burst", "sustained"],
    BeforeValidator(lower_case),
    Field(description="One launch on a rested chip, or back to back at the clock that the power cap allows."),
]


class Values(BaseModel):
    """Named values of a case. Each field's description is its entry in the manual."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
