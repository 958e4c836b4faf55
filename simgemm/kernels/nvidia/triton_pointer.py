"""A Triton matmul with plain masked loads, as Triton 3.6 compiles it: one block for each tile and split."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.nvidia.threaded import block
from simgemm.kernels.nvidia.threaded.block import MMA_DEPTH_BYTES, SMEM_WIDTH_BYTES, WARP_THREADS
from simgemm.kernels.nvidia.threaded.schedule import Plan, Schedule, add_zeroing, adds_plainly
from simgemm.kernels.shared.alignment import WIDEST_ACCESS_BYTES, check_plain_layouts, contiguous_axis
from simgemm.kernels.shared.kernel import Kernel
from simgemm.kernels.shared.orders import bands
from simgemm.kernels.shared.space import combinations, covering
from simgemm.kernels.shared.split_k import k_parts
from simgemm.kernels.shared.triton_config import TritonConfig, config_source
from simgemm.operators.gemm import SCALE_GROUPS, Problem
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_GROUP_WARPS = 4
_WGMMA_ROWS = 64
_LEAST_SIDE = 16
_HINTED_MULTIPLE = 16
"""Triton compiles wide accesses only for a size or a stride that is a multiple of this."""


class TritonPointer(Kernel[TritonConfig]):
    """Triton's usual matmul, with masked loads through pointers."""

    name = "triton-pointer"
    Params = TritonConfig
    portable = False
    features = frozenset(
        {"alpha", "beta", "has_bias", "activation", "split_k", "output_scales", "dequantize", *SCALE_GROUPS}
    )
    aliases = {"num_warps": "warps", "GROUP_SIZE_M": "group_m"}
    refusals = {"num_ctas": "the kernel has no clusters. The kernel warp-specialized has."}

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        largest = 64 if problem.scale_group_k or problem.element_bytes > 4 else 128
        m = given.get("tile_m", covering((16, 32, 64, largest), problem.m)[-1])
        n = given.get("tile_n", 128 if m >= _WGMMA_ROWS else 64)
        k = given.get("tile_k", min(int(128 / problem.element_bytes), problem.scale_group_k or 128))
        room = arch.capacity_bytes("smem") - arch.kernel_cost(cls.name, "reserved_smem_bytes")
        stages = max(1, min(3, int(room // ((m + n) * k * problem.element_bytes))))
        warps = 8 if m * n > largest * 128 else 4
        return {"tile_m": m, "tile_n": n, "tile_k": k, "stages": stages, "warps": warps}

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        tiles = combinations(
            given,
            tile_m=covering((16, 32, 64, 128, 256), problem.m)[-3:],
            tile_n=covering((32, 64, 128, 256), problem.n),
            tile_k=covering((int(size / problem.element_bytes) for size in (64, 128, 256)), problem.k),
        )
        for tile in tiles:
            area = tile["tile_m"] * tile["tile_n"]
            warps = (2, 4) if area <= 32 * 64 else (4,) if area < 128 * 128 else (4, 8)
            yield from (tile | rest for rest in combinations(given, stages=(3, 4, 5), warps=warps))

    def check(self) -> None:
        params, problem = self.params, self.problem
        check_plain_layouts(problem, self.name)
        least_k = max(_LEAST_SIDE, int(MMA_DEPTH_BYTES / problem.element_bytes))
        for name, least in {"tile_m": _LEAST_SIDE, "tile_n": _LEAST_SIDE, "tile_k": least_k}.items():
            if (size := getattr(params, name)) & (size - 1) or size < least:
                raise SimgemmError(f"{name} = {size} must be a power of two of at least {least} for tl.dot.")
        if params.warps not in (1, 2, 4, 8, 16):
            raise SimgemmError(f"warps = {params.warps} must be 1, 2, 4, 8 or 16.")
        self._check_scales()
        if problem.split_k > 1:
            _check_atomics(problem)
        block.check_fit(self.arch, self.block_bytes, self._sum_registers + int(self.cost("other_registers")))

    def _check_scales(self) -> None:
        problem, params = self.problem, self.params
        if not problem.scale_group_k:
            return
        if problem.acc_dtype != "f32":
            raise SimgemmError(f"Scales along k need sums in f32, not {problem.acc_dtype}.")
        if problem.scale_group_k % params.tile_k:
            raise SimgemmError(
                f"scale_group_k = {problem.scale_group_k} must be a multiple of tile_k = {params.tile_k}."
            )
        for axis in "mn":
            group, side = getattr(problem, f"scale_group_{axis}") or 1, getattr(params, f"tile_{axis}")
            if side % group and group % side:
                raise SimgemmError(
                    f"Of scale_group_{axis} = {group} and tile_{axis} = {side}, one must divide the other."
                )

    @cached_property
    def uses_wgmma(self) -> bool:
        params, arch, dtype = self.params, self.arch, self.problem.dtype
        has_wgmma = block.warp_pipe(arch, dtype) != arch.matrix_pipe(dtype)
        return has_wgmma and params.tile_m >= _WGMMA_ROWS and params.warps >= _GROUP_WARPS

    @cached_property
    def thread_bytes(self) -> tuple[int, int]:
        """wgmma reads 8- and 32-bit operands only along k, so threads turn any other element by element."""
        problem, sizes = self.problem, []
        for operand in "ab":
            is_hinted = getattr(problem, contiguous_axis(problem, operand)) % _HINTED_MULTIPLE == 0
            is_wide = is_hinted and not self._turns(operand)
            sizes.append(WIDEST_ACCESS_BYTES if is_wide else max(1, int(problem.element_bytes)))
        return sizes[0], sizes[1]

    def _turns(self, operand: str) -> bool:
        problem = self.problem
        return self.uses_wgmma and problem.element_bytes != 2 and contiguous_axis(problem, operand) != "k"

    @property
    def ahead(self) -> int:
        """Only asynchronous copies are issued ahead."""
        return self.params.stages - 1 if min(self.thread_bytes) >= block.LEAST_ASYNC_BYTES else 0

    @property
    def slots(self) -> int:
        """mma.sync reads registers, so a stage is free again as soon as it has been read."""
        return max(1, self.ahead + self.uses_wgmma)

    @property
    def _overlaps_steps(self) -> bool:
        """Whether a step's wgmmas run on into the next. The assembler serialises some (its warning C7515)."""
        problem, params = self.problem, self.params
        is_serialised = (
            params.warps >= 2 * _GROUP_WARPS and params.tile_n >= 256 and problem.layout_b == "column"
        )
        waits = is_serialised or problem.acc_dtype == "int32" or problem.scale_group_k
        return self.uses_wgmma and self.ahead > 0 and not waits

    @cached_property
    def _copies(self) -> dict[str, float]:
        """A thread's copies of each operand in a step."""
        params = self.params
        counts = block.accesses(
            self.problem, (params.tile_m, params.tile_n, params.tile_k), self.thread_bytes
        )
        return {name: count / (params.warps * WARP_THREADS) for name, count in zip("ab", counts, strict=True)}

    @property
    def thread_copies(self) -> float:
        return sum(self._copies.values())

    @property
    def _stage_bytes(self) -> float:
        return (self.params.tile_m + self.params.tile_n) * self.params.tile_k * self.problem.element_bytes

    @property
    def _copy_cycles(self) -> float:
        """The warps' time to issue a step's copies, which they hand over at shared memory's width.

        Along k, each copy has the mask of its own row. There are too few predicate registers to keep those,
        so the assembler works each out anew, in a chain that the copy waits for.
        """
        problem, cost = self.problem, self.cost
        if min(self.thread_bytes) < WIDEST_ACCESS_BYTES:
            return self.thread_copies * cost("narrow_copy_cycles")
        is_long = self.params.tile_k * problem.element_bytes > SMEM_WIDTH_BYTES
        masks = sum(self._copies[each] for each in "ab" if contiguous_axis(problem, each) == "k")
        masking = masks * cost("long_row_mask_cycles" if is_long else "mask_cycles")
        spilling = max(self._wanted_registers - block.MAX_THREAD_REGISTERS, 0) * cost("spill_cycles")
        if self.uses_wgmma:
            return masking + spilling + self._stage_bytes / SMEM_WIDTH_BYTES
        # Here it puts part of that between the mmas, whose time holds the copies' writes too.
        return masking * cost("sync_mask_share") + spilling

    def _product_by_warps(self) -> block.Product:
        params, problem, arch = self.params, self.problem, self.arch
        tile = (params.tile_m, params.tile_n, params.tile_k)
        product = block.product_by_warps(arch, problem, tile, params.warps, self.thread_bytes, self.cost)
        if problem.element_bytes > 1 or problem.acc_dtype == "int32":
            return product
        # Each warp widens its own fragments of 8-bit floats.
        widening = (
            params.warps * sum(product.instruction[:2]) * params.tile_k / self.cost("widened_per_cycle")
        )
        return product._replace(pipe_cycles=(product.pipe_cycles or product.warp_cycles) + widening)

    def _product_by_groups(self) -> block.Product:
        params, problem = self.params, self.problem
        name, (m, n, k) = self.arch.matrix_pipe(problem.dtype), (params.tile_m, params.tile_n, params.tile_k)
        columns = max(n // ceil_div(params.warps // _GROUP_WARPS, m // _WGMMA_ROWS), 8)
        instruction = (_WGMMA_ROWS, columns, int(MMA_DEPTH_BYTES / problem.element_bytes))
        if not self._overlaps_steps:
            return block.Product(name, instruction, None, 0)
        # The copies that land meanwhile take their turns at shared memory with wgmma's reads.
        read_bytes = m * n * (1 / _WGMMA_ROWS + 1 / columns) * k * problem.element_bytes
        feeding = read_bytes / SMEM_WIDTH_BYTES + self._stage_bytes / self.cost("fill_bytes_per_cycle")
        multiplying = m * n * k / self.arch.pipes[name].macs_per_cycle[problem.dtype]
        return block.Product(name, instruction, max(multiplying, feeding), 0)

    @property
    def _sum_registers(self) -> int:
        params, problem = self.params, self.problem
        sums = block.sum_registers(problem, params.tile_m * params.tile_n, params.warps)
        return sums * (1 + bool(problem.scale_group_k))

    @cached_property
    def _wanted_registers(self) -> int:
        cost = self.cost
        wanted = self._sum_registers + cost("other_registers") + cost("copy_registers") * self.thread_copies
        if self.problem.scale_group_k:
            wanted += cost("scale_registers")
        if not self.uses_wgmma:
            wanted += cost("fragment_registers")
        return int(wanted)

    @property
    def thread_registers(self) -> int:
        """The assembler takes some more for a B that lies along n, and makes do with the most there are."""
        params, lies_along_n = self.params, contiguous_axis(self.problem, "b") == "n"
        wanted = self._wanted_registers + (params.tile_n // 8 if self.uses_wgmma and lies_along_n else 0)
        return min(wanted, block.most_thread_registers(self.arch, params.warps))

    @cached_property
    def block_bytes(self) -> dict[str, int]:
        params, ring = self.params, self.slots * self._stage_bytes
        return {
            "smem": int(ring + self.cost("reserved_smem_bytes")),
            "registers": block.register_bytes(self.thread_registers, params.warps),
        }

    @property
    def blocks_per_core(self) -> int:
        return block.blocks_per_core(self.arch, self.block_bytes, self.params.warps, self.cost("max_warps"))

    def details(self) -> dict[str, Any]:
        return {
            "occupancy": {
                "blocks_per_sm": self.blocks_per_core,
                "registers_per_thread": self.thread_registers,
                "smem_bytes_per_block": self.block_bytes["smem"],
            }
        }

    def caveats(self) -> list[str]:
        is_narrow = min(self.thread_bytes) < WIDEST_ACCESS_BYTES
        may_spill = self.thread_registers >= block.MAX_THREAD_REGISTERS and not is_narrow
        notes = ["loads of one element at a time are timed roughly"] * is_narrow
        return notes + ["it may spill registers, which is timed roughly and can triple the time"] * may_spill

    def library(self) -> str:
        return "Triton"

    def source(self) -> str:
        return config_source(self.params, self.problem.split_k)

    def build(self, program: Program) -> None:
        problem, params, cost = self.problem, self.params, self.cost
        m, n, k = params.tile_m, params.tile_n, params.tile_k
        if problem.split_k > 1:
            add_zeroing(program)
        plan = Plan(
            tile=(m, n, k),
            order=bands(params.group_m),
            k_parts=k_parts(program, k),
            short_step_first=False,
            adds_in_place=problem.split_k > 1,
            resident=self.blocks_per_core,
            slots=self.slots,
            ahead=self.ahead,
            copies="after the previous" if self._overlaps_steps else "after",
            thread_bytes=self.thread_bytes,
            product=self._product_by_groups() if self.uses_wgmma else self._product_by_warps(),
            start_cycles=cost("block_start_cycles"),
            step_cycles=cost("step_cycles") + cost("scale_cycles") * bool(problem.scale_group_k),
            copy_cycles=self._copy_cycles,
            epilogue_cycles=cost("epilogue_cycles") + cost("atomic_cycles") * (problem.split_k > 1),
            epilogue_passes=cost("convert_passes"),
        )
        Schedule(program, plan)


def _check_atomics(problem: Problem) -> None:
    if not adds_plainly(problem):
        raise SimgemmError(
            f"split_k = {problem.split_k}: the splits add to D atomically, so there can be no alpha, beta, "
            "bias or activation, and D must have at least 16 bits."
        )
