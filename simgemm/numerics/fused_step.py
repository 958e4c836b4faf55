"""NVIDIA's matrix units: a step aligns some products and the accumulator, cuts each one and adds them."""

from dataclasses import dataclass

import numpy as np

from simgemm.numerics.formats import FORMATS, Array, Format
from simgemm.numerics.rounding import exponent_of, round_to, round_to_grid
from simgemm.numerics.rule import NO_EXPONENT, Factor, Loss, Rule
from simgemm.support.integers import ceil_div

NAN = np.uint32(0x7FFFFFFF).view(np.float32)
"""The exponent of zero: so low that a zero term has no say in the alignment."""

_TF32_MASK = np.uint32(0xFFFFE000)


@dataclass(frozen=True)
class FusedStep(Rule):
    terms: int
    """Products in one step; a multiple of 4."""
    fraction_bits: int
    """Bits kept of each term, below the largest exponent in the step."""
    exponent_floor: int
    """The least that the largest exponent counts as."""
    accumulator: str = "f32"
    """An f32 sum is cut toward zero; an f16 sum is rounded to nearest even."""
    cuts_to_tf32: bool = False

    @property
    def step(self) -> int:
        return self.terms

    def few_macs(self, operand: Format) -> int:
        return 1 << 27

    @property
    def result_bits(self) -> int:
        return min(self.fraction_bits, FORMATS[self.accumulator].fraction_bits)

    def define(self, acc: Array, a: Factor, b: Factor) -> Array:
        held = FORMATS[self.accumulator]
        rounding = np.rint if held.name == "f16" else np.trunc
        (a_values, a_exponents), (b_values, b_exponents) = _decode(self._cut(a)), _decode(self._cut(b))
        for first in range(0, a_values.shape[1], self.terms):
            ks = slice(first, first + self.terms)
            c, c_exponents = _decode(Factor(acc, held))
            # Axes: m, k, n. A product is exact, and its exponent is not normalised.
            products = a_values[:, ks, None] * b_values[None, ks]
            exponents = a_exponents[:, ks, None] + b_exponents[None, ks]
            largest = np.maximum(np.maximum(exponents.max(axis=1), c_exponents), self.exponent_floor)
            quantum = np.ldexp(1.0, largest - self.fraction_bits)
            total = np.trunc(c / quantum) + np.trunc(products / quantum[:, None]).sum(axis=1)
            rounded = round_to_grid(total * quantum, self.result_bits, held.min_exponent, rounding)
            # Adding zero turns -0 into +0.
            acc = round_to(rounded, held) + np.float32(0)
        return np.where(np.isnan(acc), NAN, acc)

    def run(self, acc: Array, a: Factor, b: Factor) -> None:
        from simgemm.numerics.compiled.fused import decode, fits_narrow_lanes, fused_steps

        held = FORMATS[self.accumulator]
        (a_values, a_exponents), (b_values, b_exponents) = decode(self._cut(a)), decode(self._cut(b))
        fused_steps(
            acc,
            a_values,
            a_exponents,
            b_values,
            b_exponents,
            self.terms,
            self.fraction_bits,
            self.exponent_floor,
            (self.result_bits, held.min_exponent, held.largest, held.name == "f16"),
            fits_narrow_lanes(
                self.terms, self.fraction_bits, (a.format, a_exponents), (b.format, b_exponents)
            ),
        )
        acc[np.isnan(acc)] = NAN

    def losses(self, k: int) -> list[Loss]:
        steps = ceil_div(k, self.terms)
        of_inputs = [Loss(2, 2.0**-10)] if self.cuts_to_tf32 else []
        return [Loss(k + steps, 2.0**-self.fraction_bits), Loss(steps, 2.0**-self.result_bits), *of_inputs]

    def _cut(self, factor: Factor) -> Factor:
        if not self.cuts_to_tf32:
            return factor
        return factor._replace(values=(factor.values.view(np.uint32) & _TF32_MASK).view(np.float32))


@dataclass(frozen=True)
class WidenedStep(Rule):
    """8-bit floats through `mma.sync` from Hopper on: two f16 steps from zero, then a rounded addition."""

    half: FusedStep

    @property
    def step(self) -> int:
        return 2 * self.half.terms

    def define(self, acc: Array, a: Factor, b: Factor) -> Array:
        for first in range(0, a.values.shape[1], self.step):
            acc = self._add(acc, self.half.define(np.zeros_like(acc), *self._widened(a, b, first)))
        return acc

    def run(self, acc: Array, a: Factor, b: Factor) -> None:
        for first in range(0, a.values.shape[1], self.step):
            partial = np.zeros_like(acc)
            self.half.run(partial, *self._widened(a, b, first))
            acc[:] = self._add(acc, partial)

    def losses(self, k: int) -> list[Loss]:
        return [*self.half.losses(k), Loss(ceil_div(k, self.step), 2.0**-self.half.result_bits)]

    def _widened(self, a: Factor, b: Factor, first: int) -> tuple[Factor, Factor]:
        """One instruction's operands: those with k mod 4 below 2, then the others."""
        ks = first + np.argsort(np.arange(self.step) % 4 >= 2, kind="stable")
        return Factor(a.values[:, ks], FORMATS["f16"]), Factor(b.values[ks], FORMATS["f16"])

    def _add(self, acc: Array, partial: Array) -> Array:
        total = round_to(acc + partial, FORMATS[self.half.accumulator])
        return np.where(np.isnan(total), NAN, total)


def _decode(factor: Factor) -> tuple[Array, Array]:
    """Each element's value in float64, and the exponent by which it is aligned."""
    values = factor.values.astype(np.float64)
    exponents = exponent_of(values, factor.format.min_exponent)
    if factor.scales is not None:
        values = values * factor.scales
        exponents = exponents + exponent_of(factor.scales, FORMATS["e8m0"].min_exponent)
    return values, np.where(values == 0, NO_EXPONENT, exponents)
