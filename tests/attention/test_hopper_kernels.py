"""Hopper's attention kernels: right values on every path, and the libraries' own choices."""

import csv
from math import prod

import numpy as np
import pytest

import simgemm
from simgemm.cases.case import Layer, resolve
from simgemm.support import files

RAGGED = {"q_lens": [3, 0, 70, 33], "kv_lens": "100 5 390 0"}
LATENT = {"latent": True, "head_dim": 576, "v_dim": 512, "kv_heads": 1}
PATHS = [
    ("triton-attention", {"q_len": 70, "kv_len": 150, "causal": True, "stages": 1}),
    ("triton-attention", {"q_lens": [5, 77], "window": 33, "stages": 3, "tile_n": 16}),
    ("flash-2", {"q_len": 150, "kv_len": 70, "causal": True}),
    ("flash-2", RAGGED | {"window": 140, "split_kv": 2, "head_dim": 80}),
    ("cudnn-decode", {"q_len": 1, "kv_len": 700, "head_dim": 256, "split_kv": 3}),
    ("cudnn-attention", {"q_len": 200, "causal": True}),
    ("cudnn-attention", {"q_len": 150, "head_dim": 256}),
    ("flash-3", {"q_len": 256, "kv_len": 400, "head_dim": 128, "heads": 2}),
    ("flash-3", {"q_len": 300, "causal": True}),
    ("flash-3", {"q_len": 1, "kv_len": 900, "split_kv": 3, "page_size": 16, "kv_dtype": "e4m3"}),
    ("flash-3", RAGGED | {"window": 140, "kv_dtype": "e5m2"}),
    (
        "flash-3",
        {"q_len": 130, "kv_len": 300, "head_dim": 192, "v_dim": 128, "overlap": False, "turns": True},
    ),
    ("flash-3", {"q_len": 70, "latent": True, "head_dim": 96, "v_dim": 40, "kv_dtype": "e4m3"}),
    ("cudnn-attention", {"q_len": 70, "head_dim": 40, "v_dim": 200}),
    ("flash-mla", LATENT | {"q_len": 2, "kv_lens": [100, 900, 64], "causal": True}),
    ("flash-mla", LATENT | {"q_len": 20, "kv_len": 130, "causal": True, "split_kv": 2}),
]


def case_of(**values):
    return resolve(Layer({"arch": "h100-sxm", "op": "attention", "head_dim": 128} | values, "a test"))


