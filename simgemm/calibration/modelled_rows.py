"""What the model says of a measured row, in the terms in which the row was measured."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from simgemm.arch import Arch
from simgemm.calibration.case_tables import is_tiling
from simgemm.calibration.measurements import Measurement
from simgemm.calibration.timers import TIMERS, timer_reading_us
from simgemm.cases.case import Case, Layer, resolve
from simgemm.engine.running import Folds
from simgemm.explore.tuning import best_case
from simgemm.run.result import Result
from simgemm.run.simulation import time_case
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.workers import parallel_map


@dataclass(frozen=True)
class Prediction:
    time_us: float
    busy: Mapping[str, float]
    """For the pipes whose shares were measured."""
    roofline_us: float
    case: Mapping[str, Any]
    power_w: float | None = None
    """Only if it was measured too."""
    accuracy_key: str = ""

    @property
    def problem(self) -> str:
        """The same for all rows that differ only in their tiling."""
        return str([value for name, value in self.case.items() if name == "set" or not is_tiling(name)])


def predict_rows(
    tasks: Sequence[tuple[Measurement, Arch]],
    jobs: int | None,
    advance: Callable[[float], None],
    folds: Folds = True,
) -> list[Prediction | str]:
    """For each row on its arch, the prediction or why there is none. A repeated case is run once."""
    alike: dict[str, list[int]] = {}
    for at, (row, arch) in enumerate(tasks):
        key = str((id(arch), [layer.values for layer in row.layers], row.time_kind, *row.busy, row.tuned))
        key += str((row.timer_overhead_us, row.power_w is None))
        alike.setdefault(key, []).append(at)
    outcomes: list[Prediction | str] = [""] * len(tasks)
    distinct = [tasks[places[0]] for places in alike.values()]
    predicted = parallel_map(partial(_predict, folds=folds), distinct, jobs)
    for outcome, places in zip(predicted, alike.values(), strict=True):
        for at in places:
            outcomes[at] = outcome
        advance(len(places))
    return outcomes


def fault_text(error: Exception) -> str:
    """A fault of simgemm's own on one row must not cost the others either."""
    if isinstance(error, SimgemmError):
        return str(error)
    return f"simgemm failed on this case, which is a bug: {type(error).__name__}: {error}"


def _predict(task: tuple[Measurement, Arch], folds: Folds) -> Prediction | str:
    row, arch = task
    try:
        layers = [*row.layers, Layer({"arch": arch}, row.where)]
        case = best_case(layers) if row.tuned else resolve(*layers)
        for pipe in row.busy.keys() - arch.pipes.keys():
            raise unknown("pipe", pipe, arch.pipes, f"busy.{pipe} {row.where}")
        result = time_case(case, folds)
        busy = {pipe: result.pipes[pipe].busy for pipe in row.busy}
        power_w = row.power_w and result.power_w
        return Prediction(
            _time_us(result, row), busy, _roofline_us(case), case.values, power_w, case.kernel.accuracy_key()
        )
    except Exception as error:
        return fault_text(error)


def _time_us(result: Result, row: Measurement) -> float:
    if (time_kind := row.time_kind) == "task":
        return result.time_us
    if time_kind in TIMERS:
        return timer_reading_us(result, time_kind, row.timer_overhead_us)
    trace, arch = result.trace.weighted, result.resolved.arch
    phases, cycles, begin = trace.tiles.phase[trace.tile], 0.0, 0.0
    for number, phase in enumerate(trace.program.phases):
        ops = phases == number
        ends, weights = np.zeros(arch.cores), np.zeros(arch.cores)
        np.maximum.at(ends, trace.core[ops], trace.end[ops])
        weights[trace.core[ops]] = trace.tiles.core_weight[trace.tile[ops]]
        end = ends.max() if time_kind == "max_core" else np.average(ends, weights=weights)
        cycles += end - begin - (trace.launch_cycles if phase.launches else 0)
        begin = ends.max()
    return float(cycles / arch.clock_mhz)


def _roofline_us(case: Case) -> float:
    """The longer of the arithmetic at the peak rate, and each byte moved once from where it lies."""
    problem, arch = case.problem, case.arch
    levels = list(arch.memory.values())
    holding = (
        level for level in levels if problem.l2 == "warm" and level.capacity_bytes >= problem.least_bytes
    )
    level = next(holding, levels[-1])
    copies = -(-arch.cores // (level.shared_by_cores or arch.cores))
    bytes_per_us = level.rate_bytes_per_cycle(arch.clock_mhz) * copies * arch.clock_mhz
    return float(
        max(problem.flops / arch.peak_tflops(problem.dtype) / 1e6, problem.least_bytes / bytes_per_us)
    )
