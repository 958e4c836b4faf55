"""The two engines, and which is the quicker for a run."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from simgemm.engine.cache import replay
from simgemm.engine.lowered import Lowered, Ran
from simgemm.engine.traffic import Replay
from simgemm.numerics.formats import Array
from simgemm.support.errors import unknown

_OPS_TO_LOAD_TWIN = 8_000
"""simpy runs about so many ops in the time that importing numba and loading the twin takes."""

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


def engine_for(ops: int, name: str | None) -> Engine:
    """By default simpy, until this process has run enough ops for the twin to repay its loading."""
    global _ops_so_far
    if name is not None:
        return ENGINES[name]()
    _ops_so_far += ops
    return _compiled() if _ops_so_far > _OPS_TO_LOAD_TWIN or _compiled.cache_info().currsize else _simpy()
