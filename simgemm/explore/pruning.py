"""Lets Triton's autotuner time only the configs that the model ranks best."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any, TypeVar

from simgemm.cases.case import Layer, read_request
from simgemm.cases.names import spellings
from simgemm.explore.tuning import Space, rank
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.spelling import squeeze

Config = TypeVar("Config")
Getter = str | Callable[[Mapping[str, Any]], Any]

_KERNEL = "triton-tma"
_TILE = ("tile_m", "tile_n", "tile_k")
_TYPES = ("dtype", "dtype_b", "out_dtype", "c_dtype")


def triton_pruner(
    arch: Any = "h100-sxm", *, top: int | float = 5, names: Mapping[str, Getter] | None = None, **values: Any
) -> Callable[..., list[Any]]:
    """A function for `triton.autotune(prune_configs_by={"early_config_prune": ...})`.

    It keeps the `top` fastest configs, best first, or that share of them if `top` is below 1.
    `names` maps a case value to the kernel's argument or config key that holds it, or to a function of the
    dict of all those. M, N, K, BLOCK_M, BLOCK_SIZE_M, GROUP_M and their like need no entry. `values` are
    fixed case values. Without a `dtype` in either, it is that of the first tensor or descriptor.
    """
    fixed = {"arch": arch, "kernel": _KERNEL} | values
    # A mistake here should show where the pruner is made, and not at the first launch.
    family = read_request(
        Layer(dict.fromkeys("mnk", 1), ""), Layer(fixed, "a keyword", may_run_code=True)
    ).family
    known = {key: name for key, name in spellings(family).items() if name not in ("arch", "kernel", "set")}
    getters: dict[str, Getter] = {}
    for name, getter in (names or {}).items():
        if squeeze(name) not in known:
            raise unknown("case value", name, known.values(), "a key of names")
        getters[known[squeeze(name)]] = getter
    if isinstance(top, bool) or not isinstance(top, int | float) or not top > 0 or (top > 1 and top % 1):
        raise SimgemmError(f"top = {top!r} must be a whole number of configs, or a share between 0 and 1.")
    given = {known.get(squeeze(name)) for name in values}
    automatic = {*"mnk", *family.Params.model_fields} - given - set(getters)

    def case_values(arguments: Mapping[str, Any]) -> dict[str, Any]:
        # A name that the user has mapped, such as an N that means k, has no second meaning.
        unmapped = {key: value for key, value in arguments.items() if key not in getters.values()}
        found = {
            name: each for key, each in unmapped.items() if (name := known.get(squeeze(key), "")) in automatic
        }
        found |= {name: _get(name, getter, arguments) for name, getter in getters.items()}
        if "dtype" not in found and "dtype" not in given:
            found["dtype"] = next(filter(None, map(_type_of, arguments.values())), None)
        for name in (*"mnk", *_TILE):
            if name not in found and name not in given:
                raise SimgemmError(
                    f"triton_pruner cannot tell which argument is {name}. Pass names={{{name!r}: ...}} "
                    f"with one of: {', '.join(arguments)}."
                )
        return {name: _plain(name, value) for name, value in found.items() if value is not None}

    def prune(configs: Sequence[Config], named_args: Mapping[str, Any], **keywords: Any) -> list[Config]:
        if not configs:
            return []
        cases = [case_values({**named_args, **keywords, **_settings(config)}) for config in configs]
        problem = {name: value for name, value in cases[0].items() if name in Problem.model_fields}
        layers = [Layer(problem, "from the launch"), Layer(fixed, "a keyword", may_run_code=True)]
        changes = [
            {name: value for name, value in case.items() if problem.get(name) != value} for case in cases
        ]
        for config, change in zip(configs, changes, strict=True):
            if (ctas := getattr(config, "num_ctas", 1)) != 1:
                change["num_ctas"] = ctas  # The kernel refuses it, so the config is kept.
        count = ceil(top * len(configs)) if top < 1 else int(top)
        try:
            ranking = rank(Space(layers), changes, count, jobs=1, distinct=False)
        except SimgemmError as error:
            warnings.warn(f"simgemm keeps every config, as it can model none. {error}", stacklevel=2)
            return list(configs)
        # A config that does not fit would fail on the device too. Any other may be the best.
        unmodelled = [at for at, why in sorted(ranking.problems.items()) if "does not fit" not in str(why)]
        return [configs[at] for at in ranking.best + unmodelled]

    return prune


def _settings(config: Any) -> dict[str, Any]:
    return {**config.kwargs, "num_stages": config.num_stages, "num_warps": config.num_warps}


def _get(name: str, getter: Getter, arguments: Mapping[str, Any]) -> Any:
    if callable(getter):
        return getter(arguments)
    if getter not in arguments:
        raise unknown("argument", getter, arguments, f"names[{name!r}]")
    return arguments[getter]


def _type_of(argument: Any) -> str | None:
    """The type of a tensor, or of the tensor behind a descriptor."""
    tensor: Any = argument if hasattr(argument, "dtype") else getattr(argument, "base", None)
    return str(tensor.dtype) if getattr(tensor, "shape", None) else None


def _plain(name: str, value: Any) -> Any:
    value = getattr(value, "value", value)  # A tl.constexpr.
    if name not in _TYPES:
        return value
    spelling = (_type_of(value) or str(value)).removeprefix("torch.")
    # tl.dot multiplies float32 as tf32 unless told otherwise.
    if spelling == "float32" and name in ("dtype", "dtype_b"):
        return "tf32"
    return spelling
