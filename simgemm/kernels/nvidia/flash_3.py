"""FlashAttention-3: its tilings, and its rules for packing, splitting, paging and scheduling."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from simgemm.arch import Arch
from simgemm.kernels.nvidia.attention.family import GROUP_ROWS, MMA_DEPTH, MOST_HEAD_DIM, AttentionKernel
from simgemm.kernels.nvidia.attention.schedulers import Scheduler
from simgemm.kernels.nvidia.attention.splits import flash_splits, split_choices
from simgemm.kernels.nvidia.attention.turns import Plan, Schedule
from simgemm.kernels.shared.attention.combining import by_reciprocal
from simgemm.kernels.shared.space import combinations
from simgemm.numerics.formats import FORMATS
from simgemm.operators.attention import Attention
from simgemm.operators.values import Size, Values, lower_case
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

# By head size: a tile's rows, then its keys without a mask, with one, and where threads gather pages.
_TILINGS = {
    64: (192, 192, 128, 128),
    96: (192, 144, 128, 128),
    128: (128, 176, 128, 128),
    192: (128, 112, 112, 96),
    MOST_HEAD_DIM: (128, 80, 80, 80),
}
_UNEQUAL_SIZES, _UNEQUAL_KEYS = (192, 128), 128
_GROUP_REGISTERS = {1: 255, 2: 240, 3: 160}
_MOST_KEYS, _STAGES = 256, 2
_WORTH_PACKING = 0.9
_FEWEST_STEPS_TO_SPLIT, _CACHED_HEAD_BYTES = 5, 50 << 20


class Params(Values):
    tile_m: Size = Field(description="`kBlockM`: queries in a tile, 64 for each of up to three warp groups.")
    tile_n: Size = Field(description="`kBlockN`: keys in a step.")
    stages: Size = Field(_STAGES, le=16, description="`kStages`: slots for K, and as many for V.")
    turns: bool = Field(description="Whether the warp groups take turns at the matrix unit (ping-pong).")
    overlap: bool = Field(
        True, description="`IntraWGOverlap`: whether a group's P V runs under its own next softmax."
    )
    pack_heads: bool = Field(description="`pack_gqa`: whether heads that share keys share a tile's rows.")
    scheduler: Annotated[Scheduler, BeforeValidator(lower_case)] = Field(
        description="Blocks stride through the tiles, take the next or the longest next from a counter, "
        "or run one each."
    )


class Flash3(AttentionKernel[Params]):
    """FlashAttention-3: persistent, with a producer and warp groups that take turns."""

    name = "flash-3"
    Params = Params
    features = frozenset({"window", "q_lens", "kv_lens", "page_size", "latent"})
    aliases = {**AttentionKernel.aliases, "pack_gqa": "pack_heads", "kStages": "stages"}

    @classmethod
    def defaults(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        sizes = _compiled(problem.head_dim), _compiled(problem.v_dim)
        rows, dense_keys, masked_keys, gathered_keys = _TILINGS[max(sizes)]
        tile_m, tile_n = given.get("tile_m", rows), masked_keys if problem.causal else dense_keys
        tile_n = _UNEQUAL_KEYS if sizes == _UNEQUAL_SIZES else tile_n
        gathers = _gathers(problem, tile_m, given.get("tile_n", tile_n))
        tile_n = min(tile_n, gathered_keys) if gathers else tile_n
        if problem.kv_dtype != problem.dtype:
            tile_n = min(tile_n, _keys_that_fit_narrow(problem, arch, tile_m, given.get("stages", _STAGES)))
        splits = _splits(problem, arch, tile_m, given.get("tile_n", tile_n))
        unpacked, packed = (ceil_div(problem.q_len * each, tile_m) / each for each in (1, problem.group))
        must_pack = problem.is_ragged or gathers or splits > 1
        is_even = not (problem.causal or problem.is_ragged)
        return {
            "split_kv": splits,
            "tile_m": tile_m,
            "tile_n": tile_n,
            "turns": problem.head_dim <= 128,
            "pack_heads": problem.group > 1 and (must_pack or packed < _WORTH_PACKING * unpacked),
            "scheduler": "single"
            if splits > 1 and not problem.is_ragged
            else "static"
            if is_even
            else "longest-first",
        }

    @classmethod
    def search_space(
        cls, problem: Attention, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        own = cls.defaults(problem, arch, given) | dict(given)
        yield from split_choices(problem, _splits(problem, arch, own["tile_m"], own["tile_n"]), own["tile_n"])
        packings = (False, True) if problem.group > 1 else (False,)
        keys = (64, 80, 96, 112, 128, 144, 176, 192)
        yield from combinations(given, tile_m=(64, 128, 192), tile_n=keys, pack_heads=packings)

    def check(self) -> None:
        params = self.params
        self.check_sizes()
        if params.tile_m % GROUP_ROWS or params.tile_m // GROUP_ROWS not in _GROUP_REGISTERS:
            raise SimgemmError(
                f"tile_m = {params.tile_m}: {self.name} has 64 rows for a warp group. Accepted: 64, 128, 192."
            )
        if params.tile_n % MMA_DEPTH or params.tile_n > _MOST_KEYS:
            raise SimgemmError(
                f"tile_n = {params.tile_n} must be a multiple of {MMA_DEPTH} up to {_MOST_KEYS}."
            )
        if (needed := self._thread_registers(False)) > (
            limit := _GROUP_REGISTERS[params.tile_m // GROUP_ROWS]
        ):
            raise SimgemmError(
                f"The tile does not fit registers: it needs {needed} for each thread, and a thread has "
                f"{limit}. Use a smaller tile."
            )

    def _thread_registers(self, with_weights: bool) -> int:
        sums = (_compiled(self.problem.v_dim) + self.params.tile_n) // 2
        return sums + self.params.tile_n // 4 * with_weights + int(self.cost("other_registers"))

    @cached_property
    def plan(self) -> Plan:
        problem, params = self.problem, self.params
        splits, packed = (
            _splits(problem, self.arch, params.tile_m, params.tile_n),
            problem.group**params.pack_heads,
        )
        plain = not (
            problem.causal or problem.is_ragged or problem.page_size or problem.kv_dtype != problem.dtype
        )
        pairs_up = plain and splits == packed == 1 and ceil_div(problem.q_len, params.tile_m) % 2 == 0
        return Plan(
            *(
                params.tile_m,
                params.tile_n,
                params.stages,
                _compiled(problem.head_dim),
                _compiled(problem.v_dim),
            ),
            scheduler=params.scheduler,
            takes_turns=params.turns,
            overlaps=params.overlap,
            packed=packed,
            splits=splits,
            cluster=1
            + (
                pairs_up
                and problem.head_dim >= 128
                and params.scheduler in ("static", "single")
                and self.arch.cores > 1
            ),
            shares_weights=self._thread_registers(True) > _GROUP_REGISTERS[params.tile_m // GROUP_ROWS],
            gathers=_gathers(problem, params.tile_m, params.tile_n),
        )

    def build(self, program: Program[Attention]) -> None:
        Schedule(self, program, self.plan)
        if self.plan.splits > 1:
            self.combine(program, by_reciprocal)

    def caveats(self) -> list[str]:
        if self.problem.kv_dtype == self.problem.dtype:
            return super().caveats()
        return [
            *super().caveats(),
            "FlashAttention-3 itself cannot widen an 8-bit cache: here its producer's idle warps do",
        ]

    def details(self) -> dict[str, Any]:
        plan = self.plan
        chosen = {"split_kv": plan.splits, "packed_heads": plan.packed, "cluster": plan.cluster}
        return {"schedule": chosen | {"loads": "threads" if plan.gathers else "tma"}}

    def source(self) -> str:
        plan, flags = self.plan, (not self.plan.shares_weights, self.params.overlap)
        tiling = ", ".join(str(each).lower() for each in (plan.tile_m, plan.tile_n, *flags))
        call = f"num_splits={plan.splits}, pack_gqa={self.params.pack_heads}"
        return f"return {{{tiling}}};  // tile_size_fwd_sm90, in tile_size.h; call with {call}"


def _compiled(size: int) -> int:
    return next((each for each in _TILINGS if each >= size), MOST_HEAD_DIM)


def _gathers(problem: Attention, tile_m: int, tile_n: int) -> bool:
    if not problem.page_size:
        return False
    return problem.page_size % tile_n > 0 or problem.q_len * problem.group <= tile_m


def _keys_that_fit_narrow(problem: Attention, arch: Arch, tile_m: int, stages: int) -> int:
    """An 8-bit cache takes room twice: as it lands, and widened."""
    size, wide = _compiled(problem.head_dim), problem.element_bytes
    key_bytes = stages * (size + _compiled(problem.v_dim)) * (wide + FORMATS[problem.kv_dtype].bytes)
    keys = min((arch.capacity_bytes("smem") - tile_m * size * wide) // key_bytes, 128)
    return max(int(keys) // MMA_DEPTH, 1) * MMA_DEPTH


def _splits(problem: Attention, arch: Arch, tile_m: int, tile_n: int) -> int:
    if problem.split_kv:
        return problem.split_kv
    rows = -(-problem.lengths[0] * problem.group // tile_m)
    tiles, steps = int(rows.sum()) * problem.kv_heads, ceil_div(problem.most_keys_seen, tile_n)
    if steps < _FEWEST_STEPS_TO_SPLIT:
        return 1
    head_bytes = problem.kv_len * (problem.head_dim + problem.v_dim) * FORMATS[problem.kv_dtype].bytes
    if not problem.causal and head_bytes > _CACHED_HEAD_BYTES and rows.max() >= 2 * arch.cores:
        return min(ceil_div(int(head_bytes), _CACHED_HEAD_BYTES), 128)
    return flash_splits(tiles, arch.cores, steps, only_shorter=False)
