"""Grouped GEMM: its tiles, its values against a plain product for each group, and its refusals."""

import numpy as np
import pytest

import simgemm
from simgemm.cases.case import Layer, resolve
from simgemm.cli.flags import split_flags

ROWS = [3, 0, 150, 1, 64, 0, 17, 9, 30, 41, 52, 63]
BLOCKS = {"dtype": "e4m3", "scale_group_m": 1, "scale_group_n": 128, "scale_group_k": 128}


def whole_numbers(*shapes, dtype=np.float16):
    """Their sums are exact in any order, so numpy is an oracle for every bit."""
    random = np.random.default_rng(0)
    return [random.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def spans(lengths):
    return [slice(end - length, end) for length, end in zip(lengths, np.cumsum(lengths), strict=True)]


@pytest.mark.parametrize("arch", ["h100-sxm", "mtt-s5000", "toy"])
def test_each_group_of_rows_meets_its_own_b(arch):
    a, b = whole_numbers((sum(ROWS), 72), (len(ROWS), 72, 136))
    result = simgemm.simulate(arch=arch, op="grouped", a=a, b=b, group_rows=ROWS, verify=True)
    expected = [a[own].astype(int) @ each.astype(int) for own, each in zip(spans(ROWS), b, strict=True)]
    assert np.array_equal(result.output, np.concatenate(expected)) and result.verified


@pytest.mark.parametrize(
    "case",
    [
        {"arch": "h100-sxm"},
        {"arch": "h100-sxm", "tile": "128x64x32", "cluster_m": 2, "cluster_n": 2},
        {"arch": "mtt-s5000"},
    ],
)
def test_each_group_along_k_has_its_own_output_even_if_empty(case):
    depths = [5, 0, 131, 64, 0]
    a, b, bias = whole_numbers((104, 200), (200, 56), (5, 56))
    result = simgemm.simulate(
        **case, op="grouped", a=a, b=b, bias=bias, group_depths=depths, layout_a="column", verify=True
    )
    expected = [a[:, own].astype(int) @ b[own].astype(int) for own in spans(depths)] + bias[:, None]
    assert np.array_equal(result.output, expected) and result.verified


@pytest.mark.parametrize("arch", ["h100-sxm", "mtt-s5000"])
def test_block_scales_follow_the_rows_and_the_groups(arch):
    rows, random = [70, 0, 131], np.random.default_rng(1)
    a, b = whole_numbers((201, 208), (3, 208, 200), dtype=np.float32)
    scale_a, scale_b = (2.0 ** random.integers(-2, 3, shape) for shape in ((201, 2), (3, 2, 2)))
    arrays = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b}
    result = simgemm.simulate(arch=arch, op="grouped", group_rows=rows, out_dtype="f32", **BLOCKS, **arrays)
    a = a * scale_a.repeat(128, 1)[:, :208]
    b = b * scale_b.repeat(128, 1).repeat(128, 2)[:, :208, :200]
    expected = [a[own] @ each for own, each in zip(spans(rows), b, strict=True)]
    assert np.array_equal(result.output, np.concatenate(expected))


def test_one_scale_may_serve_all_the_rows():
    a, b = whole_numbers((8, 16), (2, 16, 8), dtype=np.int8)
    scales = {"scale_a": 0.5, "scale_b": np.array([[2.0], [4.0]])}
    result = simgemm.simulate(
        arch="h100-sxm", op="grouped", group_rows=[3, 5], a=a, b=b, **scales, verify=True
    )
    assert (
        np.array_equal(result.output, np.concatenate([a[:3] @ b[0], 2.0 * (a[3:] @ b[1])]))
        and result.verified
    )


def test_a_wrong_group_fails_the_verification(monkeypatch):
    from simgemm.kernels.shared.grouped_work import GroupTiles

    locate = GroupTiles.locate
    monkeypatch.setattr(GroupTiles, "locate", lambda self, at: locate(self, at).changed(group=0 * at))
    assert not simgemm.simulate(arch="toy", op="grouped", group_rows=[3, 5], n=8, k=8, verify=True).verified


def test_the_round_robin_runs_on_through_the_groups():
    # Grids of 2 x 2, none and 1 x 2 tiles, on three blocks.
    case = {"arch": "toy", "op": "grouped", "group_rows": [40, 0, 7], "n": 64, "k": 8, "set": {"cores": 3}}
    tiles = resolve(Layer(case, "")).program.phases[0].schedule(np.arange(2))
    assert tiles.block.tolist() == [0, 1, 2, 0, 1, 2]
    assert tiles.items.columns["group"].tolist() == [0, 0, 0, 0, 2, 2]
    assert (tiles.items.m0.tolist(), tiles.items.m.tolist()) == ([0, 0, 32, 32, 40, 40], [32, 32, 8, 8, 7, 7])


