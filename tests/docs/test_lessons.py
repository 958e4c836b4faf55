"""Each lesson's first command bears out what the lesson says. The margins leave room for a refit."""

import re
import runpy
from functools import cache

import pytest
from manual import ROOT

import simgemm
from simgemm.support import files

REDRAW = runpy.run_path(str(ROOT / "docs/lessons/redraw.py"))
PAGES = REDRAW["pages"]()
MIB = 1 << 20
DECIMAL = re.compile(r"\d[\d,]*\.?\d*")


@cache
def runs(lesson):
    return REDRAW["runs_of"](PAGES[lesson - 1])


def times(lesson):
    return [run["time_us"] for run in runs(lesson)]


def measured(lesson):
    return [row and row.time_us for row in (REDRAW["measured"](run["case"]) for run in runs(lesson))]


def test_two_buffers_take_the_cycles_worked_by_hand():
    assert [run["cycles"] for run in runs(1)] == [4 * 292 + 132, 712 + 132, 164 + 4 * 128 + 132]


@pytest.mark.parametrize("source", [times, measured])
def test_stages_gain_less_and_less_and_stop_by_six(source):
    two, three, four, _, six, _, eight = source(2)
    assert two - three > three - eight > three - four > 0
    assert four > 1.05 * six
    assert eight > 0.97 * six


def test_small_tiles_load_more_from_l2_but_not_from_dram():
    # Each tile of m x n loads (m + n) x 2048 elements of 2 bytes.
    assert [run["bytes_moved"]["smem"] / MIB for run in runs(3)] == [768, 512, 384, 256]
    assert len({round(run["bytes_moved"]["dram"] / MIB) for run in runs(3)}) == 1
    assert times(3) == sorted(times(3), reverse=True)
    for source in (times, measured):
        assert source(3)[0] > 2 * source(3)[-1]


def test_a_deeper_l1_tile_moves_the_same_bytes_faster():
    assert len({run["bytes_moved"]["l1"] for run in runs(4)}) == 1
    one, two, four = times(4)
    assert one > 1.1 * two > 1.1 * four
    assert simgemm.estimate("lesson-l1-steps", stages=8).time_us > 0.95 * one
    free_runs = {"mte2.cycles_per_run": 0}
    shallow, deep = (simgemm.estimate("lesson-l1-steps", tile_k=k, set=free_runs).time_us for k in (64, 256))
    assert shallow == pytest.approx(deep, rel=0.1)


def test_eleven_more_tiles_cost_about_as_much_as_a_whole_wave():
    for source in (times, measured):
        assert 1.7 < source(5)[1] / source(5)[0] < 2.1
    assert times(5)[2] < 1.2 * times(5)[1]
    assert runs(5)[1]["causes_us"]["idle_cores"] > 0.3 * times(5)[1]


def test_bands_spare_dram_and_columns_are_as_bad_as_rows():
    dram = {run["case"]["group_m"]: run["bytes_moved"]["dram"] / MIB for run in runs(6)}
    assert dram[1] == pytest.approx(128 * 128, rel=0.15)
    assert dram[128] == pytest.approx(dram[1], rel=0.1)
    assert dram[8] < dram[1] / 4
    assert len({run["bytes_moved"]["smem"] for run in runs(6)}) == 1
    for source in (times, measured):
        assert source(6)[0] > 1.3 * source(6)[1]


def test_a_misaligned_k_is_slower_than_a_larger_aligned_one():
    even, misaligned, larger, short, extra_row = times(7)
    assert even < larger < misaligned / 1.05
    assert 1.03 * short < extra_row < short * misaligned / even
    assert measured(7)[1] > 1.1 * measured(7)[0]


def test_only_the_order_of_the_sum_changes_the_bits():
    _, retiled, halves, eighths = (run["bits"]["differing_elements"] / 4096 for run in runs(8))
    assert retiled == 0
    assert min(halves, eighths) > 0.9
    whole, _, in_two, in_eight = (run["verification"]["rms_error"] for run in runs(8))
    assert whole > in_two > in_eight


def test_a_second_warp_group_keeps_the_matrix_unit_busy():
    one, two = (run["pipes"]["tensor"]["busy"] for run in runs(9))
    assert one < 0.55 < 0.65 < two
    assert times(9)[0] > 1.3 * times(9)[1]


def test_splitting_keys_pays_until_every_core_has_work():
    whole, _, _, chosen, finest = times(10)
    assert whole > 5 * chosen
    assert finest > chosen
    assert chosen == pytest.approx(measured(10)[3], rel=0.2)


def test_each_lesson_has_its_own_shipped_scenario():
    used = [re.search(r"simgemm compare (\S+)", page.read_text("utf-8"))[1] for page in PAGES]
    assert len(used) == 10
    assert sorted(used) == sorted(name for name in files.shipped("scenario") if name.startswith("lesson-"))


@pytest.mark.parametrize("lesson", range(1, 11))
def test_the_tables_are_near_what_the_model_now_gives(lesson):
    """If this fails, run `python docs/lessons/redraw.py`, and see that the lesson's text still holds."""
    page = PAGES[lesson - 1]
    written = page.read_text("utf-8")
    current = REDRAW["with_tables"](page, REDRAW["parts_of"](page, runs(lesson))[0])
    assert DECIMAL.sub("#", written) == DECIMAL.sub("#", current)
    old, new = (
        [float(each.replace(",", "")) for each in DECIMAL.findall(text)] for text in (written, current)
    )
    assert old == pytest.approx(new, rel=0.3)
