"""Simulate tiled matrix multiplication on accelerators: the bits, the time and the reason for it."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Loaded on first use, so that `simgemm --help` does not wait for numpy.
_HOMES = {
    "Function": "program",
    "Gather": "program",
    "Kernel": "kernels.shared.kernel",
    "Layout": "numerics.layout",
    "Program": "program",
    "Result": "run.result",
    "Semaphore": "program",
    "SimgemmError": "support.errors",
    "Size": "operators.values",
    "Tile": "program",
    "TileGrid": "program",
    "Values": "operators.values",
    "WorkList": "program",
    "calibrate": "calibration.fitting",
    "compare": "explore.comparing",
    "dequantize_mx": "numerics.mx",
    "estimate": "run.simulation",
    "kupl": "kupl",
    "load_matrix": "numerics.matrix_files",
    "matmul": "run.matmul",
    "pack": "numerics.layout",
    "pack_fp4": "numerics.mx",
    "plot": "views.plots",
    "quantize_mx": "numerics.mx",
    "save_matrix": "numerics.matrix_files",
    "simulate": "run.simulation",
    "sweep": "workloads.sweeping",
    "triton_pruner": "explore.pruning",
    "tune": "explore.tuning",
    "unpack": "numerics.layout",
    "unpack_fp4": "numerics.mx",
    "validate": "calibration.validation",
    "workload": "workloads.timing",
}

# Type checkers and editors see the same names as plain imports, and so catch a misspelt one.
if TYPE_CHECKING:
    from simgemm import kupl as kupl
    from simgemm.calibration.fitting import calibrate as calibrate
    from simgemm.calibration.validation import validate as validate
    from simgemm.explore.comparing import compare as compare
    from simgemm.explore.pruning import triton_pruner as triton_pruner
    from simgemm.explore.tuning import tune as tune
    from simgemm.kernels.shared.kernel import Kernel as Kernel
    from simgemm.numerics.layout import Layout as Layout
    from simgemm.numerics.layout import pack as pack
    from simgemm.numerics.layout import unpack as unpack
    from simgemm.numerics.matrix_files import load_matrix as load_matrix
    from simgemm.numerics.matrix_files import save_matrix as save_matrix
    from simgemm.numerics.mx import dequantize_mx as dequantize_mx
    from simgemm.numerics.mx import pack_fp4 as pack_fp4
    from simgemm.numerics.mx import quantize_mx as quantize_mx
    from simgemm.numerics.mx import unpack_fp4 as unpack_fp4
    from simgemm.operators.values import Size as Size
    from simgemm.operators.values import Values as Values
    from simgemm.program import Function as Function
    from simgemm.program import Gather as Gather
    from simgemm.program import Program as Program
    from simgemm.program import Semaphore as Semaphore
    from simgemm.program import Tile as Tile
    from simgemm.program import TileGrid as TileGrid
    from simgemm.program import WorkList as WorkList
    from simgemm.run.matmul import matmul as matmul
    from simgemm.run.result import Result as Result
    from simgemm.run.simulation import estimate as estimate
    from simgemm.run.simulation import simulate as simulate
    from simgemm.support.errors import SimgemmError as SimgemmError
    from simgemm.views.plots import plot as plot
    from simgemm.workloads.sweeping import sweep as sweep
    from simgemm.workloads.timing import workload as workload
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'simgemm' has no attribute {name!r}")
        module = importlib.import_module(f"simgemm.{_HOMES[name]}")
        return module if _HOMES[name] == name else getattr(module, name)

    def __dir__():
        return __all__
