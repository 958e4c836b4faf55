"""What a tiling of `multistage` takes, and a quick choice of one from rough costs."""

from collections.abc import Mapping
from itertools import product
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.nvidia.threaded import block
from simgemm.kernels.nvidia.threaded.block import LEAST_ASYNC_BYTES, MMA_DEPTH_BYTES, SCHEDULERS
from simgemm.kernels.shared.alignment import WIDEST_ACCESS_BYTES, access_bytes, contiguous_axis
from simgemm.kernels.shared.space import covering
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.integers import ceil_div

NAME = "multistage"
_SIDES = (16, 32, 64, 128, 256)
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_MOST_SUM_REGISTERS = 128
_MOST_WARPS = 8
# Rough figures, only for ranking.
_LEAST_STEP_CYCLES, _REDUCTION_CYCLES, _LEAST_STEPS_OF_SPLIT = 250, 5000, 4


def _by_fma(problem: Problem, arch: Arch) -> bool:
    return arch.pipes[block.warp_pipe(arch, problem.dtype)].role != "matrix"


def thread_bytes(problem: Problem, arch: Arch) -> int:
    """A library builds its kernels for 16 bytes, 4 bytes and one element.

    The FMA form turns its operands as it copies them, element by element, and so must an 8-bit kernel whose
    operands do not lie along k.
    """
    allowed, element = access_bytes(problem, "abc"), max(1, int(problem.element_bytes))
    along_k = (problem.layout_a, problem.layout_b) == ("row", "column")
    if _by_fma(problem, arch) or (element == 1 and not along_k):
        return element
    return allowed if allowed == WIDEST_ACCESS_BYTES else max(element, min(allowed, LEAST_ASYNC_BYTES))


def operand_thread_bytes(problem: Problem, arch: Arch) -> tuple[int, int]:
    """Beside an 8-bit operand that must be turned, one that lies along k is still copied in words."""
    narrowest = thread_bytes(problem, arch)
    word = min(access_bytes(problem), LEAST_ASYNC_BYTES) if problem.element_bytes == 1 else 0
    of_a, of_b = (max(narrowest, word * (contiguous_axis(problem, each) == "k")) for each in "ab")
    return of_a, of_b


def slots(problem: Problem, arch: Arch, stages: int) -> int:
    return stages if thread_bytes(problem, arch) >= LEAST_ASYNC_BYTES else 2


def block_bytes(problem: Problem, arch: Arch, values: Mapping[str, Any]) -> dict[str, int]:
    """What one block takes of a core. The registers follow those that cuBLAS's kernels were seen to have."""
    m, n, warps = values["tile_m"], values["tile_n"], values["warps"]
    sums = block.sum_registers(problem, m * n, warps)
    registers = 35 + 2.8 * sums if _by_fma(problem, arch) else 52 + 1.4 * sums
    registers = min(registers, block.most_thread_registers(arch, warps))
    ring = slots(problem, arch, values["stages"]) * (m + n) * values["tile_k"] * problem.element_bytes
    return {
        "smem": int(ring + arch.kernel_cost(NAME, "reserved_smem_bytes")),
        "registers": block.register_bytes(int(registers), warps),
    }


def fits(problem: Problem, arch: Arch, values: Mapping[str, Any]) -> bool:
    area, warps = values["tile_m"] * values["tile_n"], values["warps"]
    return (
        block.warp_tile(values["tile_m"], values["tile_n"], warps) is not None
        and block.sum_registers(problem, area, warps) <= _MOST_SUM_REGISTERS
        and values.get("split_k", problem.split_k) <= ceil_div(problem.k, values["tile_k"])
        and all(
            size <= arch.capacity_bytes(name) for name, size in block_bytes(problem, arch, values).items()
        )
    )


def completed(problem: Problem, arch: Arch, values: Mapping[str, Any]) -> dict[str, Any]:
    """With a depth, stages and warps that go with the tile, where those are missing."""
    m, n = values["tile_m"], values["tile_n"]
    depth_bytes = MMA_DEPTH_BYTES * (1 if _by_fma(problem, arch) else 2 if m * n >= 128 * 128 else 4)
    k = values.get("tile_k", int(depth_bytes / problem.element_bytes))
    counts = [count for count in (1, 2, 4, 8, 16) if block.warp_tile(m, n, count)] or [1]
    enough = (
        count
        for count in counts
        if count >= SCHEDULERS and block.sum_registers(problem, m * n, count) <= _MOST_SUM_REGISTERS
    )
    room = arch.capacity_bytes("smem") - arch.kernel_cost(NAME, "reserved_smem_bytes")
    stages = max(2, min(4, int(room // ((m + n) * k * problem.element_bytes))))
    return {"tile_k": k, "stages": slots(problem, arch, stages), "warps": next(enough, counts[-1]), **values}


def ranked(
    problem: Problem, arch: Arch, given: Mapping[str, Any], splits: bool = True
) -> list[dict[str, Any]]:
    """Tilings, the most promising first. If none fits, a plain one, of which the kernel says why not."""
    sides = [
        [given[f"tile_{axis}"]] if f"tile_{axis}" in given else covering(_SIDES, getattr(problem, axis))
        for axis in "mn"
    ]
    tiles = [completed(problem, arch, {"tile_m": m, "tile_n": n, **given}) for m, n in product(*sides)]
    fitting = [
        tile
        for tile in tiles
        if fits(problem, arch, tile) and (tile["warps"] <= _MOST_WARPS or "warps" in given)
    ]
    if splits and problem.leaves_split_open and not given.keys() & {"tile_m", "tile_n", "tile_k"}:
        fitting = [
            tile | {"split_k": count}
            for tile, count in product(fitting, _SPLITS)
            if count == 1 or count * _LEAST_STEPS_OF_SPLIT * tile["tile_k"] <= problem.k
        ]
    return sorted(fitting, key=lambda tile: _rough_cycles(problem, arch, tile)) or tiles[:1]


def _rough_cycles(problem: Problem, arch: Arch, tile: Mapping[str, Any]) -> float:
    m, n, k, splits = tile["tile_m"], tile["tile_n"], tile["tile_k"], tile.get("split_k", problem.split_k)
    blocks = ceil_div(problem.m, m) * ceil_div(problem.n, n) * problem.batch * splits
    rates = [
        level.rate_bytes_per_cycle(arch.clock_mhz)
        for level in arch.memory.values()
        if not level.shared_by_cores
    ]
    core_rate = min(
        arch.pipes[block.copy_pipe(arch)].bytes_per_cycle or 1, rates[0] / min(blocks, arch.cores)
    )
    multiply = m * n * k / arch.pipes[block.warp_pipe(arch, problem.dtype)].macs_per_cycle[problem.dtype]
    fetch = (min(m, problem.m) + min(n, problem.n)) * k * problem.element_bytes / core_rate
    steps, sums_bytes = ceil_div(problem.k, k * splits), FORMATS[problem.acc_dtype].bytes * m * n
    busy = ceil_div(blocks, arch.cores) * (
        steps * (max(multiply, fetch) + 0.2 * fetch) + sums_bytes / core_rate
    )
    reduction = (_REDUCTION_CYCLES + blocks * sums_bytes / rates[0]) * (splits > 1)
    return float(
        max(busy, steps * _LEAST_STEP_CYCLES, problem.least_bytes / rates[-1]) + 0.1 * busy + reduction
    )
