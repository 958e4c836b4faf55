"""A simpy event that can be set again and again, which costs less than a new timeout each time."""

from collections.abc import Callable
from typing import Any

import simpy
from simpy.events import NORMAL


class Alarm(simpy.Event):
    _ok = True

    def __init__(self, env: simpy.Environment, on_ring: Callable[[Any], object]) -> None:
        super().__init__(env)
        self._on_ring: list[Any] = [on_ring]

    def set(self, delay: float) -> None:
        """It must not be set already."""
        self.callbacks = self._on_ring
        self.env.schedule(self, NORMAL, delay)

    def silence(self) -> "Alarm":
        """simpy cannot take an event back, so this one rings for nobody, and a new one takes its place."""
        self.callbacks = []
        return Alarm(self.env, self._on_ring[0])
