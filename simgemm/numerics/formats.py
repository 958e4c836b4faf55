"""The number formats, by name. Arrays of them are decoded to a wider `carrier` type for arithmetic."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgemm.support.errors import unknown

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    storage_name: str
    """The numpy or ml_dtypes type that holds one element."""
    fraction_bits: int
    min_exponent: int
    block: int = 0
    """Elements along k that share an e8m0 scale; 0 for a format without scales."""

    @cached_property
    def bytes(self) -> float:
        return self.bits / 8

    @property
    def is_integer(self) -> bool:
        return self.storage_name.startswith("int") and not self.block

    @property
    def is_complex(self) -> bool:
        return self.storage_name.startswith("complex")

    @property
    def flops_per_mac(self) -> int:
        """Real ones."""
        return 8 if self.is_complex else 2

    @property
    def is_fixed_point(self) -> bool:
        """MXINT8's elements are stored as integers, and count in steps of 1/64."""
        return self.storage_name.startswith("int") and bool(self.block)

    @cached_property
    def storage(self) -> np.dtype[Any]:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.storage_name, self.storage_name))

    @cached_property
    def largest(self) -> float:
        """The largest finite value."""
        import ml_dtypes

        if self.storage_name.startswith("int"):
            return (2.0 ** (self.bits - 1) - 1) / 2.0**self.fraction_bits
        return float(ml_dtypes.finfo(self.storage).max)

    @cached_property
    def carrier(self) -> np.dtype[Any]:
        """The type that holds every value exactly and that compiled loops take."""
        if self.is_complex:
            return self.storage
        return np.dtype(np.int32 if self.is_integer else np.float64 if self.bits == 64 else np.float32)


FORMATS = {
    entry.name: entry
    for entry in (
        Format("f64", 64, "float64", 52, -1022),
        Format("f32", 32, "float32", 23, -126),
        Format("cf32", 64, "complex64", 23, -126),
        Format("tf32", 32, "float32", 10, -126),
        Format("hf32", 32, "float32", 10, -126),
        Format("f16", 16, "float16", 10, -14),
        Format("bf16", 16, "bfloat16", 7, -126),
        Format("e4m3", 8, "float8_e4m3fn", 3, -6),
        Format("e5m2", 8, "float8_e5m2", 2, -14),
        Format("int8", 8, "int8", 0, 0),
        Format("int4", 4, "int4", 0, 0),
        Format("int32", 32, "int32", 0, 0),
        Format("mxfp8", 8, "float8_e4m3fn", 3, -6, block=32),
        Format("mxfp8_e5m2", 8, "float8_e5m2", 2, -14, block=32),
        Format("mxfp6", 6, "float6_e2m3fn", 3, 0, block=32),
        Format("mxfp6_e3m2", 6, "float6_e3m2fn", 2, -2, block=32),
        Format("mxint8", 8, "int8", 6, 0, block=32),
        Format("mxfp4", 4, "float4_e2m1fn", 1, 0, block=32),
        Format("e8m0", 8, "float8_e8m0fnu", 0, -127),
    )
}

_SPELLINGS = {
    "f64": ("fp64", "float64", "double"),
    "f32": ("fp32", "float32", "float", "single"),
    "cf32": ("c32", "complex64", "complex<float>"),
    "tf32": ("tfloat32",),
    "f16": ("fp16", "float16", "half"),
    "bf16": ("bfloat16",),
    "e4m3": ("fp8", "fp8_e4m3", "fe4m3", "e4m3fn", "float8_e4m3fn"),
    "e5m2": ("fp8_e5m2", "fe5m2", "float8_e5m2"),
    "int8": ("s8", "i8"),
    "int4": ("s4", "i4"),
    "mxfp6": ("mxfp6_e2m3", "fp6", "e2m3", "float6_e2m3fn"),
    "mxfp6_e3m2": ("e3m2", "float6_e3m2fn"),
    "int32": ("s32", "i32"),
    "mxfp8": ("mxfp8_e4m3",),
    "mxfp4": ("mxfp4_e2m1", "fp4", "e2m1", "float4_e2m1fn"),
    "e8m0": ("float8_e8m0fnu",),
}
_BY_SPELLING = FORMATS | {other: FORMATS[name] for name, others in _SPELLINGS.items() for other in others}


def format_stored_as(dtype: np.dtype[Any]) -> Format | None:
    """The format that an array of this type holds, if there is one."""
    return next((entry for entry in FORMATS.values() if entry.storage_name == dtype.name), None)


def format_named(name: object, where: str = "") -> Format:
    """The format for any usual spelling, or for a numpy or torch type."""
    text = str(getattr(name, "__name__", name)).strip().lower().removeprefix("torch.")
    if text not in _BY_SPELLING:
        raise unknown("type", text, FORMATS, where)
    return _BY_SPELLING[text]
