"""SCALE-Sim skips a topology's header and reads by position. This respells such a file as a plain table."""

import re
from collections.abc import Collection

from simgemm.support.tables import MAX_TITLE_LINES, column_key

CONVOLUTION = (
    "ifmap height",
    "ifmap width",
    "filter height",
    "filter width",
    "channels",
    "num filter",
    "strides",
)
GEMM = ("m", "n", "k")

_SAME_AS = {"numfilters": "numfilter", "stride": "strides", "strideheight": "strides"}
_SIZE = r",\s*\d+\s*"
_SPARSITY = re.compile(r"\s*\d+:\d+\s*")
# In SCALE-Sim a row ends at its last comma, and what follows is a remark.
_ROWS = {
    CONVOLUTION: re.compile(rf"[^,]*({_SIZE}){{7}},"),
    GEMM: re.compile(rf"[^,]*({_SIZE}){{3}}(,{_SPARSITY.pattern})?,[^,\d]*$"),
}


def as_plain_table(text: str, known: Collection[str]) -> tuple[str, list[str]]:
    """The text with a header that names each column, line for line, and the sizes that it had to name.

    Any other table comes back as it is, and so does one whose `known` names contradict the positions.
    """
    first, *lines = text.split("\n")
    header = [cell.strip() for cell in first.rstrip(", \r").split(",")]
    keys = [_SAME_AS.get(key, key) for key in map(column_key, header)]
    filled = [line for line in lines if "," in line.strip(", \r")]
    sizes = next(
        (own for own, row in _ROWS.items() if 2 * sum(map(bool, map(row.match, filled))) > len(filled)), None
    )
    if sizes is None or '"' in text or first.startswith("#") or any(cell.isdigit() for cell in header):
        return text, []
    wanted, meaningful = list(map(column_key, sizes)), set(map(column_key, known))
    if any(
        len(meaningful.intersection(map(column_key, line.split(",")))) > 1
        for line in filled[:MAX_TITLE_LINES]
    ):
        return text, []  # The first line is a title.
    given = (keys + [""] * len(sizes))[1 : len(sizes) + 1]
    loose = [(size, key) for size, own, key in zip(sizes, wanted, given, strict=True) if key != own]
    if any(key in meaningful and keys.count(key) == 1 for _, key in loose) or (loose and keys[0] in wanted):
        return text, []
    # To CUTLASS, L is the batch. Here it may be short for the layer.
    names_layers = keys[0] in ("", "l") and not filled[0].split(",")[0].strip().isdigit()
    name = "layer name" if names_layers or (loose and keys[0] not in meaningful) else header[0]
    columns = [name, *sizes, *header[len(sizes) + 1 :]]
    rows = [_cells(line, len(columns)) for line in lines]
    by_position = [size for size, _ in loose]
    unnamed = [cells[-1] for cells in rows if len(cells) == len(columns) + 1 == len(sizes) + 2]
    if unnamed and all(map(_SPARSITY.fullmatch, unnamed)):
        columns.append("Sparsity")
    elif unnamed and sizes is CONVOLUTION:
        columns.append("stride width")
        by_position.append("stride width")
    # A last row that ends in its comma is whole, however few cells it has.
    end = "\n" * (lines[-1].rstrip().endswith(",") or len(rows[-1]) >= len(header))
    return "\n".join(map(",".join, [columns, *rows])) + end, by_position


def _cells(line: str, columns: int) -> list[str]:
    cells = line.rstrip().split(",")
    if len(cells) == 2 and not cells[1]:
        return []  # The title of the layers below it.
    if not cells[-1] or (len(cells) > columns and not cells[-1].strip()[0].isdigit()):
        cells.pop()
    return cells
