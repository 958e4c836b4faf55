"""A producer that fills a ring of stages, and consumer groups that multiply from it: MUTLASS's
`KernelTmeWarpSpecialized` on MP31, and the kernels of CUTLASS and cuBLAS on Hopper."""

from collections.abc import Iterator, Mapping
from itertools import islice
from math import lcm
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.mthreads.mp31.source import mutlass_objections, mutlass_source
from simgemm.kernels.nvidia.cutlass.rules import Build
from simgemm.kernels.nvidia.cutlass.source import cutlass_source
from simgemm.kernels.nvidia.cutlass.space import cutlass_space
from simgemm.kernels.nvidia.specialized import tiling
from simgemm.kernels.nvidia.specialized.as_cublas import cublas_values, kernel_for
from simgemm.kernels.nvidia.specialized.chip import MIN_DEPTH_BYTES, Chip, Share
from simgemm.kernels.nvidia.specialized.groups import library_tiling
from simgemm.kernels.nvidia.specialized.params import NAME, SpecializedParams
from simgemm.kernels.nvidia.specialized.ranking import ranked_tilings
from simgemm.kernels.nvidia.specialized.schedule import Schedule
from simgemm.kernels.nvidia.specialized.weights import machete_tiling
from simgemm.kernels.nvidia.threaded.block import copy_pipe
from simgemm.kernels.shared.alignment import check_alignment, check_plain_layouts
from simgemm.kernels.shared.dequantizing import check_groups_of_scales, holds_groups_of_scales
from simgemm.kernels.shared.kernel import Kernel
from simgemm.kernels.shared.mutlass_names import ALIASES, REFUSALS, beyond_printed_code
from simgemm.kernels.shared.space import combinations
from simgemm.kernels.shared.split_k import Threads, add_reduction
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import round_up

_TRIED_TILINGS, _SEARCHED_TILINGS, _VARIED_TILINGS = 8, 28, 3


