import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest

import simgemm
from simgemm.cases.case import Layer, resolve
from simgemm.explore.lower_bound import FOLDING_MARGIN, lower_bound_us

SMALL = {"arch": "toy", "m": 64, "n": 64, "k": 64}
TRITON = {"arch": "h100-sxm", "kernel": "triton-tma"}


def test_the_bound_of_four_steps_by_hand():
    case = resolve(Layer({"arch": "toy", "m": 32, "n": 32, "k": 128, "tile": "32x32x32"}, ""))
    load, mmas, store = 32 + 100, 4 * 128, 32
    assert lower_bound_us(case.program) == pytest.approx((load + mmas + store) * (1 - FOLDING_MARGIN) / 1000)


def test_the_best_are_those_of_a_plain_loop_over_the_space():
    sizes = (16, 32, 64)
    times = [
        simgemm.estimate(**SMALL, tile=(m, n, 16), stages=stages).time_us
        for m in sizes
        for n in sizes
        for stages in (1, 2, 3, 4)
    ]
    tuning = simgemm.tune(**SMALL, tile_k=16, top=3, split_k=1)
    # Stages beyond those that hide the loads change nothing, and are not listed again.
    by_tile = {(at // 4, round(time_us, 6)) for at, time_us in enumerate(times)}
    assert [each.time_us for each in tuning] == pytest.approx(sorted(time_us for _, time_us in by_tile)[:3])
    assert tuning.simulated < tuning.legal >= len(times) + 1
    assert {each.case["tile_k"] for each in tuning} == {16}
    default_us = simgemm.estimate(**SMALL, tile_k=16).time_us
    assert tuning[0].gain_percent == pytest.approx(100 * (1 - min(times) / default_us))
    assert simgemm.estimate(**tuning[0].case).time_us == tuning[0].time_us


def test_the_command_prints_a_table_json_and_csv(cli, tmp_path):
    status, out, _ = cli("tune", "catlass-basic", "--top", 2)
    assert (status, "GemmShape<128, 256, 256>" in out, "default" in out) == (0, True, True)
    path = tmp_path / "best.csv"
    listed = json.loads(cli("tune", "--arch=toy", "--m=32", "--n=32", "--k=32", "--json", "-o", path).out)
    with path.open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["predicted_us"]) for row in rows] == [each["time_us"] for each in listed]
    assert len(rows) == 5
    assert "time_us" not in rows[0]


def test_mistakes(cli, tmp_path):
    with pytest.raises(simgemm.SimgemmError, match=r"No tiling can run.*does not fit"):
        simgemm.tune(**SMALL, tile="512x512x512")
    with pytest.raises(simgemm.SimgemmError, match="top = 0"):
        simgemm.tune(**SMALL, top=0)
    scenario = tmp_path / "case.toml"
    scenario.write_text('arch = "toy"\nm = 8\nn = 8\nk = 8\n')
    assert "also an input" in cli("tune", scenario, "-o", scenario).err


def config(m, n, k=64, stages=3, warps=4, keys=("BLOCK_M", "BLOCK_N", "BLOCK_K"), ctas=1):
    """What `triton.Config` holds."""
    return SimpleNamespace(
        kwargs=dict(zip(keys, (m, n, k), strict=True)), num_stages=stages, num_warps=warps, num_ctas=ctas
    )


def launch(dtype="float16", **sizes):
    return {"a_desc": SimpleNamespace(base=np.zeros((2, 2), dtype)), **sizes}


def test_the_pruner_keeps_the_fastest_configs_in_order():
    tiles = [(64, 32), (128, 128), (64, 64), (128, 64), (64, 128)]
    configs = [config(*tile) for tile in tiles]
    shape = {"m": 2048, "n": 1024, "k": 512}
    times = [
        simgemm.estimate(**TRITON, **shape, tile=(*tile, 64), stages=3, warps=4).time_us for tile in tiles
    ]
    expected = [configs[at] for at in np.argsort(times, kind="stable")]
    arguments = launch(M=2048, N=1024)
    assert simgemm.triton_pruner(top=2)(configs, arguments, K=512, grid=(1,), warmup=False) == expected[:2]
    assert simgemm.triton_pruner(top=0.5)(configs, arguments, K=512) == expected[:3]

    own = [config(*tile, keys=("BM", "BN", "BK")) for tile in tiles]
    names = {"m": "rows", "n": lambda given: given["K"] * 2, "tile_m": "BM", "tile_n": "BN", "tile_k": "BK"}
    kept = simgemm.triton_pruner(top=1, names=names)(own, launch(rows=2048, K=512))
    assert kept == [own[configs.index(expected[0])]]


def test_the_pruner_drops_what_cannot_fit_and_keeps_what_it_cannot_judge():
    good, deep = config(64, 64), config(128, 128, stages=6)
    small, clustered = config(16, 64), config(128, 128, ctas=2)
    prune, sizes = simgemm.triton_pruner(), {"M": 256, "N": 256, "K": 256}
    assert deep in prune([deep, good], launch(**sizes))
    # In float32 the same six stages need twice the shared memory.
    assert prune([small, deep, clustered, good], launch("float32", **sizes)) == [good, small, clustered]
    with pytest.warns(UserWarning, match="keeps every config"):
        assert prune([small], launch(**sizes)) == [small]


