"""The schedules, flags and refusals of MUTLASS's and CATLASS's attention."""

import json

import numpy as np
import pytest

import simgemm
from simgemm.cases.case import Layer, resolve

S5000, A2, A5 = ({"arch": arch, "op": "attention"} for arch in ("mtt-s5000", "ascend-910b1", "ascend-950pr"))
LATENT = {"latent": True, "head_dim": 576, "v_dim": 512}
PLAIN = {"q_len": 64, "head_dim": 128}
GUIDE_SIZES = ((433, 433), (333, 433), (333, 599), (599, 333))


def case_of(chip, **values):
    return resolve(Layer(chip | values, "a test"))


def tiles_of(chip, **values):
    phase = case_of(chip, **values).program.phases[0]
    return phase.schedule(np.arange(phase.waves))


def run(cli, line):
    status, out, _ = cli("run", *line.split(), "--json")
    return status, json.loads(out)


def guide_tests():
    quick = ("mutlass-fmha-fwd --d_qk=128 --d_vo=128 --varlen --causal", 599)
    programs = [
        f"mutlass-fmha-fwd --d_qk={size} --d_vo=128{flag}"
        for size in (128, 192)
        for flag in ("", " --varlen")
    ]
    for program in (each + mask for each in (*programs, "mutlass-paged-fmha") for mask in ("", " --causal")):
        for q, k in GUIDE_SIZES:
            line = f"{program} --q={q} --k={k} --b=3 --h=4 --h_k=2"
            yield pytest.param(line, marks=[pytest.mark.full] * ((program, q) != quick))
    for tp, q in np.ndindex(3, 2):
        line = f"mutlass-mla-decode --k=1233 --b=2 --tp={(8, 4, 1)[tp]} --q={q + 1}"
        yield pytest.param(line, marks=[pytest.mark.full])


@pytest.mark.parametrize("line", guide_tests())
def test_the_guide_s_test_cases_pass(cli, line):
    status, result = run(cli, f"{line} --verify")
    assert status == 0 and result["verification"]["passed"] is True


def test_the_programs_flags_become_case_values(cli):
    case = run(cli, "mutlass-mla-decode --b=3 --k=100 --q=2 --tp=8 --page=64 --perf --loop=5 --verbose")[1]
    expected = {"batch": 3, "kv_len": 100, "q_len": 2, "heads": 16, "page_size": 64, "l2": "warm"}
    assert {name: case["case"][name] for name in expected} == expected
    assert case["case"]["softmax_scale"] == pytest.approx(192**-0.5)


def test_the_flags_need_no_scenario_and_leave_other_kernels_alone(cli):
    case = run(cli, "--arch mtt-s5000 --op attention --b=2 --q=5 --k=9 --d_qk=128")[1]["case"]
    assert (case["batch"], case["q_len"], case["kv_len"]) == (2, 5, 9)
    gemm = ("run", "--arch", "mtt-s5000", "--m", 8, "--n", 8, "--k", 8)
    assert "option of workload" in cli(*gemm, "--tp", 2).err


