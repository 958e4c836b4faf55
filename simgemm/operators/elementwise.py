"""One pass over memory: a function of each element, or of each row, apart from any chip or schedule."""

from collections.abc import Iterator
from math import prod
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from simgemm.numerics.formats import FORMATS
from simgemm.operators.operator import Operand, Operator
from simgemm.operators.values import MAX_BATCH, Duty, Size, TypeName, Warmth, lower_case
from simgemm.support.errors import SimgemmError, unknown

NORM_EPSILON = 1e-6
ROTARY_BASE = 10_000


class Form(NamedTuple):
    """The axes of a function's tensors beside `x`."""

    y: str | None = None
    has_gain: bool = False
    output: str = "mn"
    whole_rows: bool = False
    """Whether each result needs all of its row."""


FORMS = {
    **dict.fromkeys(("copy", "negate", "square", "tanh", "relu", "gelu", "silu"), Form()),
    **dict.fromkeys(("add", "multiply", "gated_gelu", "gated_silu"), Form("mn")),
    "scale_rows": Form("m1"),
    "scale_columns": Form(has_gain=True),
    "row_mean": Form(output="m1", whole_rows=True),
    "softmax": Form(whole_rows=True),
    "rotary": Form("m1", whole_rows=True),
    **dict.fromkeys(("rms_norm", "layer_norm"), Form(has_gain=True, whole_rows=True)),
    "add_rms_norm": Form("mn", has_gain=True, whole_rows=True),
}


def _function_name(value: Any) -> str:
    if not isinstance(value, str) or lower_case(value) not in FORMS:
        raise unknown("function", value, FORMS)
    return value.lower()


class Elementwise(Operator):
    INPUTS = ("x", "y", "gain")
    OUTPUT = "output"
    SIZES = ("m", "n", "batch", "function")
    NEEDED = (("function",), ("m",), ("n",))
    MULTIPLIES = False

    op: Literal["elementwise"] = Field("elementwise", description="The operator.")
    function: Annotated[str, BeforeValidator(_function_name)] = Field(
        "copy", description=f"What it computes: {', '.join(f'`{name}`' for name in FORMS)}."
    )
    m: Size = Field(description="Rows of `x`.")
    n: Size = Field(description="Columns of `x`.")
    batch: Size = Field(1, le=MAX_BATCH, description="How many such matrices one launch passes over.")
    dtype: TypeName = Field("f16", description="The type of the inputs.")
    out_dtype: TypeName = Field(description="The type of the output. The inputs' by default.")
    acc_dtype: Literal["f32"] = Field("f32", description="The type of the arithmetic.")
    l2: Warmth = Field("cold", description="Whether the inputs are cached at launch.")
    duty: Duty = "burst"

    @model_validator(mode="before")
    @classmethod
    def _derive_type(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"out_dtype": values.get("dtype", "f16")} | values

    @model_validator(mode="after")
    def _values_agree(self) -> "Elementwise":
        for dtype in (self.dtype, self.out_dtype):
            if FORMATS[dtype].block or FORMATS[dtype].is_complex or FORMATS[dtype].bits > 32:
                raise SimgemmError(f"A pass works in f32 and has no scales, so it cannot take {dtype}.")
        if self.function == "rotary" and self.n % 2:
            raise SimgemmError(f"n = {self.n} must be even: rotary pairs each half of a row with the other.")
        return self

    @property
    def form(self) -> Form:
        return FORMS[self.function]

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return self.m, self.n, 1, 1

    @property
    def matrices(self) -> int:
        return self.batch

    def operands(self) -> Iterator[Operand]:
        yield Operand("x", "mn", self.dtype)
        if self.form.y:
            # Positions are whole numbers that 16 bits cannot hold.
            yield Operand("y", self.form.y, "f32" if self.function == "rotary" else self.dtype)
        if self.form.has_gain:
            yield Operand("gain", "1n", self.dtype, matrices=1, chosen_by="shared")
        yield Operand("output", self.form.output, self.out_dtype)

    @property
    def flops(self) -> int:
        """None of its work is a matrix unit's."""
        return 0

    @property
    def least_bytes(self) -> float:
        sizes = {"m": self.m, "n": self.n, "1": 1}
        return sum(
            prod(map(sizes.__getitem__, each.axes))
            * (each.matrices or self.batch)
            * FORMATS[each.dtype].bytes
            for each in self.operands()
        )

    @property
    def size_text(self) -> str:
        return f"{self.function} of {f'{self.batch} x ' * (self.batch > 1)}{self.m} x {self.n}"