class WarpSpecialized(Kernel[SpecializedParams]):
    """Persistent producer and consumer groups: MUTLASS on MP31; CUTLASS and cuBLAS on Hopper."""

    name = NAME
    ops = ("gemm", "grouped")
    Params = SpecializedParams
    portable = False
    features = frozenset(
        {
            "alpha",
            "beta",
            "has_bias",
            "activation",
            "narrow_b",
            "strides",
            "output_scales",
            "dequantize",
            "split_k",
            "promote_k",
            "scale_group_m",
            "scale_group_n",
            "scale_group_k",
        }
    )
    aliases = {
        **ALIASES,
        **{f"ScaleGranularity{axis.upper()}": f"scale_group_{axis}" for axis in "mnk"},
        "KernelSchedule": "schedule",
        "EpilogueSchedule": "epilogue",
        "raster": "raster_order",
        "swizzle_size": "swizzle",
        "max_swizzle_size": "swizzle",
    }
    refusals = {
        **REFUSALS,
        "ClusterShape": "give cluster_m and cluster_n.",
        "PersistentScheduler": "it is the default; persistent = false turns it off.",
        **{
            f"Alignment{operand}": "the DMA engine's alignment holds whatever the kernel declares."
            for operand in "ABCD"
        },
    }

    @classmethod
    def library_choice(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> str:
        return kernel_for(problem, arch, given)

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        _check_problem(problem, arch)
        chip = Chip(problem, arch)
        values = tiling.conventions(chip, given)
        if not given.keys() & {"tile_m", "tile_n"}:
            values |= _library_tiling(chip, values, given) or cublas_values(chip, values, given)
        if "tile_m" not in values or "tile_n" not in values:
            # If nothing is legal, `check` says why of a plain tile.
            plain = {f"tile_{axis}": given.get(f"tile_{axis}", _plain_side(problem, axis)) for axis in "mn"}
            values |= next(iter(ranked_tilings(chip, values)), plain)
        groups = tiling.groups_for(chip, values["tile_m"], values["tile_n"], values)
        # cuBLAS's names show that its raster runs along n exactly when its clusters do.
        along_n = chip.count("snaking_order") or values.get("cluster_n", 1) > values.get("cluster_m", 1) == 1
        return {
            "stages": max(2, min(tiling.stages_that_fit(chip, values), chip.count("most_default_stages"))),
            "schedule": groups.schedule,
            "consumers": groups.consumers,
            "swap_ab": groups.swap_ab,
            "raster_order": "along-n" if along_n else "along-m",
        } | values

    @classmethod
    def trials(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> list[list[dict[str, Any]]]:
        """On Hopper the default is cuBLAS's choice. MUTLASS leaves it to its user."""
        chip = Chip(problem, arch)
        # Ragged groups need a script for each height of tile, which would make every trial slow.
        if not _is_mp31(chip) or isinstance(problem, Grouped):
            return []
        _check_problem(problem, arch)
        values = tiling.conventions(chip, given)
        depths = [{"tile_k": 2 * values["tile_k"]}]
        tiles = [dict(each) for each in ranked_tilings(chip, values)[:_TRIED_TILINGS]]
        all_depths = [{"tile_k": times * values["tile_k"]} for times in (2, 1, 4, 8)]
        return [depths, tiles, all_depths, [{"swizzle": 1}, {"swizzle": 4}]]

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        _check_problem(problem, arch)
        chip = Chip(problem, arch)
        values = tiling.conventions(chip, given)
        loads = {"loads": "threads"} if values["loads"] == "threads" else {}
        depths = (values["tile_k"], 2 * values["tile_k"])
        for place, tiles in enumerate(ranked_tilings(chip, values)[:_SEARCHED_TILINGS] or [{}]):
            varied = combinations(given, tile_k=depths, swizzle=(4, 1))
            for rest in islice(varied, None if place < _VARIED_TILINGS else 1):
                yield tiles | rest | loads

    @classmethod
    def library_space(
        cls, problem: Problem, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        chip = Chip(problem, arch)
        if _is_mp31(chip) or any(beyond_printed_code(problem)):
            return cls.search_space(problem, arch, given)
        return cutlass_space(chip, given)

    def __init__(self, problem: Problem, params: SpecializedParams, arch: Arch) -> None:
        self.chip = Chip(problem, arch)
        auto = params.stages == "auto"
        self.stages = tiling.auto_stages(self.chip, params.model_dump()) if auto else int(params.stages)
        super().__init__(problem, params.model_copy(update={"stages": self.stages}), arch)

    def check(self) -> None:
        problem, params, chip = self.problem, self.params, self.chip
        if self.stages < 2:
            raise SimgemmError(f"stages = {self.stages}: {NAME} needs at least 2.")
        if params.tile_k * problem.element_bytes % MIN_DEPTH_BYTES:
            raise SimgemmError(
                f"tile_k = {params.tile_k} must be a multiple of "
                f"{MIN_DEPTH_BYTES / problem.element_bytes:g}, the least depth of an instruction."
            )
        self._check_groups_of_k()
        if problem.widens_b and not params.swap_ab:
            raise SimgemmError(
                "Narrow weights need swap_ab = true: they are converted in registers, and only the operand "
                "along the instruction's rows can come from there."
            )
        if problem.scaled_k and problem.acc_dtype == "int32" and params.scaling_order == "iterative":
            raise SimgemmError("scaling_order = iterative cannot rescale integer sums. Use another order.")
        self._check_consumers()
        if params.stream_k:
            self._check_stream_k()
        if (size := params.cluster_m * params.cluster_n) not in chip.cluster_sizes():
            raise SimgemmError(
                f"cluster_m x cluster_n = {params.cluster_m} x {params.cluster_n} is {size} blocks. "
                f"Accepted on {self.arch.name}: {', '.join(map(str, chip.cluster_sizes()))}."
            )
        aligned_bytes = chip.count("dma_align_bytes")
        rule = f"the DMA engine of {self.arch.name} needs multiples of {aligned_bytes} bytes"
        if params.loads == "dma":
            check_alignment(
                problem,
                tiling.copied_as_given(problem),
                aligned_bytes,
                rule,
                "Pad it, or use loads = threads.",
            )
        elif size > 1:
            raise SimgemmError(
                f"A cluster of {size} multicasts by DMA, but loads = threads (the default for a pitch that "
                f"is not a multiple of {aligned_bytes} bytes). Use cluster_m = cluster_n = 1."
            )
        if params.epilogue == "staged":
            if not chip.count("staging_bytes"):
                raise SimgemmError(
                    f"epilogue = staged needs kernels.{NAME}.staging_bytes, which is 0 on {self.arch.name}."
                )
            check_alignment(problem, "c", aligned_bytes, rule, "Pad it, or use epilogue = direct.")
        if (fit := tiling.stages_that_fit(chip, params.model_dump())) < self.stages:
            raise SimgemmError(
                f"The tile does not fit smem: {self.arch.name} has room for {max(fit, 0)} stages of "
                f"{params.tile_m} x {params.tile_n} x {params.tile_k}, not {self.stages}. "
                "Use a smaller tile or fewer stages."
            )

    def build(self, program: Program) -> None:
        Schedule(program, self.params, self.chip, self._share(), self.stages)
        start_cycles = self.arch.kernels[NAME].get("reduction_cycles")
        threads = None if start_cycles is None else Threads(copy_pipe(self.arch), start_cycles)
        add_reduction(program, "smem", launches=True, threads=threads)

    def details(self) -> dict[str, Any]:
        share, params = self._share(), self.params
        sides = (share.instruction_m, share.instruction_n)[:: -1 if params.swap_ab else 1]
        return {
            "consumer groups": {
                "groups": params.consumers,
                "part of a tile": f"{share.m}x{share.n}",
                "instruction": f"{sides[0]}x{sides[1]}x{self.chip.instruction_k(params.tile_k)}",
                "usable cores": self.chip.usable_cores(params.cluster_m * params.cluster_n),
            }
        }

    def caveats(self) -> list[str]:
        """What the measured error does not cover in this case."""
        notes = ["this kernel was not measured with loads = threads"] * (self.params.loads == "threads")
        if tiling.turned_operands(self.problem) and not self.chip.count("transposed_bytes_per_cycle"):
            notes.append(f"{self.arch.name} has no figure for transposing operands that are not K-major")
        return notes

    def accuracy_key(self) -> str:
        problem = self.problem
        kinds = {
            "weights": problem.widens_b,
            "grouped": isinstance(problem, Grouped),
            "scaled": problem.has_scales,
            "stream-k": self.params.stream_k,
        }
        return "-".join([self.name, *(kind for kind, holds in kinds.items() if holds)])

    def orders_its_adds(self) -> bool:
        return self.params.deterministic

    def library(self) -> str:
        return "MUTLASS" if _is_mp31(self.chip) else "CUTLASS"

    def objections(self) -> Iterator[str]:
        if unprinted := list(beyond_printed_code(self.problem)):
            return iter(unprinted)
        if _is_mp31(self.chip):
            return mutlass_objections(self.chip, self.params)
        return Build(self.problem, self.params).objections()

    def source(self) -> str:
        if _is_mp31(self.chip):
            return mutlass_source(self.problem, self.params)
        return cutlass_source(Build(self.problem, self.params))

    def _share(self) -> Share:
        params, shapes = self.params, self.chip.instructions
        share = shapes.share(params.tile_m, params.tile_n, params.groups_on_a_tile(), params.swap_ab)
        if share is None:
            rows = "tile_n" if params.swap_ab else "tile_m"
            raise SimgemmError(
                f"tile_m x tile_n = {params.tile_m} x {params.tile_n} is not a whole number of matrix "
                f"instructions for each of {params.groups_on_a_tile()} consumer group(s). With {rows} along "
                f"their rows, those of {self.arch.name} are: {shapes}."
            )
        return share

    def _check_consumers(self) -> None:
        params, chip = self.params, self.chip
        if params.schedule == "ping-pong" and (params.consumers != 2 or not params.persistent):
            raise SimgemmError("schedule = ping-pong needs consumers = 2 and persistent = true.")
        if params.consumers not in chip.consumer_counts():
            raise SimgemmError(
                f"consumers = {params.consumers}: {self.arch.name} takes 1 to {len(chip.consumer_counts())}."
            )
        held = tiling.accumulator_bytes_of_group(chip, self._share(), params.scaling_order)
        if held > (most := chip.count("accumulator_bytes_of_group")):
            raise SimgemmError(
                f"The tile {params.tile_m} x {params.tile_n} does not fit the registers: each of the "
                f"{params.consumers} consumer groups needs {held} bytes for its sums, and has {most} on "
                f"{self.arch.name}. Use a smaller tile, or more groups on one tile."
            )

    def _check_stream_k(self) -> None:
        problem, params = self.problem, self.params
        if params.schedule != "cooperative" or not params.persistent:
            raise SimgemmError("stream_k needs schedule = cooperative and persistent = true, as in CUTLASS.")
        if problem.split_k > 1:
            raise SimgemmError("stream_k cuts k by itself, so it cannot go with split_k.")
        if isinstance(problem, Grouped):
            raise SimgemmError("stream_k cannot go with op = grouped: the grouped scheduler cuts no tile.")

    def _check_groups_of_k(self) -> None:
        problem, params = self.problem, self.params
        for name, depth in (("scale_group_k", problem.scaled_k), ("promote_k", problem.promote_k)):
            if depth and depth % params.tile_k:
                raise SimgemmError(f"{name} = {depth} must be a multiple of tile_k = {params.tile_k}.")
        if (
            (depth := tiling.weights_sharing_a_scale(problem))
            and depth % params.tile_k
            and params.tile_k % depth
        ):
            raise SimgemmError(
                f"tile_k = {params.tile_k} must divide the {depth} of k that share a scale, "
                "or be a multiple of them."
            )
        check_groups_of_scales(problem, params)


def _scaled_tiling(chip: Chip, values: Mapping[str, Any]) -> dict[str, Any]:
    """cuBLAS has one tile for scaled 8-bit floats, whatever the shape."""
    problem = chip.problem
    can_pair = values["loads"] == "dma" and 2 in chip.cluster_sizes() and not problem.promote_k
    alternates = not (problem.scaled_k or problem.promote_k or values.get("stream_k"))
    return {
        "tile_m": 128,
        "tile_n": 128,
        "cluster_n": 1 + (can_pair and problem.n > 128),
        "schedule": "ping-pong" if alternates else "cooperative",
    }


def _library_tiling(chip: Chip, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """That of Hopper's library for narrow weights, groups or scales, if it suits the case and the chip."""
    problem = chip.problem
    if problem.widens_b:
        chosen = machete_tiling(chip, values)
    elif isinstance(problem, Grouped) and not _is_mp31(chip):
        chosen = library_tiling(chip, problem, values)
    elif problem.has_scales and problem.acc_dtype == "f32" and not _is_mp31(chip):
        chosen = _scaled_tiling(chip, values)
    else:
        return {}
    if given.keys() & {"cluster_m", "cluster_n"}:
        chosen |= {"cluster_m": 1, "cluster_n": 1}
    if problem.promote_k:
        chosen.pop("tile_k", None)
    if given.get("schedule", "cooperative") != "cooperative":
        chosen.pop("stream_k", None)
    if given.keys() & {"consumers", "persistent"}:
        del chosen["schedule"]
    chosen |= given
    suits = all(holds_groups_of_scales(problem, axis, chosen[f"tile_{axis}"]) for axis in "mn")
    return chosen if suits and ranked_tilings(chip, {**values, **chosen}) else {}


def _is_mp31(chip: Chip) -> bool:
    return bool(chip.count("takes_turns"))


def _plain_side(problem: Problem, axis: str) -> int:
    """At least 128, in whole groups of scales."""
    group = getattr(problem, f"scale_group_{axis}") or 1
    return 128 if holds_groups_of_scales(problem, axis, 128) else round_up(128, lcm(64, group))


def _check_problem(problem: Problem, arch: Arch) -> None:
    check_plain_layouts(problem, NAME)
    if arch.pipes[arch.matrix_pipe(problem.dtype)].role != "matrix" or FORMATS[problem.dtype].block:
        accepted = arch.pipes[arch.pipe_for("matrix")].macs_per_cycle
        raise SimgemmError(
            f"{NAME} runs on the matrix unit, which takes {', '.join(accepted)}, not {problem.dtype}. Tensor "
            "kernels read f32 data as dtype = tf32; the kernel mutlass-two-stage multiplies it exactly."
        )
    if problem.widens_b and "widen_passes" not in arch.kernels[NAME]:
        raise SimgemmError(f"No kernel of {arch.name} converts {problem.dtype_b} weights to {problem.dtype}.")
    if problem.scaled_k:
        if problem.element_bytes != 1 or problem.epilogue_dtype != "f32":
            raise SimgemmError(
                f"Scales need e4m3 or e5m2 summed in f32, or int8, "
                f"not {problem.dtype} in {problem.acc_dtype}."
            )
        if problem.promote_k not in (None, problem.scale_group_k):
            raise SimgemmError(
                f"promote_k = {problem.promote_k}: scaled sums move once for each group, so leave it out or "
                f"make it scale_group_k = {problem.scale_group_k}."
            )
    if problem.promote_k and problem.acc_dtype != "f32":
        raise SimgemmError(
            f"promote_k moves sums to an f32 accumulator, but acc_dtype = {problem.acc_dtype}."
        )
