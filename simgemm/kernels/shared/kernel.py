"""What every kernel family provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from simgemm.arch import Arch
from simgemm.operators import OperatorT
from simgemm.operators.values import Values
from simgemm.program import Program

ParamsT = TypeVar("ParamsT", bound=Values)


class Kernel(ABC, Generic[ParamsT, OperatorT]):
    """A family of schedules. An instance is one of them, for one problem on one chip.

    The first line of a subclass's docstring is its entry in `simgemm list`.
    """

    name: ClassVar[str] = "custom"
    ops: ClassVar[tuple[str, ...]] = ("gemm",)
    """The operators that it runs."""
    Params: ClassVar[type[Values]] = Values
    """Its own values. A field without a default gets one from `defaults`."""
    portable: ClassVar[bool] = True
    """False if it runs only on archs that have a `[kernels.NAME]` table for it."""
    features: ClassVar[frozenset[str]] = frozenset()
    """Which it implements of the values alpha, beta, has_bias, activation, split_k, scale_group_m/n/k and
    promote_k, and of the kinds of product narrow_b, mixed_mx, output_scales, dequantize and strides."""
    aliases: ClassVar[Mapping[str, str]] = {}
    """Its vendor's names for case values."""
    flags: ClassVar[Mapping[str, Callable[[Any], Mapping[str, Any]]]] = {}
    """Its program's flags, each with the case values that it stands for. Unlike aliases, they may mean
    something else to other kernels, so they hold only in its own cases, and never as columns."""
    refusals: ClassVar[Mapping[str, str]] = {}
    """Its vendor's names that have no meaning here, each with the reason."""
    pipe_titles: ClassVar[Mapping[str, str]] = {}
    """Its vendor's titles for the pipes' busy shares."""
    least_trial_gain: ClassVar[float] = 0
    """The share of the time that `trials` must save for `defaults` to give way."""
    file: ClassVar[Path | None] = None

    def __init__(self, problem: OperatorT, params: ParamsT, arch: Arch) -> None:
        self.problem, self.params, self.arch = problem, params, arch

    @classmethod
    def library_choice(cls, problem: OperatorT, arch: Arch, given: Mapping[str, Any]) -> str:
        """Asked of a chip's default kernel, for a case that names none: what its vendor's library runs."""
        return cls.name

    @classmethod
    def defaults(cls, problem: OperatorT, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        """Values for those that the user left out, chosen to go with the `given` ones."""
        return {}

    @classmethod
    def trials(cls, problem: OperatorT, arch: Arch, given: Mapping[str, Any]) -> list[list[dict[str, Any]]]:
        """Rounds of changes to the defaults of a case with no tile. The fastest of each round is kept."""
        return []

    @classmethod
    def search_space(
        cls, problem: OperatorT, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """Case values worth trying, which agree with the `given` ones. Some may turn out illegal."""
        yield {}

    @classmethod
    def library_space(
        cls, problem: OperatorT, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """What `tune` tries if the vendor's library cannot build the best of `search_space`."""
        return cls.search_space(problem, arch, given)

    def check(self) -> None:
        """Raise `SimgemmError` if the real kernel would refuse this case. Capacity is checked elsewhere."""

    @abstractmethod
    def build(self, program: Program[OperatorT]) -> None:
        """Add this schedule's phases to the program."""

    def accuracy_key(self) -> str:
        """The arch's `accuracy` entry that covers this case."""
        return self.name

    def caveats(self) -> list[str]:
        """What about this case lies outside the measurements behind the arch's error figure."""
        return []

    def softmax_trust(self) -> tuple[bool, str]:
        """For attention: whether a chip was shown to give the same bits, and the evidence or the doubt."""
        return False, "the softmax's rounding was never compared with a chip's"

    def doubt_about_bits(self) -> str:
        """Why the real kernel's bits may differ, whatever is known of the chip's arithmetic."""
        return ""

    def orders_its_adds(self) -> bool:
        """Whether its atomic adds to one place always meet in the same order."""
        return False

    def details(self) -> dict[str, Any]:
        """Tables for the report and the JSON, by title: the vendor's own view of the tiling."""
        return {}

    def library(self) -> str:
        """The name of what `source` is written for."""
        return "The library"

    def objections(self) -> Iterator[str]:
        """Why that library would refuse this case, or build another kernel than the one that is timed."""
        yield from ()

    def source(self) -> str:
        """The tiling as the library wants it, ready to paste. It holds only if there are no objections."""
        return "\n".join(f"{name} = {value!r}" for name, value in self.params.model_dump().items())

    def cost(self, key: str) -> float:
        """A number from the arch's table for this kernel."""
        return self.arch.kernel_cost(self.name, key)


AnyKernel = Kernel[Any, Any]
