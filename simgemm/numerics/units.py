"""Each matrix unit's arithmetic, by the name that an arch gives it.

The NVIDIA parameters are those of Xie et al. (arXiv 2511.10909) and of Khattak and Mikaitis
(arXiv 2512.07004). The SME rules are the Arm architecture's for FPCR = 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simgemm.numerics.chains import FmaChain, Narrowing, PairChain
from simgemm.numerics.complex_chain import ComplexChain
from simgemm.numerics.formats import Array
from simgemm.numerics.fused_step import FusedStep, WidenedStep
from simgemm.numerics.rule import Factor, Rule
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.integers import round_up


class Entry(NamedTuple):
    rule: Rule
    trust: str
    """How far its bits can be trusted, as results say it."""


Entries = dict[tuple[str, str], Entry]
"""By the type of the operands and of the accumulator."""


@dataclass(frozen=True)
class Unit:
    name: str
    entries: Entries

    def rule_for(self, dtype: str, acc_dtype: str) -> Rule:
        if entry := self.entries.get((dtype, acc_dtype)):
            return entry.rule
        if accumulators := [held for source, held in self.entries if source == dtype]:
            raise SimgemmError(
                f"The matrix unit {self.name} has no {acc_dtype} accumulator for {dtype}. "
                f"Accepted acc_dtype: {', '.join(accumulators)}."
            )
        known = ", ".join(sorted({source for source, _ in self.entries}))
        raise SimgemmError(f"The matrix unit {self.name} cannot multiply {dtype}. Accepted: {known}.")

    def trust_for(self, dtype: str, acc_dtype: str | None = None) -> str:
        for (source, held), entry in self.entries.items():
            if source == dtype and acc_dtype in (None, held):
                return entry.trust
        return f"no model: the matrix unit {self.name} has no rule for these types"


def accumulate(
    rule: Rule, acc: Array, a: Factor, b: Factor, instruction_k: int | None = None, compiled: bool = True
) -> None:
    """Add A B to `acc` in place. A step never spans two instructions, and a short one is padded with +0."""
    k = a.values.shape[1]
    depth = min(instruction_k or k, k)
    if depth % rule.step or k % rule.step:
        instruction, within = np.divmod(np.arange(k), depth)
        places = instruction * round_up(depth, rule.step) + within
        a, b = _spread(a, places, rule.step, axis=1), _spread(b, places, rule.step, axis=0)
    contiguous = np.ascontiguousarray(acc)
    with np.errstate(all="ignore"):
        if compiled:
            rule.run(contiguous, a, b)
        else:
            contiguous[:] = rule.define(contiguous, a, b)
    if contiguous is not acc:
        acc[:] = contiguous


def _spread(factor: Factor, places: Array, step: int, axis: int) -> Factor:
    def spread(matrix: Array) -> Array:
        shape = list(matrix.shape)
        shape[axis] = round_up(int(places[-1]) + 1, step)
        padded = np.zeros(shape, matrix.dtype)
        padded.swapaxes(0, axis)[places] = matrix.swapaxes(0, axis)
        return padded

    scales = None if factor.scales is None else spread(factor.scales)
    return Factor(spread(factor.values), factor.format, scales)


_FP8 = "e4m3 e5m2"
_MX = "mxfp8 mxfp8_e5m2 mxfp6 mxfp6_e3m2 mxfp4"

_MEASURED = "matches silicon: every bit of results measured on an H100"
_PUBLISHED = "matches silicon: every bit of the published single-instruction results"
_PUBLISHED_SHORT = "matches silicon for sums of 4 products; steps of 8 follow two published models"
_UNCHECKED = "declared model: it follows a published model, with no results from silicon to check it"
_EXACT = "follows the architecture: integer sums are exact, and wrap"
_EMULATED = "follows the architecture, checked on an emulator"


def _entries(dtypes: str, accumulator: str, rule: Rule, trust: str) -> Entries:
    return {(dtype, accumulator): Entry(rule, trust) for dtype in dtypes.split()}


def _fused(dtypes: str, terms: int, bits: int, floor: int, trust: str, accumulator: str = "f32") -> Entries:
    rule = FusedStep(terms, bits, floor, accumulator, cuts_to_tf32=dtypes == "tf32")
    return _entries(dtypes, accumulator, rule, trust)


def _declared(why: str, hf32: Narrowing) -> Entries:
    """A chain of fused multiply-adds for every type: the model where a unit's own rule is not known."""
    trust = f"declared model: one fused multiply-add for each k, in rising order{why}"
    return (
        _entries(f"f32 f16 bf16 {_FP8} {_MX} mxint8", "f32", FmaChain("f32"), trust)
        | _entries(f"f16 {_FP8}", "f16", FmaChain("f16"), trust)
        | _entries("tf32", "f32", FmaChain("f32", Narrowing(10)), trust)
        | _entries("hf32", "f32", FmaChain("f32", hf32), trust)
        | _entries("f64", "f64", FmaChain("f64"), trust)
        | _entries("cf32", "cf32", ComplexChain(), trust)
        | _entries(
            "int8 int4", "int32", FmaChain("int32"), "declared model: integer sums are exact, and wrap"
        )
    )


