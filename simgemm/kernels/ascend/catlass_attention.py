"""CATLASS's flash attention: example 23 on the A2 and A3, and example 49 on the A5."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simgemm.arch import Arch
from simgemm.kernels.ascend.attention.family import CatlassAttentionKernel
from simgemm.kernels.ascend.attention.plan import Plan
from simgemm.kernels.ascend.attention.tasks import in_even_runs, in_strides, tasks_of, with_steps
from simgemm.kernels.ascend.cube.vector_cores import VectorCores
from simgemm.kernels.shared.attention.limits import check_head_sizes, check_unsplit
from simgemm.operators.attention import Attention
from simgemm.program import Program

_HEAD_DIMS = range(16, 129, 16)


def _is_on_chip(arch: Arch) -> bool:
    vectors = VectorCores(arch)
    return vectors.fixpipe_reaches_ub and vectors.ub_reaches_l1


class CatlassAttention(CatlassAttentionKernel):
    """CATLASS's flash attention, across the cube and vector cores."""

    name = "catlass-attention"
    features = frozenset({"q_lens", "kv_lens", "page_size"})

    @classmethod
    def defaults(cls, problem: Attention, arch: Arch, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"tile_m": 128, "tile_n": 128 if _is_on_chip(arch) else 512, "lag": 2}

    def check(self) -> None:
        sizes = _HEAD_DIMS[-1:] if _is_on_chip(self.arch) else _HEAD_DIMS
        check_head_sizes(f"On {self.arch.name}, {self.name}", self.problem, [(size, size) for size in sizes])
        check_unsplit(self.name, self.problem)
        super().check()

    def build(self, program: Program[Attention]) -> None:
        problem, params, cores = self.problem, self.params, self.arch.cores
        if _is_on_chip(self.arch):
            plan = Plan(params.tile_n, params.lag, self.cost, carries_lag=True, on_chip=True)
            heads = np.ones(problem.batch, np.int64)
        else:
            plan = Plan(params.tile_n, params.lag, self.cost, diagonal_apart=problem.causal)
            heads = np.clip(params.tile_m // np.maximum(problem.lengths[0], 1) // 2 * 2, 1, problem.group)
        tasks = with_steps(tasks_of(program, params.tile_m, heads, heads_first=not plan.on_chip), plan)
        self.add_stages(program, plan, tasks, (in_even_runs if plan.on_chip else in_strides)(tasks, cores))
