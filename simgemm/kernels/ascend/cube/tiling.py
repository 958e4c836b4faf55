"""Tiles that fit a cube core's buffers and go with the given values: defaults, and what `tune` tries."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube.family import (
    ACCUMULATOR_BYTES,
    MAX_MMAD_EXTENT,
    k_step,
    needs_vector_cores,
    padded,
)
from simgemm.kernels.ascend.cube.vector_cores import VectorCores
from simgemm.kernels.shared.space import combinations, covering
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import FRACTAL_ROWS
from simgemm.operators.gemm import Problem
from simgemm.support.integers import ceil_div

_SEARCHED_SIZES = (16, 32, 64, 96, 128, 192, 256, 320, 384, 512)
_MOST_SCALE_LOADS = 4
_BIAS_ROOM_BYTES = 4096
_FIX_THE_SCHEDULE = {
    *(f"{level}_{axis}" for level in ("tile", "l0") for axis in "mnk"),
    *(f"{name}_{axis}" for name in ("tail_split", "edge_merge", "edge_main") for axis in "mn"),
    *("step_ka", "stages", "l0_stages", "l0c_stages", "preload", "async_preload", "shuffle_k"),
    *("stream_k", "full_load", "single_core_split_k"),
}
# The variants fold less than the plain schedule, and gain little on a product of more Mmads than this.
_MOST_STEPS_UNFOLDED, _BYTES_A_STEP = 1 << 20, 128 * 256 * 128


def given_extent(given: Mapping[str, Any], axis: str) -> int | None:
    """The tile's m or n, whether the user gave it for L1 or for L0."""
    size: int | None = given.get(f"tile_{axis}", given.get(f"l0_{axis}"))
    return size


def fits_l0c(arch: Arch, m: int, n: int, slots: int) -> bool:
    return padded(m) * padded(n) * ACCUMULATOR_BYTES * slots <= arch.capacity_bytes("l0c")


