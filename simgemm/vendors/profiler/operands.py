"""A matrix's type and layout, as the profilers spell them."""

from typing import NamedTuple

VOID = "void"


class Operand(NamedTuple):
    dtype: str
    layout: str

    def __str__(self) -> str:
        return f"{vendor_type(self.dtype)}:{self.layout}"


def vendor_type(dtype: str) -> str:
    return dtype.replace("int", "s")
