"""Each problem with each kernel that it selects, and what simulating them gives."""

from dataclasses import dataclass, replace
from math import inf
from typing import Any

from simgemm.arch import Arch
from simgemm.cases.case import Layer
from simgemm.kernels.shared.space import combinations
from simgemm.numerics.formats import FORMATS
from simgemm.run.simulation import run_layers
from simgemm.support.errors import SimgemmError
from simgemm.vendors.profiler.flags import CUTLASS_DEFAULTS, MAX_RUNS, PROBLEM_DEFAULTS, Options
from simgemm.vendors.profiler.hopper import hopper_library
from simgemm.vendors.profiler.library import Operation, mutlass_library
from simgemm.vendors.profiler.operands import VOID, Operand

MAX_SELECTIONS = 2000


@dataclass(frozen=True)
class Run:
    problem_id: int
    operation: Operation
    problem: dict[str, Any]
    """m, n, k, alpha, beta and batch_count, and the arguments of CUTLASS's scheduler."""
    is_selected: bool = True
    disposition: str = "not_run"
    runtime_ms: float | None = None
    remark: str = ""
    """How far the time can be trusted, or why there is none."""

    @property
    def arguments(self) -> dict[str, Any]:
        values = self.operation.arguments | self.problem
        return {name: values[name] for name in self.operation.profiler.arguments}

    @property
    def bytes(self) -> int:
        """As the profiler counts them: the output has C's type."""
        m, n, k, batch = (int(self.problem[name]) for name in ("m", "n", "k", "batch_count"))
        operation = self.operation
        bits, c_bits = (
            0 if name == VOID else FORMATS[name].bits for name in (operation.dtype, operation.c_dtype)
        )
        output = c_bits * m // 8 * n * (2 if self.problem["beta"] else 1)
        return batch * (bits * m // 8 * k + bits * n // 8 * k + output)

    @property
    def flops(self) -> int:
        m, n, k, batch = (int(self.problem[name]) for name in ("m", "n", "k", "batch_count"))
        return 2 * batch * (m * n * k + m * n)

    @property
    def gib_per_s(self) -> float | None:
        return self.runtime_ms and self.bytes / 2**30 / self.runtime_ms * 1000

    @property
    def gflops(self) -> float | None:
        return self.runtime_ms and self.flops / self.runtime_ms / 1e6


def plan_runs(options: Options, arch: Arch) -> list[Run]:
    is_hopper = "triton-tma" in arch.kernels
    whole = hopper_library(arch, options) if is_hopper else mutlass_library(arch)
    library = [operation for operation in whole if options.selects(operation.names)]
    defaults = PROBLEM_DEFAULTS | (CUTLASS_DEFAULTS if is_hopper else {})
    if not is_hopper and (
        options.space.keys() & CUTLASS_DEFAULTS or options.enable_best_kernel_for_fixed_shape
    ):
        raise SimgemmError(
            f"Only CUTLASS's profiler splits k or orders the tiles, and {arch.name} runs MUTLASS."
        )
    # Most problems of a sweep differ only in their sizes, and so select the same kernels.
    selections: dict[tuple[Any, ...], list[tuple[Operation, bool]]] = {}
    planned, count = [], 0
    for asked in options.problems():
        problem = {name: asked.pop(name, default) for name, default in defaults.items()}
        key = (*asked.values(), bool(problem["beta"]))
        if key not in selections:
            if len(selections) == MAX_SELECTIONS:
                raise SimgemmError(
                    f"The kernel filters make more than the limit of {MAX_SELECTIONS} combinations."
                )
            verdicts = [(each, _satisfies(each, asked, bool(problem["beta"]))) for each in library]
            selections[key] = [pair for pair in verdicts if pair[1] or options.report_not_run]
        planned.append((problem, selections[key]))
        if (count := count + len(selections[key])) > MAX_RUNS:
            raise SimgemmError(
                f"The flags make more than the limit of {MAX_RUNS:,} runs. Select fewer problems or kernels."
            )
    runs = [
        Run(problem_id, operation, problem, selected)
        for problem_id, (problem, selection) in enumerate(planned, 1)
        for operation, selected in selection
    ]
    if not any(run.is_selected for run in runs):
        raise SimgemmError(
            f"No kernel of the library for {arch.name} matches these flags. "
            f"`simgemm profile --arch={options.arch} --mode=enumerate` lists them."
            + " Only the persistent warp-specialised kernels of sm90 are modelled, without stream-K."
            * is_hopper
        )
    return runs


def _satisfies(operation: Operation, asked: dict[str, Any], reads_c: bool) -> bool:
    own = operation.arguments
    return not (reads_c and operation.c_dtype == VOID) and all(
        all(wanted in ("*", has) for wanted, has in zip(value, own[name], strict=True))
        if isinstance(value, Operand)
        else value == own[name]
        for name, value in asked.items()
    )


def simulate_run(run: Run, options: Options, arch: Arch) -> Run:
    if not run.is_selected:
        return replace(run, remark="The kernel does not match the arguments.")
    if not options.enable_best_kernel_for_fixed_shape:
        return _simulated(run, options, arch)
    orders = combinations(
        {name: run.problem[name] for name in options.space.keys() & run.problem},
        raster_order=("along_n", "along_m"),
        swizzle_size=(1, 2, 4, 8),
    )
    runs = (_simulated(replace(run, problem=run.problem | order), options, arch) for order in orders)
    return min(runs, key=lambda each: each.runtime_ms or inf)


def _simulated(run: Run, options: Options, arch: Arch) -> Run:
    cache = "warm" if options.workspace_count == 1 else "cold"
    try:
        values = {"arch": arch, "l2": cache, **run.operation.case_values(run.problem)}
        result = run_layers(
            [Layer(values, f"in problem {run.problem_id}")],
            {},
            fast=True,
            verify=options.verification_enabled,
            seed=options.seed,
        )
    except SimgemmError as error:
        return replace(run, disposition="not_supported", remark=str(error))
    disposition = {None: "not_verified", True: "passed", False: "incorrect"}[result.verified]
    remark = f"on {arch.name}; {result.trust.time}"
    return replace(run, disposition=disposition, runtime_ms=result.time_us / 1000, remark=remark)
