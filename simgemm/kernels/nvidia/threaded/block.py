"""A thread block: the units that it uses, how its warps cover its tile, and how many share a core."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from simgemm.arch import Arch
from simgemm.kernels.shared.alignment import WIDEST_ACCESS_BYTES
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import round_up

WARP_THREADS = 32
SCHEDULERS = 4
REGISTER_BYTES = 4
SMEM_WIDTH_BYTES = 128
MAX_THREAD_REGISTERS = 255
MMA_ROWS, MMA_COLUMNS, MMA_DEPTH_BYTES = 16, 8, 32
LEAST_ASYNC_BYTES = 4
"""`cp.async` copies no less. A narrower copy goes through the registers."""

_REGISTER_UNIT = 8
_MAX_BLOCKS = 32


def copy_pipe(arch: Arch) -> str:
    """A chip with a DMA engine has a pipe `lsu` beside it, for the threads' own loads."""
    return "lsu" if "lsu" in arch.pipes else arch.pipe_for("load")


def warp_pipe(arch: Arch, dtype: str) -> str:
    """A chip with wgmma has a pipe `mma_sync` beside it, for a single warp's instructions."""
    own = arch.pipes.get("mma_sync")
    return "mma_sync" if own and dtype in own.macs_per_cycle else arch.matrix_pipe(dtype)


def warp_tile(tile_m: int, tile_n: int, warps: int) -> tuple[int, int] | None:
    """The squarest equal parts that are whole instructions, if there are any."""
    parts = [
        (tile_m // down, tile_n * down // warps)
        for down in range(1, warps + 1)
        if not (warps % down or tile_m % (down * MMA_ROWS) or tile_n % (warps // down * MMA_COLUMNS))
    ]
    return min(parts, key=sum, default=None)


class Product(NamedTuple):
    """One K tile's product."""

    pipe: str
    instruction: tuple[int, int, int]
    pipe_cycles: float | None
    """Its time on the pipe, where the pipe's own rates do not tell it."""
    warp_cycles: float
    """How long it takes a block that has the core to itself."""


def accesses(
    problem: Problem, tile: tuple[int, int, int], thread_bytes: tuple[int, int]
) -> tuple[float, float]:
    """The copies of all threads in one step, of A and of B."""
    row_bytes = tile[2] * problem.element_bytes
    return tile[0] * row_bytes / thread_bytes[0], tile[1] * row_bytes / thread_bytes[1]


def product_by_warps(
    arch: Arch,
    problem: Problem,
    tile: tuple[int, int, int],
    warps: int,
    thread_bytes: tuple[int, int],
    cost: Callable[[str], float],
) -> Product:
    """Each warp reads its operands into registers, and multiplies them with mma.sync or plain FMAs."""
    name = warp_pipe(arch, problem.dtype)
    pipe, (m, n, k) = arch.pipes[name], tile
    rows, columns = warp_tile(m, n, warps) or (MMA_ROWS, MMA_COLUMNS)
    cycles = rows * columns * k * warps / pipe.macs_per_cycle[problem.dtype]
    # A warp has only one scheduler's part of the unit.
    alone, copies = cycles * max(SCHEDULERS / warps, 1), sum(accesses(problem, tile, thread_bytes))
    if pipe.role != "matrix":
        # An FMA fills an issue slot, so whatever else the warps issue for an element holds up every block.
        cycles += copies / WARP_THREADS * cost("fma_copy_slots") / SCHEDULERS
        return Product(name, (rows, columns, 1), cycles, alone)
    instruction = (rows, columns, int(MMA_DEPTH_BYTES / problem.element_bytes))
    if min(thread_bytes) == WIDEST_ACCESS_BYTES:
        return Product(name, instruction, None, alone)
    # Narrow copies and the reads of fragments take turns at shared memory.
    feeding = warps * (rows + columns) * k * problem.element_bytes / SMEM_WIDTH_BYTES
    feeding += copies * arch.pipes[copy_pipe(arch)].cycles_per_access
    return Product(name, instruction, max(cycles, feeding), alone)


def sum_registers(problem: Problem, elements: int, warps: int) -> int:
    return int(elements * FORMATS[problem.acc_dtype].bytes) // (REGISTER_BYTES * WARP_THREADS * warps)


def most_thread_registers(arch: Arch, warps: int) -> int:
    units = arch.capacity_bytes("registers") // register_bytes(_REGISTER_UNIT, warps)
    return max(1, min(MAX_THREAD_REGISTERS, units * _REGISTER_UNIT))


def register_bytes(thread_registers: int, warps: int) -> int:
    return round_up(thread_registers, _REGISTER_UNIT) * REGISTER_BYTES * WARP_THREADS * warps


def blocks_per_core(arch: Arch, block_bytes: Mapping[str, int], warps: int, max_warps: float) -> int:
    by_buffer = (arch.capacity_bytes(buffer) // size for buffer, size in block_bytes.items())
    return max(1, min(*by_buffer, int(max_warps) // warps, _MAX_BLOCKS))


def check_fit(arch: Arch, block_bytes: Mapping[str, int], least_thread_registers: int) -> None:
    if least_thread_registers > MAX_THREAD_REGISTERS:
        raise SimgemmError(
            f"The tile does not fit registers: it needs {least_thread_registers * REGISTER_BYTES} bytes for "
            f"each thread, and a thread has {MAX_THREAD_REGISTERS * REGISTER_BYTES}. "
            "Use more warps or a smaller tile."
        )
    for buffer, needed in block_bytes.items():
        if needed > (capacity := arch.capacity_bytes(buffer)):
            raise SimgemmError(
                f"The tile does not fit {buffer}: it needs {needed} bytes, and {arch.name} has {capacity}. "
                "Use a smaller tile or fewer stages."
            )
