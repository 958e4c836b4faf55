"""Times PyTorch's matrix products and attention on any device that torch can use."""

import importlib
import importlib.util
import platform
from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

from simgemm.calibration.runners import torch_attention
from simgemm.calibration.runners.runner import Runner, Timing
from simgemm.calibration.runners.torch_timing import (
    CudaTimer,
    HostTimer,
    Launch,
    cuda_driver,
    import_torch,
    random_matrix,
    torch_type,
    wrong_result,
)
from simgemm.calibration.runners.torch_variants import checked_variant, is_variant
from simgemm.cases.case import Case
from simgemm.kernels.shared.cublas_names import values_of_launch
from simgemm.numerics.formats import FORMATS
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError

# These devices exist in torch only once their vendor's package is imported.
_PLUGINS = {"npu": "torch_npu", "musa": "torch_musa"}
_TYPES = ("f64", "f32", "tf32", "f16", "bf16")
_FP8 = ("e4m3", "e5m2")
_CHECKED_ROWS = 64
# Starting the profiler takes longer than most cases, so it times many at once.
_MOST_CASES_AT_ONCE = 64
_MOST_BYTES_AT_ONCE = 2 << 30


class TorchRunner(Runner):
    def __init__(self, device: str | None = None, repeats: int = 5) -> None:
        self._torch = torch = import_torch()
        self._device = device or next((kind for kind in ("cuda", *_PLUGINS) if self._has(kind)), "")
        kind = self._device.partition(":")[0]
        if not self._device:
            raise SimgemmError(
                "torch sees no cuda, npu or musa device here. Name the device cpu to time that."
            )
        if not self._has(kind):
            raise SimgemmError(f"torch sees no device {self._device!r} here. Accepted: cuda, npu, musa, cpu.")
        backend = getattr(torch, kind)
        self.device = platform.processor() or platform.machine()
        if kind != "cpu":
            try:
                backend.set_device(torch.device(self._device).index or 0)
            except (RuntimeError, ValueError):
                raise SimgemmError(f"torch sees no device {self._device!r} here.") from None
            self.device = backend.get_device_name()
        self._timer = CudaTimer(repeats) if kind == "cuda" else HostTimer(self._device, repeats)
        self.driver = (f"{cuda_driver()}; " if kind == "cuda" else "") + f"torch {torch.__version__}"
        self.protocol = f"torch.mm, {repeats} runs; {self._timer.protocol}"

    def _has(self, kind: str) -> bool:
        if kind in _PLUGINS and importlib.util.find_spec(_PLUGINS[kind]):
            importlib.import_module(_PLUGINS[kind])
        known = kind in ("cpu", "cuda", *_PLUGINS) and hasattr(self._torch, kind)
        return known and bool(getattr(self._torch, kind).is_available())

    def measure(self, cases: Sequence[Case]) -> Iterator[tuple[int, Timing | str]]:
        ready: dict[int, Launch] = {}
        for index, case in enumerate(cases):
            try:
                if case.problem.op == "attention":
                    launch = torch_attention.checked_launch(case, self._device)
                else:
                    launch = self._checked_launch(case.problem)
            except (RuntimeError, ValueError) as error:
                launch = f"torch failed: {str(error).splitlines()[0]}"
            if isinstance(launch, str):
                yield index, launch
            else:
                ready[index] = launch
            held_bytes = sum(each.problem.least_bytes for each in ready.values())
            is_full = len(ready) >= _MOST_CASES_AT_ONCE or held_bytes > _MOST_BYTES_AT_ONCE
            if ready and (is_full or index == len(cases) - 1 or isinstance(self._timer, HostTimer)):
                yield from self._time(ready)
                ready = {}

    def _time(self, launches: dict[int, Launch]) -> Iterator[tuple[int, Timing | str]]:
        try:
            timed = self._timer.time(list(launches.values()))
        except RuntimeError as error:
            yield from ((index, f"torch failed: {str(error).splitlines()[0]}") for index in launches)
            return
        for (index, launch), repeats in zip(launches.items(), timed, strict=True):
            yield index, repeats.timing(_seen(launch.problem, repeats.kernels))

    def _checked_launch(self, problem: Problem) -> Launch | str:
        torch, device = self._torch, self._device
        if is_variant(problem):
            return checked_variant(problem, device)
        if reason := _why_not(problem, device):
            return reason
        a = random_matrix(problem.m, problem.k, problem.dtype, problem.layout_a, device, problem.batch)
        b = random_matrix(problem.k, problem.n, problem.dtype_b, problem.layout_b, device, problem.batch)
        rows = slice(None, None, -(-problem.m // _CHECKED_ROWS))
        torch.set_float32_matmul_precision("highest")
        expected = a[..., rows, :].float() @ b.float()
        call = partial(torch.bmm if problem.batch > 1 else torch.mm, a, b)
        if problem.dtype in _FP8:
            one = torch.ones((), device=device)
            call = partial(torch._scaled_mm, a, b, one, one, out_dtype=torch_type(problem.out_dtype))
        elif problem.dtype == "int8":
            call = partial(torch._int_mm, a, b)
        elif problem.has_bias:
            bias = random_matrix(1, problem.n, problem.out_dtype, "row", device)[0]
            expected += bias
            call = partial(torch.addmm, bias, a, b)
            if (activation := problem.activation) != "none":
                expected = getattr(torch.nn.functional, activation)(expected)
                call = partial(torch._addmm_activation, bias, a, b, use_gelu=activation == "gelu")

        def run() -> Any:
            torch.set_float32_matmul_precision("high" if problem.dtype == "tf32" else "highest")
            return call()

        return wrong_result(run()[..., rows, :], expected) or Launch(run, problem)


def _seen(problem: Any, kernels: list[dict[str, Any]]) -> dict[str, Any]:
    """What the profiler showed of the longest kernel, and the case values that follow from it."""
    if not kernels:
        return {}
    if problem.op == "attention":
        return torch_attention.seen(kernels)
    name, shown = kernels[0]["name"], kernels[0]["args"]
    threads, size = prod(shown["block"]), (problem.m, problem.n, problem.batch)
    values = values_of_launch(name, shown["grid"], threads, len(kernels), size) or {}
    values = {} if is_variant(problem) else values
    seen = {
        "seen_grid": "x".join(map(str, shown["grid"])),
        "seen_threads": threads,
        "seen_launches": len(kernels),
    }
    known = "split_k" in values
    return {"cublas_kernel": name, "tiling_known": known} | seen | (values if known else {})


def _why_not(problem: Problem, device: str) -> str | None:
    activation = problem.activation
    if problem.dtype in (*_FP8, "int8") and device.startswith("cuda"):
        if (
            problem.batch > 1
            or problem.has_bias
            or (problem.dtype == "int8" and problem.out_dtype != "int32")
        ):
            return "8-bit products are timed for one batch with no bias, and int8 gives int32"
    elif problem.dtype not in _TYPES or problem.out_dtype != problem.dtype.replace("tf32", "f32"):
        return f"torch.mm takes {', '.join(_TYPES)} and gives the same type; 8-bit types need a CUDA card"
    if not {problem.layout_a, problem.layout_b} <= {"row", "column"} or problem.layout_c != "row":
        return "torch.mm takes row or column inputs and gives a row output"
    if (
        problem.alpha != 1
        or problem.beta
        or problem.has_scales
        or FORMATS[problem.dtype_b].bytes != problem.element_bytes
    ):
        return "torch.mm has no alpha, beta, scales or narrower B"
    if (problem.has_bias and problem.batch > 1) or activation not in ("none", "relu", "gelu")[
        : 1 + 2 * problem.has_bias
    ]:
        return "torch fuses a bias only for one batch, and relu or gelu only after a bias"
    return None
