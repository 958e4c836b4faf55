"""Times a launch back to back on a CUDA card, and reads the board's power meanwhile."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from simgemm.support.errors import SimgemmError

# The governor takes most of a second to find its clock, and then swings round it by 5% or so.
SETTLE_SECONDS, MEASURE_SECONDS = 1.0, 2.0
PROTOCOL = (
    f"back to back in a CUDA graph; median time and mean board power over {MEASURE_SECONDS:g} s, "
    f"after {SETTLE_SECONDS:g} s"
)
_GRAPH_MS, _MOST_GRAPH_LAUNCHES, _QUEUED_GRAPHS = 10.0, 400, 8


class Sustained(NamedTuple):
    times_us: list[float]
    """Of one launch, in each replay of the graph."""
    power_w: float
    reported_clock_mhz: float


class PowerMeter:
    def __init__(self, torch: Any) -> None:
        try:
            import pynvml
        except ImportError:
            raise SimgemmError(
                "duty = sustained reads the board's power: pip install nvidia-ml-py."
            ) from None
        self._nvml = pynvml
        uuid = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
        try:
            pynvml.nvmlInit()
            self._card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
            self.read()
        except pynvml.NVMLError as error:
            raise SimgemmError(f"NVML cannot read this card's power: {error}.") from None

    def read(self) -> tuple[float, float]:
        """Watts and MHz. NVML's usual reading of power is a mean over a second, so this is the other."""
        nvml = self._nvml
        (power,) = nvml.nvmlDeviceGetFieldValues(self._card, [nvml.NVML_FI_DEV_POWER_INSTANT])
        if power.nvmlReturn != nvml.NVML_SUCCESS:
            raise nvml.NVMLError(power.nvmlReturn)
        return power.value.uiVal / 1e3, nvml.nvmlDeviceGetClockInfo(self._card, nvml.NVML_CLOCK_SM)


def run_sustained(torch: Any, run: Callable[[], object], burst_us: float) -> Sustained:
    meter = PowerMeter(torch)
    launches = min(max(round(_GRAPH_MS * 1e3 / burst_us), 1), _MOST_GRAPH_LAUNCHES)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(launches):
            run()
    ends: list[Any] = []
    readings: list[tuple[float, float]] = []
    settled_at = time.monotonic() + SETTLE_SECONDS
    while time.monotonic() < settled_at + MEASURE_SECONDS or len(readings) < 2:
        graph.replay()
        ends.append(torch.cuda.Event(enable_timing=True))
        ends[-1].record()
        # The card must always have work queued, but the host must not run far ahead of it.
        if len(ends) > _QUEUED_GRAPHS:
            ends[-_QUEUED_GRAPHS].synchronize()
            if time.monotonic() > settled_at:
                readings.append(meter.read())
    torch.cuda.synchronize()
    times_us = [1e3 * ends[at - 1].elapsed_time(ends[at]) / launches for at in range(-len(readings), 0)]
    watts, clocks_mhz = zip(*readings, strict=True)
    return Sustained(times_us, statistics.fmean(watts), statistics.fmean(clocks_mhz))
