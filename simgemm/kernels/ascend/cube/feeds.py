"""An operand's way to the cube: into L1, streamed or to stay, and from there into L0."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from simgemm.kernels.ascend.cube import family
from simgemm.kernels.ascend.cube.rounds import Round
from simgemm.kernels.ascend.cube.tile_table import Variant
from simgemm.numerics.formats import FORMATS
from simgemm.program import Agent, Index, Phase, Ring, Semaphore, Slot, Tensor, Tile
from simgemm.program.index import Position

_L1_LAYOUTS = {"row": "fractal-nz", "column": "fractal-zn"}


@dataclass(frozen=True)
class Policy:
    """Where the kernels differ."""

    unit_flag: bool
    tile_k_b: int
    round_k: int
    loads_per_scale_load: int = 1
    scale_stages: int | None = None
    """L1 slots for MX scales, if not as many as for the data."""
    loads_ahead: int = 0
    """How many rounds before their use the loads are issued."""
    preloads: bool = False
    """Whether a tile's last round issues the first loads of the next tile."""
    loads_apart: bool = False
    """Whether loads are issued as soon as there is a slot, whatever the tile that is being multiplied."""
    shares_flags: bool = False
    """Whether one flag frees both A's slot and B's."""
    counts_rounds: bool = False
    shuffles: bool = False
    """Whether the work table's columns give the rounds, and whether those may then start anywhere."""
    resident: Mapping[str, int] = field(default_factory=dict)
    """For each operand that stays in L1 from tile to tile, its slots. Each holds a tile's whole k."""
    resident_k: int = 0
    sources: Mapping[str, Tensor] = field(default_factory=dict)
    """Repacked copies that are loaded in place of an operand."""


class Visit(NamedTuple):
    """The tile that is being issued."""

    tile: Tile
    variant: Variant
    loader: Agent


class Path(NamedTuple):
    l1: Ring
    l0: Ring
    depth: int
    """The steps of k in one L1 slot."""


