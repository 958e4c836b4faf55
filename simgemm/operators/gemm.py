"""The GEMM itself, D = alpha A B + beta C + bias, apart from any chip or schedule."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field, ValidationInfo, model_validator

from simgemm.numerics.formats import FORMATS, format_named
from simgemm.operators.operator import Operand, Operator
from simgemm.operators.values import MAX_BATCH, Duty, LayoutName, Size, TypeName, Warmth
from simgemm.support.errors import SimgemmError

MAX_SPLITS = 1024


class Problem(Operator):
    INPUTS = ("a", "b", "c", "bias", "scale_a", "scale_b")
    OUTPUT = "d"
    FEATURES = (
        "alpha",
        "beta",
        "has_bias",
        "split_k",
        "promote_k",
        *(f"scale_group_{axis}" for axis in "mnk"),
    )

    op: Literal["gemm"] = Field("gemm", description="The operator.")
    m: Size = Field(description="Rows of A and D.")
    n: Size = Field(description="Columns of B and D.")
    k: Size = Field(description="Columns of A and rows of B.")
    batch: Size = Field(1, le=MAX_BATCH, description="How many such GEMMs one launch computes.")
    dtype: TypeName = Field("f16", description="The type of A.")
    dtype_b: TypeName = Field(description="The type of B. A's by default.")
    acc_dtype: TypeName = Field(description="The accumulator's type. f32 by default; f64 or int32 for those.")
    out_dtype: TypeName = Field(
        description="The type of D. A's by default; bf16 for 8- and 4-bit floats, int32 for int8."
    )
    c_dtype: TypeName = Field(description="The type of C. D's by default.")
    layout_a: LayoutName = Field("row", description="How the m x k matrix A lies in memory.")
    layout_b: LayoutName = Field("row", description="How the k x n matrix B lies in memory.")
    layout_c: LayoutName = Field("row", description="How C and D lie in memory.")
    alpha: float = Field(1.0, description="The factor of A B.")
    beta: float = Field(0.0, description="The factor of C. At 0, C is not read.")
    has_bias: bool = Field(False, description="Whether a vector of n values is added to each row.")
    split_k: Size = Field(
        1, le=MAX_SPLITS, description="How many parts of k are computed apart and then added."
    )
    scale_group_m: Size | None = Field(None, description="Rows of A that share a scale.")
    scale_group_n: Size | None = Field(None, description="Columns of B that share a scale.")
    scale_group_k: Size | None = Field(None, description="Steps of k that share a scale.")
    promote_k: Size | None = Field(
        None, description="Steps of k after which the partial sum moves to a full-precision accumulator."
    )
    l2: Warmth = Field("cold", description="Whether the inputs are cached at launch.")
    duty: Duty = "burst"

    @model_validator(mode="before")
    @classmethod
    def _derive_types(cls, values: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        origin = (info.context or {}).get("dtype") or "dtype"
        source = format_named(values.get("dtype", "f16"), origin)
        if source.is_integer:
            accumulator = output = "int32"
        else:
            accumulator = "f64" if source.bits == 64 else "f32"
            output = "bf16" if source.bits <= 8 else "f32" if source.bits == 32 else source.name
        output = values.get("out_dtype", output)
        derived = {"dtype_b": source.name, "acc_dtype": accumulator, "out_dtype": output, "c_dtype": output}
        return derived | values

    @model_validator(mode="after")
    def _types_agree(self) -> "Problem":
        a, b = FORMATS[self.dtype], FORMATS[self.dtype_b]
        if (a != b and (a.bits, a.is_integer, a.block) != (8, b.is_integer, b.block)) or a.bits != b.bits:
            raise SimgemmError(f"dtype {a.name} and dtype_b {b.name} cannot mix; only 8-bit floats can.")
        accumulators = ("int32",) if a.is_integer else ("f64",) if a.bits == 64 else ("f32", "f16")
        if self.acc_dtype not in accumulators:
            raise SimgemmError(
                f"acc_dtype {self.acc_dtype} cannot hold {a.name} sums. Accepted: {', '.join(accumulators)}."
            )
        outputs = ("int32", "int8") if a.is_integer else ("f64", "f32", "f16", "bf16", "e4m3", "e5m2")
        for name in ("out_dtype", "c_dtype"):
            if getattr(self, name) not in outputs:
                raise SimgemmError(
                    f"{name} {getattr(self, name)} does not suit {a.name}. Accepted: {', '.join(outputs)}."
                )
        return self

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return self.m, self.n, self.k, 1

    @property
    def matrices(self) -> int:
        return self.batch

    def operands(self) -> Iterator[Operand]:
        yield Operand("a", "mk", self.dtype, self.layout_a)
        yield Operand("b", "kn", self.dtype_b, self.layout_b)
        yield Operand("d", "mn", self.out_dtype, self.layout_c)
        if self.beta:
            yield Operand("c", "mn", self.c_dtype, self.layout_c)
        if self.has_bias:
            yield Operand("bias", "1n", self.acc_dtype)
        if block := FORMATS[self.dtype].block:
            yield Operand("scale_a", "mk", "e8m0", self.layout_a, (1, block))
            yield Operand("scale_b", "kn", "e8m0", self.layout_b, (block, 1))
        elif self.scale_group_k:
            yield Operand("scale_a", "mk", "f32", "column", (self.scale_group_m or 1, self.scale_group_k))
            yield Operand("scale_b", "kn", "f32", "row", (self.scale_group_k, self.scale_group_n or 1))

    @property
    def size_text(self) -> str:
        shape = f"{self.m} x {self.n} x {self.k}"
        return f"{self.batch} x ({shape})" if self.batch > 1 else shape

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def least_bytes(self) -> float:
        """Each input read once and the output written once."""
        output_bytes = FORMATS[self.out_dtype].bytes + (FORMATS[self.c_dtype].bytes if self.beta else 0)
        return self.batch * ((self.m + self.n) * self.k * self.element_bytes + self.m * self.n * output_bytes)
