"""What all the phases of a program share: the operator, the chip and the tensors."""

from dataclasses import replace
from typing import Generic

from simgemm.arch import Arch
from simgemm.numerics.formats import format_named
from simgemm.numerics.layout import Layout, layout_name, matrix_layout
from simgemm.operators import OperatorT
from simgemm.operators.operator import AXES
from simgemm.program.agent import Watcher
from simgemm.program.tensors import Tensor, extent_of
from simgemm.support.errors import SimgemmError


class Declarations(Generic[OperatorT]):
    def __init__(self, problem: OperatorT, arch: Arch) -> None:
        self.problem, self.arch = problem, arch
        self.watch: Watcher | None = None
        self.tensors: dict[str, Tensor] = {}
        for name, axes, dtype, layout, groups, matrices, chosen_by, pitch in problem.operands():
            tensor = self.describe(name, axes, dtype, layout, groups)
            if pitch:
                tensor = replace(
                    tensor, layout=Layout(tensor.shape, (pitch, 1) if layout == "row" else (1, pitch))
                )
            if matrices is not None:
                tensor = replace(tensor, matrices=matrices, chosen_by=chosen_by)
            self.tensors[name] = tensor
        self.inputs = [name for name in self.tensors if name != problem.OUTPUT]

    @property
    def output(self) -> Tensor:
        return self.tensors[self.problem.OUTPUT]

    @property
    def rated_dtype(self) -> str:
        """The type whose peak rate it is held against. Any will do for work that multiplies nothing."""
        if self.problem.MULTIPLIES:
            return self.problem.dtype
        types = [name for pipe in self.arch.pipes.values() for name in pipe.macs_per_cycle]
        return "f16" if "f16" in types else types[0]

    def tensor(
        self,
        name: str,
        axes: str,
        dtype: str,
        layout: str | Layout = "row",
        *,
        groups: tuple[int, int] = (1, 1),
        planes: int = 1,
        per_block: tuple[int, int] | None = None,
    ) -> Tensor:
        """Declare a global workspace, or say again how one of the operator's tensors is stored.

        With `per_block`, each block has its own workspace of so many rows and columns.
        """
        tensor = self.describe(name, axes, dtype, layout, groups, per_block)
        known = self.tensors.get(name, tensor)
        self.tensors[name] = replace(
            tensor,
            planes=planes,
            matrices=known.matrices,
            chosen_by=known.chosen_by,
            per_block=per_block is not None,
        )
        return self.tensors[name]

    def interleave(self, name: str, count: int) -> Tensor:
        """Work on each `count` of a tensor's matrices as one, whose row r is row r // count of theirs."""
        known = self.tensors[name]
        if known.matrices % count:
            raise SimgemmError(
                f"The {known.matrices} matrices of {name!r} cannot be taken {count} at a time."
            )
        shape = (known.shape[0] * count, known.shape[1])
        self.tensors[name] = replace(
            known,
            shape=shape,
            layout=matrix_layout("row", *shape, known.format.bits),
            matrices=known.matrices // count,
            interleaved=count,
        )
        return self.tensors[name]

    def describe(
        self,
        name: str,
        axes: str,
        dtype: str,
        layout: str | Layout = "row",
        groups: tuple[int, int] = (1, 1),
        shape: tuple[int, int] | None = None,
    ) -> Tensor:
        """A tensor that is not given a place in global memory."""
        if not isinstance(axes, str) or len(axes) != 2 or not set(axes) <= {*AXES, "1"}:
            raise SimgemmError(
                f"The axes of {name!r} are {axes!r}. Give two of m, n, k, v and 1, as in 'mn'."
            )
        rows, columns = shape or extent_of(axes, groups, self.problem.extents)
        held = format_named(dtype, f"for the tensor {name!r}")
        if isinstance(layout, str):
            layout = matrix_layout(layout_name(layout, f"for the tensor {name!r}"), rows, columns, held.bits)
        return Tensor(name, axes, held, (rows, columns), layout, groups, 1, self.problem.matrices)
