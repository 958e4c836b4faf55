"""A B in plain rising-k order, with no schedule: what `matmul` gives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise, product, starmap
from math import lcm
from typing import NamedTuple

import numpy as np

from simgemm.numerics.formats import FORMATS, Array
from simgemm.numerics.rounding import fma, round_to, to_storage
from simgemm.numerics.rule import Factor, Rule
from simgemm.numerics.threads import Advance, run_jobs, thread_count
from simgemm.numerics.units import accumulate
from simgemm.operators.gemm import Problem
from simgemm.program import Tensor

_PATCH_SIDE = 256
# A whole number of every rule's steps, and of MX blocks.
_DEPTH = 256


class Patch(NamedTuple):
    """A part of one output matrix."""

    batch: int
    rows: slice
    columns: slice


@dataclass(frozen=True)
class Operands:
    """A problem's inputs as carriers, each batch x rows x columns."""

    problem: Problem
    tensors: Mapping[str, Tensor]
    inputs: Mapping[str, Array]

    def patches(self, side: int) -> Iterator[Patch]:
        rows, columns = (
            [slice(first, min(first + side, extent)) for first in range(0, extent, side)]
            for extent in (self.problem.m, self.problem.n)
        )
        return starmap(Patch, product(range(self.problem.batch), rows, columns))

    def factors(self, patch: Patch, ks: slice) -> tuple[Factor, Factor]:
        """A and B for a patch, as the matrix unit gets them, with each element's scale if it has one."""
        a, b = (
            self._factor("a", patch.batch, patch.rows, ks),
            self._factor("b", patch.batch, ks, patch.columns),
        )
        if self.problem.is_weight_only:
            weights = b.values.astype(np.float64) * (1 if b.scales is None else b.scales)
            b = Factor(round_to(weights, a.format), a.format)
        return a, b

    def _factor(self, name: str, batch: int, *spans: slice) -> Factor:
        scales, batch = None, batch % len(self.inputs[name])
        if tensor := self.tensors.get(f"scale_{name}"):
            rows, columns = (
                np.arange(span.start, span.stop) // group * (axis != "1")
                for span, group, axis in zip(spans, tensor.groups, tensor.axes, strict=True)
            )
            scales = self.inputs[tensor.name][batch][np.ix_(rows, columns)]
        return Factor(self.inputs[name][batch][spans], self.tensors[name].format, scales)


@dataclass(frozen=True)
class PlainOrder:
    operands: Operands
    rule: Rule
    instruction_k: int | None = None

    def output(self, start: Array) -> Array:
        """D in its own type, from accumulators that begin as `start`. Both are batch x m x n."""
        problem, target = self.operands.problem, self.operands.tensors["d"].format
        output = np.empty(start.shape, target.storage)

        def work(patch: Patch, advance: Advance) -> None:
            total = self.sum_of(patch, start[patch].copy(), advance)
            output[patch] = to_storage(
                round_to(total.astype(FORMATS[problem.epilogue_dtype].carrier), target), target
            )

        run_jobs("Multiplying", problem.macs, self.operands.patches(_PATCH_SIDE), work, thread_count())
        return output

    def sum_of(self, patch: Patch, acc: Array, advance: Advance) -> Array:
        """`acc` plus the patch's product. Each scale group and each `promote_k` of k starts from zero."""
        problem = self.operands.problem
        if problem.scales_output:
            sums = self._in_intervals(patch, np.zeros(acc.shape, self._carrier), advance).astype(np.float32)
            a, b = self.operands.factors(patch, slice(0, 1))
            assert a.scales is not None and b.scales is not None
            with np.errstate(all="ignore"):
                return np.asarray(sums * b.scales * a.scales + acc.astype(np.float32))
        return self._in_intervals(
            patch, acc.astype(np.float32) if problem.scaled_k and problem.dequantizes else acc, advance
        )

    def _in_intervals(self, patch: Patch, acc: Array, advance: Advance) -> Array:
        problem = self.operands.problem
        intervals = [size for size in (problem.promote_k, problem.scaled_k) if size]
        if not intervals:
            return self._chain(patch, acc, 0, problem.k, advance)
        cuts = {problem.k, *(cut for size in intervals for cut in range(0, problem.k, size))}
        for first, stop in pairwise(sorted(cuts)):
            partial = self._chain(patch, np.zeros(acc.shape, self._carrier), first, stop, advance)
            with np.errstate(all="ignore"):
                if problem.scaled_k:
                    a, b = self.operands.factors(patch, slice(first, first + 1))
                    assert a.scales is not None and b.scales is not None
                    acc = fma(partial.astype(acc.dtype), a.scales * b.scales, acc)
                else:
                    acc = acc + partial
        return acc

    @property
    def _carrier(self) -> np.dtype[np.generic]:
        return FORMATS[self.operands.problem.acc_dtype].carrier

    def _chain(self, patch: Patch, acc: Array, first: int, stop: int, advance: Advance) -> Array:
        depth = lcm(_DEPTH, self.instruction_k or 1)
        for start in range(first, stop, depth):
            a, b = self.operands.factors(patch, slice(start, min(start + depth, stop)))
            if self.operands.problem.has_scales:
                a, b = a._replace(scales=None), b._replace(scales=None)
            accumulate(self.rule, acc, a, b, self.instruction_k)
            advance(acc.size * a.values.shape[1])
        return acc
