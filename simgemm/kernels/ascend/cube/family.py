"""The values and rules that hold for every kernel on a cube core."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BeforeValidator, Field

from simgemm.arch import Arch
from simgemm.kernels.ascend.cube.vector_cores import VectorCores
from simgemm.kernels.shared.alignment import check_multiples
from simgemm.kernels.shared.choices import spelt
from simgemm.kernels.shared.kernel import Kernel
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import FRACTAL_ROW_BYTES, FRACTAL_ROWS
from simgemm.operators.gemm import Problem
from simgemm.operators.grouped import Grouped
from simgemm.operators.values import Size, Values
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import round_up

ACCUMULATOR_BYTES = 4
MAX_BLOCKS = 65535
_MX_K_STEP = 64
MAX_MMAD_EXTENT = 4095
_QUANTIZED_WORKSPACE_STAGES = 2

L2_CACHE_MODES = {
    "none": "L2_CACHE_DEFAULT",
    "a": "A_L2_CACHE_DISABLE",
    "b": "B_L2_CACHE_DISABLE",
    "both": "ALL_L2_CACHE_DISABLE",
}
FULL_LOAD_MODES = {"none": "NO_FULL_LOAD_MODE", "a": "A_FULL_LOAD_MODE", "b": "B_FULL_LOAD_MODE"}


def _or_its_constant(constants: Mapping[str, str]) -> tuple[Any, ...]:
    """Accepts the library's name for each word, and its number."""
    numbers = {str(number): word for number, word in enumerate(constants)}
    names = spelt(**{name: word for word, name in constants.items()})
    return names, BeforeValidator(lambda value: numbers.get(str(value).strip(), value))


class CubeParams(Values):
    tile_m: Size = Field(description="m of the L1 tile.")
    tile_n: Size = Field(description="n of the L1 tile.")
    tile_k: Size = Field(description="k of the L1 tile.")
    l0_m: Size = Field(description="m of the L0 tile. Usually it equals `tile_m`.")
    l0_n: Size = Field(description="n of the L0 tile. Usually it equals `tile_n`.")
    l0_k: Size = Field(description="k of the L0 tile.")
    stages: Size = Field(2, le=16, description="L1 slots for A and for B.")
    l0_stages: Size = Field(2, le=16, description="L0A and L0B slots.")
    l0c_stages: Size = Field(1, le=16, description="L0C slots.")
    blocks: Size = Field(le=MAX_BLOCKS, description="Blocks launched. More than the cores run in waves.")
    mx_scale_para: Size | None = Field(None, description="How many L1 tiles one load of MX scales covers.")
    full_load: Annotated[Literal["none", "a", "b"], *_or_its_constant(FULL_LOAD_MODES)] = Field(
        "none", description="The operand, `a` or `b`, that stays in L1 with all its k."
    )
    l2_bypass: Annotated[Literal["none", "a", "b", "both"], *_or_its_constant(L2_CACHE_MODES)] = Field(
        "none", description="The operands, `a`, `b` or `both`, that are read past L2."
    )
    output_route: Annotated[Literal["fixpipe", "global", "ub"], spelt(gm="global")] = Field(
        description="`fixpipe` stores D itself. Or the vector cores do, and get the sums through `global` "
        "memory or, on the 950, straight into `ub`."
    )
    vector_cores: Size = Field(2, le=2, description="Vector cores at work beside each cube core.")
    workspace_stages: int | None = Field(
        None, ge=0, le=16, description="Tiles in a core's ring in global memory; 0 for room for all of D."
    )
    step_ka: Size | None = Field(None, exclude=True, description="Gives `tile_k` as a multiple of `l0_k`.")


ParamsT = TypeVar("ParamsT", bound=CubeParams)


