"""Runs the raw files that a PTO sample's `gen_data.py` writes, and compares with its golden output."""

from dataclasses import asdict, dataclass
from math import isqrt, prod
from pathlib import Path
from typing import Any

import numpy as np

from simgemm.cases.case import Layer, read_request
from simgemm.numerics.formats import FORMATS, Array, Format
from simgemm.numerics.matrix_files import MAX_MATRIX_FILE_BYTES
from simgemm.numerics.mx import unpack_fp4
from simgemm.operators.gemm import Problem
from simgemm.run.result import Result
from simgemm.run.simulation import run_layers
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div
from simgemm.values.verification import Verification

FILES = {
    "a": "input/x1_gm.bin",
    "b": "input/x2_gm.bin",
    "scale_a": "input/x1_scale_gm.bin",
    "scale_b": "input/x2_scale_gm.bin",
    "golden": "output/golden.bin",
}
# The samples' own rule: an element fails if both its errors exceed the tolerance, and a few may fail.
_TOLERANCE = 1e-3
_SHARE_THAT_MAY_FAIL = 1e-3
_ROWS_AT_ONCE = 256
_USUAL = Layer({"kernel": "pto-gemm", "layout_b": "column", "m": 1, "n": 1, "k": 1}, "from --pto-data")

_Contents = dict[str, tuple[Format, tuple[int, int]]]


@dataclass(frozen=True)
class GoldenVerification(Verification):
    """It has passed if the output agrees both with float64 and with `golden.bin`."""

    matches_golden: bool
    golden_different: int
    """Elements whose value is not exactly the golden one."""
    golden_outside: int
    """Elements beyond the sample's tolerance."""

    def __str__(self) -> str:
        verdict = "passed" if self.passed else "FAILED"
        float64 = f"{self.outside:,} beyond the tolerance" if self.outside else "within the tolerance"
        golden = "identical to golden.bin"
        if self.golden_different:
            golden = (
                f"{self.golden_different:,} of {self.elements:,} elements differ from golden.bin, "
                f"{self.golden_outside:,} of them by more than {_TOLERANCE:g} "
                f"(the sample allows that for {_SHARE_THAT_MAY_FAIL:.1%})"
            )
        return f"{verdict}: {golden}; against float64, {float64}, largest error {self.largest_error:.3g}"


def sample_paths(folder: Path) -> list[Path]:
    return [folder / name for name in FILES.values()]


def run_sample(folder: Path, layers: list[Layer], *, fast: bool = False, engine: str | None = None) -> Result:
    """The case gives the types. The files' sizes give m, n and k."""
    layers = [_USUAL, *layers]
    problem = read_request(*layers).problem
    if not FORMATS[problem.dtype].block and (folder / FILES["scale_a"]).exists():
        raise SimgemmError(
            f"{folder / FILES['scale_a']} holds scales, but dtype = {problem.dtype} has none. "
            "Give the sample's type: mxfp4, mxfp8 or mxfp8_e5m2."
        )
    arrays = {name: _read(folder / FILES[name], *held) for name, held in _contents(folder, problem).items()}
    golden = arrays.pop("golden")
    # B and its scales are stored as n x k.
    arrays |= {name: arrays[name].T for name in ("b", "scale_b") if name in arrays}
    result = run_layers(layers, arrays, fast=fast, verify=True, engine=engine)
    assert result.output is not None and result.verification is not None
    result.verification = _compare(result.output, golden, result.verification)
    return result


def _contents(folder: Path, problem: Problem) -> _Contents:
    """Each file's type and shape: the case's if the sizes fit it, or else the one shape that they do fit."""
    stated = _stored(problem, problem.m, problem.n, problem.k)
    sizes = {name: _size_bytes(folder / FILES[name]) for name in stated}
    mk, nk, mn = (sizes[name] * 8 // stated[name][0].bits for name in ("a", "b", "golden"))
    k = max(1, isqrt(mk * nk // max(1, mn)))
    for contents in (stated, _stored(problem, mk // k, nk // k, k)):
        if all(0 < sizes[name] == _bytes(*held) for name, held in contents.items()):
            return contents
    found = ", ".join(f"{FILES[name]} has {size}" for name, size in sizes.items())
    message = f"No shape of {problem.dtype} to {problem.out_dtype} fits the bytes in {folder}: {found}."
    if (problem.m, problem.n, problem.k) != (1, 1, 1):
        needed = ", ".join(str(_bytes(*held)) for held in stated.values())
        message += f" The case's {problem.m} x {problem.n} x {problem.k} needs {needed}."
    raise SimgemmError(f"{message} Check dtype and out_dtype, and that no file is cut short.")


def _stored(problem: Problem, m: int, n: int, k: int) -> _Contents:
    a = FORMATS[problem.dtype]
    contents = {"a": (a, (m, k)), "b": (FORMATS[problem.dtype_b], (n, k))}
    if a.block:
        groups = ceil_div(k, a.block)
        contents |= {"scale_a": (FORMATS["e8m0"], (m, groups)), "scale_b": (FORMATS["e8m0"], (n, groups))}
    return contents | {"golden": (FORMATS[problem.out_dtype], (m, n))}


def _bytes(held: Format, shape: tuple[int, int]) -> int:
    return ceil_div(prod(shape) * held.bits, 8)


def _size_bytes(path: Path) -> int:
    if not path.is_file():
        raise SimgemmError(
            f"Cannot read {path}: there is no such file. --pto-data takes the folder in which gen_data.py "
            "was run, which holds input/ and output/."
        )
    if (size := path.stat().st_size) > MAX_MATRIX_FILE_BYTES:
        raise SimgemmError(f"{path} is larger than the limit of {MAX_MATRIX_FILE_BYTES >> 30} GiB.")
    return size


def _read(path: Path, held: Format, shape: tuple[int, int]) -> Array:
    try:
        raw = np.fromfile(path, np.uint8)
    except OSError as error:
        raise SimgemmError(f"Cannot read {path}: {error.strerror or error}.") from None
    elements = unpack_fp4(raw)[: prod(shape)] if held.bits == 4 else raw.view(held.storage)
    return elements.reshape(shape)


def _compare(output: Array, golden: Array, against_float64: Verification) -> GoldenVerification:
    different = outside = 0
    for first in range(0, len(golden), _ROWS_AT_ONCE):
        found, wanted = (each[first : first + _ROWS_AT_ONCE].astype(np.float64) for each in (output, golden))
        differs = (found != wanted) & ~(np.isnan(found) & np.isnan(wanted))
        found, wanted = found[differs], wanted[differs]
        close = np.isfinite(wanted) & (np.abs(found - wanted) <= _TOLERANCE * np.maximum(1, np.abs(wanted)))
        different, outside = different + len(found), outside + int((~close).sum())
    matches = outside <= _SHARE_THAT_MAY_FAIL * golden.size
    fields: dict[str, Any] = asdict(against_float64) | {"passed": against_float64.passed and matches}
    return GoldenVerification(
        **fields, matches_golden=matches, golden_different=different, golden_outside=outside
    )
