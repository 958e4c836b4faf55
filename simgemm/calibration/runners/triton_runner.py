"""Times cases of the Triton kernels with the real ones on a Hopper card."""

import importlib.util
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from simgemm.calibration.runners.runner import Runner, Timing
from simgemm.calibration.runners.torch_timing import (
    CudaTimer,
    Launch,
    cuda_driver,
    import_torch,
    random_matrix,
    torch_type,
    wrong_result,
)
from simgemm.cases.case import Case
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError

_COMPILED_VALUES = (
    "dtype",
    "dtype_b",
    "out_dtype",
    "tile_m",
    "tile_n",
    "tile_k",
    "stages",
    "warps",
    "group_m",
)
_MAX_COMPILERS = 16


def require_hopper() -> Any:
    """torch, once it is known to see a card that can run the kernel."""
    torch = import_torch()
    if not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] != 9:
        raise SimgemmError("This needs an NVIDIA Hopper card (H100 or H200), and torch sees none here.")
    if importlib.util.find_spec("triton") is None:
        raise SimgemmError("This needs Triton, which is not installed: pip install triton.")
    return torch


def compile_all(cases: Sequence[Mapping[str, Any]], probed: bool = False) -> list[dict[str, Any] | str]:
    """What each case's compiled kernel does, or why there is none. Each distinct kernel compiles once."""
    from simgemm.calibration.runners.triton_kernel import compile_case

    wanted = [{name: values[name] for name in _COMPILED_VALUES} for values in cases]
    return compile_each(partial(compile_case, probed=probed), wanted)


def compile_each(
    compile_case: Callable[[Any], dict[str, Any] | str], cases: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any] | str]:
    distinct = {repr(values): values for values in cases}
    workers = max(1, min(os.cpu_count() or 1, _MAX_COMPILERS, len(distinct)))
    # CUDA does not survive a fork.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        built = dict(zip(distinct, pool.map(compile_case, distinct.values()), strict=True))
    return [built[repr(values)] for values in cases]


def operands(problem: Problem) -> tuple[Any, Any, Any]:
    """A, B stored as n x k, and room for D."""
    a = random_matrix(problem.m, problem.k, problem.dtype, "row", "cuda")
    b = random_matrix(problem.n, problem.k, problem.dtype_b, "row", "cuda")
    return (
        a,
        b,
        import_torch().empty(problem.m, problem.n, dtype=torch_type(problem.out_dtype), device="cuda"),
    )


class TritonRunner(Runner):
    def __init__(self, repeats: int = 5) -> None:
        torch = require_hopper()
        import triton

        self._timer = CudaTimer(repeats)
        self.device = torch.cuda.get_device_name()
        self.driver = f"{cuda_driver()}; torch {torch.__version__}; triton {triton.__version__}"
        self.protocol = f"{repeats} runs; {CudaTimer.protocol}"

    def measure(self, cases: Sequence[Case]) -> Iterator[tuple[int, Timing | str]]:
        runnable = []
        pointers = {index: case for index, case in enumerate(cases) if case.kernel.name == "triton-pointer"}
        if pointers:
            from simgemm.calibration.runners.triton_pointer_kernel import measure_cases

            yield from measure_cases(pointers, self._timer, compile_each)
        attention = {
            index: case for index, case in enumerate(cases) if case.kernel.name == "triton-attention"
        }
        if attention:
            from simgemm.calibration.runners.triton_attention_kernel import measure_attention

            yield from measure_attention(attention, self._timer, compile_each)
        for index, case in enumerate(cases):
            if index in pointers or index in attention:
                continue
            if reason := _why_not(case):
                yield index, reason
            else:
                runnable.append(index)
        by_problem: dict[Problem, list[tuple[int, dict[str, Any]]]] = {}
        for index, built in zip(runnable, compile_all([cases[at].values for at in runnable]), strict=True):
            if isinstance(built, str):
                yield index, built
            else:
                by_problem.setdefault(cases[index].problem, []).append((index, built))
        for problem, members in by_problem.items():
            yield from self._measure_problem(problem, members, cases)

    def _measure_problem(
        self, problem: Problem, members: list[tuple[int, dict[str, Any]]], cases: Sequence[Case]
    ) -> Iterator[tuple[int, Timing | str]]:
        from simgemm.calibration.runners.triton_kernel import launch

        a, b, d = operands(problem)
        expected = a.float() @ b.float().T
        right = []
        for index, built in members:
            d.fill_(float("nan"))
            launch(cases[index].values, a, b, d)
            if reason := wrong_result(d, expected):
                yield index, reason
            else:
                right.append((index, built))
        launches = [Launch(partial(launch, cases[index].values, a, b, d), problem) for index, _ in right]
        for (index, built), repeats in zip(right, self._timer.time(launches), strict=True):
            yield index, repeats.timing(built)


def _why_not(case: Case) -> str | None:
    problem = case.problem
    if case.kernel.name != "triton-tma":
        return (
            f"the triton runner runs the kernels triton-tma, -pointer and -attention, not {case.kernel.name}"
        )
    if (problem.layout_a, problem.layout_b, problem.layout_c, problem.batch) != ("row", "column", "row", 1):
        return "the real kernel takes one batch with layout_a = row, layout_b = column and layout_c = row"
    if FORMATS[problem.dtype].is_integer or problem.acc_dtype != "f32":
        return "the real kernel accumulates in f32"
    if problem.k * problem.element_bytes % 16 or problem.n * FORMATS[problem.out_dtype].bytes % 16:
        return "TMA needs the rows of A, B and D to be multiples of 16 bytes"
    return None
