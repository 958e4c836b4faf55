"""One call of an SME atom, instruction by instruction: C into ZA, the outer products, and ZA to memory."""

from typing import NamedTuple

from simgemm.kernels.arm.sme.atoms import VECTOR_BYTES, Atom
from simgemm.program import Agent, Phase, Ring, Semaphore, Tensor, Tile
from simgemm.program.index import Position
from simgemm.support.integers import ceil_div

_VECTORS_FOR_C = 16

Corner = tuple[Position, Position, Position]


class Place(NamedTuple):
    """A tensor, and the cache that is known to hold the part in use; None if the tile order decides."""

    tensor: Tensor
    level: str | None = None


class Instructions:
    """A phase's vector registers and ZA tiles, and the instructions that work on them."""

    def __init__(self, phase: Phase, atom: Atom) -> None:
        arch, side = phase.program.arch, atom.side
        self._atom = atom
        self._load, self._store = arch.pipe_for("load"), arch.pipe_for("store")
        self._sme = arch.matrix_pipe(atom.dtype)
        self._zips = arch.pipe_for("vector") if atom.step_k < atom.ways else None
        rows, columns = atom.grid
        step_vectors = (rows + columns) * (2 if self._zips else 1)
        # Loads run ahead of the outer products for as many steps as there are registers.
        self._ahead = max(1, (arch.capacity_bytes("z") // VECTOR_BYTES - _VECTORS_FOR_C) // step_vectors)

        def registers(name: str) -> tuple[Ring, Ring]:
            return (
                phase.ring(f"{name} A", "a", "z", (side, atom.ways), rows * self._ahead),
                phase.ring(f"{name} B", "b", "z", (atom.ways, side), columns * self._ahead),
            )

        self._a, self._b = registers("Z")
        self._halves = dict(zip((self._a, self._b), registers("half"), strict=True)) if self._zips else {}
        self._c = phase.ring("Z C", "d", "z", (1, side), _VECTORS_FOR_C, dtype=atom.acc_dtype)
        self._za = phase.ring("ZA", "d", "za", (side, side), atom.za_tiles, dtype=atom.acc_dtype)
        self._tiles = [(row, column) for column in range(columns) for row in range(rows)]
        self._settled = [Semaphore(f"ZA{number} result", 1, "data") for number in range(atom.za_tiles)]

    def load_c(self, tile: Tile, corner: Corner, c: Place) -> None:
        agent, side, z = tile.agent(), self._atom.side, self._c
        with tile.loop(side) as line:
            for number, (row, column) in enumerate(self._tiles):
                m, n = (corner[0] + row * side + line, 1), (corner[1] + column * side, side)
                held, into = z[line * len(self._tiles) + number], self._za[number].at(line)
                agent.load(
                    self._load, held, m=m, n=n, wait=[z.free], signal=[z.full], source=c[0], served_by=c[1]
                )
                agent.move(self._sme, held, into, m=m, n=n, wait=[z.full], signal=[z.free])

    def multiply(self, tile: Tile, corner: Corner, depth: int, a: Place, b: Place, from_zero: bool) -> None:
        """Add `depth` steps of k to ZA. An outer product waits for the one before it on the same tile."""
        agent, atom, side = tile.agent(), self._atom, self._atom.side
        rows, columns = atom.grid

        def step(index: Position, zeroes: bool) -> None:
            k = corner[2] + index * atom.step_k
            for row in range(rows):
                self._fetch(agent, self._a, index * rows + row, a, (corner[0] + row * side, corner[1], k))
            for column in range(columns):
                at = (corner[0], corner[1] + column * side, k)
                self._fetch(agent, self._b, index * columns + column, b, at)
            for number, (row, column) in enumerate(self._tiles):
                first_reads = [self._a.full] * (column == 0) + [self._b.full] * (row == 0)
                last_reads = [self._a.free] * (column == columns - 1) + [self._b.free] * (row == rows - 1)
                agent.mma(
                    self._sme,
                    self._a[index * rows + row],
                    self._b[index * columns + column],
                    self._za[number],
                    m=(corner[0] + row * side, side),
                    n=(corner[1] + column * side, side),
                    k=(k, atom.step_k),
                    instruction=(side, side, atom.ways),
                    start="zero" if zeroes else "keep",
                    wait=[*first_reads, self._settled[number]],
                    signal=[*last_reads, self._settled[number]],
                )

        if from_zero:
            step(0, True)
        with tile.loop(ceil_div(depth, atom.step_k) - from_zero) as index:
            step(index + int(from_zero), False)
        agent.drain(self._sme)

    def store(self, tile: Tile, corner: Corner, d: Place) -> None:
        agent, side = tile.agent(), self._atom.side
        with tile.loop(side) as line:
            for number, (row, column) in enumerate(self._tiles):
                m, n = (corner[0] + row * side + line, 1), (corner[1] + column * side, side)
                agent.store(self._store, self._za[number].at(line), m=m, n=n, target=d[0], served_by=d[1])
        agent.drain(self._store)

    def _fetch(self, agent: Agent, ring: Ring, use: Position, place: Place, corner: Corner) -> None:
        """Load one vector, or load half of one and zip it with zeros."""
        atom, into = self._atom, self._halves.get(ring, ring)
        m, n = (corner[0], atom.side), (corner[1], atom.side)
        agent.load(
            self._load,
            into[use],
            m=m,
            n=n,
            k=(corner[2], atom.step_k),
            wait=[into.free],
            signal=[into.full],
            source=place.tensor,
            served_by=place.level,
        )
        if self._zips:
            agent.vector(
                self._zips,
                "copy",
                [into[use]],
                ring[use],
                m=m,
                n=n,
                k=(corner[2], atom.step_k),
                wait=[into.full, ring.free],
                signal=[into.free, ring.full],
            )
