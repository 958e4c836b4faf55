"""The rules by which the 950's library picks stream-K, a full load or plain SWAT, and tiles the first two."""

from collections.abc import Mapping
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube import family, tiling
from simgemm.kernels.ascend.cube.swat_tiler import BASE, alignments, swat_tiling
from simgemm.kernels.ascend.cube.vector_cores import VectorCores
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import FRACTAL_ROWS
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped
from simgemm.support.integers import ceil_div, round_up

_STREAMED_BYTES = 8192
_L2_RATE, _DRAM_RATE = 100, 31
_CHUNK_BYTES, _MOST_STEPS, _MOST_SLOTS = 48 << 10, 4, 4
_UNSPLIT = {f"{name}_{axis}": 1 for name in ("tail_split", "edge_merge") for axis in "mn"}


def blaze_defaults(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
    cores = given.get("blocks", arch.cores)
    chosen = _choice(problem, arch, given, cores) if tiling.leaves_choice(problem, arch, given) else {}
    fixed = chosen | dict(given)
    if isinstance(problem, Grouped):
        fixed = _grouped_tile(problem, arch, fixed) | _UNSPLIT | fixed
        return fixed | swat_tiling(problem, arch, fixed) | {"blocks": cores}
    if fixed.get("stream_k") or problem.split_k > 1:
        fixed = _stream_k_tile(problem, arch, fixed, cores) | _UNSPLIT | fixed
        return fixed | swat_tiling(problem, arch, fixed) | {"blocks": cores}
    if (name := fixed.get("full_load", "none")) != "none":
        fixed = _full_load_values(problem, arch, fixed, name, cores) | fixed
    return fixed | swat_tiling(problem, arch, fixed)


def _base(problem: Problem) -> tuple[int, int]:
    step_m, step_n, _ = alignments(problem)
    return min(BASE, round_up(problem.m, step_m)), min(BASE, round_up(problem.n, step_n))


def _choice(problem: Problem, arch: Arch, given: Mapping[str, Any], cores: int) -> dict[str, Any]:
    """The first that applies."""
    rows, columns = ceil_div(problem.m, BASE), ceil_div(problem.n, BASE)
    if "split_k" not in problem.model_fields_set and _streams(problem, rows * columns, cores):
        return {"stream_k": True}
    row_bytes = problem.n * FORMATS[problem.out_dtype].bytes
    through_ub = (
        problem.k <= BASE <= problem.m and rows * columns > cores and row_bytes > 256 and row_bytes % 128
    )
    route = {"output_route": "ub"} if through_ub and VectorCores(arch).fixpipe_reaches_ub else {}
    if _is_load_bound(problem, arch):
        deep = problem.k > 128 or rows == 1
        if columns > cores and deep and not through_ub and _fits(problem, arch, "a"):
            return {"full_load": "a"}
        if rows > cores and _fits(problem, arch, "b"):
            return {"full_load": "b"} | route
    return route


def _streams(problem: Problem, tiles: int, cores: int) -> bool:
    if "fractal" in problem.layout_a:
        return False
    counted = ceil_div(problem.m, 32) * ceil_div(problem.n, 32) if problem.dtype == "f32" else tiles
    if counted <= cores // 2:
        return round_up(problem.k, BASE) * problem.element_bytes >= _STREAMED_BYTES
    has_thin_wave = tiles > cores and 0 < tiles % cores <= cores // 2
    is_whole = problem.m % BASE == problem.n % BASE == 0
    return is_whole and has_thin_wave and problem.k * problem.element_bytes >= _STREAMED_BYTES


def _is_load_bound(problem: Problem, arch: Arch) -> bool:
    m, n, k, ratio = problem.m, problem.n, problem.k, _L2_RATE / _DRAM_RATE
    l2_bytes = max(level.capacity_bytes for level in arch.memory.values()) or 1
    overflow = max(1, (m + n) * k * problem.element_bytes / l2_bytes)
    flops = 512 if problem.dtype == "f32" else 8192
    balance = _L2_RATE / flops - overflow * (ratio - 1) * (1 / m + 1 / n) - (1 + ratio) / k
    return sum(1 / side for side in _base(problem)) > 0.85 * balance


def _resident_bytes(problem: Problem, name: str, side: int) -> float:
    """In whole tiles of `side`, with any scales and the bias."""
    extent, group = problem.m if name == "a" else problem.n, FORMATS[problem.dtype].block
    elements = round_up(extent, side) * round_up(problem.k, alignments(problem)[2])
    bias_bytes = _MOST_SLOTS * BASE * family.ACCUMULATOR_BYTES * problem.has_bias
    return elements * (problem.element_bytes + (1 / group if group else 0)) + bias_bytes


def _fits(problem: Problem, arch: Arch, name: str) -> bool:
    return _resident_bytes(problem, name, _base(problem)[name == "b"]) <= 0.75 * arch.capacity_bytes("l1")


def _grouped_tile(problem: Grouped, arch: Arch, given: Mapping[str, Any]) -> dict[str, int]:
    """No taller than the tallest group."""
    m, n = _base(problem)
    if problem.axis == "m":
        m = min(m, round_up(max(problem.lengths), alignments(problem)[0]))
    return dict(zip(("tile_m", "tile_n"), tiling.output_tile(arch, given, m, n), strict=True))


def _stream_k_tile(problem: Problem, arch: Arch, given: Mapping[str, Any], cores: int) -> dict[str, int]:
    """Few tiles are evened out. A count a little below half the cores is first raised to that."""
    sides, counts = list(_base(problem)), [ceil_div(problem.m, BASE), ceil_div(problem.n, BASE)]
    if counts[0] * counts[1] <= cores // 2:
        for at, (extent, step) in enumerate(zip((problem.m, problem.n), alignments(problem), strict=False)):
            count = cores // 2 if cores // 3 < counts[at] < cores // 2 else counts[at]
            sides[at] = round_up(ceil_div(extent, count), step)
    return dict(zip(("tile_m", "tile_n"), tiling.output_tile(arch, given, *sides), strict=True))


def _full_load_values(
    problem: Problem, arch: Arch, given: Mapping[str, Any], name: str, cores: int
) -> dict[str, int]:
    """The other operand streams through what is left of L1, in chunks of at least 48 KiB if there is room."""
    kept, streamed = ("m", "n") if name == "a" else ("n", "m")
    sides = dict(zip("mn", tiling.output_tile(arch, given, *_base(problem)), strict=True))
    step, k_step = alignments(problem)["mn".index(streamed)], alignments(problem)[2]
    spare = arch.capacity_bytes("l1") - _resident_bytes(problem, name, sides[kept])
    room = int(
        spare * tiling.room_for_data(problem, arch) / arch.capacity_bytes("l1") / problem.element_bytes
    )

    def slice_depth() -> int:
        most = tiling.most_l0_k(problem, arch, given, sides["m"], sides["n"]) // k_step * k_step
        deepest = min(round_up(problem.k, k_step), max(k_step, most))
        return tiling.given_l0_k(given) or min(deepest, given.get("tile_k", deepest))

    l0_k = slice_depth()
    if tiling.given_extent(given, streamed) is None:
        in_l0c = arch.capacity_bytes("l0c") // (2 * family.ACCUMULATOR_BYTES * family.padded(sides[kept]))
        most = min(in_l0c, room // (2 * l0_k)) // step * step
        even = round_up(ceil_div(getattr(problem, streamed), cores), step)
        sides[streamed] = max(step, min(sides[streamed], even, most))
    slice_elements = round_up(sides[streamed], FRACTAL_ROWS) * l0_k
    steps = ceil_div(_CHUNK_BYTES, int(slice_elements * problem.element_bytes))
    steps = max(1, min(steps, _MOST_STEPS, room // (given.get("stages", 2) * slice_elements)))
    depth = tiling.given_depth(given, l0_k) or steps * l0_k
    stages = _MOST_SLOTS if _MOST_SLOTS * slice_elements * depth // l0_k <= room else 2
    values = tiling.tile_values(sides["m"], sides["n"], depth, l0_k) | {"stages": stages}
    return values | {"edge_merge_m": 1, "edge_merge_n": 1, f"tail_split_{kept}": 1}
