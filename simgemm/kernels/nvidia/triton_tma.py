"""A Triton matmul with descriptor loads, as Triton 3.6 compiles it for Hopper: one block for each tile."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.shared.kernel import Kernel
from simgemm.kernels.shared.orders import bands
from simgemm.kernels.shared.rough_tiles import likeliest_tiles
from simgemm.kernels.shared.space import combinations, covering
from simgemm.kernels.shared.triton_config import TritonConfig, config_source
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import Layout
from simgemm.operators.gemm import Problem
from simgemm.program import Program, Tile, TileGrid
from simgemm.program.index import Position
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div, round_up

_TRIED_TILES = 6
_WARP_THREADS = 32
_GROUP_WARPS = 4
_WGMMA_M = 64
_WGMMA_K_BYTES = 32
_MAX_BOX_ROW_BYTES = 128
_PITCH_BYTES = 16
_BARRIER_BYTES = 8
_REGISTER_BYTES = 4
_REGISTER_UNIT = 8
_MAX_THREAD_REGISTERS = 255


class Params(TritonConfig):
    serial_mma: bool = Field(
        description="Whether the assembler waits for each wgmma (its warning C7515). By default, as ptxas "
        "does: with 8 warps, `tile_n` of 128 or more and K rows of at most 128 bytes."
    )


class TritonTma(Kernel[Params]):
    """Triton's matmul with TMA descriptor loads on Hopper."""

    name = "triton-tma"
    Params = Params
    portable = False
    aliases = {"num_warps": "warps", "GROUP_SIZE_M": "group_m"}
    refusals = {"num_ctas": "the kernel has no clusters. The kernel warp-specialized has."}

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        m, n = given.get("tile_m", 128), given.get("tile_n", 128)
        k = given.get("tile_k", int(_MAX_BOX_ROW_BYTES / problem.element_bytes))
        warps = given.get("warps", 8 if m * n > 128 * 128 or m > 128 else 4)
        room = arch.capacity_bytes("smem") - arch.kernel_cost(cls.name, "reserved_smem_bytes")
        fitting = int(room // ((m + n) * k * problem.element_bytes + _BARRIER_BYTES))
        serial = warps == 8 and n >= 128 and k * problem.element_bytes <= _MAX_BOX_ROW_BYTES
        tile = {"tile_m": m, "tile_n": n, "tile_k": k}
        return tile | {"warps": warps, "stages": max(1, min(3, fitting)), "serial_mma": serial}

    @classmethod
    def trials(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> list[list[dict[str, Any]]]:
        depth = int(_MAX_BOX_ROW_BYTES / problem.element_bytes)
        tiles = likeliest_tiles(problem, arch, cls.search_space(problem, arch, given), _TRIED_TILES, depth, 4)
        rings = [(depth, 3), (depth, 6), (2 * depth, 3), (2 * depth, 4), (2 * depth, 6), (depth // 2, 4)]
        # Few slots let more blocks share an SM, which may save a wave.
        rings.append((depth, 2))
        return [
            [tile | {"stages": 4} for tile in tiles],
            [{"tile_k": k, "stages": stages} for k, stages in rings],
            [{"warps": 4}, {"warps": 8}],
        ]

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        points = combinations(
            given,
            tile_m=covering((64, 128, 256), problem.m),
            tile_n=covering((32, 64, 128, 256), problem.n),
            tile_k=covering((int(size / problem.element_bytes) for size in (64, 128, 256)), problem.k),
            stages=(2, 3, 4, 5, 6),
            warps=(4, 8),
        )
        # A second warp group needs 64 rows and a wide enough tile of its own to be of any use.
        return (
            point
            for point in points
            if "warps" in given or point["warps"] == 4 or point["tile_m"] * point["tile_n"] >= 128 * 128
        )

    def check(self) -> None:
        params, problem = self.params, self.problem
        least = {"tile_m": _WGMMA_M, "tile_n": 16, "tile_k": int(_WGMMA_K_BYTES / problem.element_bytes)}
        for name, smallest in least.items():
            size = getattr(params, name)
            if size & (size - 1) or size < smallest:
                raise SimgemmError(
                    f"{name} = {size} must be a power of two of at least {smallest} for Triton to use wgmma."
                )
        if params.warps not in (4, 8, 16):
            raise SimgemmError(f"warps = {params.warps} must be 4, 8 or 16: wgmma is issued by 4 warps.")
        for name in ("layout_a", "layout_b", "layout_c"):
            if (layout := getattr(problem, name)) not in ("row", "column"):
                raise SimgemmError(f"{name} = {layout}: TMA reads and writes only row or column.")
        if self.thread_registers > _MAX_THREAD_REGISTERS:
            raise SimgemmError(
                f"The tile does not fit registers: it needs {self.thread_registers * _REGISTER_BYTES} bytes "
                f"for each thread, and a thread has {_MAX_THREAD_REGISTERS * _REGISTER_BYTES}. "
                "Use more warps or a smaller tile."
            )
        for buffer, needed in self.block_bytes.items():
            if needed > (capacity := self.arch.capacity_bytes(buffer)):
                raise SimgemmError(
                    f"The tile does not fit {buffer}: it needs {needed} bytes, and {self.arch.name} has "
                    f"{capacity}. Use a smaller tile or fewer stages."
                )

    @property
    def thread_registers(self) -> int:
        params = self.params
        sums = params.tile_m * params.tile_n * FORMATS[self.problem.acc_dtype].bytes / _REGISTER_BYTES
        return int(sums / (_WARP_THREADS * params.warps) + self.cost("other_registers"))

    @property
    def block_bytes(self) -> dict[str, int]:
        """What one block takes of an SM's shared memory and registers."""
        params, problem = self.params, self.problem
        stage = (params.tile_m + params.tile_n) * params.tile_k * problem.element_bytes + _BARRIER_BYTES
        output = params.tile_m * params.tile_n * FORMATS[problem.out_dtype].bytes
        threads = params.warps * _WARP_THREADS
        return {
            "smem": int(max(params.stages * stage, output) + self.cost("reserved_smem_bytes")),
            "registers": round_up(self.thread_registers, _REGISTER_UNIT) * _REGISTER_BYTES * threads,
        }

    @property
    def blocks_per_core(self) -> int:
        by_buffer = (self.arch.capacity_bytes(buffer) // size for buffer, size in self.block_bytes.items())
        return max(1, min(*by_buffer, int(self.cost("max_warps")) // self.params.warps))

    def details(self) -> dict[str, Any]:
        return {
            "occupancy": {
                "blocks_per_sm": self.blocks_per_core,
                "registers_per_thread": self.thread_registers,
                "smem_bytes_per_block": self.block_bytes["smem"],
            }
        }

    def library(self) -> str:
        return "Triton"

    def objections(self) -> Iterator[str]:
        usual = self.defaults(self.problem, self.arch, self.params.model_dump())["serial_mma"]
        if self.params.serial_mma != usual:
            yield f"its assembler gives this config serial_mma = {str(usual).lower()}"

    def source(self) -> str:
        return config_source(self.params)

    def build(self, program: Program) -> None:
        _Schedule(self, program)


class _Schedule:
    def __init__(self, kernel: TritonTma, program: Program) -> None:
        problem, params, arch = kernel.problem, kernel.params, kernel.arch
        self.params, self.cost = params, kernel.cost
        self.load_pipe, self.store_pipe = arch.pipe_for("load"), arch.pipe_for("store")
        self.matrix_pipe, self.vector_pipe = arch.matrix_pipe(problem.dtype), arch.pipe_for("vector")
        for name, layout in (("a", problem.layout_a), ("b", problem.layout_b), ("d", problem.layout_c)):
            _pad_pitch(program, name, layout)
        shape = (params.tile_m, params.tile_n)
        first_wave = arch.cores * kernel.blocks_per_core
        work = TileGrid(
            (problem.m, problem.n, problem.k),
            shape,
            batch=problem.batch,
            order=bands(params.group_m),
            # A block of the first wave finds the instruction cache cold.
            columns=lambda positions, _: {"cold": positions < first_wave},
        )
        phase = program.phase("gemm", work, blocks=work.count, resident=kernel.blocks_per_core, dynamic=True)
        self.a = phase.ring("A", "a", "smem", (params.tile_m, params.tile_k), params.stages)
        self.b = phase.ring("B", "b", "smem", (params.tile_k, params.tile_n), params.stages)
        self.acc = phase.ring("acc", "d", "registers", shape, dtype=problem.acc_dtype)
        self.staging = phase.ring("D", "d", "smem", shape, reuses=[self.a, self.b])
        groups = params.warps // _GROUP_WARPS
        groups_across = ceil_div(groups, params.tile_m // _WGMMA_M)
        self.instruction = (
            _WGMMA_M,
            params.tile_n // groups_across,
            int(_WGMMA_K_BYTES / problem.element_bytes),
        )
        self.handover_cycles = arch.kernels[kernel.name].get("handover_cycles", 0)
        self.boxes = ceil_div(int(params.tile_k * problem.element_bytes), _MAX_BOX_ROW_BYTES)
        if params.serial_mma:
            # The first group is done one instruction before the last, and gets on with the step meanwhile.
            macs = params.tile_m * params.tile_n * self.instruction[2] * (groups - 1) / groups
            head_start = macs / arch.pipes[self.matrix_pipe].macs_per_cycle[problem.dtype]
            self.step_cycles = max(self.cost("serial_step_cycles") - head_start, 0)
        else:
            self.step_cycles = self.cost("step_cycles") + (groups - 1) * self.cost("extra_group_cycles")
        phase.each_tile(self.issue)

    def issue(self, tile: Tile) -> None:
        params, warps = self.params, tile.agent("warps")
        steps, ahead = ceil_div(tile.k, params.tile_k), params.stages - 1
        warps.spend(self.cost("block_start_cycles"))
        cold = tile.column("cold")
        with tile.loop(cold):
            warps.spend(params.stages * self.cost("cold_stage_setup_cycles"))
        with tile.loop(1 - cold):
            warps.spend(self.handover_cycles + params.stages * self.cost("stage_setup_cycles"))
        for step in range(ahead):
            self.load(tile, step, step < steps)
        self.step(tile, 0, True, ahead < steps)
        with tile.loop(steps - ahead - 1) as counter:
            self.step(tile, counter + 1, False, True)
        loading = max(1, steps - ahead)
        with tile.loop(steps - loading) as counter:
            self.step(tile, counter + loading, False, False)
        m, n = (0, params.tile_m), (0, params.tile_n)
        warps.drain(self.matrix_pipe)
        warps.spend(self.cost("epilogue_cycles"))
        warps.vector(self.vector_pipe, "copy", [self.acc[0]], self.staging[0], m=m, n=n)
        warps.drain(self.vector_pipe)
        warps.store(self.store_pipe, self.staging[0], m=m, n=n)

    def step(self, tile: Tile, step: Position, is_first: bool, loads: bool) -> None:
        params, warps = self.params, tile.agent("warps")
        if params.stages == 1:
            self.load(tile, step, loads)
        warps.wait(self.b.full)
        warps.spend(self.step_cycles)
        warps.mma(
            self.matrix_pipe,
            self.a[step],
            self.b[step],
            self.acc[0],
            m=(0, params.tile_m),
            n=(0, params.tile_n),
            k=(step * params.tile_k, params.tile_k),
            start="zero" if is_first else "keep",
            instruction=self.instruction,
        )
        warps.drain(self.matrix_pipe, 0 if params.serial_mma or params.stages == 1 else 1)
        if params.stages > 1:
            self.load(tile, step + params.stages - 1, loads)

    def load(self, tile: Tile, step: Position, exists: bool) -> None:
        """A load past the end of k is predicated off, but its instructions still run."""
        params, warps = self.params, tile.agent("warps")
        warps.spend(self.cost("load_cycles") + 2 * self.boxes * self.cost("box_cycles"))
        if exists:
            k = (step * params.tile_k, params.tile_k)
            if params.stages == 1:
                # Without pipelining, each load gets a barrier of its own and is waited for at once.
                warps.load(self.load_pipe, self.a[step], m=(0, params.tile_m), k=k, signal=[self.a.full])
                warps.wait(self.a.full)
                warps.spend(self.cost("load_cycles"))
            else:
                warps.load(self.load_pipe, self.a[step], m=(0, params.tile_m), k=k)
            # One barrier counts the bytes of both, and the pipe ends its ops in order.
            warps.load(self.load_pipe, self.b[step], n=(0, params.tile_n), k=k, signal=[self.b.full])


def _pad_pitch(program: Program, name: str, layout: str) -> None:
    """TMA needs a pitch of whole 16 bytes, so a matrix with any other is taken to be allocated with one."""
    tensor = program.tensors[name]
    pitch = round_up(tensor.shape[layout == "row"], int(_PITCH_BYTES / tensor.format.bytes))
    stride = (pitch, 1) if layout == "row" else (1, pitch)
    program.tensor(name, tensor.axes, tensor.format.name, Layout(tensor.shape, stride))
