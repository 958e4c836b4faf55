"""The passes over memory around an SME GEMM: packing the operands before it, and the epilogue after it."""

from simgemm.kernels.arm.sme.atoms import Atom
from simgemm.kernels.arm.sme.team import Team
from simgemm.kernels.shared.loops import walk
from simgemm.numerics.formats import FORMATS
from simgemm.program import Tensor, Tile, TileGrid
from simgemm.program.work import split_evenly
from simgemm.support.integers import ceil_div

_CHUNK_BYTES = 16_384
_LANE_BYTES = 4


def add_packing(team: Team, name: str, atom: Atom, passes: float) -> Tensor:
    """Copy the operand "a" or "b" into the atom's panels, and return the packed tensor."""
    program = team.program
    problem, arch, source = program.problem, program.arch, program.tensors[name]
    is_a = name == "a"
    layout = atom.packed_a(problem.m, problem.k) if is_a else atom.packed_b(problem.k, problem.n)
    packed = program.tensor(f"packed {name}", source.axes, atom.dtype, layout)
    width, extent = (atom.m, problem.m) if is_a else (atom.n, problem.n)
    depth = int(_CHUNK_BYTES / problem.element_bytes) // width // atom.ways * atom.ways
    # Too few panels to go round are cut along k.
    parts = max(1, min(team.threads // (ceil_div(extent, width) * problem.batch), problem.k // depth))
    work = TileGrid(
        (problem.m, problem.n, problem.k),
        (width, problem.n) if is_a else (problem.m, width),
        batch=problem.batch,
        k_parts=split_evenly(problem.k, depth, parts),
    )
    phase = team.phase(f"pack {name}", work)
    shape = (width, depth) if is_a else (depth, width)
    read, shuffled = (phase.ring(f"{state} {name}", name, "cache", shape, 2) for state in ("plain", "packed"))
    load, vector, store = arch.pipe_for("load"), arch.pipe_for("vector"), arch.pipe_for("store")
    along_panel = (problem.layout_a == "column") if is_a else (problem.layout_b == "row")
    lane_passes = (1 if along_panel else passes) * problem.element_bytes / _LANE_BYTES

    def issue(tile: Tile) -> None:
        agent = tile.agent()
        for use, length, _, _ in walk(tile, tile.k, depth):
            k = (use * depth, length)
            agent.load(load, read[use], k=k, wait=[read.free], signal=[read.full])
            ready, done = [read.full, shuffled.free], [read.free, shuffled.full]
            agent.vector(
                vector, "copy", [read[use]], shuffled[use], k=k, wait=ready, signal=done, passes=lane_passes
            )
            agent.store(
                store, shuffled[use], k=k, target=packed, wait=[shuffled.full], signal=[shuffled.free]
            )

    team.run(phase, issue)
    return packed


def add_epilogue(team: Team, sums: Tensor) -> None:
    """Apply alpha, beta and the bias, which KUPL's atoms lack, on the vector pipes, and store D."""
    program = team.program
    problem, arch = program.problem, program.arch
    element_bytes = FORMATS[problem.acc_dtype].bits // 8
    columns = min(problem.n, _CHUNK_BYTES // element_bytes)
    shape = (min(problem.m, _CHUNK_BYTES // element_bytes // columns), columns)
    phase = team.phase("epilogue", TileGrid((problem.m, problem.n, problem.k), shape, batch=problem.batch))
    rings = [
        phase.ring(name, name, "cache", (1, columns) if name == "bias" else shape, 2)
        for name in (sums.name, "c", "bias")
        if name in program.tensors
    ]
    out = phase.ring("D", "d", "cache", shape, 2, dtype=problem.acc_dtype)

    def issue(tile: Tile) -> None:
        agent = tile.agent()
        for ring in rings:
            agent.load(arch.pipe_for("load"), ring[0], wait=[ring.free], signal=[ring.full])
        agent.vector(
            arch.pipe_for("vector"),
            "epilogue",
            [ring[0] for ring in rings],
            out[0],
            wait=[out.free, *(ring.full for ring in rings)],
            signal=[out.full, *(ring.free for ring in rings)],
            passes=len(rings) * element_bytes / _LANE_BYTES,
        )
        agent.store(arch.pipe_for("store"), out[0], wait=[out.full], signal=[out.free])

    team.run(phase, issue)