@pytest.mark.parametrize(
    ("chip", "values"),
    [
        (S5000, {"heads": 2, "q_lens": [5, 0, 270], "kv_lens": [70, 3, 0], "head_dim": 128, "causal": True}),
        (S5000, {"heads": 2, "q_len": 3, "kv_lens": [70, 200], "head_dim": 128, "page_size": 64}),
        (S5000, {"q_len": 100, "kv_len": 300, "head_dim": 128, "tile_m": 64, "tile_n": 64, "stages": 2}),
        (S5000, {"heads": 20, "q_len": 2, "kv_lens": [70, 1, 130], "causal": True, **LATENT}),
        *(
            (chip, {"kv_heads": 1, "set": {"cores": 2}} | values)
            for chip in (A2, A5)
            for values in (
                {"heads": 3, "q_lens": [40, 0, 1, 140], "kv_lens": [600, 5, 0, 100], "head_dim": 128},
                {"q_lens": [40, 1, 140], "kv_lens": [600, 129, 100], "head_dim": 128, "causal": True},
                {"q_len": 70, "kv_len": 700, "head_dim": 128, "tile_m": 32, "tile_n": 256, "lag": 1},
            )
        ),
        (A2, {"heads": 2, "q_len": 9, "kv_len": 2700, "head_dim": 80, "dtype": "bf16", "set": {"cores": 1}}),
        (A2, {"heads": 40, "q_lens": [3, 1, 4], "kv_lens": [260, 5, 130], "causal": True, **LATENT}),
        (
            A2,
            {"heads": 5, "q_len": 1, "kv_lens": [400, 0, 130], "split_kv": 3, "set": {"cores": 2}, **LATENT},
        ),
    ],
)
def test_ragged_cases_match_float64_without_races(chip, values):
    result = simgemm.simulate(**chip, **values, verify=True)
    assert result.verified and not result.races


@pytest.mark.parametrize(
    ("chip", "plain", "latent"),
    [
        (S5000, "mutlass-fmha", "mutlass-mla"),
        *((chip, "catlass-attention", "catlass-mla") for chip in (A2, A5)),
    ],
)
def test_a_chip_runs_its_vendor_s_kernels_and_calls_them_uncalibrated(chip, plain, latent):
    for values, kernel in ((PLAIN, plain), ({"q_len": 1, "kv_len": 64, **LATENT}, latent)):
        result = simgemm.estimate(**chip, **values)
        assert result.case["kernel"] == kernel
        assert result.trust.time.startswith("uncalibrated") and "declared model" in result.trust.bits


@pytest.mark.parametrize(
    ("values", "kib"),
    [
        (PLAIN, 64 + 32 + 32 + 64),
        (PLAIN | {"head_dim": 192, "v_dim": 128}, 96 + 24 + 16 + 32),
        (PLAIN | {"page_size": 64}, 64 + 32 + 32 + 32),
        ({"q_len": 1, **LATENT}, 36 + 64 + 16 + 64 + 4),
    ],
)
def test_mutlass_takes_the_shared_memory_that_its_source_declares(values, kib):
    assert case_of(S5000, **values).program.buffer_bytes()["smem"] == kib * 1024


def test_mutlass_starts_the_lightest_causal_tiles_first_and_gives_each_a_step():
    tiles = tiles_of(S5000, heads=2, q_len=599, kv_len=333, head_dim=128, causal=True).items
    assert tiles.m0.tolist() == [0, 0, 256, 256, 512, 512] and tiles.steps.tolist() == [1, 1, 2, 2, 3, 3]


def test_a_mutlass_decode_pays_for_all_256_rows():
    def macs(q_len):
        runs = case_of(S5000, q_len=q_len, kv_len=512, head_dim=128, page_size=64).program.phases[0].op_runs
        return sum(op.macs * count for op, count in runs.items() if op.kind == "mma")

    assert macs(1) == macs(256) == 256 * 512 * 2 * 128


def test_an_a2_task_takes_an_even_number_of_heads():
    # 128 // 25 = 5 heads would fit, so 4 are taken, and then the group's other 3.
    tiles = tiles_of(A2, heads=14, kv_heads=2, q_len=25, head_dim=128).items
    assert tiles.m.tolist() == [100, 75, 100, 75]


