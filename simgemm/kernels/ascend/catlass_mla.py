"""CATLASS's decoding from a latent cache: example 19."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simgemm.arch import Arch
from simgemm.kernels.ascend.attention.arithmetic import part_weights
from simgemm.kernels.ascend.attention.family import CatlassAttentionKernel
from simgemm.kernels.ascend.attention.plan import PAGE_KEYS, Plan
from simgemm.kernels.ascend.attention.tasks import back_and_forth, split_keys, tasks_of, with_steps
from simgemm.kernels.ascend.cube.vector_cores import VectorCores
from simgemm.kernels.shared.attention.combining import Unit, add_combining, declare_partials
from simgemm.kernels.shared.attention.limits import check_latent
from simgemm.numerics.formats import Array
from simgemm.operators.attention import Attention
from simgemm.program import Program
from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div

_MOST_QUERIES = 4
_ALL_HEADS = 128
"""With so many, a task is one token and a step is four pages."""
_UPDATE_ROWS = 8
_MOST_PARTS, _FEWEST_PART_KEYS, _SPLIT_KEYS_A_CORE, _SPLIT_SHARE_OF_CORES = 8, 512, 256, 0.8
_MOST_TOKENS_LEFT_OVER, _MOST_SEQUENCES = 10, 40


class CatlassMla(CatlassAttentionKernel):
    """CATLASS's decoding from a latent cache, which splits long keys among the cores."""

    name = "catlass-mla"
    features = frozenset({"latent", "q_lens", "kv_lens", "page_size"})

    @classmethod
    def defaults(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"tile_m": 128, "tile_n": 512 if problem.heads == _ALL_HEADS else PAGE_KEYS, "lag": 1}

    def check(self) -> None:
        check_latent(self.name, self.problem, "catlass-attention")
        if (longest := self.problem.lengths[0].max()) > _MOST_QUERIES:
            raise SimgemmError(
                f"q_len = {longest}: {self.name} only decodes. Accepted: 1 to {_MOST_QUERIES}."
            )
        super().check()

    @property
    def parts(self) -> Array:
        """Into how many each sequence's keys are to be cut."""
        problem, cores = self.problem, self.arch.cores
        queries, keys = problem.lengths
        parts = np.full(problem.batch, problem.split_kv or 1)
        is_few = queries.max() == 1 and problem.batch <= _SPLIT_SHARE_OF_CORES * cores
        if problem.split_kv or not is_few or keys.max() < _SPLIT_KEYS_A_CORE * cores:
            return parts
        keys = -(-keys // PAGE_KEYS) * PAGE_KEYS
        for _ in range(cores - problem.batch):
            may_grow = (parts < _MOST_PARTS) & (keys // (parts + 1) >= _FEWEST_PART_KEYS)
            longest = np.argmax(keys // parts * may_grow)
            parts[longest] += may_grow[longest]
        return parts

    def build(self, program: Program[Attention]) -> None:
        problem, params = self.problem, self.params
        tokens = 1 if problem.heads == _ALL_HEADS else 1 << int(problem.lengths[0].max() - 1).bit_length()
        tasks = tasks_of(program, tokens, np.full(problem.batch, min(params.tile_m // tokens, problem.group)))
        tasks, parts = split_keys(tasks.take(np.argsort(-tasks.kv_len, kind="stable")), self.parts)
        plan = Plan(
            params.tile_n,
            params.lag,
            self.cost,
            carries_lag=True,
            reuses_keys=params.tile_n == PAGE_KEYS,
            update_rows=_UPDATE_ROWS,
            is_split=bool(parts.max() > 1),
        )
        if plan.is_split:
            declare_partials(program, int(parts.max()))
        self.add_stages(program, plan, with_steps(tasks, plan), back_and_forth(tasks, self.arch.cores))
        if plan.is_split:
            cores = VectorCores(self.arch).cores
            units = [Unit(core.name, core.load, core.vector, core.store, core.ub) for core in cores]
            rows = min(ceil_div(problem.batch * problem.heads, self.arch.cores * len(units)), _UPDATE_ROWS)
            add_combining(
                program,
                "ub",
                rows=rows,
                parts=parts,
                weighing=part_weights,
                fuses=False,
                units=units,
                launches=False,
            )

    def caveats(self) -> list[str]:
        problem = self.problem
        if VectorCores(self.arch).fixpipe_reaches_ub:
            return ["this is the A2's schedule, which leaves this chip's paths between its cores unused"]
        left_over = problem.lengths[0].sum() % self.arch.cores
        if problem.heads == _ALL_HEADS and (
            left_over > _MOST_TOKENS_LEFT_OVER or problem.batch > _MOST_SEQUENCES
        ):
            return ["for this many tokens CATLASS runs its AMLA kernel, which is not modelled"]
        return []
