"""What CATLASS's attention kernels share: their values, their limits and the phase of four stages."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pydantic import Field

from simgemm.arch import Arch
from simgemm.kernels.ascend.attention.handover import ToCube, ToVectorCores
from simgemm.kernels.ascend.attention.plan import PAGE_KEYS, Plan
from simgemm.kernels.ascend.attention.products import CubeStages
from simgemm.kernels.ascend.attention.tasks import dealt
from simgemm.kernels.ascend.attention.vector_stages import VectorStages
from simgemm.kernels.ascend.cube.vector_cores import VectorCores
from simgemm.kernels.shared.attention.example import ExampleKernel
from simgemm.kernels.shared.attention.limits import check_page_size, check_wide_cache
from simgemm.kernels.shared.space import combinations
from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.operators.values import Size, Values
from simgemm.program import Items, Program, Tile

HEIGHTS, WIDTHS = (32, 64, 128), (128, 256, 512)

_CHUNK_SCORES = 8192


class Params(Values):
    tile_m: Size = Field(description="Query rows in a task.")
    tile_n: Size = Field(description="Keys in a step.")
    lag: Size = Field(le=8, description="Steps by which P V follows Q K, and the update the softmax.")


class CatlassAttentionKernel(ExampleKernel[Params]):
    Params = Params
    for_latent = "catlass-mla"
    aliases: ClassVar[Mapping[str, str]] = {
        "qSeqlen": "q_len",
        "kvSeqlen": "kv_len",
        "numHeads": "heads",
        "embeddingSize": "head_dim",
        "blockSize": "page_size",
        "maskType": "causal",
        "preLaunch": "lag",
    }

    @classmethod
    def search_space(
        cls, problem: Attention, arch: Arch, given: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        return combinations(given, tile_m=HEIGHTS, tile_n=WIDTHS, lag=(1, 2))

    def check(self) -> None:
        check_wide_cache(self.name, self.problem)
        check_page_size(self.name, self.problem, PAGE_KEYS)
        self.check_choice("tile_m", "a task's rows fill at most one L0 tile", *HEIGHTS)
        self.check_choice("tile_n", f"a step is one, two or four pages of {PAGE_KEYS} keys", *WIDTHS)

    def softmax_trust(self) -> tuple[bool, str]:
        return False, "the order of CATLASS's softmax, with exact exponentials, and compared with no chip"

    def library(self) -> str:
        return "CATLASS"

    def add_stages(self, program: Program[Attention], plan: Plan, tasks: Items, owner: Array) -> None:
        work, vectors, size = dealt(tasks, owner), VectorCores(self.arch), self.problem.v_dim
        phase = program.phase("attention", work, blocks=work.blocks, looks_ahead=plan.carries_lag)
        rows = int(tasks.script_m.max())
        share = vectors.shares(rows)[0][1]
        softmax_rows = share if plan.on_chip else min(share, _CHUNK_SCORES // plan.step_keys)
        update_rows = min(share, plan.update_rows or share)
        if plan.diagonal_apart:
            program.tensor("mask", "mn", self.problem.dtype, per_block=(rows, PAGE_KEYS))
        part_slots = 2 if plan.on_chip or update_rows < share else 1
        links = (
            ToVectorCores(phase, plan, "S", "mn", (rows, plan.step_keys), softmax_rows),
            ToCube(phase, plan, rows),
            ToVectorCores(phase, plan, "PV", "mv", (rows, size), update_rows, part_slots),
        )
        cube = CubeStages(phase, plan, rows, links)
        halves = [
            VectorStages(phase, plan, core, (share, softmax_rows, update_rows), links)
            for core in vectors.cores
        ]

        def issue(tile: Tile) -> None:
            cube.issue(tile)
            for half in halves:
                half.issue(tile)

        phase.each_tile(issue)
        vectors.charge_start(program)
