"""A ring of keys or of values, which a producer fills and every warp group reads."""

from typing import Any, Literal

from simgemm.kernels.nvidia.attention.family import AttentionKernel
from simgemm.kernels.nvidia.threaded.block import copy_pipe
from simgemm.operators.attention import Attention
from simgemm.program import Agent, Phase, Semaphore, Tile
from simgemm.program.index import Position
from simgemm.program.ops import Meaning

_THREAD_BYTES = 16
_TITLES = {"key": "K", "value": "V"}


class Feed:
    """An 8-bit cache lands in a ring of its own, from which the producer's other warps widen it."""

    def __init__(
        self,
        kernel: AttentionKernel[Any],
        phase: Phase[Attention],
        tensor: str,
        shape: tuple[int, int],
        stages: int,
        groups: int,
        gathers: bool,
    ) -> None:
        problem, arch, title = kernel.problem, kernel.arch, _TITLES[tensor]
        # A latent cache's values are loaded again, as a view of its keys.
        tensor = "key" if problem.latent else tensor
        self._shape, self._cluster, self._cost = shape, phase.cluster, kernel.cost
        self._pipe, self._vector = (
            copy_pipe(arch) if gathers else arch.pipe_for("load"),
            arch.pipe_for("vector"),
        )
        self._thread_bytes = _THREAD_BYTES if gathers else None
        self._cycles = kernel.cost("load_cycles") + (kernel.cost("page_cycles") if problem.page_size else 0)
        self.ring = phase.ring(title, tensor, "smem", shape, stages, dtype=problem.dtype)
        is_narrow = problem.kv_dtype != problem.dtype
        self._narrow = phase.ring(f"8-bit {title}", tensor, "smem", shape, stages) if is_narrow else None
        scope: Literal["block", "cluster"] = "cluster" if phase.cluster > 1 else "block"

        def for_groups(state: str, initial: int, meaning: Meaning) -> list[Semaphore]:
            return [
                Semaphore(
                    f"{title} {state} {group}", initial, meaning, scope=scope, barrier=scope == "cluster"
                )
                for group in range(groups)
            ]

        self.full, self.free = for_groups("full", 0, "data"), for_groups("free", stages, "slot")

    def writer(self, tile: Tile) -> Agent:
        return tile.agent("widener" if self._narrow else "producer")

    def fill(self, tile: Tile, use: Position, step: Position) -> None:
        producer, narrow, (keys, size) = tile.agent("producer"), self._narrow, self._shape
        n, across = (step * keys, keys), (0, size)
        producer.wait(*([narrow.free] if narrow else self.free))
        producer.spend(self._cycles)
        producer.load(
            self._pipe,
            (narrow or self.ring)[use],
            n=n,
            k=across,
            v=across,
            signal=narrow.full if narrow else self.full,
            multicast=self._cluster,
            thread_bytes=self._thread_bytes,
        )
        if narrow:
            widener, done, passes = self.writer(tile), [narrow.free, *self.full], self._cost("widen_passes")
            widener.wait(narrow.full, *self.free)
            widener.vector(
                self._vector,
                "copy",
                [narrow[use]],
                self.ring[use],
                n=n,
                k=across,
                v=across,
                signal=done,
                passes=passes,
            )
