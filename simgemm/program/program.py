"""A whole program: its tensors and its phases."""

from collections import Counter

from simgemm.arch import Arch
from simgemm.numerics.formats import FORMATS, format_named
from simgemm.numerics.layout import Layout, layout_name, matrix_layout
from simgemm.operators.gemm import Problem
from simgemm.program.ops import AXES, Tensor
from simgemm.program.phase import Phase
from simgemm.program.tile import Watcher
from simgemm.program.work import Work
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

MAX_WORK_ITEMS = 1 << 44
OPERAND_NAMES = ("a", "b", "c", "bias", "scale_a", "scale_b")


class Program:
    """Phases that run one after another over the problem's tensors: a, b, c, d, bias, scale_a, scale_b."""

    def __init__(self, problem: Problem, arch: Arch) -> None:
        self.problem, self.arch = problem, arch
        self.granted_cores = arch.cores
        """The cores that the case may use. Leaving the others idle is not counted as a loss."""
        self.phases: list[Phase] = []
        self.watch: Watcher | None = None
        self.tensors: dict[str, Tensor] = {}
        self.tensor("a", "mk", problem.dtype, problem.layout_a)
        self.tensor("b", "kn", problem.dtype_b, problem.layout_b)
        self.tensor("d", "mn", problem.out_dtype, problem.layout_c)
        if problem.beta:
            self.tensor("c", "mn", problem.c_dtype, problem.layout_c)
        if problem.has_bias:
            self.tensor("bias", "1n", problem.acc_dtype)
        if block := FORMATS[problem.dtype].block:
            self.tensor("scale_a", "mk", "e8m0", problem.layout_a, groups=(1, block))
            self.tensor("scale_b", "kn", "e8m0", problem.layout_b, groups=(block, 1))
        elif problem.scale_group_k:
            rows, columns = problem.scale_group_m or 1, problem.scale_group_n or 1
            self.tensor("scale_a", "mk", "f32", "column", groups=(rows, problem.scale_group_k))
            self.tensor("scale_b", "kn", "f32", "row", groups=(problem.scale_group_k, columns))

    def tensor(
        self,
        name: str,
        axes: str,
        dtype: str,
        layout: str | Layout = "row",
        *,
        groups: tuple[int, int] = (1, 1),
        planes: int = 1,
    ) -> Tensor:
        """Declare a global workspace, or say again how one of the problem's tensors is stored."""
        sizes = {"1": 1} | {axis: getattr(self.problem, axis) for axis in AXES}
        rows, columns = (ceil_div(sizes[axis], group) for axis, group in zip(axes, groups, strict=True))
        held = format_named(dtype, f"for the tensor {name!r}")
        if isinstance(layout, str):
            layout = matrix_layout(layout_name(layout, f"for the tensor {name!r}"), rows, columns, held.bits)
        self.tensors[name] = Tensor(name, axes, held, (rows, columns), layout, groups, planes)
        return self.tensors[name]

    def phase(
        self,
        name: str,
        work: Work,
        *,
        cores: int | None = None,
        blocks: int | None = None,
        resident: int = 1,
        dynamic: bool = False,
        looks_ahead: bool = False,
        launches: bool = False,
    ) -> Phase:
        """Add a phase, which starts when the one before has ended on every core.

        Block b runs items b, b + blocks, ...; by default there is one block for each place, and a core
        has `resident` places. A `dynamic` block goes to whichever core has room, otherwise to core
        b mod cores. With `looks_ahead` a tile knows whether it is its block's first, and what comes next.
        A phase that `launches` pays for a launch of its own, as the first always does.
        """
        cores = self.arch.cores if cores is None else cores
        blocks = cores * resident if blocks is None else blocks
        if not 0 < cores <= self.arch.cores or min(blocks, resident, work.count) < 1:
            raise SimgemmError(
                f"The phase {name!r} has {work.count} tiles in {blocks} blocks on {cores} cores, {resident} "
                f"at a time. Each must be at least 1, and {self.arch.name} has {self.arch.cores} cores."
            )
        if work.count > MAX_WORK_ITEMS:
            raise SimgemmError(f"The case has {work.count:,} tiles; the limit is {MAX_WORK_ITEMS:,}.")
        blocks = min(blocks, work.count)
        launches = launches or not self.phases
        phase = Phase(self, name, work, min(cores, blocks), blocks, resident, dynamic, looks_ahead, launches)
        self.phases.append(phase)
        if self.watch:
            self.watch(phase)
        return phase

    @property
    def op_count(self) -> int:
        return sum(phase.op_count for phase in self.phases)

    def buffer_bytes(self) -> dict[str, int]:
        """The most that one block takes of each buffer."""
        most: Counter[str] = Counter()
        for phase in self.phases:
            most |= phase.buffer_bytes()
        return dict(most)

    def check_capacity(self) -> None:
        for phase in self.phases:
            for buffer in phase.buffer_bytes():
                phase.check_capacity(buffer)
