"""The real kernel behind `triton-tma`. Importing this needs Triton."""

from collections.abc import Mapping
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from simgemm.calibration.runners.torch_timing import torch_type
from simgemm.calibration.runners.triton_building import build

PROBE_COLUMNS = ("sm", "start_ns", "end_ns", "start_cycle", "loop_end_cycle", "end_cycle")


@triton.jit
def _read(REGISTER: tl.constexpr) -> Any:
    return tl.inline_asm_elementwise(REGISTER, "=l", [], dtype=tl.int64, is_pure=False, pack=1)


@triton.jit(do_not_specialize=["M", "N", "K"])
def matmul_kernel(  # type: ignore[no-untyped-def]
    a,
    b,
    d,
    M,
    N,
    K,
    probe,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr,
):
    block = tl.program_id(0)
    if probe is not None:
        start_ns = _read("mov.u64 $0, %globaltimer;")
        start_cycle = _read("mov.u64 $0, %clock64;")
    band_tiles = GROUP_M * tl.cdiv(N, BLOCK_N)
    first = block // band_tiles * GROUP_M
    height = tl.minimum(tl.cdiv(M, BLOCK_M) - first, GROUP_M)
    row = (first + block % band_tiles % height) * BLOCK_M
    column = block % band_tiles // height * BLOCK_N
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for step in range(tl.cdiv(K, BLOCK_K)):
        acc = tl.dot(a.load([row, step * BLOCK_K]), b.load([column, step * BLOCK_K]).T, acc)
    if probe is not None:
        loop_end_cycle = _read("mov.u64 $0, %clock64;")
    d.store([row, column], acc.to(d.dtype))
    if probe is not None:
        own = probe + block * 6
        tl.store(own + 5, _read("mov.u64 $0, %clock64;"))
        tl.store(own + 2, _read("mov.u64 $0, %globaltimer;"))
        tl.store(own, _read("cvt.u64.u32 $0, %smid;"))
        tl.store(own + 1, start_ns)
        tl.store(own + 3, start_cycle)
        tl.store(own + 4, loop_end_cycle)


def launch(values: Mapping[str, Any], a: Any, b: Any, d: Any, probe: Any = None, run: bool = True) -> Any:
    """Compile, and unless told otherwise run, a case. `b` is stored as n x k."""
    m, n, k = values["tile_m"], values["tile_n"], values["tile_k"]
    return matmul_kernel.run(
        TensorDescriptor.from_tensor(a, [m, k]),
        TensorDescriptor.from_tensor(b, [n, k]),
        TensorDescriptor.from_tensor(d, [m, n]),
        *d.shape,
        a.shape[1],
        probe,
        m,
        n,
        k,
        values["group_m"],
        num_stages=values["stages"],
        num_warps=values["warps"],
        grid=(triton.cdiv(d.shape[0], m) * triton.cdiv(d.shape[1], n),),
        warmup=not run,
    )


def compile_case(values: Mapping[str, Any], probed: bool = False) -> dict[str, Any] | str:
    types = (values["dtype"], values["dtype_b"], values["out_dtype"])
    a, b, d = (torch.empty(256, 256, dtype=torch_type(name), device="cuda") for name in types)
    probe = torch.empty(6, dtype=torch.int64, device="cuda") if probed else None

    def describe(kernel: Any) -> dict[str, Any]:
        # A pipelined loop waits until one group of wgmmas is left; a serialised one only ever waits for none.
        overlaps = "gsb0, 0x1" in kernel.asm["sass"]
        return {"serial_mma": values["stages"] > 1 and not overlaps, "registers": kernel.n_regs}

    return build(lambda: launch(values, a, b, d, probe, run=False), describe)
