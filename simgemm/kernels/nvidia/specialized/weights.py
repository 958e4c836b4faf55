"""Narrow weights, as in Machete: each consumer group converts its part of a stage in its registers."""

from collections.abc import Mapping
from typing import Any

from simgemm.kernels.nvidia.specialized.chip import Chip
from simgemm.kernels.nvidia.specialized.params import Choices, SpecializedParams
from simgemm.kernels.shared.dequantizing import Span, cut_at_group
from simgemm.numerics.layout import Layout
from simgemm.operators.grouped import Grouped
from simgemm.program import Agent, Phase, Program, Ring, Slot
from simgemm.program.index import Position
from simgemm.support.integers import ceil_div

WIDE_SLOTS = 2
_ROWS_OF_A = (16, 32, 64, 128, 256)


def pack_weights(program: Program, params: SpecializedParams) -> None:
    """Weights are laid out beforehand, so that each stage's are one run of bytes, whatever `layout_b`."""
    problem, depth, width = program.problem, params.tile_k, params.tile_n
    down, across, size = ceil_div(problem.k, depth), ceil_div(problem.n, width), depth * width
    layout = Layout(((depth, down), (width, across)), ((1, size), (depth, size * down)))
    program.tensor("b", "kn", problem.dtype_b, layout)


class Widener:
    """One consumer group's conversions. It converts a stage while the matrix unit works on the last."""

    def __init__(
        self, phase: Phase, chip: Chip, name: str, narrow: Ring, scales: Ring | None, n: Span
    ) -> None:
        self._narrow, self._scales, self._n = narrow, scales, n
        self._vector = chip.arch.pipe_for("vector")
        self._passes = chip.cost("widen_passes") + (chip.cost("weight_scale_passes") if scales else 0)
        self.wide = phase.ring(
            f"{name}'s weights",
            "b",
            "registers",
            (narrow.shape[0], n[1]),
            WIDE_SLOTS,
            dtype=chip.problem.dtype,
        )

    def issue(self, agent: Agent, step: Position) -> Slot:
        """The op that reads the slot must signal `wide.free`."""
        depth, group = self._narrow.shape[0], self._scales.holds.groups[1] if self._scales else 1
        agent.wait(self.wide.free)
        for n in cut_at_group(self._n, group):
            reads = [self._narrow[step].at(0, n[0])]
            reads += [self._scales[step].at(0, n[0] // group)] if self._scales else []
            into = self.wide[step].at(0, n[0] - self._n[0])
            agent.vector(
                self._vector,
                "widen",
                reads,
                into,
                m=(0, 1),
                n=n,
                k=(step * depth, depth),
                passes=self._passes,
            )
        agent.drain(self._vector)
        return self.wide[step]


def machete_tiling(chip: Chip, values: Mapping[str, Any]) -> Choices:
    """128 columns of B on the instructions' rows, beside as few rows of A as will do."""
    problem = chip.problem
    is_grouped = isinstance(problem, Grouped)
    rows = problem.m
    if isinstance(problem, Grouped) and problem.axis == "m":
        rows = ceil_div(problem.m, sum(map(bool, problem.lengths)))
    tallest = _ROWS_OF_A[-2 if problem.promote_k or problem.scaled_k else -1]
    pairs = (
        rows > _ROWS_OF_A[0] and problem.n > 128 and values["loads"] == "dma" and 2 in chip.cluster_sizes()
    )
    return {
        "tile_m": next(side for side in _ROWS_OF_A if side >= min(rows, tallest)),
        "tile_n": 128,
        "cluster_n": 1 + pairs,
        "schedule": "cooperative",
        "stream_k": not is_grouped and problem.split_k == 1 and values.get("persistent", True),
    }
