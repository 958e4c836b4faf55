import numpy as np
import pytest

import simgemm
from simgemm import SimgemmError
from simgemm.views.excerpt import excerpt
from simgemm.views.lanes import DATA, ISSUING, SLOT, STARTING, WORKING, Lanes
from simgemm.views.selection import select
from simgemm.views.slots import BEING_READ, FILLING, FULL, PART_FILLED, slot_histories


def listed(spans):
    return list(zip(spans.since.tolist(), spans.until.tolist(), spans.state.tolist(), strict=True))


def lane(result, pipe, core=0):
    return Lanes(result.trace).spans(core, result.trace.pipe_names.index(pipe))


def test_gaps_have_the_causes_worked_by_hand(small):
    assert listed(lane(small, "load"))[3:6] == [(96, 128, WORKING), (128, 292, SLOT), (292, 324, WORKING)]
    assert listed(lane(small, "matrix")) == [
        (0, 164, DATA),
        (164, 292, WORKING),
        (292, 420, WORKING),
        (420, 456, DATA),
        (456, 584, WORKING),
    ]


def test_the_launch_and_the_issue_are_not_blamed_on_data():
    result = simgemm.simulate(arch="toy", m=32, n=32, k=32, set={"launch_us": 1, "load.issue_cycles": 5})
    assert listed(lane(result, "load"))[:2] == [(0, 1000, STARTING), (1000, 1005, ISSUING)]
    assert listed(lane(result, "matrix"))[:2] == [(0, 1000, STARTING), (1000, 1169, DATA)]


def test_shares_of_intervals(small):
    shares = lane(small, "matrix").shares(np.array([0, 200, 400, 600]), 3)
    assert shares[WORKING] * 200 == pytest.approx([36, 200, 148])
    assert shares[DATA] * 200 == pytest.approx([164, 0, 36])


def test_ops_are_marked_by_their_slot(small):
    assert Lanes(small.trace).slot.tolist() == [0, 0, 0, 1, 1, 1, 0, 0, 0, 0]


def test_a_shared_pipe_holds_both_cores_ops(shared_pipe):
    spans = lane(shared_pipe, "matrix", core=1)
    assert sorted(shared_pipe.trace.core[spans.row[spans.state == WORKING]]) == [0, 0, 1, 1]
    assert (spans.since[1:] == spans.until[:-1]).all()


def test_a_slot_fills_waits_is_read_and_is_free(small):
    slots = {slot.name: listed(slot.spans) for slot in slot_histories(small.trace, 0)}
    assert slots["A [1]"] == [(64, 196, FILLING), (196, 292, FULL), (292, 420, BEING_READ)]
    assert slots["acc [0]"][2:] == [(420, 456, PART_FILLED), (456, 584, FILLING), (584, 716, BEING_READ)]


def test_a_slot_is_free_between_its_last_read_and_its_next_write():
    result = simgemm.simulate(arch="toy", m=32, n=32, k=64, stages=1)
    slot = next(slot for slot in slot_histories(result.trace, 0) if slot.name == "B [0]")
    assert listed(slot.spans)[1:3] == [(164, 292, BEING_READ), (324, 456, FILLING)]


def test_an_excerpt_keeps_whole_cores_and_then_cuts_time(busy):
    each = len(busy.trace) // 4
    assert excerpt(busy.trace, select(), 4 * each).notes == []
    two = excerpt(busy.trace, select(), 3 * each - 1)
    assert (len(two.cores), two.kept.sum()) == (2, 2 * each)
    cut = excerpt(busy.trace, select(cores=2), 100)
    assert (cut.cores, cut.kept.sum()) == ([2], 100)
    assert busy.trace.start[cut.kept].max() <= cut.window[1] < busy.cycles / 4
    assert "only part of the run: 100 of" in cut.notes[0]


@pytest.mark.parametrize(
    ("given", "cores"),
    [(3, (3,)), (np.int64(1), (1,)), ("0, 4-6", (0, 4, 5, 6)), (range(2), (0, 1)), ("ALL", ())],
)
def test_cores_as_people_write_them(given, cores):
    assert select(cores=given).cores == cores


@pytest.mark.parametrize("cores", ["", "x", "3-1", "-1", "0-999999999", 1.5, [], True])
def test_bad_cores_are_refused(cores):
    with pytest.raises(SimgemmError, match="must be numbers from 0"):
        select(cores=cores)


@pytest.mark.parametrize("window", ["5", "5:2", "a:b", "-1:2", "nan:", "1:2:3", 4, (1, 1)])
def test_bad_windows_are_refused(window):
    with pytest.raises(SimgemmError, match="a start and a later end"):
        select(window)
