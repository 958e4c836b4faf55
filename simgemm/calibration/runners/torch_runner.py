"""Times `torch.mm` on any device that torch can use."""

import importlib
import importlib.util
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from simgemm.calibration.runners.runner import Runner, Timing
from simgemm.calibration.runners.torch_timing import (
    CudaTimer,
    HostTimer,
    Launch,
    cuda_driver,
    import_torch,
    random_matrix,
    wrong_result,
)
from simgemm.cases.case import Case
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError

# These devices exist in torch only once their vendor's package is imported.
_PLUGINS = {"npu": "torch_npu", "musa": "torch_musa"}
_TYPES = ("f64", "f32", "tf32", "f16", "bf16")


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
        for index, case in enumerate(cases):
            try:
                yield index, _why_not(case.problem) or self._measure(case.problem)
            except RuntimeError as error:
                yield index, f"torch failed: {str(error).splitlines()[0]}"

    def _measure(self, problem: Problem) -> Timing | str:
        from simgemm.kernels.shared.cublas_names import values_of_kernel_name

        torch = self._torch
        a = random_matrix(problem.m, problem.k, problem.dtype, problem.layout_a, self._device, problem.batch)
        b = random_matrix(problem.k, problem.n, problem.dtype, problem.layout_b, self._device, problem.batch)
        multiply: Callable[..., Any] = torch.bmm if problem.batch > 1 else torch.mm
        torch.set_float32_matmul_precision("highest")
        expected = multiply(a.float(), b.float())
        torch.set_float32_matmul_precision("high" if problem.dtype == "tf32" else "highest")
        output = multiply(a, b)
        if reason := wrong_result(output, expected):
            return reason
        (repeats,) = self._timer.time([Launch(lambda: multiply(a, b, out=output), problem)])
        found: dict[str, Any] = {}
        if repeats.kernel_names:
            name = repeats.kernel_names[0]
            tiling = values_of_kernel_name(name)
            # A kernel that splits K does not say how many ways.
            known = tiling is not None and len(repeats.kernel_names) == 1 and "splitK" not in name
            found = {"cublas_kernel": name, "tiling_known": known}
            found |= {"kernel": "warp-specialized", **tiling} if tiling and known else {}
        return repeats.timing(found)


def _why_not(problem: Problem) -> str | None:
    if problem.dtype not in _TYPES or problem.out_dtype != problem.dtype.replace("tf32", "f32"):
        return f"torch.mm takes {', '.join(_TYPES)} and gives the same type"
    if not {problem.layout_a, problem.layout_b} <= {"row", "column"} or problem.layout_c != "row":
        return "torch.mm takes row or column inputs and gives a row output"
    if problem.alpha != 1 or problem.beta or problem.has_bias:
        return "torch.mm has no alpha, beta or bias"
    return None
