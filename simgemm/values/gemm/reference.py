"""Checks an output against a float64 product that shares no code with the simulator.

An element passes if it is the rounding of some number within a tolerance of the float64 result. The tolerance
is what rounding errors of random sign would add up to, since a worst-case bound would hide a lost slice of k.
Errors that all lean one way can exceed that, so where an element does, the tolerance grows by what the unit
loses on the same data in plain order. It never exceeds the worst-case bound.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import sqrt

import numpy as np

from simgemm.numerics.activations import ACTIVATIONS
from simgemm.numerics.chains import FmaChain
from simgemm.numerics.complex_chain import as_pairs, as_rotations
from simgemm.numerics.formats import FORMATS, Array, Format
from simgemm.numerics.rounding import round_to
from simgemm.numerics.rule import Loss
from simgemm.program import Program
from simgemm.support.integers import ceil_div
from simgemm.values.executor import matrix_rule
from simgemm.values.gemm.plain_order import Operands, Patch, PlainOrder
from simgemm.values.verification import Checked, norms, within

_PATCH_SIDE = 1024
_DEPTH = 1024
_RANDOM_MARGIN = 2
_PLAIN_ORDER_MARGIN = 3
_ROUNDINGS_OF_EPILOGUE = 4
_ROUNDINGS_OF_SCALING = 5


def check_output(program: Program, inputs: Mapping[str, Array], output: Array) -> Iterator[Checked]:
    operands = Operands(program.problem, program.tensors, inputs)
    adds_to_d = any(op.adds and op.tensor == program.output for each in program.phases for op in each.op_runs)
    return check_product(PlainOrder(operands, matrix_rule(program)), output, adds_to_d)


def check_product(plain: PlainOrder, output: Array, adds_to_d: bool = False) -> Iterator[Checked]:
    """With `adds_to_d`, each split of k and each sum of them is rounded to D's type."""
    if output.dtype.kind == "c":
        plain, output = _in_real_terms(plain.operands), as_pairs(output)
    for patch in plain.operands.patches(_PATCH_SIDE):
        found, reference = output[patch].astype(np.float64), _Reference(plain, patch, adds_to_d)
        yield Checked(found, reference.exact, reference.accepts(found))


def _in_real_terms(operands: Operands) -> PlainOrder:
    problem, real = operands.problem, FORMATS["f32"]
    types = dict.fromkeys(("dtype", "dtype_b", "acc_dtype", "out_dtype", "c_dtype"), real.name)
    wider = problem.model_copy(update={"n": 2 * problem.n, "k": 2 * problem.k, **types})
    tensors = {name: replace(tensor, format=real) for name, tensor in operands.tensors.items()}
    inputs = {
        name: (as_rotations if name == "b" else as_pairs)(each) for name, each in operands.inputs.items()
    }
    return PlainOrder(Operands(wider, tensors, inputs), FmaChain(real.name))


