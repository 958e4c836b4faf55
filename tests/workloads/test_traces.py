"""Traces recorded on an H100 with PyTorch 2.11. `mixed` is one call of each kind, with the sizes below."""

import gzip
import json
from pathlib import Path

import pytest

import simgemm
from simgemm.workloads.profiler_trace import read_trace

TRACES = Path(__file__).parents[1] / "data" / "traces"


def events(name):
    return json.loads(gzip.decompress((TRACES / name).read_bytes()))["traceEvents"]


def test_products_and_attention_become_cases():
    trace = read_trace(TRACES / "mixed.json.gz")
    cases = [each.fixed | each.suggested for each in trace.launches]
    keys = ("m", "n", "k", "batch", "dtype", "layout_a", "layout_b", "has_bias")
    assert [tuple(map(case.get, keys)) for case in cases if "k" in case] == [
        (1024, 3072, 1024, 1, "bf16", "row", "column", True),
        (256, 512, 128, 8, "f16", "row", "row", None),
        (1024, 1024, 512, 1, "bf16", "column", "row", None),
        (512, 512, 512, 1, "f32", "row", "row", None),
        (1024, 4096, 2048, 1, "e4m3", "row", "column", None),
        (1024, 1024, 2048, 1, "int8", "row", "column", None),
        (1024, 2048, 1024, None, "bf16", "row", "column", None),
    ]
    keys = ("batch", "heads", "kv_heads", "q_len", "causal", "kernel")
    assert [tuple(map(case.get, keys)) for case in cases if "heads" in case] == [
        (2, 16, 4, 1024, True, None),
        (2, 16, 4, 1024, True, "flash-2"),
        (2, 16, 16, 1024, True, None),
    ]
    assert {"aten::cudnn_convolution", "aten::sort"} <= {each.name for each in trace.not_understood}


@pytest.mark.parametrize("name", ["mixed.json.gz", "gpt2_prompt.json.gz", "qwen3_decoding.json.gz"])
def test_no_recorded_time_is_lost_or_counted_twice(name):
    trace = read_trace(TRACES / name)
    all_us = sum(
        each["dur"] for each in events(name) if each.get("cat") in ("kernel", "gpu_memset", "gpu_memcpy")
    )
    known_us = sum(each.recorded_us * each.count for each in trace.launches)
    assert sum(each.share for each in trace.not_understood) == pytest.approx(1 - known_us / all_us)


def test_the_prediction_stands_beside_the_recording(cli, tmp_path):
    path = tmp_path / "trace.json"
    path.write_bytes(gzip.decompress((TRACES / "gpt2_prompt.json.gz").read_bytes()))
    report = simgemm.workload(path, arch="h100-sxm", jobs=1)
    assert report.total_us == pytest.approx(report.totals[0].recorded_us, rel=0.25)
    assert ("recorded us" in str(report), "aten::gather" in str(report)) == (True, True)


def test_a_trace_without_a_device_still_has_its_products(tmp_path):
    path = tmp_path / "trace.json"
    path.write_text(
        json.dumps({"traceEvents": [e for e in events("mixed.json.gz") if e.get("cat") == "cpu_op"]})
    )
    trace = read_trace(path)
    assert ([each.recorded_us for each in trace.launches], len(trace.warnings)) == ([None] * 9, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((TRACES / "no_shapes.json.gz").read_bytes(), "record_shapes=True"),
        ((TRACES / "mixed.json.gz").read_bytes()[:999], "Cannot read"),
        (gzip.compress(b'{"traceEvents": [1'), "not valid JSON"),
        (gzip.compress(b'{"model_type": "llama"}'), "not a trace"),
    ],
    ids=["no shapes", "cut short", "broken", "a config"],
)
def test_mistakes(cli, tmp_path, content, message):
    (tmp_path / "trace.json.gz").write_bytes(content)
    status, _, err = cli("workload", tmp_path / "trace.json.gz", "--arch=toy")
    assert (status, message in err) == (2, True)