def output_tile(arch: Arch, given: Mapping[str, Any], usual_m: int, usual_n: int) -> tuple[int, int]:
    """The given m and n. One left out is the usual size, halved until the tile fits L0C."""
    given_m, given_n = given_extent(given, "m"), given_extent(given, "n")
    m, n = given_m or usual_m, given_n or usual_n
    while not fits_l0c(arch, m, n, given.get("l0c_stages", 1)):
        m_can_shrink = not given_m and m > FRACTAL_ROWS
        if not given_n and n > FRACTAL_ROWS and (n >= m or not m_can_shrink):
            n = padded(n // 2)
        elif m_can_shrink:
            m = padded(m // 2)
        else:
            break
    return m, n


def tile_values(m: int, n: int, k: int, l0_k: int) -> dict[str, int]:
    return {"tile_m": m, "tile_n": n, "tile_k": k, "l0_m": m, "l0_n": n, "l0_k": l0_k}


def given_l0_k(given: Mapping[str, Any]) -> int | None:
    """`l0_k` as given, or as a depth and its number of steps imply."""
    for depth, steps in (("tile_k", "step_ka"), ("tile_k_b", "step_kb")):
        if "l0_k" not in given and depth in given and steps in given:
            return int(ceil_div(given[depth], given[steps]))
    return given.get("l0_k")


def given_depth(
    given: Mapping[str, Any], l0_k: int, name: str = "tile_k", steps: str = "step_ka"
) -> int | None:
    """The k of an L1 tile as given, directly or in steps of `l0_k`."""
    depth: int | None = given.get(name, given[steps] * l0_k if steps in given else None)
    return depth


def most_l0_k(problem: Problem, arch: Arch, given: Mapping[str, Any], m: int, n: int) -> int:
    """The deepest slice that L0A and L0B hold."""
    elements = min(arch.capacity_bytes("l0a") // padded(m), arch.capacity_bytes("l0b") // padded(n))
    return min(int(elements / problem.element_bytes) // int(given.get("l0_stages", 2)), MAX_MMAD_EXTENT)


def most_tile_k(problem: Problem, capacity_bytes: int, given: Mapping[str, Any], m: int, n: int) -> int:
    """The deepest K tile that this much of L1 holds."""
    return (
        int(capacity_bytes / problem.element_bytes) // (padded(m) + padded(n)) // int(given.get("stages", 2))
    )


def room_for_data(problem: Problem, arch: Arch) -> int:
    """L1, less the least that MX scales need of it."""
    capacity, group = arch.capacity_bytes("l1"), FORMATS[problem.dtype].block
    return int(capacity / (1 + 1 / (group * problem.element_bytes))) if group else capacity


def scale_values(
    problem: Problem, arch: Arch, given: Mapping[str, Any], m: int, n: int, k: int
) -> dict[str, int]:
    """As many L1 tiles of MX scales in one load as there is room and use for."""
    if not (group := FORMATS[problem.dtype].block):
        return {}
    elements = (padded(m) + padded(n)) * k * int(given.get("stages", 2))
    spare = arch.capacity_bytes("l1") - elements * problem.element_bytes - _BIAS_ROOM_BYTES * problem.has_bias
    fitting = 1 if given.get("full_load", "none") != "none" else int(spare * group // elements)
    return {"mx_scale_para": max(1, min(fitting, _MOST_SCALE_LOADS, ceil_div(problem.k, k)))}


def has_variants(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> bool:
    """Whether schedules other than the plain one are worth trying unasked."""
    steps = problem.batch * problem.m * problem.n * problem.k * problem.element_bytes / _BYTES_A_STEP
    can_meet = VectorCores(arch).have_own_pipes and given.get("blocks", 0) <= arch.cores
    return problem.op == "gemm" and problem.split_k == 1 and can_meet and steps <= _MOST_STEPS_UNFOLDED


def leaves_choice(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> bool:
    """Whether the library's rules for a plain float product may pick the schedule."""
    is_plain = problem.dtype == problem.dtype_b and problem.dtype in ("f16", "bf16", "f32", "hf32")
    is_plain &= problem.batch == 1 and not needs_vector_cores(problem)
    return is_plain and has_variants(problem, arch, given) and not given.keys() & _FIX_THE_SCHEDULE


def halved_to(size: int, most: int, least: int) -> int:
    while size > most and size > least:
        size //= 2
    return size


def searched_tiles(
    problem: Problem, arch: Arch, given: Mapping[str, Any], also: Iterable[int] = ()
) -> Iterator[dict[str, Any]]:
    """The output tiles that fit L0C, without those so small that they only add loads."""
    fixed = {f"tile_{axis}": size for axis in "mn" if (size := given_extent(given, axis))}
    sizes = {*_SEARCHED_SIZES, *also}
    choices = combinations(fixed, tile_m=covering(sizes, problem.m), tile_n=covering(sizes, problem.n))
    tiles = [(tile["tile_m"], tile["tile_n"]) for tile in choices]
    tiles = [tile for tile in tiles if fits_l0c(arch, *tile, given.get("l0c_stages", 1))] or tiles[:1]
    share_of_core = problem.batch * problem.m * problem.n // arch.cores
    least_area = min(share_of_core, max(m * n for m, n in tiles)) // 3
    return ({"tile_m": m, "tile_n": n} for m, n in tiles if m * n >= least_area)


def searched_depths(
    problem: Problem, arch: Arch, given: Mapping[str, Any], tile: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """The two deepest K tiles of 2^i fractals that fit and that k has use for; none if the user fixed it."""
    if "tile_k" in given or "step_ka" in given:
        return [{}]
    most = most_tile_k(problem, room_for_data(problem, arch), given, tile["tile_m"], tile["tile_n"])
    least = given.get("l0_k", k_step(problem))
    depths = [depth for depth in covering((least << shift for shift in range(7)), problem.k) if depth <= most]
    return [{"tile_k": depth} for depth in depths[-2:]] or [{}]
