"""The values, defaults and rules that hold for every kernel on a cube core."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from pydantic import Field

from simgemm.arch import Arch
from simgemm.errors import SimgemmError
from simgemm.integers import ceil_div, round_up
from simgemm.kernels.common.kernel import Kernel
from simgemm.kernels.common.space import combinations, covering
from simgemm.layout import FRACTAL_ROW_BYTES, FRACTAL_ROWS
from simgemm.numerics.formats import FORMATS
from simgemm.problem import Problem, Size, Values

ACCUMULATOR_BYTES = 4
MAX_BLOCKS = 65535
_MX_K_STEP = 64
_MAX_MMAD_EXTENT = 4095
_SEARCHED_SIZES = (16, 32, 64, 96, 128, 192, 256, 320, 384, 512)


class CubeParams(Values):
    tile_m: Size = Field(description="m of the L1 tile.")
    tile_n: Size = Field(description="n of the L1 tile.")
    tile_k: Size = Field(description="k of the L1 tile.")
    l0_m: Size = Field(description="m of the L0 tile, which must equal `tile_m`.")
    l0_n: Size = Field(description="n of the L0 tile, which must equal `tile_n`.")
    l0_k: Size = Field(description="k of the L0 tile.")
    stages: Size = Field(2, le=16, description="L1 slots for A and for B.")
    l0_stages: Size = Field(2, le=16, description="L0A and L0B slots.")
    l0c_stages: Size = Field(1, le=16, description="L0C slots.")
    blocks: Size = Field(le=MAX_BLOCKS, description="Blocks launched. More than the cores run in waves.")
    step_ka: Size | None = Field(None, exclude=True, description="Gives `tile_k` as a multiple of `l0_k`.")


ParamsT = TypeVar("ParamsT", bound=CubeParams)


class CubeKernel(Kernel[ParamsT]):
    """A kernel whose operands go from global memory through L1 and L0 to the cube."""

    portable = False
    operand_layouts: ClassVar[tuple[str, ...]] = ("row", "column", "fractal-nz", "fractal-zn")
    loads_scales: ClassVar[bool] = False

    def check(self) -> None:
        problem, params = self.problem, self.params
        if FORMATS[problem.dtype].block and not self.loads_scales:
            raise SimgemmError(f"{self.name} loads no scales. Use the kernel pto-gemm for {problem.dtype}.")
        integers = FORMATS[problem.dtype].is_integer
        accepted = {
            "acc_dtype": ("int32",) if integers else ("f32",),
            "out_dtype": ("int32",) if integers else ("f16", "bf16", "f32"),
            "layout_a": self.operand_layouts,
            "layout_b": self.operand_layouts,
            "layout_c": ("row",),
        }
        for name, choices in accepted.items():
            if (value := getattr(problem, name)) not in choices:
                raise SimgemmError(
                    f"{self.name} cannot run {name} = {value}. Accepted: {', '.join(choices)}."
                )
        if (params.l0_m, params.l0_n) != (params.tile_m, params.tile_n):
            raise SimgemmError(
                f"{self.name} needs the L0 tile's m and n ({params.l0_m} x {params.l0_n}) to equal the L1 "
                f"tile's ({params.tile_m} x {params.tile_n}). Give one pair, and the other follows."
            )
        self.check_steps("tile_k", "stepKa", params.step_ka)
        if params.l0_k > params.tile_k:
            raise SimgemmError(f"l0_k = {params.l0_k} must be at most tile_k = {params.tile_k}.")
        for name in ("l0_m", "l0_n", "l0_k"):
            if (size := getattr(params, name)) > _MAX_MMAD_EXTENT:
                raise SimgemmError(f"{name} = {size} is more than the {_MAX_MMAD_EXTENT} that Mmad takes.")
        for name in ("l0_k", "tile_k"):
            self.check_multiple(name, k_step(problem), f"the cube takes {problem.dtype} in such steps of k")

    def check_multiple(self, name: str, step: int, reason: str) -> None:
        if (size := getattr(self.params, name)) % step:
            raise SimgemmError(f"{name} = {size} must be a multiple of {step}: {reason}.")

    def check_steps(self, name: str, vendor_name: str, steps: int | None) -> None:
        depth, l0_k = getattr(self.params, name), self.params.l0_k
        if steps is not None and depth != steps * l0_k:
            raise SimgemmError(
                f"{name} = {depth} and {vendor_name} = {steps} conflict: {name} is baseK x {vendor_name}, "
                f"which is {l0_k} x {steps} = {l0_k * steps}."
            )


def fractal_width(problem: Problem) -> int:
    """C0: the elements in one row of a fractal."""
    return int(FRACTAL_ROW_BYTES / problem.element_bytes)


def k_step(problem: Problem) -> int:
    """What Mmad pads k to."""
    return _MX_K_STEP if FORMATS[problem.dtype].block else fractal_width(problem)


def padded(size: int) -> int:
    return round_up(size, FRACTAL_ROWS)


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
    return int(elements / problem.element_bytes) // int(given.get("l0_stages", 2))


def most_tile_k(problem: Problem, capacity_bytes: int, given: Mapping[str, Any], m: int, n: int) -> int:
    """The deepest K tile that this much of L1 holds."""
    return (
        int(capacity_bytes / problem.element_bytes) // (padded(m) + padded(n)) // int(given.get("stages", 2))
    )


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
    most = most_tile_k(problem, arch.capacity_bytes("l1"), given, tile["tile_m"], tile["tile_n"])
    least = given.get("l0_k", k_step(problem))
    depths = [depth for depth in covering((least << shift for shift in range(7)), problem.k) if depth <= most]
    return [{"tile_k": depth} for depth in depths[-2:]] or [{}]