class Feed:
    """Streams through L1. MX scales go with the data, and under its flags while they have as many slots."""

    def __init__(self, phase: Phase, name: str, params: family.CubeParams, policy: Policy) -> None:
        self.phase, self.name, self.params, self.policy = phase, name, params, policy
        self.problem, arch = phase.program.problem, phase.program.arch
        self.dtype = self.problem.dtype if name == "a" else family.cube_dtype_b(self.problem)
        self.level = list(arch.memory)[-1]
        # The generation with scale buffers also turned L0A from ZZ to NZ.
        l0a_layout = "fractal-nz" if "l0a_mx" in arch.buffers else "fractal-zz"
        layout = getattr(self.problem, f"layout_{name}")
        layouts = (_L1_LAYOUTS.get(layout, layout), l0a_layout if name == "a" else "fractal-zn")
        self.data, self.scales = self._path(name, 1, layouts), None
        if group := FORMATS[self.dtype].block:
            self.scales = self._path(f"scale_{name}", group, ("row", "row"))
        self.paths = [path for path in (self.data, self.scales) if path]
        self.waits, self.frees, self.arrivals = [self.data.l1.free], [self.data.l1.free], [self.data.l1.full]
        """Before a load, after a slot's last copy to L0, and before its first."""

    def _l1_plan(self, is_scale: bool) -> tuple[int, int]:
        """The depth of an L1 slot, and how many there are."""
        policy, stages = self.policy, self.params.stages
        depth = self.params.tile_k if self.name == "a" else policy.tile_k_b
        return (
            (depth * policy.loads_per_scale_load, policy.scale_stages or stages)
            if is_scale
            else (depth, stages)
        )

    def _path(self, tensor: str, group: int, layouts: tuple[str, str]) -> Path:
        params, is_scale, is_a = self.params, group > 1, self.name == "a"
        depth, slots = self._l1_plan(is_scale)
        sides = (params.tile_m, params.l0_m) if is_a else (params.tile_n, params.l0_n)
        l1_shape, l0_shape = (
            (family.padded(side), k // group)[:: 1 if is_a else -1]
            for side, k in zip(sides, (depth, params.l0_k), strict=True)
        )
        letter, dtype = self.name.upper(), None if is_scale else self.dtype
        l1 = self.phase.ring(
            f"L1 {'scale ' * is_scale}{letter}",
            tensor,
            "l1",
            (l1_shape[0], l1_shape[1]),
            slots,
            dtype=dtype,
            layout=layouts[0],
            stays=self.name in self.policy.resident,
        )
        title, buffer = (f"L0 scale {letter}", "_mx") if is_scale else (f"L0{letter}", "")
        shape = (l0_shape[0], l0_shape[1])
        l0 = self.phase.ring(
            title, tensor, f"l0{self.name}{buffer}", shape, params.l0_stages, dtype=dtype, layout=layouts[1]
        )
        return Path(l1, l0, depth)

    def begin(self, visit: Visit) -> None:
        """Issue what comes before a tile's rounds."""

    def load(self, visit: Visit, turn: Round, offset: int, for_next_tile: bool = False) -> None:
        """Issue the loads that start at this offset in the round."""
        paths = [path for path in self.paths if offset % path.depth == 0]
        for path in paths:
            k = (turn.start + offset, min(path.depth, turn.depth - offset))
            wait = self.waits if path is self.data else [path.l1.free] * self._has_own_flag(path)
            signal = [self.data.l1.full] if path is paths[-1] else []
            self._load(visit, path.l1[self._use(path, turn, offset)], k, wait, signal, for_next_tile)

    def _load(
        self,
        visit: Visit,
        slot: Slot,
        k: tuple[Position, int],
        wait: list[Semaphore],
        signal: list[Semaphore],
        for_next_tile: bool = False,
    ) -> None:
        is_data = slot.ring is self.data.l1
        bypasses = self.params.l2_bypass in (self.name, "both") or (
            self.name == "b" and visit.variant.bypasses_b
        )
        visit.loader.load(
            "mte2",
            slot,
            k=k,
            wait=wait,
            signal=signal,
            source=self.policy.sources.get(self.name) if is_data else None,
            for_next_tile=for_next_tile,
            served_by=self.level if bypasses and is_data else None,
        )

    def _has_own_flag(self, scales: Path) -> bool:
        return scales.l1.slots < self.data.l1.slots

    def _use(self, path: Path, turn: Round, offset: int) -> Position:
        per_round = self.policy.round_k // path.depth
        return turn.number * per_round - turn.short_by // path.depth + offset // path.depth

    def _at(self, slot: Slot, side: int, k: Position) -> Slot:
        groups = slot.ring.holds.groups if slot.ring is not self.data.l1 else (1, 1)
        return (
            slot.at(side, _divided(k, groups[1]))
            if self.name == "a"
            else slot.at(_divided(k, groups[0]), side)
        )

    def source(self, visit: Visit, path: Path, turn: Round, offset: int, side: int) -> Slot:
        """Where the slice at this offset in the round lies, from the row of A or column of B `side` on."""
        return self._at(path.l1[self._use(path, turn, offset)], side, offset % path.depth)

    def awaited(self, visit: Visit, offset: int, opens_tile: bool) -> list[Semaphore]:
        """By the first copy of the slice that starts here."""
        return self.arrivals if offset % self.data.depth == 0 else []

    def freed(self, visit: Visit, end: int, ends_round: bool, closes_tile: bool) -> list[Semaphore]:
        """By the last copy of the slice that ends here."""
        freed = list(self.frees) if end % self.data.depth == 0 or ends_round else []
        if self.scales and self._has_own_flag(self.scales) and (end % self.scales.depth == 0 or ends_round):
            freed.append(self.scales.l1.free)
        return freed


class ResidentFeed(Feed):
    """Stays in L1 for several tiles. The column `slot_a` or `slot_b` says where a tile's panel lies."""

    def _l1_plan(self, is_scale: bool) -> tuple[int, int]:
        return self.policy.resident_k, self.policy.resident[self.name]

    def _slot(self, visit: Visit, path: Path) -> Slot:
        return path.l1[visit.tile.column(f"slot_{self.name}")]

    def begin(self, visit: Visit) -> None:
        if getattr(visit.variant, f"loads_{self.name}"):
            for path in self.paths:
                wait = self.waits if path is self.data else []
                signal = self.arrivals if path is self.paths[-1] else []
                self._load(visit, self._slot(visit, path), (0, visit.tile.k), wait, signal)

    def load(self, visit: Visit, turn: Round, offset: int, for_next_tile: bool = False) -> None:
        pass

    def source(self, visit: Visit, path: Path, turn: Round, offset: int, side: int) -> Slot:
        return self._at(self._slot(visit, path), side, turn.start + offset)

    def awaited(self, visit: Visit, offset: int, opens_tile: bool) -> list[Semaphore]:
        return self.arrivals if opens_tile and getattr(visit.variant, f"loads_{self.name}") else []

    def freed(self, visit: Visit, end: int, ends_round: bool, closes_tile: bool) -> list[Semaphore]:
        panels: int = getattr(visit.variant, f"frees_{self.name}")
        return self.frees * panels * closes_tile


def _divided(position: Position, group: int) -> Position:
    """Every part of it is a multiple of the group."""
    if not isinstance(position, Index):
        return position // group
    return Index(position.constant // group, tuple((name, step // group) for name, step in position.terms))
