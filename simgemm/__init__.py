"""Simulate tiled matrix multiplication on accelerators: the bits, the time and the reason for it."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that `simgemm --help` does not wait for numpy.
_HOMES = {
    "Kernel": "kernels.common.kernel",
    "Layout": "layout",
    "Program": "program",
    "Result": "result",
    "Semaphore": "program",
    "SimgemmError": "errors",
    "Size": "problem",
    "Tile": "program",
    "TileGrid": "program",
    "Values": "problem",
    "calibrate": "calibration.fitting",
    "compare": "explore.comparing",
    "dequantize_mx": "numerics.mx",
    "estimate": "simulation",
    "kupl": "kupl",
    "load_matrix": "matrix_files",
    "matmul": "product",
    "pack": "layout",
    "pack_fp4": "numerics.mx",
    "plot": "views.plots",
    "quantize_mx": "numerics.mx",
    "save_matrix": "matrix_files",
    "simulate": "simulation",
    "sweep": "explore.sweeping",
    "triton_pruner": "explore.pruning",
    "tune": "explore.tuning",
    "unpack_fp4": "numerics.mx",
    "validate": "calibration.validation",
    "workload": "explore.workloads",
    "unpack": "layout",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'simgemm' has no attribute {name!r}")
    module = importlib.import_module(f"simgemm.{_HOMES[name]}")
    return module if _HOMES[name] == name else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