def test_the_weights_of_an_empty_group_are_never_read():
    result = simgemm.estimate(arch="h100-sxm", op="grouped", group_rows=[8, 0, 0, 8], n=4096, k=4096)
    assert result.bytes_moved["dram"] == pytest.approx(2 * 4096 * 4096 * 2, rel=0.03)


@pytest.mark.parametrize("rows, tile", [([128, 129], (64, 128, 128)), ([129, 129], (128, 256, 64))])
def test_the_default_tile_is_the_one_that_pytorch_was_seen_to_run(rows, tile):
    case = simgemm.estimate(arch="h100-sxm", op="grouped", group_rows=rows, n=512, k=512).case
    assert (case["tile_m"], case["tile_n"], case["tile_k"], case["cluster_m"], case["stages"]) == (
        *tile,
        2,
        4,
    )


def test_many_ragged_groups_are_folded_to_few_ops_and_keep_their_time():
    rows = np.random.default_rng(0).multinomial(4096, np.random.default_rng(1).dirichlet(np.ones(256)))
    case = {"arch": "h100-sxm", "op": "grouped", "group_rows": rows, "n": 2048, "k": 2048}
    folded, whole = simgemm.estimate(**case), simgemm.simulate(**case)
    assert len(folded.trace.start) < whole.ops / 2
    assert folded.time_us == pytest.approx(whole.time_us, rel=0.01)


@pytest.mark.parametrize("rows", [[1, 128], (1.0, 128.0), np.array([1, 128]), "1 128", "1,128", "[1, 128]"])
def test_a_list_may_be_written_in_any_usual_way(rows):
    case = simgemm.estimate(arch="toy", op="grouped", group_rows=rows, n=8, k=8).case
    assert (case["group_rows"], str(case["group_rows"]), case["m"]) == ([1, 128], "1 128", 129)
    assert simgemm.estimate(**case).case == case


def test_a_flag_takes_all_the_numbers_after_it():
    assert split_flags(["--group-rows", "3", "0", "61", "mine.toml"]) == (
        ["mine.toml"],
        {"group-rows": "3 0 61"},
    )


def test_in_a_sweep_only_a_list_of_lists_is_an_axis():
    case = {"arch": "toy", "op": "grouped", "k": 8, "jobs": 1}

    def rows(**axes):
        swept = simgemm.sweep(**case, **axes)
        return [row["m"] for row in swept.rows()]

    assert rows(group_rows=[3, 5], n=[8, 16]) == [8, 8]
    assert rows(group_rows=[[3, 5], [1, 128]], n=8) == rows(group_rows="3 5,1 128", n=8) == [8, 129]


def test_a_cell_such_as_1_128_is_two_groups(tmp_path):
    path = tmp_path / "timed.csv"
    path.write_text("arch,op,group_rows,n,k,time_us\ntoy,grouped,1 128,8,8,1\n")
    assert simgemm.validate(path, jobs=1).scored[0].predicted.case["group_rows"] == [1, 128]


A, B = whole_numbers((8, 16), (2, 16, 8))


@pytest.mark.parametrize(
    "values, message",
    [
        ({"group_rows": [9, -1]}, "holds -1, but a size cannot be negative"),
        ({"group_rows": [1.5, 2]}, "list of whole numbers"),
        ({"group_rows": "1,024"}, "list of whole numbers"),
        ({"group_rows": [0, 0]}, "adds up to 0"),
        ({"group_rows": [1] * 20_000}, "1 to 16,384 sizes"),
        ({}, "needs either group_rows or group_depths"),
        ({"group_rows": [1], "group_depths": [16]}, "not both"),
        ({"group_rows": [3, 4], "a": A, "b": B}, "adds up to 7, but m, the rows of A, is 8"),
        ({"group_rows": [3, 4, 1], "a": A, "b": B}, r"3 group_rows need \(3, 16, 8\)"),
        ({"group_depths": [8, 8], "a": A, "b": B}, r"need \(16, 8\)"),
        ({"group_rows": [3, 5], "batch": 2}, "no batch"),
        ({"group_rows": [3, 5], "stream_k": True, "schedule": "cooperative"}, "cuts no tile"),
        ({"group_depths": [4, 12], "m": 8, **BLOCKS}, "starts at 4, inside a run of 128"),
    ],
)
def test_mistakes_are_refused(values, message):
    with pytest.raises(simgemm.SimgemmError, match=message):
        simgemm.simulate(arch="h100-sxm", op="grouped", n=8, k=16, **values)