class _Reference:
    """The float64 result for one patch, and how far from it an output may be."""

    def __init__(self, plain: PlainOrder, patch: Patch, adds_to_d: bool) -> None:
        self._plain, self._patch, self._adds_to_d = plain, patch, adds_to_d
        problem, inputs = plain.operands.problem, plain.operands.inputs
        self._product: Array = np.zeros((1, 1))
        row_norms = column_norms = np.zeros(1)
        for first in range(0, problem.k, _DEPTH):
            a, b = (
                factor.values.astype(np.float64) * (1 if factor.scales is None else factor.scales)
                for factor in plain.operands.factors(patch, slice(first, min(first + _DEPTH, problem.k)))
            )
            self._product = self._product + a @ b
            row_norms, column_norms = np.hypot(row_norms, norms(a, 1)), np.hypot(column_norms, norms(b, 0))
        # No sum of any of an element's products is larger (Cauchy-Schwarz).
        self._bound = np.outer(row_norms, column_norms)
        raw_c = inputs["c"][patch].astype(np.float64) if "c" in inputs else 0
        c = problem.beta * raw_c
        bias = inputs["bias"][patch.batch, :, patch.columns].astype(np.float64) if "bias" in inputs else 0
        self._start, self._addends = c + bias, np.abs(c) + np.abs(bias)
        self.exact: Array = problem.alpha * self._product + c + bias
        if problem.epilogue_dtype == "int32" and not self._is_exact:
            self.exact = problem.alpha * _wrapped(self._product) + c + bias
        elif self._is_exact:
            # float64 would round a large factor times a large sum.
            terms = ((problem.alpha, self._product), (problem.beta, raw_c), (1, bias))
            whole = sum(int(factor) * _wrapped(each).astype(np.int64) % 2**32 for factor, each in terms)
            self.exact = _wrapped(whole)
        self._activation, self._linear = ACTIVATIONS[problem.activation], self.exact
        self.exact = self._activation(self.exact)

    def accepts(self, found: Array) -> Array:
        problem = self._plain.operands.problem
        held, alpha = FORMATS[problem.epilogue_dtype], abs(problem.alpha)
        if held.is_integer:
            slack = 2.0**-22 * (np.abs(self._linear) + 2 * self._addends)
            return self._within(found, 0 if self._is_exact else slack)
        losses = self._losses()
        underflow = (1 + alpha) * (problem.k + _ROUNDINGS_OF_EPILOGUE) * 2.0**held.min_exponent
        underflow *= 2.0**-held.fraction_bits if held.bits == 16 else 1
        # The size of the partial sums, if the products' signs are random. C and the bias may be among them.
        size = alpha * (self._bound / sqrt(problem.k) + np.abs(self._product)) + self._addends
        random = _RANDOM_MARGIN * sum(sqrt(times) * each for times, each in losses) * size
        worst = sum(times * each for times, each in losses) * (alpha * self._bound + self._addends)
        fixed = underflow + self._handing_over(held)
        accepted = self._within(found, np.minimum(random, worst) + fixed)
        if accepted.all():
            return accepted
        lost, overflowed = 0.0, np.zeros(found.shape, bool)
        for error in self._errors_of_plain_orders():
            relative = alpha * np.abs(error) / size
            lost = relative[np.isfinite(relative)].max(initial=lost)
            overflowed |= ~np.isfinite(error) & ~np.isfinite(found) & (self._bound >= held.largest / 2)
        tolerance = np.minimum(random + _PLAIN_ORDER_MARGIN * lost * size, worst) + fixed
        return np.asarray(self._within(found, tolerance) | overflowed)

    def _handing_over(self, held: Format) -> Array | float:
        """A kernel may pass its sums to the epilogue through a workspace of a narrower type."""
        operands = self._plain.operands
        for name, tensor in operands.tensors.items():
            if tensor.axes == "mn" and name not in ("c", "d") and (kept := tensor.format).bits < held.bits:
                size = np.maximum(np.abs(self._product) + self._addends, 2.0**kept.min_exponent)
                return np.asarray(size * 2.0 ** -(kept.fraction_bits + 1))
        return 0.0

    def _errors_of_plain_orders(self) -> Iterator[Array]:
        """What the unit loses summing from zero; from C and the bias; and in the parts of a split k."""
        plain, problem = self._plain, self._plain.operands.problem
        zeros = np.zeros(self._product.shape)
        orders = [(plain, zeros)]
        if self._addends.any():
            orders.append((plain, zeros + self._start))
        if problem.split_k > 1 and not problem.promote_k:
            in_parts = problem.model_copy(update={"promote_k": ceil_div(problem.k, problem.split_k)})
            orders.append((replace(plain, operands=replace(plain.operands, problem=in_parts)), zeros))
        for order, start in orders:
            acc = round_to(start, FORMATS[problem.acc_dtype])
            yield order.sum_of(self._patch, acc.copy(), lambda done: None) - (self._product + acc)

    @property
    def _is_exact(self) -> bool:
        problem = self._plain.operands.problem
        return problem.epilogue_dtype == "int32" and problem.alpha.is_integer() and problem.beta.is_integer()

    def _losses(self) -> list[Loss]:
        problem = self._plain.operands.problem
        additions = _ROUNDINGS_OF_EPILOGUE + problem.split_k + _ROUNDINGS_OF_SCALING * problem.scales_output
        for interval in filter(None, (problem.promote_k, problem.scaled_k)):
            additions += _ROUNDINGS_OF_SCALING * ceil_div(problem.k, interval)
        outside_the_unit = Loss(additions, 2.0 ** -FORMATS[problem.epilogue_dtype].fraction_bits)
        in_d = Loss(2 * problem.split_k * self._adds_to_d, 2.0 ** -FORMATS[problem.out_dtype].fraction_bits)
        return [*self._plain.rule.losses(problem.k), outside_the_unit, in_d]

    def _within(self, found: Array, tolerance: Array | float) -> Array:
        return within(
            found, self.exact, tolerance * self._activation.steepest, self._plain.operands.tensors["d"].format
        )


def _wrapped(whole: Array | int) -> Array:
    return np.asarray((whole + 2.0**31) % 2.0**32 - 2.0**31)
