"""Each problem with each kernel that it selects, and what simulating them gives."""

from dataclasses import dataclass, replace
from typing import Any

from simgemm.arch import Arch
from simgemm.cases.case import Layer
from simgemm.numerics.formats import FORMATS
from simgemm.run.simulation import run_layers
from simgemm.support.errors import SimgemmError
from simgemm.vendors.profiler.flags import ARGUMENTS, MAX_RUNS, PROBLEM_DEFAULTS, Options
from simgemm.vendors.profiler.library import VOID, Operand, Operation, library_of

MAX_SELECTIONS = 2000


@dataclass(frozen=True)
class Run:
    problem_id: int
    operation: Operation
    problem: dict[str, Any]
    """m, n, k, alpha, beta and batch_count."""
    is_selected: bool = True
    disposition: str = "not_run"
    runtime_ms: float | None = None
    remark: str = ""
    """How far the time can be trusted, or why there is none."""

    @property
    def arguments(self) -> dict[str, Any]:
        values = self.operation.arguments | self.problem
        return {name: values[name] for name in ARGUMENTS}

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
    library = [operation for operation in library_of(arch) if options.selects(operation.name)]
    # Most problems of a sweep differ only in their sizes, and so select the same kernels.
    selections: dict[tuple[Any, ...], list[tuple[Operation, bool]]] = {}
    planned, count = [], 0
    for asked in options.problems():
        problem = {name: asked.pop(name, default) for name, default in PROBLEM_DEFAULTS.items()}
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
    cache = "warm" if options.workspace_count == 1 else "cold"
    values = {"arch": arch, "l2": cache, **run.problem, **run.operation.case_values}
    try:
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
