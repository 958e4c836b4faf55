"""The tiling that the name of one of cuBLAS's Hopper kernels gives away.

This reading is inferred from timings. cuBLAS is column-major, so the first of each pair is along our n.
"""

import re
from typing import Any

_NAME = re.compile(
    r"nvjet_(?:sm90_)?[a-z]+_(?P<tile_n>\d+)x(?P<tile_m>\d+)_(?P<tile_k>\d+)x(?P<stages>\d+)"
    r"_(?P<cluster_n>\d+)x(?P<cluster_m>\d+)_(?P<raster>[hv])_(?P<options>(?:\w+_)?)[NT]{2}(?P<swap>[NT])\b"
)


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
