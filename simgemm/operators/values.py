"""The kinds of value that a case is made of."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from simgemm.numerics.formats import format_named
from simgemm.numerics.layout import layout_name

MAX_DIMENSION = 1 << 24
MAX_BATCH = 1 << 20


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
