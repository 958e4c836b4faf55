"""msprof's op_summary, and the PyTorch profiler's kernel_details on Ascend: one row for each task."""

import re
from itertools import product
from math import prod

from simgemm.calibration.readers.reader import (
    FOREIGN_COUNTERS,
    LeftOutError,
    Reader,
    Record,
    fits_task,
    type_name,
)
from simgemm.kernels import kernel_named, kernel_names
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div, round_up
from simgemm.support.tables import Row

_MATMUL = re.compile(r"(?P<permuted>Transpose)?(Batch)?MatMul(V\d+)?(Common)?", re.IGNORECASE)
_QUANTIZED, _GROUPED = "quantbatchmatmulv3", "groupedmatmul"
# What follows A and B among each op's inputs.
_FURTHER_INPUTS = {
    _QUANTIZED: ("scale", "offset", "bias", "token_scale"),
    _GROUPED: ("bias", "scale", "offset", "weight_scale", "weight_offset", "groups", "token_scale"),
}
_MX_OF = {"FLOAT8_E4M3FN": "mxfp8", "FLOAT8_E5M2": "mxfp8_e5m2", "FLOAT4_E2M1": "mxfp4"}
_PIPES = {"cube": "mac", "mte1": "mte1", "mte2": "mte2", "fixpipe": "fixpipe"}
_CLOCK_TOLERANCE = 0.015


class _Matrix:
    """An operand as it is stored. The profiler does not say whether the op transposes it."""

    def __init__(self, shape: list[int], layout: str) -> None:
        self.is_fractal = "NZ" in layout
        if len(shape) < (4 if self.is_fractal else 2):
            raise LeftOutError("with a vector for an operand")
        self.batch = prod(shape[: -4 if self.is_fractal else -2])
        # An NZ shape ends in: fractals across, fractals down, a fractal's rows, its columns.
        self.units = (shape[-2], shape[-1]) if self.is_fractal else (1, 1)
        self.sides = (shape[-3] * shape[-2], shape[-4] * shape[-1]) if self.is_fractal else shape[-2:]

    def holds(self, rows: int, columns: int, transposed: bool) -> bool:
        wanted = (columns, rows) if transposed else (rows, columns)
        return list(self.sides) == list(map(round_up, wanted, self.units))

    def layout(self, transposed: bool) -> str:
        return (("row", "column"), ("fractal-nz", "fractal-zn"))[self.is_fractal][transposed]


