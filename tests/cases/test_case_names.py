"""Do all spellings of a case mean the same, and does each mistake get a clear message?"""

import json
import subprocess
import sys

import pytest

import simgemm

SHAPE = {"arch": "toy", "m": 64, "n": 64, "k": 64}


@pytest.mark.parametrize(
    "spelt",
    [
        {"tile": "16x32x64", "stages": 3},
        {"tile": (16, 32, 64), "num_stages": "3"},
        {"mL1": 16, "nL1": 32, "kL1": 64, "l1BufferNum": 3},
        {"cta_m": 16, "cta_n": 32, "cta_k": 64, "Stages": 3.0},
        {"BLOCK_M": 16, "BLOCK_N": 32, "BLOCK_K": 64, "stages": 3, "dtype": "fp16"},
        {"tile-m": 16, "Tile N": 32, "tile_k": 64, "kL1": 64, "stages": 3, "group_m": ""},
    ],
)
def test_vendors_names_mean_the_same(spelt):
    plain = simgemm.estimate(**SHAPE, tile_m=16, tile_n=32, tile_k=64, stages=3)
    assert simgemm.estimate(**SHAPE, **spelt).case == plain.case


@pytest.mark.parametrize(
    ("dtype", "output"), [("f16", "f16"), ("f32", "f32"), ("e4m3", "bf16"), ("int8", "int32")]
)
def test_the_output_type_follows_the_input(dtype, output):
    assert simgemm.estimate(**SHAPE, dtype=dtype).case["out_dtype"] == output


def test_a_resolved_case_gives_itself_again():
    first = simgemm.estimate("catlass-basic", stages=1, set={"cores": 2})
    again = simgemm.estimate(**first.case)
    assert (again.case, again.cycles) == (first.case, first.cycles)


def test_flags_override_a_scenario_file(cli, tmp_path):
    path = tmp_path / "case.toml"
    path.write_text('arch = "toy"\nm = 32\nn = 32\nk = 32\n[set]\ncores = 4\nlaunch_us = 1')
    outcome = cli("run", path, "--m", 64, "--set", "cores=2", "--json")
    # Two cores that share the link take 520 cycles.
    assert json.loads(outcome.out)["cycles"] == 1000 + 520


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"m": 0}, "m = 0.*greater than 0"),
        ({"n": -3}, "n = -3"),
        ({"k": 2.5}, "k = 2.5"),
        ({"k": True}, "k = True"),
        ({"m": (1 << 24) + 1}, "16777216"),
        ({"stagse": 2}, "Did you mean 'stages'"),
        ({"arch": "h100"}, "Did you mean 'h100-sxm'"),
        ({"kernel": "simpel"}, "Did you mean 'simple'"),
        ({"kernel": "triton-tma"}, "triton-tma .* does not run on toy"),
        ({"dtype": "f17"}, "Unknown .*'f17'"),
        ({"dtype": "hf32"}, "toy cannot multiply hf32"),
        ({"unit_flag": True}, "not a value of the kernel simple"),
        ({"has_bias": True}, "simple has no has_bias"),
        ({"tile": "16x16"}, "three sizes"),
        ({"tile_m": 16, "BLOCK_M": 32}, "tile_m and BLOCK_M .* conflict"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        simgemm.estimate(**SHAPE | mistake)


def test_a_scenario_never_runs_code(cli, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    path = tmp_path / "case.toml"
    path.write_text(f"arch = 'toy'\nm = 1\nn = 1\nk = 1\nkernel = '{tmp_path / 'mine.py'}'")
    outcome = cli("run", path)
    assert (outcome.status, outcome.out) == (2, "")
    assert "would run code" in outcome.err
    assert not (tmp_path / "ran").exists()


def test_a_common_flag_is_read_without_importing_every_kernel():
    code = (
        "import sys; from simgemm.cli.flags import split_flags; "
        "print(split_flags('--arch toy --m 64 --tile 32x32x32 --has-bias --group-rows 1 2'.split())[1]); "
        "print('simgemm.kernels.arm' in sys.modules)"
    )
    values = {"arch": "toy", "m": "64", "tile": "32x32x32", "has-bias": "true", "group-rows": "1 2"}
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{values}\nFalse\n"