class CubeKernel(Kernel[ParamsT]):
    """A kernel whose operands go from global memory through L1 and L0 to the cube."""

    portable = False
    operand_layouts: ClassVar[tuple[str, ...]] = ("row", "column", "fractal-nz", "fractal-zn")
    features = frozenset(
        {"alpha", "beta", "has_bias", "activation", "narrow_b", "mixed_mx", "output_scales", "dequantize"}
        | {f"scale_group_{axis}" for axis in "mnk"}
    )

    def check(self) -> None:
        problem, params = self.problem, self.params
        self._check_quantization()
        self._check_route()
        self._check_full_load()
        integers = FORMATS[problem.dtype].is_integer
        accepted = {
            "acc_dtype": ("int32",) if integers else ("f32",),
            "out_dtype": ("int32",) if problem.epilogue_dtype == "int32" else ("f16", "bf16", "f32"),
            "layout_a": self.operand_layouts,
            "layout_b": self.operand_layouts,
            "layout_c": ("row",),
        }
        for name, choices in accepted.items():
            if (value := getattr(problem, name)) not in choices:
                raise SimgemmError(
                    f"{self.name} cannot run {name} = {value}. Accepted: {', '.join(choices)}."
                )
        if self.has_base_blocks:
            check_multiples(params, "an L1 tile holds whole L0 tiles", tile_m=params.l0_m, tile_n=params.l0_n)
            check_multiples(
                params, "an L0 tile is made of whole fractals", l0_m=FRACTAL_ROWS, l0_n=FRACTAL_ROWS
            )
        elif (params.l0_m, params.l0_n) != (params.tile_m, params.tile_n):
            raise SimgemmError(
                f"{self.name} needs the L0 tile's m and n ({params.l0_m} x {params.l0_n}) to equal the L1 "
                f"tile's ({params.tile_m} x {params.tile_n}). Give one pair, and the other follows."
            )
        self.check_steps("tile_k", "stepKa", params.step_ka)
        if params.l0_k > params.tile_k:
            raise SimgemmError(f"l0_k = {params.l0_k} must be at most tile_k = {params.tile_k}.")
        for name in ("l0_m", "l0_n", "l0_k"):
            if (size := getattr(params, name)) > MAX_MMAD_EXTENT:
                raise SimgemmError(f"{name} = {size} is more than the {MAX_MMAD_EXTENT} that Mmad takes.")
        step = k_step(problem)
        check_multiples(params, f"the cube takes {problem.dtype} in such steps of k", l0_k=step, tile_k=step)

    @property
    def has_base_blocks(self) -> bool:
        """Whether an L1 tile may hold several L0 tiles along m and n."""
        return False

    def _check_quantization(self) -> None:
        problem, params = self.problem, self.params
        if problem.scaled_k:
            raise SimgemmError(
                f"scale_group_k = {problem.scaled_k}: {self.name} scales groups of k only in the weights of "
                "a 16-bit A. Leave it out for scales per token and per channel."
            )
        for axis in "mn":
            if 1 < (group := getattr(problem, f"scale_group_{axis}") or 1) < getattr(problem, axis):
                raise SimgemmError(
                    f"scale_group_{axis} = {group}: {self.name} takes 1, or for one scale in all, "
                    f"{axis} = {getattr(problem, axis)}."
                )
        a, b = FORMATS[problem.dtype], FORMATS[problem.dtype_b]
        if a.block and a != b and not (a.bits == 8 and b.name in ("mxfp8", "mxfp8_e5m2", "mxfp4")):
            raise SimgemmError(
                f"{self.name} cannot run {a.name} x {b.name}. It mixes an MXFP8 A with mxfp8, mxfp8_e5m2 "
                "or mxfp4."
            )
        if params.mx_scale_para and not a.block:
            raise SimgemmError(
                f"mx_scale_para = {params.mx_scale_para} needs a type with scales, not {problem.dtype}. "
                "Accepted: mxfp4, mxfp8, mxfp8_e5m2."
            )

    def _check_route(self) -> None:
        route = self.params.output_route
        if route == "fixpipe" and needs_vector_cores(self.problem):
            raise SimgemmError(
                "output_route = fixpipe cannot do this epilogue: FixPipe has only ReLU and the cast. "
                "Accepted: global, and ub on the 950."
            )
        if route == "ub" and not VectorCores(self.arch).fixpipe_reaches_ub:
            raise SimgemmError(
                f"output_route = ub: FixPipe cannot write UB on {self.arch.name}. Give global."
            )
        if route == "global" and isinstance(self.problem, Grouped) and not self.params.workspace_stages:
            raise SimgemmError(
                "workspace_stages = 0: a grouped GEMM hands its sums over in a ring. Give 1 or more."
            )

    def _check_full_load(self) -> None:
        if (name := self.params.full_load) == "none":
            return
        if isinstance(self.problem, Grouped):
            raise SimgemmError(f"full_load = {name}: no grouped kernel keeps an operand in L1.")
        if name == "b" and converts_b(self.problem):
            raise SimgemmError("full_load = b: weights that the vector cores convert do not stay in L1.")

    def refuse_together(self, **chosen: bool) -> None:
        if len(names := [name for name, is_on in chosen.items() if is_on]) > 1:
            raise SimgemmError(f"{names[0]} and {names[1]} do not go together in {self.name}. Choose one.")

    def untimed(self) -> Iterator[str]:
        """The parts of this case for which no timing was published."""
        if converts_b(self.problem):
            yield "converting weights"
        if self.params.l2_bypass != "none":
            yield "l2_bypass"
        if self.params.full_load == "b":
            yield "full_load = b"
        if isinstance(self.problem, Grouped):
            yield "groups"

    def caveats(self) -> list[str]:
        parts = ", ".join(self.untimed())
        return [f"uncalibrated for {parts}: no usable timing was published"] if parts else []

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


def converts_b(problem: Problem) -> bool:
    return FORMATS[problem.dtype_b].bits < FORMATS[problem.dtype].bits


def cube_dtype_b(problem: Problem) -> str:
    return problem.dtype if converts_b(problem) else problem.dtype_b


def adds_bias_in_cube(problem: Problem) -> bool:
    """The bias table starts the first Mmad, so no factor may follow, and every tile needs an Mmad."""
    may_be_empty = isinstance(problem, Grouped) and problem.axis == "k"
    scaled = problem.alpha != 1 or problem.dequantizes or problem.scales_output
    return problem.has_bias and not (scaled or may_be_empty)


def needs_vector_cores(problem: Problem) -> bool:
    """Whether the epilogue is more than FixPipe's ReLU and cast."""
    scaled = problem.alpha != 1 or problem.dequantizes or problem.scales_output
    adds = bool(problem.beta) or problem.has_bias > adds_bias_in_cube(problem)
    return scaled or adds or problem.activation not in ("none", "relu")


def adds_in_output_type(problem: Problem) -> bool:
    """CATLASS's fused add rounds the sums to f16 first."""
    plain = (problem.alpha, problem.beta, problem.activation) == (1, 1, "none")
    return (
        plain and problem.out_dtype == problem.c_dtype == problem.dtype == "f16" and not problem.scales_output
    )


def route_values(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
    """The shortest way out that can do the epilogue."""
    route = "fixpipe"
    if needs_vector_cores(problem):
        is_direct = VectorCores(arch).fixpipe_reaches_ub and given.get("vector_cores", 2) == 2
        route = "ub" if is_direct and "workspace_stages" not in given else "global"
    has_ring = given.get("output_route", route) == "global" and (
        problem.dequantizes or isinstance(problem, Grouped)
    )
    return {"output_route": route, "workspace_stages": _QUANTIZED_WORKSPACE_STAGES if has_ring else None}