def test_the_pruner_names_what_it_cannot_find():
    with pytest.raises(simgemm.SimgemmError, match="Did you mean 'tile_m'"):
        simgemm.triton_pruner(names={"tile_mm": "BM"})
    with pytest.raises(simgemm.SimgemmError, match="Unknown arch"):
        simgemm.triton_pruner("h1000")
    with pytest.raises(simgemm.SimgemmError, match=r"which argument is m.*rows"):
        simgemm.triton_pruner()([config(64, 64)], launch(rows=1, N=1, K=1))


def test_a_share_of_one_keeps_every_config():
    configs, sizes = [config(64, 64), config(128, 64), config(64, 128)], launch(M=512, N=512, K=512)
    assert len(simgemm.triton_pruner(top=1.0)(configs, sizes)) == 3
    assert len(simgemm.triton_pruner(top=1)(configs, sizes)) == 1


@pytest.mark.parametrize(
    ("key", "off", "on"), [("SPLIT_K", 1, 4), ("WARP_SPECIALIZE", False, True), ("MODE", 0, 1)]
)
def test_the_pruner_keeps_configs_that_turn_on_what_it_cannot_model(key, off, on):
    configs = [config(m, 64) for m in (64, 128, 64, 128)]
    for each, value in zip(configs, (off, off, on, on), strict=True):
        each.kwargs |= {key: value, "NUM_SMS": 132}
    best, *others = simgemm.triton_pruner(top=1)(configs, launch(M=512, N=512, K=512))
    assert (best.kwargs[key], others) == (off, configs[2:])


def test_a_value_without_effect_adds_no_tiling_to_the_list():
    # One row of tiles has only one order, whatever the swizzle.
    tuning = simgemm.tune(arch="ascend-910b1", m=16, n=2048, k=512, top=6)
    tiles = {tuple(each.case[f"tile_{axis}"] for axis in "mnk") for each in tuning}
    assert len(tiles) == len(tuning) == 6


def test_the_pruner_takes_plain_tensors_for_the_pointer_kernel_with_its_splits():
    shape, tensors = {"m": 16, "n": 512, "k": 7168}, {"a": np.zeros((2, 2), "float16"), "stride_bn": 7168}
    tilings = [(m, splits) for m in (16, 128) for splits in (1, 8)]
    configs = [config(m, 32, 128, warps=2 if m == 16 else 4) for m, _ in tilings]
    times = []
    for each, (m, splits) in zip(configs, tilings, strict=True):
        each.kwargs["SPLIT_K"] = splits
        values = {"tile": (m, 32, 128), "stages": 3, "warps": each.num_warps, "split_k": splits}
        case = shape | values | {"arch": "h100-sxm", "kernel": "triton-pointer", "layout_b": "column"}
        times.append(simgemm.estimate(**case).time_us)
    kept = simgemm.triton_pruner(top=2)(configs, tensors, M=16, N=512, K=7168)
    assert kept == [configs[at] for at in np.argsort(times)[:2]]
    assert kept[0].kwargs["SPLIT_K"] == 8


@pytest.mark.parametrize("kernel", ["warp-specialized", "triton-pointer", "multistage"])
def test_a_deep_product_is_split(kernel):
    case = {"arch": "h100-sxm", "kernel": kernel, "m": 16, "n": 512, "k": 7168, "dtype": "bf16"}
    # Stream-K cuts k too, and may come first by a hair.
    case |= {"stream_k": False} if kernel == "warp-specialized" else {}
    best = simgemm.tune(**case, layout_b="column", top=1, jobs=1)[0]
    assert best.case["split_k"] > 1
    assert best.time_us < simgemm.estimate(**best.case | {"split_k": 1}).time_us


def test_stream_k_is_tried_where_the_last_wave_is_nearly_empty():
    # Five tiles on four cores take two waves, unless they are shared out.
    case = {"arch": "h100-sxm", "set": {"cores": 4}, "m": 128, "n": 1280, "k": 8192, "split_k": 1}
    assert simgemm.tune(**case, tile="128x256x64", top=1, jobs=1)[0].case["stream_k"]


def test_lists_are_searched_and_never_left(cli):
    flags = ("--arch=toy", "--m=32", "--n=32", "--k=256", "--tile=32x32x16,16x16x16", "--stages=1:2")
    listed = json.loads(cli("tune", *flags, "--split-k=1,2", "--top=50", "--json").out)
    found = {tuple(each["case"][name] for name in ("tile_m", "stages", "split_k")) for each in listed}
    assert found == {(side, stages, splits) for side in (16, 32) for stages in (1, 2) for splits in (1, 2)}
    assert "split_k" in cli("tune", *flags, "--split-k=1,two").err
    assert simgemm.tune(**SMALL, tile=(32, 32, 16), stages=[3])[0].case["stages"] == 3


def test_the_search_goes_past_its_edge():
    # With so slow a memory every further stage helps, and the kernel's own space ends at 6.
    case = TRITON | {"m": 64, "n": 64, "k": 4096, "tile": "64x32x64", "set": {"dram.latency_cycles": 20000}}
    assert simgemm.tune(**case, top=1)[0].case["stages"] > 6
