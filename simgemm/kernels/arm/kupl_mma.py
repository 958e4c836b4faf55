"""A GEMM built on KUPL's MMA atoms for Arm SME, with packing and cache blocking around them."""

from collections.abc import Iterator, Mapping
from itertools import islice
from math import isqrt
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from simgemm.arch import Arch
from simgemm.kernels.arm.sme.atoms import ATOMS, Atom, atom_named, atom_repeats, store_atom_named
from simgemm.kernels.arm.sme.blocking import Block, ranked_blocks
from simgemm.kernels.arm.sme.passes import add_epilogue, add_packing
from simgemm.kernels.arm.sme.schedule import ExpandedAtoms, Operands, WholeAtoms
from simgemm.kernels.arm.sme.team import Team
from simgemm.kernels.shared.alignment import check_multiples
from simgemm.kernels.shared.kernel import Kernel
from simgemm.kernels.shared.orders import bands
from simgemm.kernels.shared.space import combinations
from simgemm.kernels.shared.split_k import add_reduction, output_of_splits, split_grid
from simgemm.numerics.layout import Mode
from simgemm.operators.gemm import Problem
from simgemm.operators.values import Size, Values
from simgemm.program import Program, Tensor
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_MOST_EXPANDED_K = 4096
_BLOCKS_SEARCHED = 40
# Plain rows seldom beat bands, and a team is slow to simulate where one thread is the default.
_LIKELIEST_BLOCKS = 8


def _origin(info: ValidationInfo) -> str:
    return str((info.context or {}).get(info.field_name, ""))


AtomName = Annotated[str, BeforeValidator(lambda name, info: atom_named(name, _origin(info)).name)]
StoreName = Annotated[
    str, BeforeValidator(lambda name, info: store_atom_named(name, _origin(info)).store_name)
]
AtomShape = Annotated[str, BeforeValidator(lambda shape, info: _text(atom_repeats(shape, _origin(info))))]
StoreShape = Annotated[
    str, BeforeValidator(lambda shape, info: _text(atom_repeats(shape, _origin(info), "mn")))
]


def _text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


class Params(Values):
    atom: AtomName = Field(description="The MMA atom, such as `MMA_32x16x512_F64F64F64`.")
    atom_shape: AtomShape = Field(
        description="How often one call repeats the atom along m, n and k, such as 1x1x4."
    )
    store_atom: StoreName = Field(description="The store atom, which must have the MMA atom's shape.")
    store_atom_shape: StoreShape = Field(description="The same for the store, along m and n. It must agree.")
    za_tiles: Size = Field(
        description="ZA tiles in use. With fewer than the atom's, a call covers less of D."
    )
    tile_m: Size = Field(description="Rows of D that a thread takes at a time.")
    tile_n: Size = Field(description="Columns of D that a thread takes at a time.")
    tile_k: Size = Field(description="Steps of k in one call: the atom's k times that of `atom_shape`.")
    group_m: Size = Field(description="Rows of tiles in each band of the tile order.")
    threads: Size = Field(description="Threads, one on each core from the first on.")
    prepacked: Literal["none", "a", "b", "both"] = Field(
        "none",
        description="The operands that already lie in the atom's panels, so that packing is not timed.",
    )
    expand_atoms: bool = Field(description="Whether each instruction is an op, rather than each call.")


