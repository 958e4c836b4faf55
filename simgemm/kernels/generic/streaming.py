"""A pass over memory on any chip: load, apply one function, store."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.generic.plain.passes import PASSES
from simgemm.kernels.shared.choices import MAX_STAGES
from simgemm.kernels.shared.kernel import Kernel
from simgemm.numerics.formats import FORMATS
from simgemm.operators.elementwise import Elementwise
from simgemm.operators.values import Size, Values
from simgemm.program import Program, Tile, TileGrid
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div, pieces

_TILE_ELEMENTS, _LEAST_TILE_ELEMENTS = 8192, 512
_STAGES = 4
_REDUCING_THREADS, _WARP_THREADS = 512, 32


class Params(Values):
    tile_m: Size = Field(description="Rows in a tile. A core's vector units share them.")
    tile_n: Size = Field(description="Columns in a tile: all of them, for a function of whole rows.")
    stages: Size = Field(le=MAX_STAGES, description="Slots for each tensor.")
    access: Literal["packed", "strided", "converting", "joining", "appending", "reducing"] = Field(
        "packed",
        description="How threads find their elements. All but `packed` are PyTorch's slower loops, and "
        "cost what the arch's `[kernels.streaming]` says.",
    )


class _Unit(NamedTuple):
    load: str
    vector: str
    store: str
    buffer: str


class Streaming(Kernel[Params, Elementwise]):
    """One elementwise function over a matrix, on the vector units of any chip."""

    name = "streaming"
    ops = ("elementwise",)
    Params = Params

    @classmethod
    def defaults(cls, problem: Elementwise, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        units = _units(arch)
        slots = [FORMATS[each.dtype].bytes for each in problem.operands()]
        room = arch.capacity_bytes(units[0].buffer) / (sum(slots) + _keeps_sum(problem) * slots[0])
        share = problem.batch * problem.m * problem.n // (arch.cores * len(units) * _STAGES)
        elements = int(min(max(share, _LEAST_TILE_ELEMENTS), _TILE_ELEMENTS, room / _STAGES))
        columns = given.get("tile_n") or (problem.n if problem.form.whole_rows else min(problem.n, elements))
        rows = max(1, elements // columns)
        stages = max(1, min(_STAGES, int(room // (rows * columns))))
        return {"tile_m": min(rows * len(units), problem.m), "tile_n": columns, "stages": stages}

    def check(self) -> None:
        problem = self.problem
        if problem.form.whole_rows and self.params.tile_n < problem.n:
            raise SimgemmError(f"{problem.function} needs whole rows, so tile_n must be n = {problem.n}.")

    def build(self, program: Program[Elementwise]) -> None:
        problem, params, units = self.problem, self.params, _units(self.arch)
        function, rows = PASSES[problem.function], ceil_div(params.tile_m, len(units))
        passes = function.passes + self._cost(f"{params.access}_passes")
        program.start_cycles += self._start_cycles()
        written = ["output"]
        if _keeps_sum(problem):
            written.append(program.tensor("sum", "mn", problem.dtype).name)
        grid = TileGrid((problem.m, problem.n, 1), (params.tile_m, params.tile_n), batch=problem.batch)
        phase = program.phase("pass", grid)
        shapes = {name: each.extent((rows, params.tile_n, 1, 1)) for name, each in program.tensors.items()}
        rings = [
            {
                name: phase.ring(f"{name}{at or ''}", name, unit.buffer, shapes[name], params.stages)
                for name in (*program.inputs, *written)
            }
            for at, unit in enumerate(units)
        ]

        def issue(tile: Tile) -> None:
            for unit, own, m in zip(units, rings, pieces(tile.m, rows), strict=False):
                agent, inputs = tile.agent(unit.vector), [own[name] for name in program.inputs]
                for ring in inputs:
                    agent.load(unit.load, ring[0], m=m, wait=[ring.free], signal=[ring.full])
                reads, ready = [ring[0] for ring in inputs], [ring.full for ring in inputs]
                if kept := own.get("sum"):
                    waits, ready = [*ready, kept.free], []
                    agent.vector(unit.vector, "add", reads[:2], kept[0], m=m, wait=waits, signal=[kept.full])
                out = own["output"]
                waits, done = [*ready, out.free], [out.full, *(ring.free for ring in inputs)]
                agent.vector(
                    unit.vector, function, reads, out[0], m=m, wait=waits, signal=done, passes=passes
                )
                for ring in map(own.__getitem__, written):
                    agent.store(unit.store, ring[0], m=m, wait=[ring.full], signal=[ring.free])

        phase.each_tile(issue)

    def _cost(self, key: str) -> float:
        return self.arch.kernels.get(self.name, {}).get(key, 0)

    def _start_cycles(self) -> float:
        """One thread's chain of dependent loads, which no other work hides."""
        if self.params.access != "reducing":
            return self._cost(f"{self.params.access}_start_cycles")
        threads = max(_WARP_THREADS, _REDUCING_THREADS >> (self.problem.m.bit_length() - 1))
        return self.problem.n / threads * self._cost("reducing_step_cycles")


def _keeps_sum(problem: Elementwise) -> bool:
    """The sum is the next layer's residual, so it is written out too."""
    return problem.function == "add_rms_norm"


def _units(arch: Arch) -> list[_Unit]:
    """Each vector pipe, between the load and store pipes nearest to it in the arch."""
    names = list(arch.pipes)
    vectors = [name for name, pipe in arch.pipes.items() if pipe.role == "vector" and pipe.elements_per_cycle]
    unified = [name for name in arch.buffers if name.startswith("ub")]
    buffers = unified or [max(arch.buffers, key=arch.capacity_bytes)]
    units = []
    for vector, buffer in zip(vectors or [arch.pipe_for("vector")], buffers, strict=False):
        at = names.index(vector)
        load = next((name for name in names[at::-1] if arch.pipes[name].role == "load"), None)
        store = next((name for name in names[at:] if arch.pipes[name].role == "store"), None)
        units.append(_Unit(load or arch.pipe_for("load"), vector, store or arch.pipe_for("store"), buffer))
    return units