_UNPUBLISHED = "; the unit's inner rounding is unpublished"
_INT8 = _entries("int8 int4", "int32", FmaChain("int32"), _EXACT)
_F64 = _entries("f64", "f64", FmaChain("f64"), _UNCHECKED)
_AMPERE = (
    _fused("f16 bf16", 8, 24, -132, _PUBLISHED)
    | _fused("f16", 8, 24, -20, _PUBLISHED, "f16")
    | _fused("tf32", 4, 24, -132, _PUBLISHED)
    | _INT8
    | _F64
)
_SINCE_HOPPER = (
    _fused("f16 bf16", 16, 25, -133, _PUBLISHED)
    | _fused("f16", 16, 25, -21, _PUBLISHED, "f16")
    | _fused("tf32", 8, 25, -133, _PUBLISHED_SHORT)
    | _INT8
    | _F64
)
_MMA_SYNC = (
    _SINCE_HOPPER
    | _entries(_FP8, "f32", WidenedStep(FusedStep(16, 25, -133)), _PUBLISHED)
    | _entries(_FP8, "f16", WidenedStep(FusedStep(16, 25, -21, "f16")), _PUBLISHED)
)

_TABLE = {
    "fma-chain": _declared("", Narrowing(10)),
    "ascend-cube": _declared(_UNPUBLISHED, Narrowing(11, ties_away=True)),
    "ascend-cube-a5": _declared(_UNPUBLISHED, Narrowing(10)),
    "musa-mma": _declared(_UNPUBLISHED, Narrowing(10)),
    "v100": _fused("f16", 4, 23, -133, _PUBLISHED) | _fused("f16", 4, 23, -19, _PUBLISHED, "f16"),
    "a100": _AMPERE,
    "ada": _AMPERE | _fused(_FP8, 16, 13, -132, _PUBLISHED) | _fused(_FP8, 16, 13, -20, _PUBLISHED, "f16"),
    "h100": _SINCE_HOPPER
    | _fused("f16 bf16", 16, 25, -133, _MEASURED)
    | _fused("tf32", 8, 25, -133, _MEASURED)
    | _fused(_FP8, 32, 13, -133, _MEASURED)
    | _fused(_FP8, 32, 13, -21, _UNCHECKED, "f16"),
    "h100-mma": _MMA_SYNC,
    "b200": _SINCE_HOPPER
    | _fused(f"{_FP8} {_MX}", 32, 25, -133, _UNCHECKED)
    | _fused(_FP8, 32, 25, -21, _UNCHECKED, "f16"),
    "b200-mma": _MMA_SYNC,
    "sme": _entries("f64", "f64", FmaChain("f64"), _EMULATED)
    | _entries("f32", "f32", FmaChain("f32"), _EMULATED)
    | _entries("f16", "f32", PairChain(to_odd=False), _EMULATED)
    | _entries("bf16", "f32", PairChain(to_odd=True), _EMULATED)
    | _entries("int8", "int32", FmaChain("int32"), _EMULATED),
}
UNITS = {name: Unit(name, entries) for name, entries in _TABLE.items()}


def unit_named(name: str) -> Unit:
    if (unit := UNITS.get(str(name).strip().lower())) is None:
        raise unknown("matrix unit", name, UNITS)
    return unit
