"""Each rule's twin against its definition, and cases worked by hand."""

import numpy as np
import pytest

import simgemm
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.rounding import round_to
from simgemm.numerics.rule import Factor
from simgemm.numerics.units import UNITS, accumulate

RULES = {(rule, *types): name for name, unit in UNITS.items() for types, (rule, _) in unit.entries.items()}


def any_bits(random, shape, held):
    size = held.storage.itemsize
    codes = random.integers(0, 16 if held.bits == 4 else 256, (*shape, size), np.uint8)
    with np.errstate(invalid="ignore"):
        return codes.view(held.storage)[..., 0].astype(held.carrier)


def draw(random, shape, held, kind):
    """Ordinary numbers; any bit pattern, but sparsely; or numbers at either end of the range."""
    if held.is_integer:
        return any_bits(random, shape, held)
    if kind == "any":
        return np.where(random.random(shape) < 0.3, any_bits(random, shape, held), held.carrier.type(0))
    centre = {"ordinary": 0, "tiny": held.min_exponent, "root": held.min_exponent // 2 - 4}.get(kind)
    centre = np.frexp(held.largest)[1] // 2 - 3 if centre is None else centre
    return round_to(np.ldexp(random.standard_normal(shape), centre + random.integers(-4, 3, shape)), held)


@pytest.mark.parametrize(
    ("rule", "dtype", "acc_dtype"), RULES, ids=["-".join([u, *k[1:]]) for k, u in RULES.items()]
)
def test_the_twin_gives_the_bits_of_the_definition(rule, dtype, acc_dtype):
    random, source, held = np.random.default_rng(1), FORMATS[dtype], FORMATS[acc_dtype]
    m, n, k = (2, 9, 19) if dtype == "f64" else (5, 139, max(2 * rule.step, 12))
    for of_a, of_b, of_acc in (
        ("ordinary", "ordinary", "ordinary"),
        ("any", "any", "any"),
        ("tiny", "ordinary", "tiny"),
        ("root", "root", "tiny"),
        ("huge", "huge", "any"),
    ):
        a, b = (
            Factor(
                draw(random, shape, source, kind),
                source,
                any_bits(random, shape, FORMATS["e8m0"]) if source.block and of_acc == "any" else None,
            )
            for shape, kind in (((m, k), of_a), ((k, n), of_b))
        )
        acc = draw(random, (m, n), held, of_acc)
        with np.errstate(all="ignore"):
            defined = rule.define(acc.copy(), a, b)
        accumulate(rule, acc, a, b)
        np.testing.assert_array_equal(acc.view(f"u{acc.itemsize}"), defined.view(f"u{acc.itemsize}"), of_a)


@pytest.mark.parametrize("unit", ["h100", "a100"])
@pytest.mark.parametrize("exponent", [-64, -41, -40, 0, 40, 41, 62])
def test_the_twin_holds_on_both_sides_of_its_narrow_lanes(unit, exponent):
    """The largest significands with one sign give the largest sum, beside accumulators of every size."""
    held, rule = FORMATS["bf16"], UNITS[unit].rule_for("bf16", "f32")
    a, b = (
        Factor(np.full(shape, (2 - 2**-7) * 2.0**exponent, np.float32), held)
        for shape in ((3, 32), (32, 280))
    )
    a.values[1], a.values[2] = -a.values[1], 0
    row = np.array([0, np.inf, np.nan, *(1.5 * 2.0 ** np.arange(-149, 128))], np.float32)
    acc = np.tile(row, (3, 1))
    with np.errstate(all="ignore"):
        defined = rule.define(acc.copy(), a, b)
    accumulate(rule, acc, a, b)
    np.testing.assert_array_equal(acc.view("u4"), defined.view("u4"))


def dot(unit, c, pairs, dtype="f16", **values):
    a, b = np.array(pairs, np.float64).T
    values = {"out_dtype": "f32"} | values
    return float(simgemm.matmul(a[None], b[:, None], unit=unit, acc=[[c]], dtype=dtype, **values)[0, 0])


TINY = (2.0**-12, 2.0**-13)


@pytest.mark.parametrize(
    ("c", "pairs", "expected"),
    [
        (1.0, [(2.0**-12, 2.0**-12)] * 2, (1, 1 + 2**-23, 1 + 2**-23)),
        (1.0, [TINY] * 4, (1, 1, 1 + 2**-23)),
        (1.0, [(-TINY[0], TINY[1])], (1, 1, 1 - 2**-24)),
        (0.0, [(1.5, 1.5), *[TINY] * 8], (2.25, 2.25, 2.25 + 2**-22)),
        (0.0, [(2.25, 1), *[TINY] * 8], (2.25, 2.25, 2.25)),
    ],
)
def test_generations_keep_different_numbers_of_bits(c, pairs, expected):
    assert tuple(dot(unit, c, pairs) for unit in ("v100", "a100", "h100")) == expected


def test_products_do_not_overflow_but_sums_do():
    assert dot("h100", 1.0, [(2.0**100, 2.0**100), (2.0**100, -(2.0**100))], "bf16") == 0
    assert dot("h100", 0.0, [(2.0**127, 2)], "bf16") == np.inf


def test_a_sum_needs_its_33rd_bit():
    largest = 2 - 2.0**-10
    assert dot("h100", 1.875, [(largest, largest)] * 16) == 16 * largest**2 + 1.875


def test_an_f16_accumulator_overflows_from_65520():
    for unit in ("h100", "fma-chain"):
        assert dot(unit, 65504.0, [(15, 1)], acc_dtype="f16") == 65504
        assert dot(unit, 65504.0, [(16, 1)], acc_dtype="f16") == np.inf


def test_fp8_cuts_the_accumulator_even_when_every_product_is_zero():
    assert dot("h100", 1 + 2.0**-13 + 2.0**-14, [(0, 0)], "e4m3") == 1 + 2.0**-13


def test_a_short_instruction_ends_a_step():
    pairs = [TINY] * 4
    assert dot("h100", 1.0, pairs) > dot("h100", 1.0, pairs, instruction_k=2) == 1


def test_the_chain_is_fused_and_goes_in_rising_k():
    near_one = 1 + 2.0**-12
    assert dot("ascend-cube", -1.0, [(near_one, near_one)], "f32") == 2.0**-11 + 2.0**-24
    assert dot("ascend-cube", 0.0, [(4096, 4096), (1, 1), (1, 1)]) == 2**24
    assert dot("ascend-cube", 0.0, [(1, 1), (1, 1), (4096, 4096)]) == 2**24 + 2


@pytest.mark.parametrize(
    ("unit", "dtype", "value", "expected"),
    [
        ("ascend-cube", "hf32", 1 + 2.0**-12, 1 + 2.0**-11),
        ("ascend-cube-a5", "hf32", 1 + 2.0**-11, 1),
        ("ascend-cube-a5", "hf32", 1 + 3 * 2.0**-11, 1 + 2.0**-9),
        ("musa-mma", "tf32", 1 + 3 * 2.0**-12, 1 + 2.0**-10),
        ("h100", "tf32", 1 + 3 * 2.0**-12, 1),
    ],
)
def test_float32_operands_are_narrowed_as_the_unit_does(unit, dtype, value, expected):
    assert dot(unit, 0.0, [(value, 1)], dtype) == expected


def test_integer_sums_wrap():
    assert dot("h100", 2**31 - 1, [(1, 1)], "int8", out_dtype="int32") == -(2**31)


def test_trust_depends_on_the_type():
    assert UNITS["h100"].trust_for("bf16").startswith("matches silicon")
    assert UNITS["b200"].trust_for("e4m3").startswith("declared model")
    assert UNITS["h100"].trust_for("e4m3", "f16").startswith("declared model")
    assert UNITS["sme"].trust_for("f64") == "follows the architecture, checked on an emulator"
    for name in ("ascend-cube", "ascend-cube-a5", "musa-mma"):
        assert all(entry.trust.startswith("declared model") for entry in UNITS[name].entries.values())
