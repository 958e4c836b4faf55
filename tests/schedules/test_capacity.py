"""Is a tile that does not fit refused, with the buffer, the bytes needed and the bytes there are?"""

import pytest

import simgemm

SHAPE = {"m": 1024, "n": 1024, "k": 1024}


@pytest.mark.parametrize(
    ("case", "buffer", "needed", "capacity"),
    [
        ({"arch": "toy", "tile": "128x128x256", "stages": 3}, "sram", 3 * 2 * 128 * 256 * 2, 262144),
        ({"arch": "toy", "tile": "256x128x32"}, "acc", 256 * 128 * 4, 65536),
        ({"arch": "ascend-910b1", "tile": "128x256x512"}, "l1", 2 * (128 + 256) * 512 * 2, 524288),
        ({"arch": "ascend-910b1", "l0_tile": "128x256x128"}, "l0b", 2 * 128 * 256 * 2, 65536),
        ({"arch": "ascend-910b1", "tile": "128x256x256", "l0c_stages": 2}, "l0c", 2 * 128 * 256 * 4, 131072),
    ],
)
def test_the_refusal_gives_the_buffer_and_both_sizes(case, buffer, needed, capacity):
    with pytest.raises(simgemm.SimgemmError, match=rf"{buffer}\b.*\b{needed} bytes.*\b{capacity}\b"):
        simgemm.estimate(**SHAPE, **case)


def test_a_tile_that_just_fits_runs_unchanged_and_one_byte_less_is_refused():
    case = SHAPE | {"arch": "toy", "tile": "128x128x256"}
    result = simgemm.estimate(**case)
    assert [result.case[name] for name in ("tile_m", "tile_n", "tile_k", "stages")] == [128, 128, 256, 2]
    assert result.buffers["sram"].used_bytes == result.buffers["sram"].capacity_bytes
    with pytest.raises(simgemm.SimgemmError, match="sram"):
        simgemm.estimate(**case, set={"sram.capacity_bytes": 262143})
