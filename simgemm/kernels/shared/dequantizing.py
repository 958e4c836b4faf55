"""Turning finished sums into floats, with the scales that cover all of k."""

from collections.abc import Sequence
from itertools import product

from simgemm.operators.gemm import Problem
from simgemm.operators.values import Values
from simgemm.program import Agent, Phase, Ring, Slot
from simgemm.support.errors import SimgemmError

Span = tuple[int, int]


def cut_at_group(span: Span, group: int) -> list[Span]:
    """Spans that each begin where a scale's group does, or lie within one group."""
    start, length = span
    head = -start % group
    return [(start, head), (start + head, length - head)] if 0 < head < length else [span]


def side_in_groups(side: int, extent: int, group: int | None) -> int:
    """The longest side of a tile, up to this one, that holds whole groups of scales or lies within one."""
    if not group or group >= extent:
        return side
    return side - side % group or next(each for each in range(side, 0, -1) if group % each == 0)


def holds_groups_of_scales(problem: Problem, axis: str, side: int) -> bool:
    return side_in_groups(side, getattr(problem, axis), getattr(problem, f"scale_group_{axis}")) == side


def check_groups_of_scales(problem: Problem, params: Values) -> None:
    for axis in "mn":
        if not holds_groups_of_scales(problem, axis, side := getattr(params, f"tile_{axis}")):
            group = getattr(problem, f"scale_group_{axis}")
            raise SimgemmError(
                f"scale_group_{axis} = {group} must divide tile_{axis} = {side}, or be a multiple of it."
            )


class Dequantizer:
    """Loads a tile's scales, and writes `dequantize` of some of its sums to a ring of floats."""

    def __init__(self, phase: Phase, name: str, buffer: str, tile: tuple[int, int]) -> None:
        """The tile's sides must be ones that `side_in_groups` keeps."""
        program = phase.program
        self._problem, self._tile = program.problem, tile
        self._load, self._vector = program.arch.pipe_for("load"), program.arch.pipe_for("vector")
        self.scales: Sequence[Ring] = [
            phase.ring(f"{each} for {name}", each, buffer, program.tensors[each].extent((*tile, 1, 1)))
            for each in ("scale_a", "scale_b")
            if program.problem.scales_output
        ]

    def fetch(self, agent: Agent) -> None:
        for ring in self.scales:
            m, n = (0, self._tile[0]), (0, self._tile[1])
            agent.load(self._load, ring[0], m=m, n=n, k=(0, 1), wait=[ring.free], signal=[ring.full])

    def issue(self, agent: Agent, sums: Slot, floats: Slot, rows: Span, columns: Span) -> None:
        """Both slots begin at the corner of these rows and columns of the tile."""
        problem = self._problem
        group_m, group_n = problem.scale_group_m or 1, problem.scale_group_n or 1
        agent.wait(*(ring.full for ring in self.scales))
        for m, n in product(cut_at_group(rows, group_m), cut_at_group(columns, group_n)):
            corner = (m[0] - rows[0], n[0] - columns[0])
            places = ((m[0] // group_m, 0), (0, n[0] // group_n))
            reads = [
                sums.at(*corner),
                *(ring[0].at(*at) for ring, at in zip(self.scales, places, strict=False)),
            ]
            passes = len(self.scales) + sums.ring.format.is_integer
            agent.vector(
                self._vector, "dequantize", reads, floats.at(*corner), m=m, n=n, k=(0, 1), passes=passes
            )
        agent.drain(self._vector)
        agent.signal(*(ring.free for ring in self.scales))
