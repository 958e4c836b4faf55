"""The two engines, and which is the quicker for a run."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from simgemm.engine.cache import replay
from simgemm.engine.lowered import Lowered, Ran
from simgemm.engine.traffic import Replay
from simgemm.numerics.formats import Array
from simgemm.support.errors import unknown

# simpy runs about so many ops in the time that it takes to load the twin, and to compile it.
_OPS_TO_LOAD, _OPS_TO_COMPILE = 4_000, 100_000
_REQUESTS_AN_OP = 30
"""The cache model, uncompiled, takes so many in the time that simpy takes for one op."""

_ops_so_far = 0


class Engine(NamedTuple):
    run: Callable[[Lowered, Array], Ran]
    replay: Replay


@cache
def _simpy() -> Engine:
    from simgemm.engine import model

    return Engine(model.run, replay)


@cache
def _compiled() -> Engine:
    from simgemm.engine import twin
    from simgemm.numerics.compiled.jit import call_compiled, compiled

    return Engine(twin.run, partial(call_compiled, compiled(replay), "the cache model"))


ENGINES = {"simpy": _simpy, "compiled": _compiled}


def check_engine(name: object) -> None:
    if name is not None and name not in tuple(ENGINES):
        raise unknown("engine", name, ENGINES)


@cache
def _is_compiled() -> bool:
    from simgemm.engine.twin.processes import run_phase
    from simgemm.numerics.compiled.jit import is_kept

    return is_kept(run_phase)


def expect_many_runs() -> None:
    """The twin will repay its loading, so no time need be spent on simpy to find that out."""
    global _ops_so_far
    _ops_so_far = max(_ops_so_far, _OPS_TO_LOAD)


def replay_on(name: str | None) -> Replay:
    """The cache model of the engine that `engine_for` chooses for each replay."""
    return lambda regions, *rest: engine_for(regions.shape[1] // _REQUESTS_AN_OP, name).replay(regions, *rest)


def engine_for(ops: int, name: str | None) -> Engine:
    """By default simpy, until this process has run enough ops for the twin to repay its start."""
    global _ops_so_far
    if name is not None:
        return ENGINES[name]()
    _ops_so_far += ops
    repays = _ops_so_far > _OPS_TO_COMPILE or (_ops_so_far > _OPS_TO_LOAD and _is_compiled())
    return _compiled() if repays or _compiled.cache_info().currsize else _simpy()
