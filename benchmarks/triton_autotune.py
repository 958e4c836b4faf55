"""Triton's autotuner with and without `triton_pruner`: the time that tuning takes, and the speed of its pick.

Needs a Hopper card. Each way runs in a process of its own with an empty compile cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product

import simgemm
from simgemm.calibration.runners.torch_timing import CudaTimer, Launch
from simgemm.calibration.runners.triton_runner import operands, require_hopper
from simgemm.operators.gemm import Problem

SHAPES = ((3328, 5120, 2560), (192, 9216, 3072), (1152, 1280, 6656), (6656, 3584, 768), (48, 6400, 5120))
TILES = (
    (64, 64, 4),
    (64, 128, 4),
    (128, 64, 4),
    (128, 128, 4),
    (128, 128, 8),
    (128, 256, 8),
    (256, 128, 8),
)


def set_boxes(arguments):
    m, n, k = (arguments[f"BLOCK_{axis}"] for axis in "MNK")
    for name, box in (("a", [m, k]), ("b", [n, k]), ("d", [m, n])):
        arguments[name].block_shape = box


def grid(meta):
    return (-(-meta["M"] // meta["BLOCK_M"]) * -(-meta["N"] // meta["BLOCK_N"]),)


def tune(pruned):
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    from simgemm.calibration.runners.triton_kernel import matmul_kernel

    configs = [
        triton.Config(
            {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "GROUP_M": 8},
            num_stages=stages,
            num_warps=warps,
            pre_hook=set_boxes,
        )
        for (m, n, warps), k, stages in product(TILES, (32, 64, 128), (3, 4, 5))
    ]
    pruning = {"early_config_prune": simgemm.triton_pruner("h100-sxm", top=5, layout_b="column")}
    kernel = triton.autotune(configs, ["M", "N", "K"], pruning if pruned else None)(matmul_kernel)
    rows = []
    for m, n, k in SHAPES:
        problem = Problem.model_validate({"m": m, "n": n, "k": k, "dtype": "bf16"})
        descriptors = [TensorDescriptor.from_tensor(matrix, [64, 64]) for matrix in operands(problem)]
        run = partial(kernel[grid], *descriptors, m, n, k, None)
        start = time.perf_counter()
        run()
        seconds = time.perf_counter() - start
        (repeats,) = CudaTimer(9).time([Launch(run, problem)])
        rows.append({"configs": len(configs), "seconds": seconds, "time_us": repeats.median_us})
    return rows


def tune_afresh(way):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TRITON_CACHE_DIR": cache}
        output = subprocess.check_output([sys.executable, __file__, way], env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def main():
    require_hopper()
    pruned, every = tune_afresh("pruned"), tune_afresh("every")
    print(f"{every[0]['configs']} configs. Seconds of tuning, then the pick's time in us: all, pruned")
    for shape, all_, few in zip(SHAPES, every, pruned, strict=True):
        print(shape, f"{all_['seconds']:.1f} {few['seconds']:.1f}", all_["time_us"], few["time_us"])
    saved = 1 - sum(row["seconds"] for row in pruned) / sum(row["seconds"] for row in every)
    kept = sum(a["time_us"] / b["time_us"] for a, b in zip(every, pruned, strict=True)) / len(SHAPES)
    print(f"tuning time saved {saved:.0%}, speed kept {kept:.1%}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(tune(sys.argv[1] == "pruned")))
    else:
        main()
