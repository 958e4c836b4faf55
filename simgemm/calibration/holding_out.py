"""Which rows a fit may see, and which rows an arch's fit has seen."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, zip_longest
from pathlib import Path

from simgemm.arch import Arch, load_arch
from simgemm.calibration.lineage import lineage, name_of
from simgemm.calibration.measurements import Measurement, read_measurements, shipped_files

HELD_OUT_SHARE = 0.25
SHAPES_SOURCE = "FITTED_SHAPES"
"""The entry of an arch's `[sources]` that lists the shapes that `calibrate` saw."""


def may_be_fitted(rows: Sequence[Measurement], share: float = HELD_OUT_SHARE) -> list[Measurement]:
    """Rows decide by their `held_out`, or else by a hash of the shape, so that more data moves no shape."""
    shapes = sorted({row.shape for row in rows if row.held_out is None}, key=_draw)
    count = sum(_draw(shape) < share for shape in shapes)
    # Among a few shapes, the hash alone could keep out none, or most.
    least = max(int(len(shapes) * share / 2), int(share > 0 and len(shapes) > 2))
    most = int(len(shapes) * min(1.5 * share, (1 + share) / 2))
    kept_out = set(shapes[: max(min(count, most), least)])
    return [row for row in rows if (row.shape not in kept_out if row.held_out is None else not row.held_out)]


def fitted_shapes(name: str, arch: Arch) -> frozenset[str]:
    """The shapes that the arch lists, and the shipped ones that its family may have been fitted to."""
    listed = arch.sources.get(SHAPES_SOURCE, "").split()
    root = lineage(name)[-1]
    return frozenset(listed) | (_shipped_shapes().get(root, set()) if _is_shipped(root) else set())


def stratified(rows: Sequence[Measurement], count: int) -> list[Measurement]:
    """A fixed choice, spread evenly over chips and kernels, then over their shapes and types."""
    strata: dict[tuple[object, ...], dict[str, list[Measurement]]] = {}
    for row in sorted(rows, key=lambda row: _draw(f"{sorted(row.layers[0].values.values())}")):
        values = row.values
        stratum = strata.setdefault((row.path, row.arch, values.get("kernel")), {})
        stratum.setdefault(f"{row.shape} {values.get('dtype')}", []).append(row)
    return list(islice(_in_turn(_in_turn(stratum.values()) for stratum in strata.values()), count))


def _in_turn(groups: Iterable[Iterable[Measurement]]) -> Iterator[Measurement]:
    return (row for turn in zip_longest(*groups) for row in turn if row is not None)


def _draw(text: str) -> float:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:6]) / (1 << 48)


def _is_shipped(path: Path) -> bool:
    return name_of(path) == path.stem


@cache
def _shipped_shapes() -> dict[Path, set[str]]:
    """By the arch at the root of each family."""
    shapes: dict[Path, set[str]] = {}
    root_of = cache(lambda name: lineage(name)[-1])
    for path in shipped_files():
        for row in may_be_fitted(read_measurements([path]).rows):
            marks = (note.mark for note in load_arch(row.arch).provenance.values())
            if row.held_out is False or (row.tiling_known and "fitted" in marks):
                shapes.setdefault(root_of(row.arch), set()).add(row.shape)
    return shapes