class KuplMma(Kernel[Params]):
    """KUPL's MMA atoms on Arm SME, with packing and cache blocking."""

    name = "kupl-mma"
    Params = Params
    portable = False
    features = frozenset({"alpha", "beta", "has_bias", "split_k"})
    aliases = {
        "mma_atom": "atom",
        "mma_atom_ops": "atom",
        "mma_atom_shape": "atom_shape",
        "store_atom_ops": "store_atom",
        "num_threads": "threads",
        "MATRIX_M": "m",
        "MATRIX_N": "n",
        "MATRIX_K": "k",
    }
    refusals = {
        "tiled_mma": "give its two parts, atom and atom_shape.",
        "tiled_store": "give its store_atom.",
        **{f"shape_{name}": "the shapes follow from m, n and k." for name in "abc"},
        **{
            f"stride_{name}": f"the atom fixes its strides. layout_{name} says how the matrix lies in memory."
            for name in "abc"
        },
    }

    @classmethod
    def defaults(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        atom, in_use = _atoms(problem, given)
        down, across = _repeats(given)
        is_one_atom = (
            problem.m <= atom.m * down
            and problem.n <= atom.n * across
            and problem.batch * problem.split_k == 1
        )
        threads = given.get("threads", 1) if is_one_atom else _threads(problem, arch, given)
        block = ranked_blocks(problem, arch, in_use, threads, _with_sides(atom, given))[0]
        return block._asdict() | {
            "atom": atom.name,
            "atom_shape": (down, across, ceil_div(block.tile_k, atom.k)),
            "store_atom_shape": (down, across),
            "store_atom": atom.store_name,
            "za_tiles": atom.za_tiles,
            "threads": threads,
            # Cores whose reads can merge then work on a square of tiles.
            "group_m": isqrt(min(threads, max(level.merge_cores for level in arch.memory.values()))),
            "expand_atoms": is_one_atom and problem.k * down * across <= _MOST_EXPANDED_K,
        }

    @classmethod
    def search_space(cls, problem: Problem, arch: Arch, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The likeliest blocks for each atom that gives the default one's bits."""
        default, _ = _atoms(problem, given)
        twins = [
            atom.name
            for atom in ATOMS.values()
            if (atom.dtype, atom.k, atom.in_kupl) == (default.dtype, default.k, default.in_kupl)
        ]
        threads = _threads(problem, arch, given)
        for chosen in combinations(given, atom=twins, threads={threads, arch.cores}):
            atom, in_use = _atoms(problem, {**given, **chosen})
            blocks = ranked_blocks(problem, arch, in_use, chosen["threads"], _with_sides(atom, given))
            searched = _BLOCKS_SEARCHED if chosen["threads"] == threads else _LIKELIEST_BLOCKS
            for rank, block in enumerate(islice(blocks, searched)):
                has_bands = block.tile_m < problem.m and block.tile_n < problem.n
                heights = (1, 6) if rank < _LIKELIEST_BLOCKS else (6,)
                for order in combinations(given, group_m=heights if has_bands else (1,)):
                    yield chosen | block._asdict() | order

    @property
    def atom(self) -> Atom:
        """The part of the atom that the ZA tiles in use hold."""
        return ATOMS[self.params.atom].on_tiles(self.params.za_tiles)

    def check(self) -> None:
        params, problem, whole, atom = self.params, self.problem, ATOMS[self.params.atom], self.atom
        if problem.acc_dtype != atom.acc_dtype:
            raise SimgemmError(f"acc_dtype = {problem.acc_dtype}: {atom.name} adds in {atom.acc_dtype}.")
        if params.store_atom != whole.store_name:
            raise SimgemmError(
                f"store_atom = {params.store_atom} cannot store {atom.name}. Accepted: {whole.store_name}."
            )
        reason = f"{atom.name} on {params.za_tiles} ZA tiles is {atom.m} x {atom.n} x {atom.k}"
        check_multiples(params, reason, tile_m=atom.m, tile_n=atom.n, tile_k=atom.k)
        down, across, repeats = atom_repeats(params.atom_shape)
        if params.store_atom_shape != _text((down, across)):
            raise SimgemmError(
                f"store_atom_shape = {params.store_atom_shape} cannot store atom_shape = "
                f"{params.atom_shape}. Accepted: {down}x{across}."
            )
        if down * across > 1:
            reason = f"atom_shape = {params.atom_shape} covers {whole.m * down} x {whole.n * across}"
            check_multiples(params, reason, tile_m=whole.m * down, tile_n=whole.n * across)
        if (depth := atom.k * repeats) != params.tile_k:
            raise SimgemmError(
                f"tile_k = {params.tile_k} and atom_shape = {params.atom_shape} conflict: that shape of "
                f"{atom.name} is {depth} deep. Give one of them."
            )
        if params.threads > self.arch.cores:
            raise SimgemmError(
                f"threads = {params.threads}, but {self.arch.name} has {self.arch.cores} cores."
            )
        if problem.layout_c != "row":
            raise SimgemmError(f"KUPL's atoms store a row-major D, not layout_c = {problem.layout_c}.")
        needed = self._block.cached_bytes(atom, ceil_div(problem.k, problem.split_k))
        if needed > (capacity := self.arch.capacity_bytes("cache")):
            raise SimgemmError(
                f"The tile {params.tile_m} x {params.tile_n} x {params.tile_k} keeps {needed:.0f} bytes of "
                f"panels and sums in the cache, and a core of {self.arch.name} has room for {capacity}. "
                "Use a smaller tile_k or tile_n."
            )

    def build(self, program: Program) -> None:
        problem, params, atom = self.problem, self.params, self.atom
        program.granted_cores = params.threads
        team = Team(program, params.threads, self.cost("fork_cycles"))
        a, b = self._packed(team, "a"), self._packed(team, "b")
        is_plain = problem.alpha == 1 and not problem.has_bias and problem.split_k == 1
        starts_from_c = is_plain and problem.beta == 1 and problem.c_dtype == atom.acc_dtype
        has_epilogue = problem.split_k == 1 and not (starts_from_c or (is_plain and not problem.beta))
        result = program.tensor("sums", "mn", atom.acc_dtype) if has_epilogue else output_of_splits(program)
        between = result
        if params.expand_atoms and result.format.name != atom.acc_dtype and problem.k > params.tile_k:
            between = program.tensor("sums", "mn", atom.acc_dtype)
        work = split_grid(program, self._block, bands(params.group_m))
        phase = team.phase("gemm", work)
        operands = Operands(a, b, program.tensors["c"] if starts_from_c else None, between, result)
        schedule = ExpandedAtoms if params.expand_atoms else WholeAtoms
        team.run(phase, schedule(phase, atom, self._block, operands).issue)
        if has_epilogue:
            add_epilogue(team, result)
        add_reduction(program, "cache")

    def details(self) -> dict[str, Any]:
        atom, (rows, columns) = self.atom, self.atom.grid
        return {
            "atom": {
                "origin": "KUPL" if self._is_kupls else "generic: KUPL has no such atom",
                "za_tiles": f"{rows} x {columns} of {atom.side} x {atom.side}",
                "loads_per_step": rows + columns,
                "outer_products_per_step": atom.za_tiles,
                "steps_per_call": ceil_div(min(self.params.tile_k, self.problem.k), atom.step_k),
            }
        }

    def library(self) -> str:
        return "KUPL"

    def objections(self) -> Iterator[str]:
        if not self._is_kupls:
            yield f"it has no {self.atom.m} x {self.atom.n} atom for {self.problem.dtype}"
        if self.params.store_atom_shape != "1x1":
            yield "its released code repeats an atom only along k"

    def source(self) -> str:
        params, atom = self.params, self.atom
        lines = [
            f"// Call for each atom of a {params.tile_m} x {params.tile_n} tile, on packed panels.",
            f"// {params.threads} thread(s) take the tiles in bands of {params.group_m} row(s).",
        ]
        if not atom.loads_c:
            lines.append("// This atom does not load C: put the sums to go on from into ZA yourself.")
        for name, layout in zip("abc", atom.call_layouts(params.tile_k), strict=True):
            shape, stride = _in_cpp("shape", layout.shape), _in_cpp("stride", layout.stride)
            lines.append(f"auto layout_{name} = make_layout({shape}, {stride});")
        repeats, once = _in_cpp("shape", (1, 1, params.tile_k // atom.k)), _in_cpp("shape", (1, 1))
        lines.append(f"auto tiled_mma = make_tiled_mma(Ops<{atom.name}>{{}}, {repeats});")
        lines.append(f"auto tiled_store = make_tiled_store(Ops<{atom.store_name}>{{}}, {once});")
        return "\n".join(lines)

    @property
    def _is_kupls(self) -> bool:
        return self.atom.in_kupl and self.atom == ATOMS[self.params.atom]

    @property
    def _block(self) -> Block:
        return Block(self.params.tile_m, self.params.tile_n, self.params.tile_k)

    def _packed(self, team: Team, name: str) -> Tensor:
        """The operand as the atom reads it, after a packing phase if it needs one."""
        problem, program, atom, whole = self.problem, team.program, self.atom, ATOMS[self.params.atom]
        if name == "a":
            layout = atom.packed_a(problem.m, problem.k)
            is_one_panel = problem.layout_a == "column" and problem.m <= whole.m
        else:
            layout = atom.packed_b(problem.k, problem.n)
            is_one_panel = problem.layout_b == "row" and problem.n <= whole.n
        if self.params.prepacked in (name, "both"):
            return program.tensor(name, program.tensors[name].axes, atom.dtype, layout)
        if is_one_panel and atom.step_k == 1:
            return program.tensors[name]
        return add_packing(team, name, atom, self.cost("packing_passes"))


def _atoms(problem: Problem, given: Mapping[str, Any]) -> tuple[Atom, Atom]:
    """The atom, and the part of it that the ZA tiles in use hold."""
    suited = [atom for atom in ATOMS.values() if atom.dtype == problem.dtype]
    if not suited:
        types = ", ".join(dict.fromkeys(atom.dtype for atom in ATOMS.values()))
        raise SimgemmError(f"kupl-mma has no atom for dtype = {problem.dtype}. Accepted: {types}.")
    stored = (atom for atom in suited if atom.store_name == given.get("store_atom"))
    atom = ATOMS[given["atom"]] if "atom" in given else next(stored, suited[0])
    if atom not in suited:
        raise SimgemmError(
            f"atom = {atom.name} multiplies {atom.dtype}, not dtype = {problem.dtype}. "
            f"Accepted: {', '.join(each.name for each in suited)}."
        )
    za_tiles = given.get("za_tiles", atom.za_tiles)
    if za_tiles > atom.za_tiles:
        raise SimgemmError(f"za_tiles = {za_tiles}, but ZA holds {atom.za_tiles} tiles of {atom.acc_dtype}.")
    return atom, atom.on_tiles(za_tiles)


def _threads(problem: Problem, arch: Arch, given: Mapping[str, Any]) -> int:
    """Every core, unless they all share one unit, or one thread would be done before a team had started."""
    pipe = arch.pipes[arch.matrix_pipe(problem.dtype)]
    alone_cycles = problem.flops / 2 / pipe.macs_per_cycle[problem.dtype]
    is_cached = problem.least_bytes < arch.capacity_bytes("cache")
    is_small = is_cached and alone_cycles < arch.kernel_cost(KuplMma.name, "fork_cycles")
    return int(given.get("threads", 1 if is_small or pipe.shared_by_cores >= arch.cores else arch.cores))


def _with_sides(atom: Atom, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """The sides of the tile that follow from the atom's shapes: with more than one atom, it is one call."""
    down, across = _repeats(given)
    sides = {"tile_m": atom.m * down, "tile_n": atom.n * across} if down * across > 1 else {}
    if "atom_shape" in given:
        sides["tile_k"] = atom.k * atom_repeats(given["atom_shape"])[2]
    return {**sides, **given}


def _repeats(given: Mapping[str, Any]) -> tuple[int, ...]:
    """Along m and n."""
    if "atom_shape" in given:
        return atom_repeats(given["atom_shape"])[:2]
    return atom_repeats(given.get("store_atom_shape", "1x1"), axes="mn")


def _in_cpp(what: str, mode: Mode) -> str:
    if isinstance(mode, int):
        return f"Int<{mode}>{{}}"
    return f"make_{what}({', '.join(_in_cpp(what, part) for part in mode)})"
