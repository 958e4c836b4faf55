"""The GEMM itself, D = activation(alpha A B + beta C + bias), apart from any chip or schedule."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from simgemm.numerics.activations import ACTIVATIONS
from simgemm.numerics.formats import FORMATS, Format, format_named
from simgemm.operators.operator import Operand, Operator
from simgemm.operators.values import MAX_BATCH, MAX_DIMENSION, Duty, LayoutName, Size, TypeName, Warmth
from simgemm.support.errors import SimgemmError, unknown

MAX_SPLITS = 1024
_AXES = {"a": "mk", "b": "kn", "c": "mn"}
_MXFP8 = {"mxfp8", "mxfp8_e5m2"}
SCALE_GROUPS = tuple(f"scale_group_{axis}" for axis in "mnk")


def _activation_name(value: Any, info: ValidationInfo) -> str:
    if (name := str(value).strip().lower()) not in ACTIVATIONS:
        refusal = unknown("activation", value, ACTIVATIONS, (info.context or {}).get("activation", ""))
        raise SimgemmError(f"{refusal} If that is a column of your own, rename it.")
    return name


Stride = Annotated[int, Field(ge=0, le=MAX_DIMENSION**2)]
ActivationName = Annotated[str, BeforeValidator(_activation_name)]


class Problem(Operator):
    INPUTS = ("a", "b", "c", "bias", "scale_a", "scale_b")
    OUTPUT = "d"
    SIZES: ClassVar[tuple[str, ...]] = ("m", "n", "k", "batch")
    NEEDED: ClassVar[tuple[tuple[str, ...], ...]] = (("m",), ("n",), ("k",))
    FEATURES = (
        "alpha",
        "beta",
        "has_bias",
        "split_k",
        "promote_k",
        "activation",
        *SCALE_GROUPS,
    )

    op: Literal["gemm"] = Field("gemm", description="The operator.")
    m: Size = Field(description="Rows of A and D.")
    n: Size = Field(description="Columns of B and D.")
    k: Size = Field(description="Columns of A and rows of B.")
    batch: Size = Field(1, le=MAX_BATCH, description="How many such GEMMs one launch computes.")
    dtype: TypeName = Field("f16", description="The type of A.")
    dtype_b: TypeName = Field(
        description="The type of B. A's by default. It may be narrower, as weights are."
    )
    acc_dtype: TypeName = Field(description="The accumulator's type. f32 by default; f64 or int32 for those.")
    out_dtype: TypeName = Field(
        description="The type of D. A's by default; bf16 for 8- and 4-bit floats, int32 for unscaled int8."
    )
    c_dtype: TypeName = Field(description="The type of C. D's by default.")
    layout_a: LayoutName = Field("row", description="How the m x k matrix A lies in memory.")
    layout_b: LayoutName = Field("row", description="How the k x n matrix B lies in memory.")
    layout_c: LayoutName = Field("row", description="How C and D lie in memory.")
    lda: Size | None = Field(
        None, description="Elements from one row of A to the next, or one column. No gap by default."
    )
    ldb: Size | None = Field(None, description="The same for B.")
    ldc: Size | None = Field(None, description="The same for C and D.")
    batch_stride_a: Stride | None = Field(
        None, description="Elements from one batch's A to the next one's. At 0, all share one."
    )
    batch_stride_b: Stride | None = Field(None, description="The same for B.")
    batch_stride_c: Stride | None = Field(None, description="The same for C and D, but never 0.")
    alpha: float = Field(1.0, description="The factor of A B.")
    beta: float = Field(0.0, description="The factor of C. At 0, C is not read.")
    has_bias: bool = Field(False, description="Whether a vector of n values is added to each row.")
    activation: ActivationName = Field(
        "none",
        description="`relu`, `gelu` (its tanh form) or `silu`, applied after alpha, beta and the bias.",
    )
    split_k: Size = Field(
        1,
        le=MAX_SPLITS,
        description="How many parts of k are computed apart and then added. With no tile size given, a "
        "kernel may choose it.",
    )
    scale_group_m: Size | None = Field(None, description="Rows of A that share a scale.")
    scale_group_n: Size | None = Field(None, description="Columns of B that share a scale.")
    scale_group_k: Size | None = Field(
        None, description="Steps of k that share a scale. By default, all of them."
    )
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
            has_scales = any(values.get(name) is not None for name in SCALE_GROUPS)
            accumulator, output = "int32", "bf16" if has_scales else "int32"
        elif source.is_complex:
            accumulator = output = source.name
        else:
            accumulator = "f64" if source.bits == 64 else "f32"
            output = "bf16" if source.bits <= 8 else "f32" if source.bits == 32 else source.name
        output = values.get("out_dtype", output)
        derived = {"dtype_b": source.name, "acc_dtype": accumulator, "out_dtype": output, "c_dtype": output}
        return derived | values

    @model_validator(mode="after")
    def _types_agree(self) -> "Problem":
        a = FORMATS[self.dtype]
        if self.dtype_b not in (partners := partners_of(a)):
            raise SimgemmError(
                f"dtype {a.name} and dtype_b {self.dtype_b} cannot mix. Accepted with {a.name}: "
                f"{', '.join(partners)}."
            )
        accumulators = ("int32",) if a.is_integer else (a.name,) if a.bits == 64 else ("f32", "f16")
        if self.acc_dtype not in accumulators:
            raise SimgemmError(
                f"acc_dtype {self.acc_dtype} cannot hold {a.name} sums. Accepted: {', '.join(accumulators)}."
            )
        outputs: tuple[str, ...] = ("f64", "f32", "f16", "bf16", "e4m3", "e5m2")
        if a.is_complex:
            outputs = (a.name,)
        elif a.is_integer:
            outputs = ("f32", "f16", "bf16") if self.dequantizes else ("int32", "int8")
        for name in ("out_dtype", "c_dtype"):
            if getattr(self, name) not in outputs:
                of = f"{a.name} with scales" if a.is_integer and self.has_scales else a.name
                raise SimgemmError(
                    f"{name} {getattr(self, name)} does not suit {of}. Accepted: {', '.join(outputs)}."
                )
        if self.epilogue_dtype == "int32" and self.activation not in ("none", "relu"):
            raise SimgemmError(
                f"activation = {self.activation} needs a float out_dtype, not {self.out_dtype}."
            )
        if a.is_complex and (self.has_scales or self.activation != "none"):
            raise SimgemmError(f"{a.name} is complex, so it takes no scales and no activation.")
        self._check_scales()
        for operand in _AXES:
            self._check_strides(operand)
        return self

    def _check_strides(self, operand: str) -> None:
        pitch, stride = self._given_strides(operand)
        if pitch is None and stride is None:
            return
        if (layout := getattr(self, f"layout_{operand}")) not in ("row", "column"):
            raise SimgemmError(f"layout_{operand} = {layout} has no ld{operand} or batch_stride_{operand}.")
        lines, length = self._lines(operand)
        if (pitch := pitch or length) < length:
            raise SimgemmError(
                f"ld{operand} = {pitch} is less than the {length} in a {layout} of {operand.upper()}."
            )
        if stride is None or self.batch == 1 or (stride == 0 and operand != "c"):
            return
        span = pitch * (lines - 1) + length
        # Matrices may also lie side by side in each row, as the heads of one projection do.
        if stride < span and not length <= stride <= (pitch - length) / (self.batch - 1):
            raise SimgemmError(
                f"batch_stride_{operand} = {stride} makes the matrices overlap: each spans {span} elements."
            )

    def _given_strides(self, operand: str) -> tuple[int | None, int | None]:
        return getattr(self, f"ld{operand}"), getattr(self, f"batch_stride_{operand}")

    def _lines(self, operand: str) -> tuple[int, int]:
        """How many contiguous rows or columns "a", "b" or "c" has, and their length."""
        rows, columns = (getattr(self, axis) for axis in _AXES[operand])
        return (rows, columns) if getattr(self, f"layout_{operand}") == "row" else (columns, rows)

    def strides(self, operand: str) -> tuple[int, int]:
        """Elements from one of those to the next, and from one batch to the next."""
        (pitch, stride), (lines, length) = self._given_strides(operand), self._lines(operand)
        pitch = pitch or length
        return pitch, pitch * lines if stride is None or self.batch == 1 else stride

    @property
    def is_strided(self) -> bool:
        """Whether some operand is not packed."""
        lines = map(self._lines, _AXES)
        return any(
            self.strides(each) != (length, count * length)
            for each, (count, length) in zip(_AXES, lines, strict=True)
        )

    def _check_scales(self) -> None:
        if not self.has_scales:
            return
        if FORMATS[self.dtype_b].block:
            raise SimgemmError(
                f"{self.dtype_b} has its own scale for every 32 of k. Leave scale_group_* out."
            )
        if self.is_weight_only and self.scale_group_m:
            raise SimgemmError(f"A is {self.dtype} and only B has scales. Leave scale_group_m out.")
        if self.scales_output and self.acc_dtype not in ("f32", "int32"):
            raise SimgemmError(f"Scales need sums in f32 or int32, but acc_dtype = {self.acc_dtype}.")

    @property
    def leaves_split_open(self) -> bool:
        return "split_k" not in self.model_fields_set

    @property
    def has_scales(self) -> bool:
        """Beside those of an MX format."""
        return any(getattr(self, name) for name in SCALE_GROUPS)

    @property
    def widens_b(self) -> bool:
        """Whether B must be converted to A's type before the matrix unit can take it."""
        return FORMATS[self.dtype_b].bits < FORMATS[self.dtype].bits and not FORMATS[self.dtype].block

    @property
    def is_weight_only(self) -> bool:
        """Then only B has scales, and each weight times its scale is rounded to A's type."""
        return self.widens_b and FORMATS[self.dtype].bits == 16

    @property
    def scales_output(self) -> bool:
        """Whether scales cover all of k, and so multiply the finished sums."""
        return self.has_scales and not self.scale_group_k and not self.is_weight_only

    @property
    def scaled_k(self) -> int | None:
        """The steps of k after which a partial sum is scaled."""
        return None if self.is_weight_only else self.scale_group_k

    @property
    def dequantizes(self) -> bool:
        """Whether integer sums become floats."""
        return self.acc_dtype == "int32" and (self.has_scales or not FORMATS[self.out_dtype].is_integer)

    @property
    def epilogue_dtype(self) -> str:
        """The type of the bias, and of the arithmetic after the sums."""
        return "f32" if self.dequantizes else self.acc_dtype

    def needs(self) -> Iterator[tuple[str, str]]:
        types = f"dtype = {self.dtype} with dtype_b = {self.dtype_b}"
        if self.widens_b:
            yield "narrow_b", f"{types}: the kernel {{}} does not convert narrower weights."
        elif (
            FORMATS[self.dtype].block and self.dtype != self.dtype_b and {self.dtype, self.dtype_b} != _MXFP8
        ):
            yield "mixed_mx", f"{types}: the kernel {{}} does not mix MX formats."
        yield from super().needs()
        if self.is_strided:
            yield (
                "strides",
                "The kernel {} takes packed matrices only. Leave lda, ldb, ldc and batch_stride_* out.",
            )
        if self.scales_output:
            yield "output_scales", "The kernel {} has no scales that cover all of k. Give scale_group_k."
        if self.dequantizes:
            yield (
                "dequantize",
                f"out_dtype = {self.out_dtype}: the kernel {{}} keeps {self.dtype} sums whole.",
            )

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return self.m, self.n, self.k, 1

    @property
    def matrices(self) -> int:
        return self.batch

    def operands(self) -> Iterator[Operand]:
        for operand in self._operands_of_one_batch():
            is_shared = self.batch > 1 and getattr(self, f"batch_stride_{operand.name[-1]}", None) == 0
            yield operand._replace(matrices=1, chosen_by="shared") if is_shared else operand

    def _operands_of_one_batch(self) -> Iterator[Operand]:
        yield Operand("a", "mk", self.dtype, self.layout_a, pitch=self.lda)
        yield Operand("b", "kn", self.dtype_b, self.layout_b, pitch=self.ldb)
        yield Operand("d", "mn", self.out_dtype, self.layout_c, pitch=self.ldc)
        if self.beta:
            yield Operand("c", "mn", self.c_dtype, self.layout_c, pitch=self.ldc)
        if self.has_bias:
            yield Operand("bias", "1n", self.epilogue_dtype)
        if block := FORMATS[self.dtype].block:
            yield Operand("scale_a", "mk", "e8m0", self.layout_a, (1, block))
        if block := FORMATS[self.dtype_b].block:
            yield Operand("scale_b", "kn", "e8m0", self.layout_b, (block, 1))
        elif self.has_scales:
            k, depth = ("k", self.scale_group_k) if self.scale_group_k else ("1", 1)
            if not self.is_weight_only:
                yield Operand("scale_a", f"m{k}", "f32", "column", (self.scale_group_m or 1, depth))
            held = self.dtype if self.is_weight_only else "f32"
            yield Operand("scale_b", f"{k}n", held, "row", (depth, self.scale_group_n or 1))

    @property
    def size_text(self) -> str:
        shape = f"{self.m} x {self.n} x {self.k}"
        return f"{self.batch} x ({shape})" if self.batch > 1 else shape

    @property
    def flops(self) -> int:
        return FORMATS[self.dtype].flops_per_mac * self.batch * self.m * self.n * self.k

    @property
    def operand_bytes(self) -> tuple[float, float, float]:
        """Of one A, one B, and one D with its C."""
        output_bytes = FORMATS[self.out_dtype].bytes + (FORMATS[self.c_dtype].bytes if self.beta else 0)
        a, b = self.m * self.k * self.element_bytes, self.k * self.n * FORMATS[self.dtype_b].bytes
        return a, b, self.m * self.n * output_bytes

    @property
    def least_bytes(self) -> float:
        """Each input read once and the output written once."""
        copies = (1 if self._given_strides(operand)[1] == 0 else self.batch for operand in _AXES)
        return sum(count * size for count, size in zip(copies, self.operand_bytes, strict=True))


def partners_of(a: Format) -> list[str]:
    """The types that B may have."""
    if a.block:
        return [name for name, each in FORMATS.items() if each.block]
    if a.bits == 16:
        return [a.name, *(name for name, each in FORMATS.items() if each.bits <= 8 and name != "e8m0")]
    return {"e4m3": ["e4m3", "e5m2"], "e5m2": ["e5m2", "e4m3"], "int8": ["int8", "int4"]}.get(
        a.name, [a.name]
    )
