"""Other NVIDIA units against Khattak and Mikaitis's measurements, and SME against an emulator."""

from pathlib import Path

import numpy as np
import pytest

import simgemm

SME_FILES = sorted((Path(__file__).parent.parent / "data" / "sme").glob("*.npz"))
UNIT_OF_GPU = {"V100": "v100", "A100": "a100", "A2": "a100", "Ada": "ada", "L40S": "ada"}
UNIT_OF_GPU |= {"H100": "h100", "H200": "h100", "B200": "b200"}
ROWS_AT_ONCE = 50


@pytest.mark.parametrize("gpu", UNIT_OF_GPU)
def test_every_published_dot_product(shared, gpu):
    paths = list((shared / "numerics" / "vectors").glob(f"{gpu}_*.npz"))
    assert paths
    for path in paths:
        _, instruction, dtype, accumulator = path.stem.split("_")
        unit = UNIT_OF_GPU[gpu]
        unit += "-mma" if instruction == "mma" and unit in ("h100", "b200") else ""
        with np.load(path) as file:
            a, b, c, d = (file[name].reshape(-1, ROWS_AT_ONCE, *file[name].shape[1:]) for name in "abcd")
        # Each row is one dot product, so they are the diagonals of square products.
        acc = c[:, :, None].repeat(ROWS_AT_ONCE, axis=2)
        types = {"dtype": dtype, "acc_dtype": accumulator, "out_dtype": accumulator}
        output = simgemm.matmul(a, b.swapaxes(1, 2), unit=unit, acc=acc, **types)
        np.testing.assert_array_equal(output.diagonal(0, 1, 2).view(d.dtype), d, path.name)


def test_there_are_fourteen_sme_files():
    assert len(SME_FILES) == 14


@pytest.mark.parametrize("path", SME_FILES, ids=lambda path: path.stem)
def test_every_bit_of_the_sme_emulator(path):
    with np.load(path) as file:
        a, b, c, d = (file[name] for name in "abcd")
    values = {"dtype": path.stem.split("_")[0], "instruction_k": 1 if path.stem.endswith("k1") else None}
    output = simgemm.matmul(a, b, acc=c, unit="sme", out_dtype=d.dtype, **values)
    np.testing.assert_array_equal(output.view(np.uint8), d.view(np.uint8))
