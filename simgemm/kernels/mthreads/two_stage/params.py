"""The kernel's own case values."""

from pydantic import Field

from simgemm.kernels.shared.choices import Stages
from simgemm.operators.values import Size, Values

NAME = "mutlass-two-stage"


class TwoStageParams(Values):
    tile_m: Size = Field(description="Rows of D in a tile.")
    tile_n: Size = Field(description="Columns of D in a tile.")
    tile_k: Size = Field(description="Steps of k in the shared buffer.")
    stages: Stages = Field(2, description="Always 2, which is also what `auto` gives.")
    alignment: Size = Field(
        description="Elements in each access to A and B, of which their contiguous extents must be "
        "multiples. By default the most that they allow, up to 16 bytes."
    )
