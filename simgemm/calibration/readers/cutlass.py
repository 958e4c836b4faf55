"""The CSV of the MUTLASS profiler, and of the CUTLASS profiler that it follows."""

import re
from contextlib import suppress
from itertools import product

from simgemm.calibration.readers.reader import LeftOutError, Reader, Record, tensor, type_name
from simgemm.cases.case import Layer, resolve
from simgemm.cases.names import spellings
from simgemm.kernels import kernel_named, kernel_names
from simgemm.support.errors import SimgemmError
from simgemm.support.spelling import squeeze
from simgemm.support.tables import Row, Table

_SOUND = ("passed", "not_verified")
_TILE = {"cta_m": "tile_m", "cta_n": "tile_n", "cta_k": "tile_k", "stages": "stages"}
_SCHEDULE = ("cluster_m", "cluster_n", "raster_order", "swizzle_size")
# The vendors' kernels whose schedules simgemm has, by their names.
_FAMILIES = {
    r"mutlass_mp22_|mutlass_mp\d+_simt_": "mutlass-two-stage",
    r"mutlass_mp31_tensorop_(?!.*_lsu)|cutlass3x_sm90_.*warpspecialized": "warp-specialized",
}


class CutlassReader(Reader):
    title = "a CSV of the MUTLASS or CUTLASS profiler"
    signature = ("OperationKind", "Operation", "Runtime")

    def __init__(self, table: Table, flags: Layer) -> None:
        marks = [
            *table.columns,
            *(row.text(name) for row in table.rows for name in ("Provider", "Disposition")),
        ]
        if any(re.search("simulated|simgemm|predicted_us", mark, re.IGNORECASE) for mark in set(marks)):
            raise SimgemmError(f"{table.path} is marked as simulated. Only measured rows are accepted.")
        table.require("m", "n", "k", "A", "B", "C")
        super().__init__(table, flags)

    def record(self, row: Row) -> Record:
        if row.text("OperationKind").lower() != "gemm" or row.text("gemm_kind") not in (
            "",
            "gemm",
            "universal",
        ):
            raise LeftOutError("of other operations than a plain GEMM")
        if row.text("Provider").upper() not in ("", "CUTLASS", "MUTLASS"):
            raise LeftOutError(f"of the provider {row.text('Provider')}")
        if row.text("Status").lower() not in ("", "success") or not (runtime_ms := row.number("Runtime")):
            raise LeftOutError("that did not run")
        if (disposition := row.text("Disposition").lower()) not in ("", *_SOUND):
            raise LeftOutError(f"with the disposition {disposition}")
        problem = _problem(row)
        measured = {"time_us": float(f"{runtime_ms * 1000:.12g}"), "vendor_kernel": row.text("Operation")}
        return problem | self._schedule(row, problem) | measured

    def _schedule(self, row: Row, problem: Record) -> Record:
        """A kernel of another kind runs as the first of the chip's that can, with its tile if legal."""
        name = row.text("Operation")
        family = next((family for pattern, family in _FAMILIES.items() if re.match(pattern, name)), None)
        if family or "kernel" in self.given:
            return {"kernel": family, **_tiling(row, str(self.given.get("kernel", family)))}
        for keeps_tiling, kernel in product((True, False), [self.arch.default_kernel, *self.arch.kernels]):
            schedule = {"kernel": kernel, **(_tiling(row, kernel) if keeps_tiling else {})}
            with suppress(SimgemmError):
                resolve(Layer(problem | schedule, row.where), self.flags)
                self.remarks[f"the kernel is of a kind that simgemm lacks, and {kernel} stands in"] += 1
                return schedule | {"tiling_known": False}
        return {"tiling_known": False}


def _tiling(row: Row, kernel: str) -> Record:
    tiling: Record = {name: row.integer(column) or None for column, name in _TILE.items()}
    if (slices := row.integer("split_k_slices") or 1) > 1:
        tiling["split_k"] = slices
    known = spellings(kernel_named(kernel)) if kernel in kernel_names() else {}
    for column in _SCHEDULE:
        if squeeze(column) in known and row.text(column) not in ("", "0", "heuristic"):
            tiling[known[squeeze(column)]] = row.value(column, whole=True)
    return tiling


def _problem(row: Row) -> Record:
    (a, layout_a), (b, layout_b), (c, _) = (tensor(row, name) for name in "ABC")
    d, layout_d = tensor(row, "D" if row.text("D") else "C")
    if a == "f32" and row.text("op_class") == "tensorop":
        if re.search(r"\db?f16gemm", row.text("Operation")):
            raise LeftOutError("that convert f32 to 16 bits while loading, which is not modelled")
        a = b = "tf32"
    c, d = ("f32" if name == "tf32" else name for name in (c, d))
    return {
        **{name: row.integer(name) for name in "mnk"},
        "batch": row.integer("batch_count"),
        "alpha": row.number("alpha"),
        "beta": row.number("beta"),
        "dtype": type_name(a),
        "dtype_b": type_name(b),
        "out_dtype": type_name(d),
        "c_dtype": None if c == "void" else type_name(c),
        "acc_dtype": type_name(row.text("accum")) if row.text("accum") else None,
        "layout_a": layout_a,
        "layout_b": layout_b,
        "layout_c": layout_d,
    }
