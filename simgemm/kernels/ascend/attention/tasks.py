"""CATLASS's tasks: some tokens of some heads, over some keys, and the core that each goes to."""

import numpy as np

from simgemm.kernels.ascend.attention.plan import PAGE_KEYS, Plan
from simgemm.kernels.shared.attention.dealing import Dealt, check_dealable
from simgemm.numerics.formats import Array
from simgemm.numerics.layout import FRACTAL_ROWS
from simgemm.operators.attention import Attention
from simgemm.program import Items, Program


def _up(count: Array, each: Array | int) -> Array:
    return np.asarray(-(-count // each))


def _spread(counts: Array) -> tuple[Array, Array]:
    """For things counted in groups: each one's group, and its place in that."""
    check_dealable(int(counts.sum(dtype=float)))
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


def tasks_of(program: Program[Attention], tokens: int, heads: Array, *, heads_first: bool = True) -> Items:
    """Tasks of up to so many `tokens`, and each sequence's number of `heads`, sequence by sequence.

    A group's heads are packed into rows, and a block of tokens is cut into runs of those rows. Each run has
    the size and the keys of one of CATLASS's tasks, and so each row gets the same time and the same bits.
    """
    problem = program.problem
    group, (queries, keys) = problem.group, problem.lengths
    for name in ("query", "output"):
        program.interleave(name, group)
    blocks, runs = _up(queries, tokens), _up(group + 0 * heads, heads)
    sequence, place = _spread(blocks * runs * problem.kv_heads)
    queries, keys, blocks, runs, heads = (each[sequence] for each in (queries, keys, blocks, runs, heads))
    block, head = np.divmod(place, runs * problem.kv_heads) if heads_first else np.divmod(place, blocks)[::-1]
    kv_head, run = np.divmod(head, runs)
    first, ones = block * tokens, np.ones_like(place)
    count = np.minimum(queries - first, tokens)
    matrix = sequence * problem.kv_heads + kv_head
    return Items(
        batch=matrix,
        kv_head=matrix,
        sequence=sequence,
        q_len=queries,
        kv_len=keys,
        packed=ones * group,
        tokens=count,
        m0=first * group + run * heads * count,
        m=np.minimum(heads, group - run * heads) * count,
        n=problem.keys_seen(first + count - 1, queries, keys)[1],
        k=ones * problem.head_dim,
        v=ones * problem.v_dim,
        seen_by_all=problem.keys_seen(first, queries, keys)[1],
    )


def split_keys(tasks: Items, parts: Array) -> tuple[Items, Array]:
    """Cut each sequence's keys into at most so many `parts` of whole pages. Also gives how many there are."""
    lengths = np.zeros_like(parts)
    lengths[tasks.sequence] = np.maximum(tasks.kv_len, 1)
    share = np.maximum(_up(_up(lengths, PAGE_KEYS), parts), 1) * PAGE_KEYS
    parts = _up(lengths, share)
    task, plane = _spread(parts[tasks.sequence])
    tasks = tasks.take(task)
    share = share[tasks.sequence]
    return tasks.changed(plane=plane, n0=plane * share, n=np.clip(tasks.n - plane * share, 0, share)), parts


def with_steps(tasks: Items, plan: Plan) -> Items:
    """Add the columns that `each_step` reads. Even a task without keys takes one step, to write its zeros."""
    body = np.maximum(tasks.n - tasks.tokens, 0) if plan.diagonal_apart else tasks.n
    pages = np.maximum(_up(body, PAGE_KEYS), int(not plan.diagonal_apart))
    whole, rest = np.divmod(pages, plan.step_keys // PAGE_KEYS)
    clear = np.clip(tasks.seen_by_all - tasks.n0, 0, body) // plan.step_keys
    steps = whole + (rest > 0) + plan.diagonal_apart
    # Few heights, so few scripts. Both vector cores get the same number of rows.
    height = np.where(tasks.m > 8, _up(tasks.m, FRACTAL_ROWS) * FRACTAL_ROWS, _up(tasks.m, 2) * 2)
    return tasks.changed(
        script_m=height,
        variant=rest,
        walk=rest * 0,
        body_keys=body,
        clear_steps=clear,
        masked_steps=whole - clear,
        steps=steps,
        several_steps=(steps > 1) * 1,
    )


def in_strides(tasks: Items, cores: int) -> Array:
    return np.arange(len(tasks)) % cores


def back_and_forth(tasks: Items, cores: int) -> Array:
    turn, place = np.divmod(np.arange(len(tasks)), cores)
    return np.where(turn % 2, cores - 1 - place, place)


def in_even_runs(tasks: Items, cores: int) -> Array:
    """A task goes to the core in whose share of all steps its middle lies."""
    middles = np.cumsum(tasks.steps) - tasks.steps / 2
    return np.unique(np.ceil(middles * cores / tasks.steps.sum()), return_inverse=True)[1]


def dealt(tasks: Items, owner: Array) -> Dealt:
    """With `steps_before`, a core's running count, which chooses its slots in global memory."""
    order = np.argsort(owner, kind="stable")
    totals = np.bincount(owner, tasks.steps).astype(np.int64)
    before = np.empty_like(owner)
    before[order] = np.cumsum(tasks.steps[order]) - tasks.steps[order]
    return Dealt(tasks.changed(steps_before=before - (np.cumsum(totals) - totals)[owner]), owner, "n")
