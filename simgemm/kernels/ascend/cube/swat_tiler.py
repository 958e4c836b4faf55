"""The rules by which `MatmulTilingSwat` fills its TilingData. Each field follows from those before it."""

from collections.abc import Mapping
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube import family, tiling
from simgemm.numerics.layout import FRACTAL_ROWS
from simgemm.operators.gemm import Problem
from simgemm.support.integers import ceil_div, round_up

BASE = 256
_MOST_STEPS = 4


def alignments(problem: Problem) -> tuple[int, int, int]:
    """Of m, n and k: 16, or C0 for the inner axis of a fractal operand."""
    c0 = family.fractal_width(problem)
    inner_k = problem.layout_a == "fractal-nz" or problem.layout_b == "fractal-zn"
    return (
        c0 if problem.layout_a == "fractal-zn" else FRACTAL_ROWS,
        c0 if problem.layout_b == "fractal-nz" else FRACTAL_ROWS,
        max(family.k_step(problem), 0 if inner_k else FRACTAL_ROWS),
    )


def swat_tiling(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, int]:
    cores = given.get("blocks", arch.cores)
    m, n = _base_block(problem, arch, given, cores)
    tiles = ceil_div(problem.m, m) * ceil_div(problem.n, n) * problem.batch
    values = tiling.tile_values(m, n, *_depths(problem, arch, given, m, n))
    values |= {"blocks": min(tiles, cores), "l0c_stages": 2 if tiling.fits_l0c(arch, m, n, 2) else 1}
    values |= tiling.scale_values(problem, arch, given, m, n, given.get("tile_k", values["tile_k"]))
    values |= _edge_merge(problem, given, m, n, cores)
    return values | _last_wave_split(given, tiles % cores if tiles > cores else 0, cores)


def _base_block(problem: Problem, arch: Arch, given: Mapping[str, Any], cores: int) -> tuple[int, int]:
    """256 x 256, or smaller blocks if those would leave cores idle."""
    extents, steps = (problem.m, problem.n), alignments(problem)
    usual = [min(BASE, round_up(extent, step)) for extent, step in zip(extents, steps, strict=False)]
    base = list(tiling.output_tile(arch, given, *usual))
    counts = [ceil_div(extent, size) for extent, size in zip(extents, base, strict=True)]
    cores = max(1, cores // problem.batch)
    free = [tiling.given_extent(given, axis) is None for axis in "mn"]
    if counts[0] * counts[1] < cores and any(free):
        evened = int(counts[0] > counts[1]) if all(free) else free.index(False)
        spread = 1 - evened
        if free[evened]:
            base[evened] = round_up(ceil_div(extents[evened], counts[evened]), steps[evened])
        parts = max(1, cores // ceil_div(extents[evened], base[evened]))
        base[spread] = round_up(ceil_div(extents[spread], parts), steps[spread])
    return base[0], base[1]


def _depths(problem: Problem, arch: Arch, given: Mapping[str, Any], m: int, n: int) -> tuple[int, int]:
    """kL1 and baseK. The tiler's own sums ignore padding to fractals, so each is also held to what fits."""
    _, n_step, k_step = alignments(problem)
    deepest = max(k_step, tiling.most_l0_k(problem, arch, given, m, n) // k_step * k_step)
    l0_k = tiling.given_l0_k(given) or min(round_up(problem.k, k_step), deepest, given.get("tile_k", deepest))
    stages, capacity = given.get("stages", 2), tiling.room_for_data(problem, arch)
    bias_bytes = family.ACCUMULATOR_BYTES * problem.has_bias
    room = capacity - bias_bytes * round_up(problem.n, n_step)
    steps = int(room / problem.element_bytes) // (2 * stages * max(m, n) * l0_k)
    fitting = tiling.most_tile_k(problem, capacity - bias_bytes * stages * family.padded(n), given, m, n)
    return tiling.given_depth(given, l0_k) or l0_k * max(1, min(_MOST_STEPS, steps, fitting // l0_k)), l0_k


def _edge_merge(problem: Problem, given: Mapping[str, Any], m: int, n: int, cores: int) -> dict[str, int]:
    """Shares a thin last row or column of tiles with its neighbours."""
    rows, columns, rest_m, rest_n = (
        ceil_div(problem.m, m),
        ceil_div(problem.n, n),
        problem.m % m,
        problem.n % n,
    )
    counts = {"m": 1, "n": 1}
    if m == n == BASE and rows * columns >= cores and min(rows, columns) > 1 and problem.batch == 1:
        if rest_m and problem.layout_a in ("row", "fractal-nz") and (not rest_n or rest_m <= rest_n):
            counts["m"] = _cheapest_merge(rows, columns, rest_m, cores, ties_win=True)
        elif rest_n and problem.layout_b in ("column", "fractal-zn"):
            counts["n"] = _cheapest_merge(columns, rows, rest_n, cores, ties_win=False)
    merge = {}
    for axis, extent, base in (("m", problem.m, m), ("n", problem.n, n)):
        count = merge[f"edge_merge_{axis}"] = given.get(f"edge_merge_{axis}", counts[axis])
        merge[f"edge_main_{axis}"] = _even_size(base, (extent - 1) % base + 1, count) if count > 1 else 0
    return merge


def _even_size(base: int, rest: int, count: int) -> int:
    return min(base, round_up(ceil_div(base * (count - 1) + rest, count), FRACTAL_ROWS))


def _cheapest_merge(along: int, across: int, rest: int, cores: int, ties_win: bool) -> int:
    """How many tiles to merge, by the tiler's own estimate of the waves' lengths."""
    waves = ceil_div(along * across, cores)
    full_waves = ceil_div((along - 1) * across + across % cores, cores)
    best, least = 1, BASE * full_waves + rest * (waves - full_waves)
    for merged in range(1, min((BASE - rest) // FRACTAL_ROWS, along)):
        main = _even_size(BASE, rest, merged + 1)
        last = merged * (BASE - main) + rest
        # At most one full wave is counted. That looks like a slip, but both published tilers do it.
        full_waves = int(merged < along - 1 and along * across % cores > 0)
        main_waves = min(ceil_div(merged * across + across % cores, cores), waves - full_waves)
        cost = BASE * full_waves + main * main_waves + last * (waves - full_waves - main_waves)
        if cost < least or (ties_win and cost == least):
            best, least = merged + 1, cost
    return best


def _last_wave_split(given: Mapping[str, Any], leftover: int, cores: int) -> dict[str, int]:
    """Cuts the last wave's tiles along m and n in turn, while there are cores for the pieces."""
    down, across = given.get("tail_split_m", 1), given.get("tail_split_n", 1)
    if leftover and "tail_split_m" in given and "tail_split_n" not in given:
        across = max(1, cores // (down * leftover))
    while leftover and "tail_split_m" not in given and (down + 1) * across * leftover <= cores:
        down += 1
        if "tail_split_n" not in given and down * (across + 1) * leftover <= cores:
            across += 1
    return {"tail_split_m": down, "tail_split_n": across}
