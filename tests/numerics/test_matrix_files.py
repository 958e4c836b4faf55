import io
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e5m2

import simgemm
from simgemm.numerics.formats import FORMATS

VALUES = np.array([[1, 2, 4], [4, 1, 2]], np.float32)


def saved(array, **options):
    buffer = io.BytesIO()
    np.save(buffer, array, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "storage", {entry.storage_name: entry.storage for entry in FORMATS.values()}.values()
)
def test_every_type_comes_back(tmp_path, storage):
    matrix = VALUES.astype(storage).T
    simgemm.save_matrix(tmp_path / "m.npy", matrix)
    loaded = simgemm.load_matrix(str(tmp_path / "m.npy"))
    assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (matrix.dtype, matrix.shape, matrix.tobytes())
    assert np.load(tmp_path / "m.npy").tobytes() == matrix.tobytes()


def test_a_file_saved_by_the_first_release_still_opens():
    loaded = simgemm.load_matrix(Path(__file__).parent.parent / "data" / "bf16_matrix.npy")
    assert (loaded.dtype, loaded.astype(float).tolist()) == (bfloat16, [[1, -2.5], [0.125, 3]])


@pytest.mark.parametrize("matrix", [np.asfortranarray(VALUES), VALUES.astype(">f4")])
def test_either_order_and_byte_order(tmp_path, matrix):
    np.save(tmp_path / "m.npy", matrix)
    loaded = simgemm.load_matrix(tmp_path / "m.npy")
    assert (loaded.dtype, loaded.tolist()) == (np.float32, VALUES.tolist())


def test_bf16_from_np_save_works_once_its_type_is_named(tmp_path):
    np.save(tmp_path / "m.npy", VALUES.astype(bfloat16))
    loaded = simgemm.load_matrix(tmp_path / "m.npy")
    assert simgemm.matmul(loaded, loaded.T, unit="h100", dtype="bf16").tolist() == [[21, 14], [14, 21]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a .npy file"),
        (b"1,2\n3,4\n", "not a .npy file"),
        (saved(VALUES)[:40], "damaged header"),
        (saved(VALUES)[:-1], "cut short"),
        (saved(VALUES).replace(b"(2, 3), }" + b" " * 12, b"(2000000, 3000000), }"), "cut short"),
        (saved(VALUES).replace(b"(2, 3), }  ", b"(-2, -3), }"), "damaged header"),
        (saved(np.array([{}]), allow_pickle=True), "pickled"),
        (saved(VALUES.astype(float8_e5m2)), "save_matrix"),
        (saved(np.array(["1"])), "Accepted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused(tmp_path, content, message):
    (tmp_path / "m.npy").write_bytes(content)
    with pytest.raises(simgemm.SimgemmError, match=rf"m\.npy.*{message}"):
        simgemm.load_matrix(tmp_path / "m.npy")


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(simgemm.SimgemmError, match="Cannot read"):
        simgemm.load_matrix(tmp_path / "none.npy")
    with pytest.raises(simgemm.SimgemmError, match="does not exist"):
        simgemm.save_matrix(tmp_path / "none" / "m.npy", VALUES)
