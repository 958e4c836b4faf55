"""What every operator provides. The engine and the value executor know no more of it than this."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from simgemm.numerics.formats import FORMATS
from simgemm.operators.values import Values

AXES = "mnkv"
"""A GEMM has m, n and k. Attention has queries along m, keys along n, and its head sizes along k and v."""


class Operand(NamedTuple):
    """One of an operator's tensors. The fields mean what a `Tensor`'s do."""

    name: str
    axes: str
    dtype: str
    layout: str = "row"
    groups: tuple[int, int] = (1, 1)
    matrices: int | None = None
    """By default, the operator's."""
    chosen_by: str = "batch"
    pitch: int | None = None
    """Elements from one row, or one column, to the next. By default there is no gap."""


class Operator(Values):
    INPUTS: ClassVar[tuple[str, ...]]
    """The names of all the arrays that it may take."""
    OUTPUT: ClassVar[str]
    SIZES: ClassVar[tuple[str, ...]]
    """The values that settle the shapes of its arrays."""
    NEEDED: ClassVar[tuple[tuple[str, ...], ...]]
    """A case must give one of each of these."""
    FEATURES: ClassVar[tuple[str, ...]] = ()
    """Values that only some kernels implement. The others refuse all but the default."""
    MULTIPLIES: ClassVar[bool] = True
    """Whether it needs a matrix unit for its type."""

    # Each operator declares these itself, in its own order and words.
    if TYPE_CHECKING:
        op: str
        batch: int
        dtype: str
        acc_dtype: str
        l2: str
        duty: str

    @property
    @abstractmethod
    def extents(self) -> tuple[int, int, int, int]:
        """Its size along each of the axes."""

    @property
    @abstractmethod
    def matrices(self) -> int:
        """How many matrices its output has."""

    @abstractmethod
    def operands(self) -> Iterator[Operand]:
        """Its inputs and its output."""

    @property
    @abstractmethod
    def flops(self) -> int:
        """The useful ones: neither padding nor what a mask hides."""

    @property
    @abstractmethod
    def least_bytes(self) -> float:
        """Each input read once and the output written once."""

    @property
    @abstractmethod
    def size_text(self) -> str:
        """Its sizes in a few words."""

    def needs(self) -> Iterator[tuple[str, str]]:
        """The features that a kernel must have to run it, each with the refusal's words around its name."""
        for name in self.FEATURES:
            if (value := getattr(self, name)) != type(self).model_fields[name].default:
                yield name, f"{name} = {value}: the kernel {{}} has no {name}."

    @property
    def padding_elements(self) -> int:
        """Those of its output that no kernel needs to write."""
        return 0

    @property
    def macs(self) -> float:
        return self.flops / FORMATS[self.dtype].flops_per_mac

    @property
    def element_bytes(self) -> float:
        """The size of one element of the type that it multiplies."""
        return FORMATS[self.dtype].bytes
