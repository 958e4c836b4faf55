"""Columns that are no case value by name, but plainly stand for one."""

import re
from collections.abc import Collection, Mapping

from simgemm.kernels import kernel_names
from simgemm.numerics.formats import format_named
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError
from simgemm.support.spelling import squeeze, words_of

# These begin the names of a user's own columns, and of what was observed or worked out.
_OWN_PREFIXES = ("my", "seen", "measured", "predicted", "vendor", "busy")
_FILLER = re.compile(
    r"gemm|matmul|b?mm|problem|op|num|number|of|no|sizes?|shape|count|dim|factor|value|name|"
    r"uses?|with|has|is|enabled?"
)
_SYNONYMS = {
    **dict.fromkeys(("b", "bs", "bsz", "batches", "nbatch", "batchsize", "batchdim"), "batch"),
    **dict.fromkeys(("split", "splits", "ksplit", "ksplits", "kslices", "splitkfactor"), "split_k"),
    **dict.fromkeys(("bm", "mtile", "mblock"), "tile_m"),
    **dict.fromkeys(("bn", "ntile", "nblock"), "tile_n"),
    **dict.fromkeys(("bk", "ktile", "kblock"), "tile_k"),
    **dict.fromkeys(("tiling", "tilesize", "tileshape", "cta", "threadblock"), "tile"),
    "bias": "has_bias",
    "cluster": "cluster_m",
}
_CHIP_NUMBERS = {"cores": "set.cores", "clockmhz": "set.clock_mhz"}
# With any word before them, these still mean the value. `threads` or `blocks` then need not.
_DISTINCTIVE = frozenset({*Problem.model_fields, "tile", "tile_m", "tile_n", "tile_k", "stages"})
_ROLES = {
    "a": ("a", "lhs", "x1"),
    "b": ("b", "rhs", "x2", "w", "weight", "weights"),
    "c": ("c",),
    "d": ("d", "o", "y", "out", "output", "result"),
    "sums": ("acc", "accum", "accumulate", "accumulator", "accumulation", "compute"),
}
_TYPE_OF = {"b": "dtype_b", "c": "c_dtype", "d": "out_dtype", "sums": "acc_dtype"}
_LAYOUT_OF = {"a": "layout_a", "b": "layout_b", "c": "layout_c", "d": "layout_c"}
_LAYOUT = re.compile(r"(?:layout|trans|transposed?|major)([abcd]?)")
_LAYOUT_CELL = re.compile(r"(row|col|column)(major)?|[nt]{2}")


def stands_for(column: str, cells: Collection[str], known: Mapping[str, str]) -> str | None:
    """The case value, judged by the column's words and by its distinct cells, of which none is empty."""
    words = words_of(column)
    if not (words and cells) or words[0] in _OWN_PREFIXES:
        return None
    role = next((role for role, names in _ROLES.items() if set(names) & set(words)), "")
    if {"dtype", "dtypes", "datatype"} & {*words, "".join(words[-2:])} or all(map(_is_type, cells)):
        return _TYPE_OF.get(role, "dtype")
    layout = next(filter(None, map(_LAYOUT.fullmatch, words)), None)
    if layout or all(_LAYOUT_CELL.fullmatch(squeeze(cell)) for cell in cells):
        # A transposed flag or a pair such as NT is usually about B.
        return _LAYOUT_OF.get((layout and layout[1]) or role, "layout_b")
    if set(map(squeeze, cells)) <= set(map(squeeze, kernel_names())):
        return "kernel"
    core = [word for word in words if not _FILLER.fullmatch(word)]
    for start in range(len(core)):
        key = "".join(core[start:])
        name = known.get(key) or _SYNONYMS.get(key) or _CHIP_NUMBERS.get(key)
        if name and name != "kernel" and (start == 0 or (name in _DISTINCTIVE and len(key) > 3)):
            is_count = all(cell[0].isdigit() for cell in cells)
            return name if is_count or name not in ("batch", "split_k") else None
    return None


def _is_type(cell: str) -> bool:
    try:
        # One letter, as BLAS names a type, may be anything.
        return len(cell) > 1 and bool(format_named(cell))
    except SimgemmError:
        return False
