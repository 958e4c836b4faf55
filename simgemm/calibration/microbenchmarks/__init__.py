"""Measures a Hopper card's clock, latencies and bandwidths directly, one mechanism at a time."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from simgemm.calibration.microbenchmarks.clock import clock_rows
from simgemm.calibration.runners.torch_timing import cuda_driver
from simgemm.calibration.runners.triton_runner import require_hopper
from simgemm.support.errors import SimgemmError


def run_microbenchmarks() -> dict[str, Any]:
    torch = require_hopper()
    return {
        "format_version": 1,
        "device": torch.cuda.get_device_name(),
        "driver": cuda_driver(),
        "rows": [*memory_rows(), *clock_rows()],
    }


def memory_rows() -> list[dict[str, Any]]:
    if shutil.which("nvcc") is None:
        raise SimgemmError("The micro-benchmarks need CUDA's compiler, and nvcc is not on the PATH.")
    with tempfile.TemporaryDirectory() as folder:
        program = str(Path(folder, "hopper"))
        source = str(Path(__file__).with_name("hopper.cu"))
        _run("nvcc", "-O2", "-std=c++20", "-arch=sm_90", source, "-o", program)
        return [json.loads(line) for line in _run(program).splitlines()]


def _run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SimgemmError(f"{Path(command[0]).name} failed: {done.stderr.strip()}")
    return done.stdout