def measured(name):
    with (files.DATA / "measurements" / f"h100-attention-{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def case_of_row(row):
    return case_of(
        **{name: row[name] for name in list(row)[1 : list(row).index("time_us")] if "seen" not in name}
    )


@pytest.mark.parametrize(("kernel", "values"), PATHS)
def test_blocks_that_run_several_tiles_agree_with_float64(kernel, values):
    small = {"arch": "h100-sxm", "set": {"cores": 2}, "heads": 4, "kv_heads": 2, "head_dim": 64}
    result = simgemm.simulate(kernel=kernel, verify=True, **small | values)
    assert result.verified, (result.verification, result.races)


def test_padding_is_never_read_and_rows_without_keys_give_zeros():
    random = np.random.default_rng(0)
    query, key, value = (random.standard_normal((2, 1, 40, 64)).astype(np.float16) for _ in range(3))
    key[1, :, 1:] = value[1, :, 1:] = query[1, :, 3:] = np.nan
    arrays = {"query": query, "key": key, "value": value}
    output = simgemm.simulate(arch="h100-sxm", q_lens=[40, 3], kv_lens=[40, 1], causal=True, **arrays).output
    # A query that sees one key gives that key's value. The second sequence's first two see none.
    assert np.array_equal(output[0, 0, 0], value[0, 0, 0])
    assert np.array_equal(output[1, 0, 2], value[1, 0, 0])
    assert not output[1, 0, :2].any()
    assert not output[1, 0, 3:].any()


def test_packing_heads_changes_no_bit():
    case = {"arch": "h100-sxm", "kernel": "flash-3", "heads": 6, "kv_heads": 2, "q_len": 50, "head_dim": 64}
    apart, packed = (simgemm.simulate(**case, pack_heads=each, verify=True) for each in (False, True))
    assert np.array_equal(apart.output, packed.output)


def test_a_window_skips_the_tiles_that_it_hides():
    case = case_of(kernel="triton-attention", q_len=512, window=64, tile_m=64, tile_n=64)
    # The first tile has one step, and the other seven have two.
    assert sum(runs for op, runs in case.program.phases[0].op_runs.items() if op.label == "Q K") == 15
    assert case.problem.flops == 4 * 128 * (64 * 65 // 2 + 448 * 64)


def test_the_grids_are_those_that_pytorch_launched():
    rows = [row for row in measured("torch") if row["kernel"] or row["q_len"] == "1"]
    for row in rows[::3]:
        phases = case_of_row(row).program.phases
        assert (phases[0].blocks, len(phases)) == (
            prod(map(int, row["seen_grid"].split("x"))),
            int(row["seen_launches"]),
        )


def test_tritons_blocks_share_a_core_as_its_compiled_kernels_would():
    rows = {
        tuple(row[name] for name in ("head_dim", "tile_m", "tile_n", "stages", "warps")): row
        for row in measured("triton")
    }
    right = 0
    for row in rows.values():
        by_registers = 65536 // (-(-int(row["seen_registers"]) // 8) * 8 * 32 * int(row["warps"]))
        by_memory = 228 * 1024 // (int(row["seen_shared_bytes"]) + 1024)
        right += case_of_row(row).kernel.blocks_per_core == min(by_registers, by_memory)
    assert right >= 0.95 * len(rows)


@pytest.mark.parametrize(
    ("values", "kernel"),
    [
        ({"q_len": 512, "causal": True}, "cudnn-attention"),
        ({"q_len": 1, "kv_len": 512}, "cudnn-decode"),
        ({"q_len": 64, "kv_len": 512, "causal": True}, "flash-2"),
        ({"q_len": 512, "window": 64}, "flash-3"),
        ({"q_len": 1, "kv_lens": "5 900", "page_size": 16}, "flash-3"),
        (LATENT | {"q_len": 1, "kv_len": 512}, "flash-mla"),
    ],
)
def test_the_kernel_when_none_is_named(values, kernel):
    assert case_of(**values).kernel.name == kernel


def test_flash_mla_shares_out_pages_as_worked_by_hand():
    # Four workers have a budget of (3 + 5 + 40 + 5) / 4 + 5 = 19 each, and pay 5 for each sequence.
    case = case_of(**LATENT, q_len=1, kv_lens=[3 * 64, 40 * 64], set={"cores": 4})
    work = case.program.phases[0].work
    tiles = work.locate(np.arange(work.count))
    assert tiles.steps[tiles.real].tolist() == [3, 14, 14, 6, 6]


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"heads": 12, "kv_heads": 5}, "Accepted for kv_heads: 1, 2, 3, 4, 6, 12"),
        ({"batch": 3, "kv_lens": "4 5"}, "kv_lens has 2 lengths, but there are 3 sequences"),
        ({"kernel": "triton-attention", "head_dim": 80}, "Accepted for head_dim: 16, 32, 64, 128, 256"),
        ({"head_dim": 320}, "a multiple of 8 up to 256"),
        ({"kernel": "flash-2", "page_size": 16}, "Accepted: a multiple of 256"),
        (LATENT | {"page_size": 128}, "Accepted: 64"),
        (
            {"kernel": "cudnn-attention", "window": 8},
            "These have it on h100-sxm: triton-attention, flash-2, flash-3",
        ),
        ({"window": 8, "causal": False}, "needs causal = true"),
        ({"kernel": "flash-3", "tile_m": 96}, "Accepted: 64, 128, 192"),
    ],
)
def test_a_refusal_names_what_would_run(values, advice):
    with pytest.raises(simgemm.SimgemmError, match=advice):
        case_of(q_len=64, **values)


def test_one_decoding_block_on_each_of_96_sms_draws_main_memorys_rate():
    # An H100 took 80.16 us, which is 2.9 TB/s.
    case = {"batch": 3, "heads": 32, "q_len": 1, "kv_len": 4729, "head_dim": 128, "dtype": "bf16"}
    result = simgemm.estimate(arch="h100-sxm", op="attention", **case)
    assert result.time_us == pytest.approx(80.16, rel=0.1)
