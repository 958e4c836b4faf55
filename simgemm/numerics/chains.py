"""Rules that walk k upwards and round as they go: one product at a time, or a pair."""

from dataclasses import dataclass

import numpy as np

from simgemm.numerics.formats import FORMATS, Array, Format
from simgemm.numerics.rounding import add_to_odd, fma, round_to
from simgemm.numerics.rule import Factor, Loss, Rule
from simgemm.support.integers import ceil_div

_F32 = FORMATS["f32"]


@dataclass(frozen=True)
class Narrowing:
    """How float32 operands are rounded to fewer bits before they are multiplied."""

    fraction_bits: int
    ties_away: bool = False

    def __call__(self, values: Array) -> Array:
        dropped = _F32.fraction_bits - self.fraction_bits
        bits = values.view(np.uint32)
        rounds_tie_up = 1 if self.ties_away else bits >> dropped & 1
        rounded = (bits + ((1 << dropped - 1) - 1) + rounds_tie_up) >> dropped << dropped
        return np.where(np.isnan(values), values, rounded.view(np.float32))


@dataclass(frozen=True)
class FmaChain(Rule):
    """acc = acc + a b with one rounding to nearest even, for each k. Integers wrap instead."""

    accumulator: str
    narrowing: Narrowing | None = None

    @property
    def step(self) -> int:
        return 1

    def define(self, acc: Array, a: Factor, b: Factor) -> Array:
        for column, row in zip(self._operand(a).T[:, :, None], self._operand(b), strict=True):
            if self._products_are_exact(a.format) and self._products_are_exact(b.format):
                acc = acc + column * row
            elif self.accumulator == "f16":
                acc = round_to(acc + column.astype(np.float64) * row, FORMATS["f16"])
            else:
                acc = fma(column, row, acc)
        return _with_default_nan(acc)

    def run(self, acc: Array, a: Factor, b: Factor) -> None:
        from simgemm.numerics.compiled.chains import fma_chain, narrow_fma_chain
        from simgemm.numerics.compiled.jit import plain

        operands = plain(self._operand(a)), plain(self._operand(b))
        held = FORMATS[self.accumulator]
        if held.name == "f16":
            narrow_fma_chain(acc, *operands, (held.fraction_bits, held.min_exponent, held.largest, True))
        else:
            fma_chain(acc, *operands)
        _with_default_nan(acc)

    def losses(self, k: int) -> list[Loss]:
        held = FORMATS[self.accumulator]
        of_inputs = [Loss(2, 2.0**-self.narrowing.fraction_bits)] if self.narrowing else []
        return [] if held.is_integer else [Loss(k, 2.0**-held.fraction_bits), *of_inputs]

    def few_macs(self, operand: Format) -> int:
        return 1 << 28 if self._products_are_exact(operand) else 0

    def _products_are_exact(self, operand: Format) -> bool:
        return self.accumulator == "int32" or (self.accumulator, operand.name) == ("f32", "f16")

    def _operand(self, factor: Factor) -> Array:
        return self.narrowing(factor.values) if self.narrowing else factor.scaled


@dataclass(frozen=True)
class PairChain(Rule):
    """Arm's two-way outer products: add two products, round, add that to an f32 sum, round again."""

    to_odd: bool
    """Round to odd and flush subnormals, as BFMOPA does; otherwise round to nearest even."""

    @property
    def step(self) -> int:
        return 2

    def define(self, acc: Array, a: Factor, b: Factor) -> Array:
        columns, rows = a.values.T[:, :, None], b.values
        if self.to_odd:
            acc, columns, rows = (_cut_to_odd(each.astype(np.float64)) for each in (acc, columns, rows))
        for k in range(0, len(rows), 2):
            first, second = columns[k] * rows[k], columns[k + 1] * rows[k + 1]
            if self.to_odd:
                pair = _cut_to_odd(add_to_odd(_cut_to_odd(first), _cut_to_odd(second)))
                acc = _cut_to_odd(add_to_odd(acc, pair))
            else:
                acc = acc + (first + second)
        return _with_default_nan(acc.astype(np.float32))

    def run(self, acc: Array, a: Factor, b: Factor) -> None:
        from simgemm.numerics.compiled.chains import pairs_to_nearest, pairs_to_odd
        from simgemm.numerics.compiled.jit import plain

        (pairs_to_odd if self.to_odd else pairs_to_nearest)(acc, plain(a.values), plain(b.values))
        _with_default_nan(acc)

    def losses(self, k: int) -> list[Loss]:
        return [Loss(2 * ceil_div(k, 2), 2.0**-_F32.fraction_bits)]


def _cut_to_odd(values: Array) -> Array:
    """Float64 values cut to f32's bits and made odd if inexact, with no subnormals."""
    last_bit = np.uint64(1 << 52 - _F32.fraction_bits)
    bits = values.view(np.uint64)
    odd = np.where(bits % last_bit, bits - bits % last_bit | last_bit, bits).view(np.float64)
    size = np.select([np.abs(odd) < 2.0**_F32.min_exponent, np.abs(odd) > _F32.largest], [0, np.inf], odd)
    return np.asarray(np.copysign(size, values))


def _with_default_nan(acc: Array) -> Array:
    """Processors differ in which NaN they hand on, so every one becomes the positive quiet NaN."""
    if acc.dtype.kind == "f":
        acc[np.isnan(acc)] = np.nan
    return acc