class TaskReader(Reader):
    title = "a task table of msprof"
    signature = ("Input Shapes", "Input Data Types", "Output Shapes")

    def rows(self) -> list[Row]:
        self.table.require("Duration(us)" if "Name" in self.table else "Task Duration(us)")
        return self.table.rows

    def record(self, row: Row) -> Record:
        op_type = (row.text("OP Type") or row.text("Type")).lower()
        if not ((op := _MATMUL.fullmatch(op_type)) or op_type in _FURTHER_INPUTS):
            raise LeftOutError("of other ops than MatMul, BatchMatMul, QuantBatchMatmulV3 and GroupedMatmul")
        inputs, outputs = _shapes(row, "Input Shapes"), _shapes(row, "Output Shapes")
        types = [text.removeprefix("DT_") for text in row.text("Input Data Types").split(";")]
        if len(inputs) < 2 or len(types) < 2 or not outputs:
            raise LeftOutError("whose shapes were not recorded")
        formats = [*row.text("Input Formats").split(";"), "", ""]
        b = _Matrix(inputs[1], formats[1])
        if op and op["permuted"]:
            inputs[0], outputs[0] = _batch_first(inputs[0], outputs[0], b.batch, row)
            self.remarks["matrices whose rows interleave are timed as lying one after another"] += 1
        a = _Matrix(inputs[0], formats[0])
        d = _Matrix(outputs[0], row.text("Output Formats"))
        names = _FURTHER_INPUTS.get(op_type, ("bias",))
        further = {name: shape for name, shape in zip(names, inputs[2:], strict=False) if shape}
        if op_type == _GROUPED and (len(outputs) > 1 or len(inputs) > 2 + len(names) or a.batch > 1):
            raise LeftOutError("whose groups are separate tensors")
        record = self._grouped(row, a, b, d) if op_type == _GROUPED else self._geometry(row, a, b, d)
        is_mx = any("E8M0" in text for text in types)
        output_type = row.text("Output Data Types").split(";")[0].removeprefix("DT_")
        for name, text in (("dtype", types[0]), ("dtype_b", types[1]), ("out_dtype", output_type)):
            record[name] = type_name(_MX_OF.get(text, text) if is_mx else text) if text else None
        if not is_mx:
            record |= self._scales(record, further, types)
        if record["dtype"] == "f32" and row.text("HF32 Eligible").upper() == "YES":
            record["dtype"] = record["dtype_b"] = "hf32"
        if "bias" in further:
            record["has_bias"] = self._keeps_bias()
        time_us = _first_number(row, "Task Duration(us)", "Duration(us)")
        if self._counters_fit(row, time_us):
            for pipe, name in _PIPES.items():
                record[f"busy.{pipe}"] = _first_number(row, f"aic_{name}_ratio", f"{name}_ratio")
            record |= self._clock(row)
        else:
            self.remarks[FOREIGN_COUNTERS] += 1
        return record | {
            "id": row.text("Op Name") or row.text("Name"),
            "time_us": time_us,
            "tiling_known": "tile_m" in self.given,
        }

    def _geometry(self, row: Row, a: _Matrix, b: _Matrix, d: _Matrix) -> Record:
        m, n = d.sides
        readings = []
        for a_transposed, b_transposed in product((False, True), repeat=2):
            k = min(a.sides[not a_transposed], b.sides[b_transposed])
            if a.holds(m, k, a_transposed) and b.holds(k, n, b_transposed):
                readings.append(
                    {"k": k, "layout_a": a.layout(a_transposed), "layout_b": b.layout(b_transposed)}
                )
        if not readings:
            raise _no_product(row)
        for name in ("layout_a", "layout_b"):
            if name not in self.given and len({reading[name] for reading in readings}) > 1:
                self.remarks[f"{name[-1].upper()} is square and is taken not to be transposed"] += 1
        batch = d.batch
        if batch > 1 and b.batch == 1 and readings[0]["layout_a"] == "row":
            m, batch = m * batch, 1
        return {"m": m, "n": n, "batch": batch, **readings[0], "layout_c": d.layout(False)}

    def _grouped(self, row: Row, a: _Matrix, b: _Matrix, d: _Matrix) -> Record:
        """Groups along m have a B each, and those along k a D each."""
        groups, axis, name = (d.batch, "k", "group_depths") if d.batch > 1 else (b.batch, "m", "group_rows")
        b.batch = d.batch = 1
        record: Record = self._geometry(row, a, b, d) | {"op": "grouped"}
        if name in self.given:
            return record
        self.remarks[f"the groups' sizes are not recorded, and are taken to be even: give {name}"] += 1
        size, extra = divmod(record[axis], groups)
        return record | {name: " ".join(str(size + (number < extra)) for number in range(groups))}

    def _scales(self, record: Record, further: dict[str, list[int]], types: list[str]) -> Record:
        if shape := further.get("weight_scale"):
            groups = shape[1] if len(shape) == 3 else 1
            return {"scale_group_n": 1} | (
                {"scale_group_k": ceil_div(record["k"], groups)} if groups > 1 else {}
            )
        if "scale" not in further or record["out_dtype"] == "int32":
            return {}
        if record["out_dtype"] == "int8":
            raise LeftOutError("that quantise their output again")
        if prod(further.get("token_scale", [1])) > record["m"] * record["batch"]:
            raise LeftOutError("with scales for groups of k")
        if "token_scale" not in further and any(text.endswith("INT64") for text in types[2:4]):
            self.remarks["FixPipe applies the scales, but the model has the vector cores do it"] += 1
        per_token = "token_scale" in further or "op" in record
        return {
            "scale_group_m": 1 if per_token else record["m"],
            "scale_group_n": 1 if further["scale"][-1] > 1 else record["n"],
        }

    def _keeps_bias(self) -> bool:
        name = self.given.get("kernel", self.arch.default_kernel)
        if name in kernel_names() and "has_bias" not in kernel_named(name).features:
            self.remarks[f"the bias is ignored, as {name} has none"] += 1
            return False
        return True

    def _counters_fit(self, row: Row, task_us: float | None) -> bool:
        core_us = _first_number(row, "aicore_time(us)")
        if core_us is None or not task_us:
            return core_us != 0
        # That column is a block's mean time, multiplied by the waves as if the last were full.
        blocks = max(int(_first_number(row, "Block Dim", "Block Num") or 0), self.arch.cores)
        return fits_task(core_us * blocks / round_up(blocks, self.arch.cores), task_us)

    def _clock(self, row: Row) -> Record:
        """The clock that the counters show, if it is not the arch's. That also gives away a wrong --arch."""
        cycles, time_us = _first_number(row, "aic_total_cycles"), _first_number(row, "aicore_time(us)")
        blocks = _first_number(row, "Block Dim", "Block Num")
        if not (cycles and time_us and blocks and blocks <= self.arch.cores):
            return {}
        clock_mhz = round(cycles / time_us / blocks, -1)
        if abs(clock_mhz / self.arch.clock_mhz - 1) <= _CLOCK_TOLERANCE:
            return {}
        shown = f"the counters show {clock_mhz:g} MHz, not {self.arch.clock_mhz:g}"
        if "set.clock_mhz" in self.given:
            self.remarks[f"{shown}: check --set"] += 1
            return {}
        self.remarks[f"{shown}, and the model runs at their clock: check --arch"] += 1
        return {"set.clock_mhz": clock_mhz}


def _batch_first(a: list[int], d: list[int], batch: int, row: Row) -> tuple[list[int], list[int]]:
    """TransposeBatchMatMul takes A as (batch, m, k) or (m, batch, k), and regroups D's (m, batch, n)."""
    if len(a) != 3 or batch not in a[:2] or prod(d) % (a[0] * a[1]):
        raise _no_product(row)
    m = a[0] * a[1] // batch
    return [batch, m, a[2]], [batch, m, prod(d) // (batch * m)]


def _no_product(row: Row) -> SimgemmError:
    return SimgemmError(
        f"The shapes {row.text('Input Shapes')} and {row.text('Output Shapes')} ({row.where}) "
        "are not those of a matrix product."
    )


def _shapes(row: Row, column: str) -> list[list[int]]:
    text = row.text(column).strip('"')
    if text in ("", "N/A"):
        return []
    if not re.fullmatch(r"((^|[,;]) ?([1-9][0-9]{0,12})?)*", text):
        raise SimgemmError(f"{column} = {text!r} ({row.where}) must be sizes such as 64,32;32,16.")
    return [[int(size) for size in re.findall(r"[0-9]+", shape)] for shape in text.split(";")]


def _first_number(row: Row, *columns: str) -> float | None:
    return next((row.number(name) for name in columns if row.text(name) not in ("", "N/A", "NA")), None)
