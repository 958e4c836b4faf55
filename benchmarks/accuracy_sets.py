"""Which measured rows make up each line of docs/accuracy.md, and each figure that an arch states."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from simgemm.calibration.figures import ScoredRow

CACHE_FAMILIES = ("order", "capacity")
PRODUCT_FAMILIES = {
    "plain": "16 bits",
    "batch": "Batched",
    "bias": "With a bias",
    "gelu": "With GELU",
    "warm": "Warm cache",
    "e4m3": "e4m3",
    "int8": "int8",
    "tf32": "tf32",
    "f32": "f32",
    "odd": "Odd sizes",
}


class RowSet(NamedTuple):
    label: str
    files: str
    """A pattern for their names."""
    key: str | None = None
    """The entry of `[accuracy]` that a result of such a row quotes, if the files hold several kinds."""
    tiling_known: bool | None = None
    families: Sequence[str] = ()
    but_families: Sequence[str] = ()
    is_stated: bool = False

    def of(self, rows: Sequence[ScoredRow], fitted: bool, arch: str | None = None) -> list[ScoredRow]:
        return [row for row in rows if row.fitted == fitted and self._holds(row, arch)]

    def _holds(self, row: ScoredRow, arch: str | None) -> bool:
        measured, family = row.measured, row.measured.remarks.get("family")
        return (
            fnmatchcase(measured.path.stem, self.files)
            and arch in (None, measured.arch)
            and self.key in (None, row.predicted.accuracy_key)
            and self.tiling_known in (None, measured.tiling_known)
            and (not self.families or family in self.families)
            and family not in self.but_families
        )


stated = partial(RowSet, is_stated=True)


KNOWN_TILINGS = (
    stated("`triton-tma`", "h?00-triton-*", "triton-tma", but_families=CACHE_FAMILIES),
    RowSet("on orders and capacities", "h?00-triton-*", "triton-tma", families=CACHE_FAMILIES),
    stated("`triton-pointer`", "h?00-triton-*", "triton-pointer"),
    stated("cuBLAS's `warp-specialized`", "h?00-cublas*", "warp-specialized", tiling_known=True),
    stated("cuBLAS's `multistage`", "h?00-multistage*", "multistage"),
    stated("cuBLAS's `gemv`, from the shape alone", "h100-gemv", "gemv"),
    stated("`_grouped_mm`", "h100-grouped", "warp-specialized-grouped"),
    stated("`_scaled_mm`, with scales for rows or blocks", "h100-scaled", "warp-specialized-scaled"),
    stated("`_scaled_grouped_mm`", "h100-scaled", "warp-specialized-grouped-scaled"),
    stated("`triton-attention`", "h?00-attention-*", "triton-attention"),
    stated("`cudnn-attention`", "h?00-attention-*", "cudnn-attention"),
    stated("`cudnn-decode`", "h?00-attention-*", "cudnn-decode"),
    stated("`flash-2`", "h?00-attention-*", "flash-2"),
)
SHAPE_ALONE = (
    RowSet("All", "h?00-torch*"),
    *(RowSet(label, "h?00-torch*", families=[name]) for name, label in PRODUCT_FAMILIES.items()),
)
SUSTAINED = RowSet("Sustained", "h100-power")
PUBLISHED = (
    RowSet("H100: FlashAttention 2", "attention-published", "flash-2"),
    stated("H100: FlashAttention 3, of July 2024", "attention-published", "flash-3"),
    stated("H100: FlashMLA, an earlier schedule, all bound by memory", "attention-published", "flash-mla"),
    RowSet("H100: Triton's attention of 2024, tiles unknown", "attention-published", "triton-attention"),
    RowSet("H800: DeepGEMM", "h100-deepgemm-published"),
    RowSet("A100: cuBLAS", "a100-published"),
    RowSet("B200: cuBLAS", "b200-published"),
    RowSet("Ascend 910B: attention, by other kernels than CATLASS's", "ascend-attention-indicative"),
    RowSet("Kunpeng 920F, with a known tile", "kunpeng-920f", tiling_known=True),
    RowSet("Kunpeng 920F, without", "kunpeng-920f", tiling_known=False),
    RowSet("Apple M4", "apple-m4"),
)
