"""CUTLASS's stream-K: its partition, its order of additions, and what its fix-up's wait is for."""

from itertools import pairwise

import numpy as np
import pytest

import simgemm
from simgemm.kernels.nvidia.specialized.stream_k import FixUp, partition

# Six tiles of 40 steps on four cores, so that some tiles have three pieces.
CASE = {
    "arch": "h100-sxm",
    "kernel": "warp-specialized",
    "tile": "128x64x16",
    "stream_k": True,
    "out_dtype": "f32",
}
CASE |= {"set": {"cores": 16}, "cluster_m": 1, "cluster_n": 1, "swizzle": 1, "raster_order": "along-n"}


def operands(m, n, k):
    random = np.random.default_rng(0)
    return (random.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))


def test_the_partition_of_1536_x_1536_x_4096():
    # Worked from CUTLASS's rules: 144 tiles over 132 units in 6 groups, with cuts at 0, 64, 140, 210, 280.
    runs = partition(144, 64, 132, 12)
    assert len(runs) == 132
    assert runs[0] == [(0, 0, 64)]
    assert runs[6] == [(12, 0, 12), (6, 0, 64)]
    assert runs[12] == [(18, 0, 18), (12, 12, 64)]
    assert runs[19] == [(25, 0, 24), (19, 18, 64)]


@pytest.mark.parametrize(("tiles", "steps"), [(264, 64), (144, 8)])
def test_whole_waves_and_short_tiles_are_not_split(tiles, steps):
    assert partition(tiles, steps, 132, 12) == []


@pytest.mark.parametrize(("tiles", "steps"), [(1, 9), (1, 2000), (7, 17), (131, 15), (133, 9), (500, 100)])
def test_the_pieces_cover_each_split_tile_once_and_none_is_short(tiles, steps):
    pieces = sorted(piece for run in partition(tiles, steps, 132, 8) for piece in run)
    split = tiles - max(tiles // 132 - 1, 0) * 132
    covered = [(tile, step) for tile, first, stop in pieces for step in range(first, stop)]
    assert covered == [(tile, step) for tile in range(split) for step in range(steps)]
    assert min(stop - first for _, first, stop in pieces) >= 8


def test_the_pieces_are_added_in_rising_k():
    a, b = operands(250, 190, 630)
    result = simgemm.simulate(**CASE, a=a, b=b)
    pieces = sorted(piece for run in partition(6, 40, 16, 3) for piece in run)
    assert max(sum(piece.tile == tile for piece in pieces) for tile in range(6)) >= 3 and not result.races
    for tile in range(6):
        rows, columns = (
            slice(tile // 3 * 128, tile // 3 * 128 + 128),
            slice(tile % 3 * 64, tile % 3 * 64 + 64),
        )
        cuts = [16 * piece.first for piece in pieces if piece.tile == tile] + [630]
        parts = [
            simgemm.matmul(a[rows, first:stop], b[first:stop, columns], arch="h100-sxm", out_dtype="f32")
            for first, stop in pairwise(cuts)
        ]
        assert np.array_equal(result.output[rows, columns], sum(parts[1:], parts[0]))


@pytest.mark.parametrize("more", [{"cluster_m": 2}, {"batch": 7, "beta": 2, "has_bias": True}])
def test_it_verifies_in_clusters_and_beside_whole_tiles(more):
    assert simgemm.simulate(**CASE | more, m=300, n=136, k=400, verify=True).verified


def test_without_the_fix_ups_wait_there_is_a_race_and_a_wrong_output(monkeypatch):
    monkeypatch.setattr(FixUp, "wait_for_earlier", lambda self, agent, added: None)
    result = simgemm.simulate(**CASE, m=250, n=190, k=630, verify=True)
    assert "Race on 'fix-up' at row" in str(result.races[0]) and "of block" in result.races[0].first
    assert not result.verification.passed and np.isnan(result.output).any()


def test_it_fills_the_last_wave():
    case = {
        "arch": "h100-sxm",
        "kernel": "warp-specialized",
        "m": 1536,
        "n": 1536,
        "k": 4096,
        "tile": "128x128x64",
    }
    case |= {"schedule": "cooperative", "cluster_m": 1, "cluster_n": 1}
    # 144 tiles take two waves of 132, or 1.09 and a fix-up if they are shared out.
    assert simgemm.simulate(**case, stream_k=True).time_us < 0.9 * simgemm.simulate(**case).time_us


@pytest.mark.parametrize(
    "more", [{"promote_k": 64}, {"scale_group_k": 32}, {"scale_group_k": 64, "scaling_order": "iterative"}]
)
def test_it_cuts_only_between_groups_of_k(more):
    case = CASE | more | {"tile": "128x64x32", "dtype": "e4m3", "layout_b": "column"}
    result = simgemm.simulate(**case, m=250, n=190, k=2512, verify=True)
    starts = result.trace.tiles.items.k0
    assert result.verified and starts.any() and not (starts % next(iter(more.values()))).any()


def test_only_adds_in_any_order_are_reported_as_such():
    ordered, free = (
        simgemm.simulate(**CASE, m=128, n=128, k=630, deterministic=each, verify=True)
        for each in (True, False)
    )
    assert ordered.verified and "not fixed" not in ordered.trust.bits
    assert free.verified and "not fixed on the real chip" in free.trust.bits
    assert free.time_us < ordered.time_us
