import json
from collections import defaultdict
from itertools import pairwise

import pytest

import simgemm
from simgemm.views import perfetto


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
