"""What cuBLAS chooses between, and the figures of each option that the learned rule weighs.

None of them comes from a fitted constant of the chip, so a refit never changes a choice.
"""

from typing import NamedTuple

import numpy as np

from simgemm.kernels.shared.alignment import WIDEST_ACCESS_BYTES, access_bytes
from simgemm.numerics.formats import FORMATS, Array
from simgemm.operators.gemm import Problem

CLUSTERS = ((1, 1), (1, 2), (1, 4), (2, 1), (4, 1), (2, 2), (2, 4), (4, 2))
"""Blocks along m and n."""
MOST_SPLITS = 64

# For each kind of product, which has its own kernels: about the multiply-adds of a core in a cycle.
_RATES = {"16-bit": 2048, "fp8": 4096, "tf32": 900, "f32": 110, "f64": 120, "int8": 2400}
_RATES |= {"16-bit by 4 bytes": 600, "16-bit by 2 bytes": 250, "tf32 by 4 bytes": 300, "int8 across k": 600}
_CORE_BYTES, _MEMORY_BYTES, _REDUCTION_CYCLES = 48, 1600, 3000
_SHARE_IN_LARGE_CLUSTERS = 120 / 132


class Product(NamedTuple):
    """All of a problem and a chip that the choice depends on."""

    kind: str
    m: int
    n: int
    k: int
    batch: int
    a_along_k: bool
    b_along_k: bool
    element_bytes: float
    cores: int

    @property
    def layout(self) -> int:
        return 2 * self.a_along_k + self.b_along_k


def takes_as_vectors(product: Product) -> bool:
    """Whether it gets a kernel for a matrix times a few vectors. In other types than f32, few do."""
    few, long = sorted((product.m, product.n))
    if product.batch > 1 or product.kind in ("16-bit", "fp8") or product.element_bytes == 1:
        return False
    if few == 1 or product.kind != "f32":
        return few == 1
    if product.b_along_k if long == product.n else product.a_along_k:
        return few < 10 and long >= 1024
    return few < 16 and (long > 3072 or product.k <= 512)


def product_of(problem: Problem, cores: int) -> Product | None:
    """None for what PyTorch does not hand to cuBLAS. A column-major D is the transposed product."""
    if not (kind := _kind(problem)):
        return None
    sides, along_k = [problem.m, problem.n], [problem.layout_a == "row", problem.layout_b == "column"]
    if problem.layout_c == "column":
        sides, along_k = sides[::-1], along_k[::-1]
    return Product(
        kind,
        sides[0],
        sides[1],
        problem.k,
        problem.batch,
        along_k[0],
        along_k[1],
        problem.element_bytes,
        cores,
    )


def _kind(problem: Problem) -> str | None:
    held = FORMATS[problem.dtype]
    if problem.op != "gemm" or problem.scale_group_k or problem.widens_b or problem.dequantizes or held.block:
        return None
    if not {problem.layout_a, problem.layout_b, problem.layout_c} <= {"row", "column"}:
        return None
    width = access_bytes(problem, "ab" if held.bits == 8 else "abc")
    is_aligned = width == WIDEST_ACCESS_BYTES
    if problem.dtype in ("e4m3", "e5m2"):
        return "fp8" if is_aligned else None
    if problem.promote_k or problem.has_scales:
        return None
    if held.bits == 16:
        return "16-bit" if is_aligned else f"16-bit by {min(width, 4)} bytes"
    if problem.dtype == "int8":
        return "int8" if (problem.layout_a, problem.layout_b) == ("row", "column") else "int8 across k"
    if problem.dtype == "tf32" and not is_aligned:
        return "tf32 by 4 bytes"
    return problem.dtype if problem.dtype in _RATES else None


def figures(product: Product, tiles: Array, cluster: Array, splits: Array | None) -> Array:
    """options x figures. The first figure is the log of a rough time over that of the quickest option.

    `tiles` has rows for m, n, k and the blocks that share a core, and `cluster` for m and n. A column of one
    holds for every option. Without `splits`, each option has the count that fills the chip, if that pays.
    """
    (m, n, k, resident), (down, across), batch = tiles, cluster, product.batch
    rows, columns = np.ceil(product.m / m), np.ceil(product.n / n)
    grid = np.ceil(rows / down) * down * np.ceil(columns / across) * across * batch
    fewer = max(1, round(product.cores * _SHARE_IN_LARGE_CLUSTERS))
    cores = np.where(down * across > 2, fewer, product.cores)
    step_bytes = (m / across + n / down) * product.element_bytes
    multiply = m * n / _RATES[product.kind]
    step = np.maximum(multiply, step_bytes / _CORE_BYTES) + 0.1 * step_bytes / _CORE_BYTES
    memory = batch * (product.m + product.n) * product.k * product.element_bytes / _MEMORY_BYTES

    def cycles(count: Array | int) -> Array:
        depth = np.ceil(product.k / (k * count)) * k
        busy = np.ceil(grid * count / cores) * (depth * step + m * n / 16 + 500)
        extra = (count > 1) * (_REDUCTION_CYCLES + count * batch * product.m * product.n * 8 / _MEMORY_BYTES)
        return np.asarray(np.maximum(busy, memory) + 0.2 * busy + extra + 3000)

    whole = cycles(1)
    if splits is None:
        filling = np.maximum(np.minimum(cores // grid, product.k // (4 * k)), 1)
        splits = np.where(cycles(filling) < whole, filling, 1)
    time, blocks, steps = cycles(splits), grid * splits, np.ceil(product.k / (k * splits))
    waves, places = np.ceil(blocks / cores), cores * resident
    compared = (time, whole, waves * steps * k * multiply, waves * steps * k * step_bytes)
    logged = (m, n, k, rows, columns, waves, blocks / cores, steps * k, splits, down, across, resident)
    plain = (
        blocks / (waves * cores),
        blocks / (np.ceil(blocks / fewer) * fewer),
        blocks / (np.ceil(blocks / places) * places),
        (grid * (splits + 1) > waves * cores),
        product.m / (rows * m),
        product.n / (columns * n),
        product.k / (steps * k * splits),
        rows * columns * batch / grid,
        *(count % group == 0 for count in (rows, columns) for group in (2, 4)),
        rows == 1,
        waves == 1,
        splits > 1,
    )
    whole_problem = (
        *(np.log(min(size, 1 << 15)) for size in (product.m, product.n, product.k, batch)),
        np.log(_RATES[product.kind]),
        product.a_along_k,
        product.b_along_k,
    )
    table = np.empty((len(compared) + len(logged) + len(plain) + len(whole_problem), len(time)))
    for row, column in zip(table, (*compared, *logged, *plain, *whole_problem), strict=True):
        row[:] = column
    logs = table[: len(compared) + len(logged)]
    logs[: len(compared)] /= logs[: len(compared)].min(axis=1, keepdims=True)
    # Past these sizes nothing was seen, and nothing more changes.
    np.log(np.minimum(logs, 1 << 15), out=logs)
    np.minimum(
        logs[len(compared) + 3 : len(compared) + 7], 6, out=logs[len(compared) + 3 : len(compared) + 7]
    )
    return table.T


def split_counts(product: Product, tile_k: int) -> Array:
    """cuBLAS was never seen to split a batch."""
    most = 1 if product.batch > 1 else min(MOST_SPLITS, product.k // max(tile_k, 32))
    return np.arange(1.0, max(most, 1) + 1)
