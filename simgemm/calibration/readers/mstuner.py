"""The CSV of CATLASS's tuner, mstuner_catlass."""

import re

from simgemm.calibration.readers.reader import LeftOutError, Reader, Record, tensor, type_name
from simgemm.support.errors import SimgemmError
from simgemm.support.tables import Row

_TILING = re.compile(r"_(\d+)x(\d+)x(\d+)_(\d+)x(\d+)x(\d+)_swizzle(\d+)x(\d+)$")
_TILING_NAMES = ("tile_m", "tile_n", "tile_k", "l0_m", "l0_n", "l0_k", "swizzle", "swizzle_direction")
# CATLASS's examples that catlass-pingpong expresses.
_POLICIES = {
    "00_basic_matmul": {},
    "06_optimized_matmul": {"preload": True, "shuffle_k": True},
    "43_ascend950_basic_matmul": {},
}
_PADDINGS = {"_padding_ab_": "ab", "_padding_a_only_": "a", "_padding_b_only_": "b"}


class TunerReader(Reader):
    title = "a CSV of mstuner_catlass"
    signature = ("task_duration(us)", "description")

    def record(self, row: Row) -> Record:
        self.table.require("m", "n", "k", "A", "B", "C")
        description = row.text("description")
        example = next((name for name in _POLICIES if f"_{name}_" in description), None)
        if example is None:
            raise LeftOutError(f"of other kernels than {', '.join(_POLICIES)}")
        (a, layout_a), (b, layout_b), (c, layout_c) = (tensor(row, name) for name in "ABC")
        if "padding" in f"{layout_a}{layout_b}".lower():
            raise LeftOutError("whose operands were padded beforehand, to a pitch that is not given")
        named = next((operands for name, operands in _PADDINGS.items() if name in description), "")
        padded = [
            name
            for name, layout in zip("ab", (layout_a, layout_b), strict=True)
            if name in named and layout in ("row", "column")
        ]
        if not (tiling := _TILING.search(description)):
            raise SimgemmError(
                f"description = {description!r} ({row.where}) must end in a tiling such as "
                "_128x256x256_128x256x64_swizzle3x0."
            )
        if not (time_us := row.number("task_duration(us)")):
            raise LeftOutError("that did not run")
        return {
            "id": row.text("case_id"),
            "kernel": "catlass-pingpong",
            **{name: row.integer(name) for name in "mnk"},
            "dtype": type_name(a),
            "dtype_b": type_name(b),
            "out_dtype": type_name(c),
            "layout_a": layout_a,
            "layout_b": layout_b,
            "layout_c": layout_c,
            **dict(zip(_TILING_NAMES, tiling.groups(), strict=True)),
            **_POLICIES[example],
            "padding": "both" if len(padded) == 2 else "".join(padded) or None,
            "time_us": time_us,
            "vendor_kernel": description,
        }
