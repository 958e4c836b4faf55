"""The kernel and tiling that the name and grid of one of cuBLAS's kernels give away.

This reading is inferred from timings and grids. cuBLAS is column-major, so the first side of a tile is along
our n, except in its `xmma` kernels.
"""

import re
from collections.abc import Sequence
from math import prod
from typing import Any

from simgemm.support.integers import ceil_div, round_up

_NAME = re.compile(
    r"nvjet_(?:sm90_)?[a-z]+_(?P<tile_n>\d+)x(?P<tile_m>\d+)_(?P<tile_k>\d+)x(?P<stages>\d+)"
    r"_(?P<cluster_n>\d+)x(?P<cluster_m>\d+)_(?P<raster>[hv])_(?P<options>(?:\w+_)?)[NT]{2}(?P<swap>[NT])\b"
)
_XMMA = r"_xmma_gemm_\w+_tilesize(?P<tile_m>\d+)x(?P<tile_n>\d+)x(?P<tile_k>\d+)"
_HOPPER_XMMA = re.compile(rf"sm90{_XMMA}_warpgroupsize(?P<groups>\d)")
_OLDER = (
    re.compile(rf"sm[89]0{_XMMA}_stage(?P<stages>\d+)_warpsize"),
    re.compile(
        r"cutlass_(?:75|80)_\w*?gemm_\w*?(?P<tile_n>\d+)x(?P<tile_m>\d+)"
        r"(?:_(?P<tile_k>\d+)x(?P<stages>\d+))?_[nt]{2}_align"
    ),
)
# Turing's kernels leave these out of their names.
_TWO_STAGE = {"tile_k": 32, "stages": 2}


def values_of_kernel_name(name: str) -> dict[str, Any] | None:
    """Case values of `warp-specialized`, or None for another kind of kernel.

    A name with `splitK` does not say how many splits there are, so `split_k` is never among them.
    """
    if not (found := _NAME.search(name)):
        return None
    sizes = ("tile_m", "tile_n", "tile_k", "stages", "cluster_m", "cluster_n")
    return {size: int(found[size]) for size in sizes} | {
        "schedule": "cooperative" if "coop" in found["options"] else "ping-pong",
        "swap_ab": found["swap"] == "T",
        "raster_order": "along-m" if found["raster"] == "h" else "along-n",
    }


def values_of_launch(
    name: str, grid: Sequence[int], threads: int, launches: int, size: tuple[int, int, int]
) -> dict[str, Any] | None:
    """Case values for a call's longest kernel, or None for one that no shipped kernel stands for.

    `size` is m, n and the batch. Values that the launch does not tell are left out.
    """
    m, n, batch = size
    if values := values_of_kernel_name(name):
        tiles = batch * prod(
            round_up(ceil_div(side, values[f"tile_{axis}"]), values[f"cluster_{axis}"])
            for axis, side in (("m", m), ("n", n))
        )
        splits, rest = divmod(prod(grid), tiles) if "splitK" in name else (1, 0)
        is_told = not rest and (splits > 1 or "splitK" not in name)
        return {"kernel": "warp-specialized", **values} | ({"split_k": splits} if is_told else {})
    if found := _HOPPER_XMMA.search(name):
        values = {side: int(found[side]) for side in ("tile_m", "tile_n", "tile_k")}
        schedule = "ping-pong" if found["groups"] == "1" else "cooperative"
        unsplit = {"split_k": 1} if "segment_k_on" not in name else {}
        return {"kernel": "warp-specialized", **values, "schedule": schedule, **unsplit}
    if found := next(filter(None, (pattern.search(name) for pattern in _OLDER)), None):
        values = _TWO_STAGE | {key: int(text) for key, text in found.groupdict().items() if text}
        splits = grid[2] if batch == 1 else 1
        reduction = "in-place" if splits > 1 and launches == 1 else "workspace"
        return {
            "kernel": "multistage",
            **values,
            "warps": threads // 32,
            "split_k": splits,
            "reduction": reduction,
        }
    return None
