"""What a `triton.Config` of a matmul holds."""

from pydantic import Field

from simgemm.operators.values import Size, Values


class TritonConfig(Values):
    tile_m: Size = Field(description="`BLOCK_M`.")
    tile_n: Size = Field(description="`BLOCK_N`.")
    tile_k: Size = Field(description="`BLOCK_K`.")
    stages: Size = Field(le=64, description="`num_stages`.")
    warps: Size = Field(description="`num_warps`: a power of two up to 16. wgmma needs at least 4.")
    group_m: Size = Field(8, description="`GROUP_M`: rows of tiles in each band of the tile order.")


def config_source(config: TritonConfig, splits: int = 1) -> str:
    keys = {f"BLOCK_{axis.upper()}": getattr(config, f"tile_{axis}") for axis in "mnk"}
    keys |= {"GROUP_M": config.group_m} | ({"SPLIT_K": splits} if splits > 1 else {})
    listed = ", ".join(f'"{key}": {value}' for key, value in keys.items())
    return f"triton.Config({{{listed}}}, num_stages={config.stages}, num_warps={config.warps})"
