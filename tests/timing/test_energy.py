"""Are energy and the capped clock what a hand calculation gives?

On `toy`, 32 x 32 x 32 takes 424 cycles, does 32,768 MACs, and moves 6,144 bytes through dram and 4,096
into sram.
"""

import csv

import pytest
from pytest import approx

import simgemm
from simgemm.arch import Arch, load_arch
from simgemm.support.errors import SimgemmError

SMALL = {"m": 32, "n": 32, "k": 32}
POWER = {
    "cap_w": 1000,
    "idle_w": 10,
    "rated_clock_mhz": 1000,
    "pj_per_mac": {"f16": 100},
    "pj_per_byte": {"dram": 500},
}
HOPPER = {"arch": "h100-sxm", "dtype": "bf16", "m": 2048, "n": 2048, "k": 4096}


def powered(**changes):
    return Arch(**load_arch("toy").model_dump() | {"power": POWER | changes})


def test_the_parts_add_up():
    result = simgemm.simulate(
        arch=powered(pj_per_core_cycle=1000, pj_per_byte={"dram": 500, "sram": 10}), **SMALL
    )
    parts = {"idle": 4.24, "matrix": 3.2768, "dram": 3.072, "clocks": 0.424, "sram": 0.04096}
    assert result.energy_parts_uj == approx(parts)
    assert (result.energy_uj, result.power_w, result.clock_mhz) == approx((11.05376, 11.05376 / 0.424, 1000))


def test_element_wise_work_costs_energy_and_padding_none():
    # The 16 x 32 results of one part are copied, and those of the other added.
    result = simgemm.simulate(arch=powered(pj_per_element=1000), m=16, n=32, k=32, tile="32x32x16", split_k=2)
    assert [result.energy_parts_uj[pipe] for pipe in ("matrix", "vector")] == approx([1.6384, 1.024])


def test_the_voltage_spares_the_main_memory():
    parts = simgemm.simulate(arch=powered(rated_clock_mhz=2000, voltage_exponent=2), **SMALL).energy_parts_uj
    assert (parts["matrix"], parts["dram"]) == approx((3.2768 / 4, 3.072))


def test_below_the_cap_sustained_is_a_burst():
    assert simgemm.simulate(arch=powered(), duty="sustained", **SMALL).time_us == approx(0.424)


def test_the_cap_sets_the_clock():
    # 6.3488 uJ must last as long as the 10 W above idle allow.
    burst, held = (
        simgemm.simulate(arch=powered(cap_w=20), duty=duty, **SMALL) for duty in ("burst", "sustained")
    )
    assert (held.time_us, held.power_w, held.clock_mhz) == approx((0.63488, 20, 424 / 0.63488))
    assert (burst.time_us, burst.sustained_us) == approx((0.424, 0.63488))
    assert "with duty=sustained it takes 0.6349 us" in " ".join(str(burst).split())


@pytest.mark.parametrize(("ratio", "clock_mhz"), [(1, 800), (1.25, 1000)])
def test_a_lower_voltage_spares_the_clock_and_comes_first(ratio, clock_mhz):
    # At 0.8 of the rated clock, each MAC takes 0.64 of its energy.
    cap_w = 10 + 3.2768 * 0.64 / (424 / clock_mhz)
    laws = {"voltage_exponent": 2, "set_clock_ratio": ratio, "rated_clock_mhz": 1000 * ratio}
    held = simgemm.simulate(arch=powered(cap_w=cap_w, pj_per_byte={}, **laws), duty="sustained", **SMALL)
    assert (held.clock_mhz, held.power_w) == approx((clock_mhz, cap_w))


def test_bandwidth_in_gb_per_s_does_not_follow_the_clock():
    arch, changes = powered(cap_w=13), {"dram.gb_per_s": 4}
    held = simgemm.simulate(arch=arch, duty="sustained", set=changes, **SMALL)
    slowed = simgemm.simulate(arch=arch, set=changes | {"clock_mhz": held.clock_mhz}, **SMALL)
    assert held.time_us == approx(6.3488 / 3, rel=0.003) == slowed.time_us
    assert held.clock_mhz < 700


def test_a_cap_that_no_clock_meets_is_refused_and_spoils_no_burst():
    with pytest.raises(SimgemmError, match="too low to sustain"):
        simgemm.simulate(arch=powered(cap_w=9), duty="sustained", **SMALL)
    assert "too low" in str(simgemm.simulate(arch=powered(cap_w=9), **SMALL))


@pytest.mark.parametrize("case", [{"arch": "toy"}, {"arch": powered(), "dtype": "bf16"}])
def test_without_figures_none_are_shown(case):
    result = simgemm.simulate(duty="sustained", **case, **SMALL)
    assert (result.time_us, result.energy_uj) == (approx(0.424), None)
    assert not {"energy_uj", "power_w", "clock_mhz"} & result.to_dict().keys()
    assert "Energy" not in str(result)
    assert "timed as a burst" in result.trust.time


def test_a_byte_must_be_of_a_known_part(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "h100-sxm"\npower.pj_per_byte.cache = 3\n')
    with pytest.raises(SimgemmError, match="level or buffer 'cache'"):
        load_arch(tmp_path / "mine.toml")


def test_attention_is_held_to_the_cap_too():
    case = {
        "arch": "h100-sxm",
        "op": "attention",
        "heads": 16,
        "q_len": 1024,
        "kv_len": 1024,
        "head_dim": 128,
    }
    held = simgemm.estimate(duty="sustained", set={"cap_w": 400}, **case)
    assert held.power_w == approx(400, rel=0.005)
    assert held.time_us > 1.1 * simgemm.estimate(**case).time_us
    assert sum(held.causes_us.values()) == approx(held.time_us)


def test_every_table_of_results_has_the_energy(cli, tmp_path):
    result = simgemm.estimate(**HOPPER)
    (tmp_path / "cases.csv").write_text(
        f"{','.join(HOPPER)},power_w\n{','.join(map(str, HOPPER.values()))},650\n"
    )
    assert cli("predict", tmp_path / "cases.csv", "-o", tmp_path / "out.csv", "--jobs", 1).status == 0
    (predicted,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    sweep = simgemm.sweep(duty=["burst", "sustained"], jobs=1, **HOPPER)
    compared = simgemm.compare(vs=[{"duty": "sustained"}], fast=True, **HOPPER)
    for row in predicted, next(iter(sweep.rows())), next(iter(compared.rows())):
        assert (float(row["predicted_uj"]), float(row["predicted_w"])) == approx(
            (result.energy_uj, result.power_w)
        )
    assert predicted["power_w"] == "650"
    assert list(sweep)[1]["power_w"] == approx(700, rel=0.005)
    assert "power W" in str(sweep) and "power W" in str(compared)
