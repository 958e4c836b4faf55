"""The clock inside a GEMM, from each block's cycle counter over the global timer."""

from collections.abc import Iterator, Sequence
from typing import Any

from simgemm.calibration.runners.torch_timing import CudaTimer, import_torch
from simgemm.calibration.runners.triton_runner import compile_all, operands
from simgemm.cases.case import Case, Layer, resolve
from simgemm.numerics.formats import Array
from simgemm.support.integers import ceil_div

_SHAPES = ((256, 256, 16384), (64, 8192, 8192), (1024, 1024, 8192), (2048, 2048, 2048), (4096, 4096, 4096))
_TILES = ((64, 32, 32), (64, 64, 64), (128, 128, 64), (128, 256, 64))


def clock_rows() -> list[dict[str, Any]]:
    common = {"arch": "h100-sxm", "kernel": "triton-tma", "dtype": "bf16", "layout_b": "column"}
    chosen = [{"m": m, "n": n, "k": k, "tile": tile} for m, n, k in _SHAPES for tile in _TILES]
    cases = [resolve(Layer(common | values, "a micro-benchmark")) for values in chosen]
    rows = []
    for values, stamps in zip(chosen, block_stamps(cases), strict=True):
        _, start_ns, end_ns, start_cycle, _, end_cycle = stamps.T
        clock_mhz = 1e3 * (end_cycle - start_cycle).sum() / (end_ns - start_ns).sum()
        span_us = (end_ns.max() - start_ns.min()) / 1e3
        rows.append({"test": "clock", **values, "clock_mhz": round(clock_mhz), "span_us": float(span_us)})
    return rows


def block_stamps(cases: Sequence[Case]) -> Iterator[Array]:
    """For each case, a row for each block of the kernel's `PROBE_COLUMNS`."""
    from simgemm.calibration.runners.triton_kernel import PROBE_COLUMNS, launch

    torch, timer = import_torch(), CudaTimer(1)
    compile_all([case.values for case in cases], probed=True)
    for case in cases:
        values, matrices = case.values, operands(case.problem)
        blocks = ceil_div(values["m"], values["tile_m"]) * ceil_div(values["n"], values["tile_n"])
        probe = torch.zeros(blocks, len(PROBE_COLUMNS), dtype=torch.int64, device="cuda")
        for _ in range(3):
            timer.prepare(case.problem)
            launch(values, *matrices, probe)
        yield probe.cpu().numpy()
