"""A call of an atom as a program of its own, which the engine runs to time that call."""

from dataclasses import dataclass, field
from functools import lru_cache

from simgemm.arch import Arch
from simgemm.kernels.arm.sme.atoms import Atom
from simgemm.kernels.arm.sme.instructions import Instructions, Place
from simgemm.operators.gemm import Problem
from simgemm.program import Program, Tile, WorkList


@dataclass(frozen=True)
class Call:
    """An atom's call on cached panels. Equal calls share one program, which the engine then times once."""

    arch: Arch = field(compare=False)
    arch_json: str
    """Stands for the arch, which cannot be hashed."""
    atom: Atom
    depth: int
    """Steps of k; 0 for a store alone."""
    levels: tuple[str, str, str]
    """The caches that hold A, B and C."""
    loads_c: bool
    stores: bool = True


@lru_cache(maxsize=64)
def body_of(call: Call) -> Program:
    atom, depth = call.atom, max(call.depth, 1)
    sizes = {"m": atom.m, "n": atom.n, "k": depth}
    problem = Problem.model_validate(sizes | {"dtype": atom.dtype, "out_dtype": atom.acc_dtype})
    program = Program(problem, call.arch)
    a = Place(program.tensor("a", "mk", atom.dtype, atom.packed_a(atom.m, depth)), call.levels[0])
    b = Place(program.tensor("b", "kn", atom.dtype, atom.packed_b(depth, atom.n)), call.levels[1])
    d = Place(program.tensors["d"], call.levels[2])
    phase = program.phase(atom.name, WorkList([sizes]), cores=1)
    instructions = Instructions(phase, atom)

    def issue(tile: Tile) -> None:
        if call.loads_c:
            instructions.load_c(tile, (0, 0, 0), d)
        if call.depth:
            instructions.multiply(tile, (0, 0, 0), depth, a, b, from_zero=not call.loads_c)
        if call.stores:
            instructions.store(tile, (0, 0, 0), d)

    phase.each_tile(issue)
    program.check_capacity()
    return program
