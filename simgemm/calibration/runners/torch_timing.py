"""Operands and timers for the runners that go through torch."""

import json
import shutil
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from simgemm.calibration.runners import sustained_timing
from simgemm.calibration.runners.runner import Timing
from simgemm.numerics.formats import FORMATS
from simgemm.operators.operator import Operator
from simgemm.support.errors import SimgemmError

_FLUSH_BYTES = 256 << 20
_IDLE_MS = (0.1, 3.0)
# Idling for about twice a kernel's own length keeps the card under its power cap.
_IDLE_FLOPS_PER_MS = 2e11
_SLEEP_CYCLES_PER_MS = 2e6
_MAX_RELATIVE_ERROR = 0.02


class Launch(NamedTuple):
    run: Callable[[], object]
    problem: Operator


class Repeats(NamedTuple):
    times_us: list[float]
    kernels: list[dict[str, Any]]
    """The profiler's events for those of one call, the longest first."""
    columns: Mapping[str, Any] = {}
    """What else the timer measured."""

    def timing(self, found: Mapping[str, Any]) -> Timing:
        return Timing(self.median_us, self.spread_percent, {**found, **self.columns})

    @property
    def median_us(self) -> float:
        return round(statistics.median(self.times_us), 3)

    @property
    def spread_percent(self) -> float:
        return round(100 * (max(self.times_us) - min(self.times_us)) / self.median_us, 1)


def import_torch() -> ModuleType:
    try:
        import torch
    except ImportError:
        raise SimgemmError("This needs PyTorch, which is not installed: pip install torch.") from None
    module: ModuleType = torch
    return module


def cuda_driver() -> str:
    if shutil.which("nvidia-smi") is None:
        return "unknown driver"
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True, check=False).stdout.partition("\n")[0]


def torch_type(name: str) -> Any:
    return getattr(import_torch(), FORMATS[name].storage_name)


def random_matrix(rows: int, columns: int, dtype: str, layout: str, device: str, batch: int = 1) -> Any:
    """Standard normal values, or small integers; zeros would draw less power and so run faster."""
    torch = import_torch()
    shape = (rows, columns) if layout == "row" else (columns, rows)
    values = torch.randn((batch, *shape) if batch > 1 else shape, device=device)
    matrix = (values * 16 if FORMATS[dtype].is_integer else values).to(torch_type(dtype))
    return matrix if layout == "row" else matrix.mT


def wrong_result(output: Any, expected: Any) -> str | None:
    error = float((output.float() - expected).norm() / expected.norm())
    return None if error < _MAX_RELATIVE_ERROR else f"wrong result: relative error {error:.3g}"


class CudaTimer:
    """Device-side kernel durations from the profiler, so that the host's launch time is left out."""

    protocol = "median device-side duration; 256 MiB read (if l2 is cold) and 0.1 to 3 ms idle before each"

    def __init__(self, repeats: int) -> None:
        self._torch, self._repeats = import_torch(), repeats
        self._flush = self._torch.ones(_FLUSH_BYTES // 4, device="cuda")

    def prepare(self, problem: Operator) -> None:
        if problem.l2 == "cold":
            self._flush.sum()
        idle_ms = min(max(problem.flops / _IDLE_FLOPS_PER_MS, _IDLE_MS[0]), _IDLE_MS[1])
        self._torch.cuda._sleep(int(idle_ms * _SLEEP_CYCLES_PER_MS))

    def time(self, launches: Sequence[Launch]) -> list[Repeats]:
        return [
            self._sustained(launch, burst) if launch.problem.duty == "sustained" else burst
            for launch, burst in zip(launches, self._bursts(launches), strict=True)
        ]

    def _sustained(self, launch: Launch, burst: Repeats) -> Repeats:
        times_us, watts, clock_mhz = sustained_timing.run_sustained(self._torch, launch.run, burst.median_us)
        columns = {
            # Each launch finds what the one before left in the cache.
            "l2": "warm",
            "power_w": round(watts, 1),
            "seen_clock_mhz": round(clock_mhz),
            "protocol": sustained_timing.PROTOCOL,
        }
        return Repeats(times_us, burst.kernels, columns)

    def _bursts(self, launches: Sequence[Launch]) -> list[Repeats]:
        torch = self._torch
        # That warning is about profiles of several cycles, and this has one.
        warnings.filterwarnings("ignore", ".*Profiler clears events at the end of each cycle", UserWarning)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for launch in launches:
                for _ in range(self._repeats):
                    self.prepare(launch.problem)
                    launch.run()
                    torch.cuda._sleep(1)
            torch.cuda.synchronize()
        # Only the exported trace has the grids.
        with tempfile.TemporaryDirectory() as folder:
            profile.export_chrome_trace(path := f"{folder}/trace.json")
            events = json.loads(Path(path).read_bytes())["traceEvents"]
        kernels = [event for event in events if event.get("cat") == "kernel"]
        # Each launch's kernels lie between two sleeps.
        between: list[list[dict[str, Any]]] = [[]]
        for event in sorted(kernels, key=lambda event: event["ts"]):
            if "spin_kernel" in event["name"]:
                between.append([])
            else:
                between[-1].append(event)
        runs = between[1::2]
        if len(runs) != len(launches) * self._repeats or not all(runs):
            raise SimgemmError("The profiler lost some kernels. Run the command again to resume.")
        return [
            Repeats(
                list(map(_span_us, runs[at : at + self._repeats])),
                sorted(runs[at + self._repeats - 1], key=lambda event: -event["dur"]),
            )
            for at in range(0, len(runs), self._repeats)
        ]


def _span_us(kernels: list[dict[str, Any]]) -> float:
    """From the first one's start to the last one's end: one may start before another has ended."""
    return float(max(event["ts"] - kernels[0]["ts"] + event["dur"] for event in kernels))


class HostTimer:
    """Wall time around a synchronised call, for devices whose profiler is not known here."""

    protocol = "median host time of a synchronised call; 256 MiB read before each if l2 is cold"

    def __init__(self, device: str, repeats: int) -> None:
        torch = import_torch()
        self._synchronize = getattr(torch, torch.device(device).type).synchronize
        self._flush, self._repeats = torch.ones(_FLUSH_BYTES // 4, device=device), repeats

    def time(self, launches: Sequence[Launch]) -> list[Repeats]:
        return [Repeats([self._once(launch) for _ in range(self._repeats)], []) for launch in launches]

    def _once(self, launch: Launch) -> float:
        if launch.problem.duty == "sustained":
            raise RuntimeError("duty = sustained is measured only on a CUDA card")
        if launch.problem.l2 == "cold":
            self._flush.sum()
        self._synchronize()
        start = time.perf_counter()
        launch.run()
        self._synchronize()
        return (time.perf_counter() - start) * 1e6
