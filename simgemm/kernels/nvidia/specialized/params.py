"""The kernel's own case values."""

from typing import Annotated, Any, Literal

from pydantic import Field

from simgemm.kernels.shared.choices import Stages, spelt
from simgemm.operators.values import Size, Values

NAME = "warp-specialized"
MAX_CONSUMERS = 16

Schedule = Annotated[
    Literal["cooperative", "ping-pong", "in-turn"],
    spelt(
        pingpong="ping-pong",
        inturn="in-turn",
        KernelTmeWarpSpecialized="in-turn",
        KernelTmaWarpSpecializedCooperative="cooperative",
        KernelTmaWarpSpecializedPingpong="ping-pong",
    ),
]
RasterOrder = Annotated[
    Literal["along-m", "along-n", "heuristic"], spelt(AlongM="along-m", AlongN="along-n", H="heuristic")
]
Epilogue = Annotated[Literal["staged", "direct"], spelt(NoSmem="direct", NoSmemWarpSpecialized="direct")]


class SpecializedParams(Values):
    tile_m: Size = Field(description="Rows of D in a tile.")
    tile_n: Size = Field(description="Columns of D in a tile.")
    tile_k: Size = Field(description="Steps of k in one stage.")
    stages: Stages = Field(
        description="Stages in the ring. `auto` is 2 in MUTLASS, and as many as fit (up to 16) on Hopper."
    )
    schedule: Schedule = Field(
        description="`cooperative`: the consumer groups share a tile and keep a K tile in flight. "
        "`ping-pong`: two groups take alternate tiles. `in-turn`: they share a tile, issue in turn, and "
        "each waits for its own instructions, as in MUTLASS."
    )
    consumers: Size = Field(le=MAX_CONSUMERS, description="Consumer groups: warp groups, or squads.")
    swap_ab: bool = Field(description="Whether B, not A, lies along the rows of the matrix instruction.")
    cluster_m: Size = Field(1, le=16, description="Blocks of a cluster along m. They share each load of B.")
    cluster_n: Size = Field(1, le=16, description="Blocks of a cluster along n. They share each load of A.")
    persistent: bool = Field(True, description="Whether a block goes on to further tiles.")
    stream_k: bool = Field(
        False,
        description="Whether blocks share out the first waves' K tiles, as CUTLASS's stream-K does.",
    )
    deterministic: bool = Field(
        True,
        description="Whether stream-K adds a tile's pieces in rising k, or the middle ones as they come.",
    )
    tile_order: Annotated[Literal["mutlass", "cutlass", "bands"], spelt()] = Field(
        description="`mutlass` snakes through bands. `cutlass` pads the grid to whole bands. `bands` is "
        "`cutlass` without the padding, for any `swizzle`."
    )
    raster_order: RasterOrder = Field(
        description="`along-m`, `along-n` or `heuristic`, each as the library of `tile_order` means it."
    )
    swizzle: Size = Field(description="Clusters across one band of the tile order.")
    loads: Annotated[Literal["dma", "threads"], spelt(tma="dma", tme="dma", lsu="threads")] = Field(
        description="Who copies A and B: the DMA engine, or the producer's threads, which take any pitch."
    )
    epilogue: Epilogue = Field(
        description="`staged` stores D through shared memory; `direct` (`NoSmem`) from the registers."
    )
    scaling_order: Annotated[Literal["separate", "fused", "product", "iterative"], spelt()] = Field(
        description="How a K group's sum P joins the accumulator, with scales a and b. `separate`: "
        "acc + (P a) b, each step rounded. `fused`: fma(P a, b, acc). `product`: fma(P, a b, acc). "
        "`iterative`: one accumulator, rescaled as each group begins."
    )

    def groups_on_a_tile(self) -> int:
        return 1 if self.schedule == "ping-pong" else self.consumers


Choices = dict[str, Any]
"""Some of the values above, by name."""