@pytest.mark.parametrize(
    ("chip", "kv_len", "order"), [(A2, 2048, "QQQPQPPP" * 2), (A5, 512, "QQ" + "QP" * 6 + "PP")]
)
def test_p_v_lags_two_steps_and_only_the_a5_carries_that_across_tasks(chip, kv_len, order):
    result = simgemm.simulate(**chip, q_len=256, kv_len=kv_len, head_dim=128, set={"cores": 1})
    ops = (result.trace.templates[each].op for each in result.trace.template[np.argsort(result.trace.start)])
    labels = [op.label[0] for op in ops if op.pipe == "cube"]
    assert "".join(labels[:: len(labels) // 16]) == order


def test_only_the_a2_hands_over_through_global_memory():
    def stored(chip):
        return {
            op.tensor.name for op in case_of(chip, **PLAIN).program.phases[0].op_runs if op.kind == "store"
        }

    assert stored(A2) == {"S", "P", "PV", "output"} and stored(A5) == {"output"}


def test_the_a5_gives_each_core_a_run_of_about_as_many_steps():
    # Query tiles of 1 to 8 steps: 36 in all, and the sixth's middle is at 18.
    tiles = tiles_of(A5, q_len=1024, head_dim=128, causal=True, set={"cores": 2})
    assert np.bincount(tiles.block, tiles.items.steps).tolist() == [21, 15]


def test_catlass_mla_deals_the_longest_first_back_and_forth():
    tiles = tiles_of(A2, heads=16, q_len=1, kv_lens=[10, 50, 30, 40, 20], set={"cores": 2}, **LATENT)
    assert [tiles.items.kv_len[tiles.block == core].tolist() for core in (0, 1)] == [[50, 20, 10], [40, 30]]


@pytest.mark.parametrize(
    ("values", "parts"),
    [
        ({"kv_lens": [6144, 1024, 1000, 500]}, [8, 2, 2, 1]),
        ({"kv_lens": [6143, 1024]}, [1, 1]),
        ({"kv_lens": [6144, 1024], "q_len": 2}, [1, 1]),
        ({"kv_lens": [6144] * 19}, [2] * 5 + [1] * 14),
        ({"kv_lens": [6144] * 20}, [1] * 20),
    ],
)
def test_catlass_mla_splits_long_keys_of_few_sequences(values, parts):
    values = {"heads": 16, "q_len": 1, **LATENT} | values
    assert np.bincount(tiles_of(A2, **values).items.sequence).tolist() == parts
    phases = case_of(A2, **values).program.phases
    assert [phase.launches for phase in phases] == [True] + [False] * (max(parts) > 1)


@pytest.mark.parametrize(
    ("chip", "values", "accepted"),
    [
        (S5000, {"head_dim": 64}, "128, 192 with v_dim 128"),
        (S5000, {"head_dim": 192, "v_dim": 128, "page_size": 64}, "Accepted for head_dim: 128"),
        (S5000, {"page_size": 16}, "Accepted: 64"),
        (S5000, {"dtype": "bf16"}, "Accepted: f16"),
        (S5000, {"split_kv": 2}, "Accepted: 1"),
        (S5000, {"kv_dtype": "e4m3"}, "Accepted: f16"),
        (S5000, {"tile_m": 100}, "Accepted: 64, 128, 192, 256"),
        (S5000, {"q_lens": [3, 4], "page_size": 64}, "one q_len with kv_lens"),
        (S5000, {"kernel": "mutlass-mla"}, "use the kernel mutlass-fmha"),
        (S5000, {"kernel": "mutlass-mla", "tp": 3, **LATENT}, "Accepted: 1, 2, 4, 8"),
        (S5000, {"spread": 1}, "give kv_lens"),
        (S5000, LATENT | {"head_dim": 512}, "576 with v_dim 512"),
        (S5000, {"window": 8}, "leave it out"),
        (A2, {"h_k": 1}, "Give kv_heads"),
        (A2, {"head_dim": 256}, "96, 112, 128"),
        (A5, {"head_dim": 64}, "Accepted for head_dim: 128"),
        (A2, {"page_size": 64}, "Accepted: 128"),
        (A2, {"tile_n": 100}, "Accepted: 128, 256, 512"),
        (A2, LATENT, "Accepted: 1 to 4"),
    ],
)
def test_a_refusal_names_what_would_run(chip, values, accepted):
    with pytest.raises(simgemm.SimgemmError, match=accepted):
        case_of(chip, **PLAIN | values)
