"""Matrices in .npy files.

`np.save` forgets the types that numpy lacks: bf16, fp8, fp4 and e8m0. Those are saved as their bit patterns
in a record with one field, named after the type, so that plain `np.load` can read them too.
"""

import os
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from simgemm.numerics.arrays import as_array
from simgemm.numerics.formats import FORMATS, Array
from simgemm.support import files, writing
from simgemm.support.errors import SimgemmError

MAX_MATRIX_FILE_BYTES = 4 << 30

_MAPPED_BYTES = 16 << 20
_NARROW = {entry.storage_name: entry for entry in FORMATS.values() if not hasattr(np, entry.storage_name)}


def load_matrix(path: str | Path) -> Array:
    """The array in a .npy file, from `save_matrix` or `np.save`. Pickles are never loaded."""
    return read_matrix(files.as_path(path))


def read_matrix(path: Path, lazily: bool = False) -> Array:
    """`lazily` maps a large file, so that its shape can be refused before its data is read."""
    try:
        with path.open("rb") as file:
            _check_header(file, path)
            file.seek(0)
            if lazily and path.stat().st_size > _MAPPED_BYTES:
                array = np.asarray(npy.open_memmap(path, mode="c"))
            else:
                array = npy.read_array(file, allow_pickle=False)
    except OSError as error:
        raise SimgemmError(f"Cannot read {path}: {error.strerror or error}.") from None
    if (names := array.dtype.names) and len(names) == 1 and names[0] in _NARROW:
        storage = _NARROW[names[0]].storage
        if array.dtype[0].kind == "u" and array.itemsize == storage.itemsize:
            return as_array(array[names[0]], str(path)).view(storage)
    return as_array(array, str(path))


def save_matrix(path: str | Path, matrix: Any, *, force: bool = False) -> None:
    """Write a numpy array or torch tensor to a .npy file, which is replaced only once it is whole.

    A file of another kind is replaced only with `force`.
    """
    array = as_array(matrix, "matrix")
    if array.dtype.name in _NARROW:
        array = array.view([(array.dtype.name, f"u{array.itemsize}")])
    with writing.replacing(files.as_path(path), writing.MATRIX, force) as draft, draft.open("wb") as file:
        npy.write_array(file, array, allow_pickle=False)


def _check_header(file: BinaryIO, path: Path) -> None:
    try:
        version = npy.read_magic(file)
    except ValueError:
        raise SimgemmError(
            f"{path} is not a .npy file. Save one matrix with np.save or simgemm.save_matrix."
        ) from None
    try:
        shape, _, dtype = (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(
            file
        )
    except (ValueError, SyntaxError, TokenError):
        raise SimgemmError(
            f"{path} has a damaged header, or a type that numpy cannot read back, as np.save gives "
            "float8_e5m2. Save it again with simgemm.save_matrix."
        ) from None
    if min(shape, default=0) < 0:
        raise SimgemmError(f"{path} has a damaged header: its shape is {shape}.")
    if dtype.hasobject:
        raise SimgemmError(f"{path} holds pickled objects, which are never loaded. Save an array of numbers.")
    needed, present = prod(shape) * dtype.itemsize, os.fstat(file.fileno()).st_size - file.tell()
    if needed > present:
        raise SimgemmError(
            f"{path} is cut short: its {shape} array needs {needed:,} bytes, and it has {present:,}."
        )
    if needed > MAX_MATRIX_FILE_BYTES:
        raise SimgemmError(f"{path} is larger than the limit of {MAX_MATRIX_FILE_BYTES >> 30} GiB.")
