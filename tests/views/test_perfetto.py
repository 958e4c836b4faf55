import json
from collections import defaultdict
from itertools import pairwise

import pytest

import simgemm
from simgemm.views import perfetto
from simgemm.views.lanes import DATA, WORKING


def events(result, folder, **choice):
    result.save_trace(folder / "trace.json", **choice)
    by_kind = defaultdict(list)
    for event in json.loads((folder / "trace.json").read_text())["traceEvents"]:
        by_kind[event["ph"]].append(event)
    return by_kind


def span_ns(event):
    return round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000)


def enclosing(flow, slices):
    time = round(flow["ts"] * 1000)
    (found,) = (
        each for each in slices if each["tid"] == flow["tid"] and span_ns(each)[0] <= time < span_ns(each)[1]
    )
    return found


def test_tracks_slices_arrows_and_counters_worked_by_hand(small, tmp_path):
    found = events(small, tmp_path)
    assert [each["args"]["name"] for each in found["M"] if "name" in each["args"]] == [
        "core 0",
        "load",
        "matrix",
        "store",
    ]
    mmas = [each for each in found["X"] if each["name"] == "mma"]
    assert list(map(span_ns, mmas)) == [(164, 292), (292, 420), (456, 584)]

    (arrival,) = (flow for flow in found["f"] if enclosing(flow, found["X"]) is mmas[2])
    (departure,) = (flow for flow in found["s"] if flow["id"] == arrival["id"])
    assert arrival["name"] == "B full"
    assert enclosing(departure, found["X"])["args"]["box"] == "B[k 64:96, n 0:32]"

    held = [(each["ts"], each["args"]["held"]) for each in found["C"] if each["name"] == "bytes in sram: A"]
    assert held == [(0, 2048), (0.064, 4096), (0.42, 2048), (0.584, 0)]


def test_slices_never_overlap_and_arrows_join_the_right_ops(tmp_path):
    result = simgemm.simulate("catlass-basic")
    found = events(result, tmp_path)
    assert sum(each["cat"] == "op" for each in found["X"]) == result.ops
    for one, other in pairwise(found["X"]):
        assert one["tid"] != other["tid"] or span_ns(one)[1] <= span_ns(other)[0]
    assert len(found["s"]) == (result.trace.waited_for >= 0).sum()
    for departure, arrival in zip(found["s"], found["f"], strict=True):
        giver, waiter = (enclosing(flow, found["X"])["args"]["op"] for flow in (departure, arrival))
        assert result.trace.waited_for[waiter] == giver
        assert departure["ts"] <= arrival["ts"]


def test_a_trace_past_the_limit_says_that_it_is_a_part(busy, tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "MAX_OPS", 50)
    with pytest.warns(UserWarning, match="only part of the run"):
        found = events(busy, tmp_path)
    assert sum(each["cat"] == "op" for each in found["X"]) == 50
    assert "only part" in json.loads((tmp_path / "trace.json").read_text())["otherData"]["notes"]


def test_ops_shorter_than_a_nanosecond_share_a_slice_worked_by_hand():
    # Four ops of 0.6 ns from 10 ns on, a wait, and a last one that rounds to nothing.
    times_ns = [[10, 11], [11, 11], [11, 12], [12, 12], [12, 20], [20, 20]]
    assert perfetto._slices(times_ns, [WORKING] * 4 + [DATA, WORKING], [0, 1, 2, 3, 4, 4]) == [
        (10, 11, WORKING, [0]),
        (11, 12, WORKING, [1, 2]),
        (12, 13, WORKING, [3]),
        (13, 20, DATA, [4]),
        (20, 21, WORKING, [4]),
    ]


def test_every_short_op_is_in_a_visible_slice_at_its_own_time(tmp_path):
    result = simgemm.simulate("kupl-f64")
    slices = events(result, tmp_path)["X"]
    assert min(each["dur"] for each in slices) >= 0.001
    for one, other in pairwise(slices):
        assert one["tid"] != other["tid"] or span_ns(one)[1] <= span_ns(other)[0]
    ends_ns = {
        op: span_ns(each)[1]
        for each in slices
        if each["cat"] == "op"
        for op in (each["args"]["op"], *each["args"].get("also ops", ()))
    }
    expected_ns = result.trace.busy_until * 1e3 / result.resolved.arch.clock_mhz
    assert [ends_ns[op] for op in range(result.ops)] == pytest.approx(expected_ns, abs=1.5)
