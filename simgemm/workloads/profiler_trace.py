"""A PyTorch profiler trace: its calls, each with the device time of the kernels that it launched."""

import gzip
import json
import zlib
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from simgemm.support.errors import SimgemmError
from simgemm.workloads.launches import Launch
from simgemm.workloads.torch_calls import PRODUCTS_AND_ATTENTION, is_known, launch_of

MAX_TRACE_BYTES = 512 << 20

_HEAD_BYTES = 1 << 20
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")

Event = dict[str, Any]


@dataclass(frozen=True)
class Unknown:
    name: str
    count: int
    recorded_us: float
    """Of all its calls."""
    share: float
    """Of the trace's device time."""


class Trace(NamedTuple):
    launches: list[Launch]
    not_understood: list[Unknown]
    warnings: list[str]


def is_trace(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return path.name.lower().endswith(".json.gz")
    return b'"traceEvents"' in _read(path, _HEAD_BYTES)


def read_trace(path: Path) -> Trace:
    if len(data := _read(path, MAX_TRACE_BYTES + 1)) > MAX_TRACE_BYTES:
        raise SimgemmError(
            f"{path} is larger than the limit of {MAX_TRACE_BYTES >> 20} MiB. Record fewer steps."
        )
    try:
        whole = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise SimgemmError(f"{path} is not valid JSON: {error}.") from None
    try:
        return _trace(path, [event for event in whole["traceEvents"] if event.get("ph") == "X"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise SimgemmError(f"{path} is not a trace of the PyTorch profiler ({error!r}).") from None


def _read(path: Path, most_bytes: int) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return file.read(most_bytes)
    except (OSError, EOFError, zlib.error) as error:
        raise SimgemmError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _trace(path: Path, events: list[Event]) -> Trace:
    calls = [event for event in events if event.get("cat") == "cpu_op"]
    if not any("Input Dims" in call.get("args", {}) for call in calls):
        raise SimgemmError(f"{path} has no shapes. Record it with record_shapes=True and the CPU's activity.")
    kernels = sorted(
        (event for event in events if event.get("cat") in _ON_DEVICE), key=lambda each: each["ts"]
    )
    owners = _owners(calls)
    launched: dict[int, tuple[Event, list[Event]]] = {}
    for kernel in kernels:
        call = owners.get(kernel.get("args", {}).get("External id"), kernel)
        launched.setdefault(id(call), (call, []))[1].append(kernel)
    if not kernels:
        launched = {
            id(call): (call, []) for call in owners.values() if call["name"] in PRODUCTS_AND_ATTENTION
        }
    known: dict[tuple[str, str], tuple[Launch, list[float]]] = {}
    unknown: defaultdict[str, list[float]] = defaultdict(list)
    for call, own in launched.values():
        time_us = sum(float(kernel["dur"]) for kernel in own)
        if launch := launch_of(call, " ".join(kernel["name"] for kernel in own)):
            known.setdefault((launch.name, launch.key), (launch, []))[1].append(time_us)
        else:
            unknown[str(call["name"])].append(time_us)
    if not known:
        raise SimgemmError(
            f"{path} has no call that is understood. Kernels replayed from a CUDA graph have no shapes."
        )
    all_us = sum(float(kernel["dur"]) for kernel in kernels) or 1
    launches = [
        replace(launch, count=len(times), recorded_us=sum(times) / len(times) if kernels else None)
        for launch, times in known.values()
    ]
    rest = [Unknown(name, len(times), sum(times), sum(times) / all_us) for name, times in unknown.items()]
    warnings = (
        [] if kernels else [f"{path} has no device times, so only its products and attention are read."]
    )
    return Trace(launches, sorted(rest, key=lambda each: -each.recorded_us), warnings)


def _owners(calls: list[Event]) -> dict[Any, Event]:
    """For each call's id, the outermost known call that it is part of, or else itself."""
    owners, open_calls = {}, dict[Any, Event]()
    for call in sorted(calls, key=lambda each: (each["ts"], -each["dur"])):
        thread = (call.get("pid"), call.get("tid"))
        outer = open_calls.get(thread)
        if not (outer and call["ts"] < outer["ts"] + outer["dur"]):
            outer = call
            if is_known(call["name"]):
                open_calls[thread] = call
        owners[call.get("args", {}).get("External id", id(call))] = outer
    return owners
