"""The epilogue of a kernel that sums in registers: scales, alpha, beta, bias, activation, stores."""

from typing import NamedTuple

from simgemm.kernels.shared.dequantizing import Dequantizer
from simgemm.kernels.shared.split_k import output_of_splits
from simgemm.numerics.activations import ACTIVATIONS
from simgemm.numerics.formats import FORMATS
from simgemm.program import Agent, Phase, Ring, Semaphore, Slot
from simgemm.support.integers import pieces

_FEWEST_STRIPS_OF_C = 4
_PIECES = 16


class Strip(NamedTuple):
    """Part of an accumulator, as (start, length) along m and n."""

    m: tuple[int, int]
    n: tuple[int, int]


class RegisterEpilogue:
    """Turns one accumulator into its part of D, in strips that keep D's contiguous runs whole."""

    def __init__(
        self,
        phase: Phase,
        acc: Ring,
        corner: tuple[int, int] = (0, 0),
        *,
        passes: float,
        spare_register_bytes: int,
        staging_bytes: int = 0,
        tile: tuple[int, int] | None = None,
    ) -> None:
        """`corner` is where the accumulator lies in the `tile`. With `staging_bytes` of shared memory, the
        agent is free as soon as what remains of D fits there. `passes` is the cost of converting."""
        program = phase.program
        self._acc, self._corner = acc, corner
        pipe_for = program.arch.pipe_for
        self._load, self._vector, self._store = pipe_for("load"), pipe_for("vector"), pipe_for("store")
        self._target = program.tensors.get("partial") or output_of_splits(program)
        is_final = self._target.name == "d"
        self._function = "epilogue" if is_final else "copy"
        self._floats, self._dequantizer = acc, None
        if is_final and acc.format.is_integer and program.problem.dequantizes:
            name = f"{acc.name} as floats"
            self._floats = phase.ring(name, "d", acc.buffer, acc.shape, acc.slots, dtype="f32", reuses=[acc])
        if is_final and (self._floats is not acc or program.problem.scales_output):
            self._dequantizer = Dequantizer(phase, acc.name, acc.buffer, tile or acc.shape)
        self._by_rows = not is_final or program.problem.layout_c == "row"
        lines, length = acc.shape if self._by_rows else acc.shape[::-1]

        staged = min(lines, int(staging_bytes / (length * self._target.format.bytes)))
        height = lines
        self._c = self._bias = self._staging = None
        if is_final and "c" in program.tensors:
            line_bytes = length * FORMATS[program.problem.c_dtype].bytes
            height = max(1, min(lines // _FEWEST_STRIPS_OF_C, int(spare_register_bytes / 2 / line_bytes)))
            staged = min(staged, height)
            self._c = phase.ring(f"C for {acc.name}", "c", acc.buffer, self._shape(height), 2)
        if is_final and "bias" in program.tensors:
            self._bias = phase.ring(f"bias for {acc.name}", "bias", acc.buffer, (1, acc.shape[1]))
        self._strips = [self._strip(span) for span in pieces(lines - staged, height)]
        if staged:
            self._strips.append(self._strip((lines - staged, staged)))
            self._staging = phase.ring(
                f"staging for {acc.name}", self._target.name, "smem", self._shape(staged)
            )
        self._passes = passes + (self._c is not None) + (self._bias is not None)
        self._passes += is_final * ACTIVATIONS[program.problem.activation].passes
        self._converting = Semaphore("converting", 0, "data", _PIECES)
        # One piece: the signal comes when the store has read its source, not when memory has the data.
        self._stored = Semaphore("accumulator stored", 0, "slot", 1)

    def issue(self, agent: Agent) -> None:
        """When the agent is past this, the accumulator may be used again."""
        if self._dequantizer:
            self._dequantizer.fetch(agent)
        if self._bias:
            whole = Strip((0, self._acc.shape[0]), (0, self._acc.shape[1]))
            self._fetch(agent, self._bias[0], whole)
        if self._c:
            for number, strip in enumerate(self._strips[:2]):
                self._fetch(agent, self._c[number], strip)
        if self._dequantizer:
            m, n = self._in_tile(Strip((0, self._acc.shape[0]), (0, self._acc.shape[1])))
            self._dequantizer.issue(agent, self._acc[0], self._floats[0], m, n)
        if self._bias:
            agent.wait(self._bias.full)
        for number in range(len(self._strips)):
            self._finish(agent, number)
        agent.drain(self._vector)
        agent.wait(*[self._stored] * (len(self._strips) - bool(self._staging)))

    def _finish(self, agent: Agent, number: int) -> None:
        strip = self._strips[number]
        m, n = self._in_tile(strip)
        result = self._floats[0].at(strip.m[0], strip.n[0])
        reads, stored = [result], self._stored
        if self._c:
            agent.wait(self._c.full)
            reads.append(self._c[number])
        if self._bias:
            reads.append(self._bias[0].at(0, strip.n[0]))
        if self._staging and number == len(self._strips) - 1:
            agent.wait(self._staging.free)
            result, stored = self._staging[0], self._staging.free
        agent.vector(
            self._vector,
            self._function,
            reads,
            result,
            m=m,
            n=n,
            signal=[self._converting],
            passes=self._passes,
        )
        agent.store(
            self._store, result, m=m, n=n, target=self._target, wait=[self._converting], signal=[stored]
        )
        if self._c and number + 2 < len(self._strips):
            agent.drain(self._vector)
            self._fetch(agent, self._c[number + 2], self._strips[number + 2])

    def _fetch(self, agent: Agent, slot: Slot, strip: Strip) -> None:
        m, n = self._in_tile(strip)
        agent.load(self._load, slot, m=m, n=n, signal=[slot.ring.full])

    def _in_tile(self, strip: Strip) -> Strip:
        return Strip((self._corner[0] + strip.m[0], strip.m[1]), (self._corner[1] + strip.n[0], strip.n[1]))

    def _strip(self, span: tuple[int, int]) -> Strip:
        rows, columns = self._acc.shape
        return Strip(span, (0, columns)) if self._by_rows else Strip((0, rows), span)

    def _shape(self, lines: int) -> tuple[int, int]:
        strip = self._strip((0, lines))
        return strip.m[1], strip.n[1]
