"""An attention kernel that its vendor ships as an example program, built with one tiling."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from simgemm.arch import Arch
from simgemm.kernels.shared.kernel import Kernel, ParamsT
from simgemm.operators.attention import Attention
from simgemm.support.errors import SimgemmError


class ExampleKernel(Kernel[ParamsT, Attention]):
    """Its `defaults` are the program's own tiling. Others run too, to show what they would change."""

    ops = ("attention",)
    portable = False
    for_latent: ClassVar[str]
    """The vendor's kernel for a latent cache."""

    @classmethod
    def library_choice(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> str:
        return cls.for_latent if problem.latent and cls.for_latent in arch.kernels else cls.name

    @classmethod
    def library_space(
        cls, problem: Attention, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        yield {name: value for name, value in cls.defaults(problem, arch, {}).items() if name not in given}

    def check_choice(self, name: str, reason: str, *accepted: int) -> None:
        if (value := getattr(self.params, name)) not in accepted:
            raise SimgemmError(f"{name} = {value}: {reason}. Accepted: {', '.join(map(str, accepted))}.")

    def objections(self) -> Iterator[str]:
        for name, built in self.defaults(self.problem, self.arch, {}).items():
            if getattr(self.params, name) != built:
                yield f"its program is built with {name} = {built}"
