"""From the time of a folded run to the time of the run that it stands for."""

import numpy as np

from simgemm.numerics.formats import Array


class TimeWarp:
    """A skipped stretch is put back by slowing down the stretch that was simulated in its place."""

    def __init__(self) -> None:
        self.added_cycles = 0.0
        self._folded = np.zeros(1)
        self._real = np.zeros(1)

    def stretch(self, start: float, end: float, added_cycles: float) -> None:
        """Lengthen an interval, given in the real time that earlier stretches have produced."""
        start = max(start, 0)
        if end <= start:
            return
        real = np.union1d(self._real, (start, end))
        self._folded = _along(real, self._real, self._folded)
        self._real = real + added_cycles * np.clip((real - start) / (end - start), 0, 1)
        self.added_cycles += added_cycles

    def __call__(self, times: Array) -> Array:
        return _along(times, self._folded, self._real)


def _along(times: Array, known: Array, mapped: Array) -> Array:
    return np.asarray(np.interp(times, known, mapped) + np.maximum(times - known[-1], 0))
