"""Lets Triton's autotuner time only the configs that the model ranks best."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any, TypeVar

from simgemm.cases.case import Layer, named_operator, read_request
from simgemm.cases.names import spellings
from simgemm.explore import attention_launches
from simgemm.explore.search import Ranking, Space
from simgemm.operators import VALUE_NAMES
from simgemm.support.errors import SimgemmError, unknown
from simgemm.support.spelling import respelt, squeeze

Config = TypeVar("Config")
Getter = str | Callable[[Mapping[str, Any]], Any]

_ATTENTION_KERNEL = "triton-attention"
_TILE = ("tile_m", "tile_n", "tile_k")
_TYPES = ("dtype", "dtype_b", "out_dtype", "c_dtype")


def triton_pruner(
    arch: Any = "h100-sxm", *, top: int | float = 5, names: Mapping[str, Getter] | None = None, **values: Any
) -> Callable[..., list[Any]]:
    """A function for `triton.autotune(prune_configs_by={"early_config_prune": ...})`.

    It keeps the `top` fastest configs, best first, or that share of them if `top` is a float up to 1.0.
    `names` maps a case value to the kernel's argument or config key that holds it, or to a function of the
    dict of all those. M, N, K, BLOCK_M, BLOCK_SIZE_M, GROUP_M and their like need no entry. `values` are
    fixed case values. Without a `dtype` in either, it is that of the first tensor or descriptor.
    With `op="attention"` the usual names are N_CTX, HEAD_DIM, Z, H and their like.
    A GEMM's `kernel` is `triton-pointer`, or `triton-tma` for a launch that passes tensor descriptors.
    """
    if named_operator([Layer(values, "a keyword")]) == "attention":
        values = {"kernel": _ATTENTION_KERNEL} | values
    if "kernel" in values:
        return _pruner(arch, top, names, values)
    if "serialmma" in map(squeeze, (*values, *(names or ()))):
        return _pruner(arch, top, names, values | {"kernel": "triton-tma"})
    by_pointers = _pruner(arch, top, names, values | {"kernel": "triton-pointer"})

    def prune(configs: Sequence[Config], named_args: Mapping[str, Any], **keywords: Any) -> list[Config]:
        if any(map(_is_descriptor, {**named_args, **keywords}.values())):
            return _pruner(arch, top, names, values | {"kernel": "triton-tma"})(
                configs, named_args, **keywords
            )
        return by_pointers(configs, named_args, **keywords)

    return prune


def _pruner(
    arch: Any, top: int | float, names: Mapping[str, Getter] | None, values: Mapping[str, Any]
) -> Callable[..., list[Any]]:
    fixed = {"arch": arch, **values}
    is_attention = respelt(str(fixed["kernel"]), [_ATTENTION_KERNEL]) == _ATTENTION_KERNEL
    of_attention = {"heads": values.get("kv_heads", 1), "q_len": 1, "head_dim": 1}
    stand_ins = Layer(of_attention if is_attention else dict.fromkeys("mnk", 1), "")
    # A mistake here should show where the pruner is made, and not at the first launch.
    family = read_request(stand_ins, Layer(fixed, "a keyword", may_run_code=True)).family
    known = {key: name for key, name in spellings(family).items() if name not in ("arch", "kernel", "set")}
    known |= attention_launches.SPELLINGS if is_attention else {}
    getters: dict[str, Getter] = {}
    for name, getter in (names or {}).items():
        if squeeze(name) not in known:
            raise unknown("case value", name, known.values(), "a key of names")
        getters[known[squeeze(name)]] = getter
    if isinstance(top, bool) or not isinstance(top, int | float) or not top > 0 or (top > 1 and top % 1):
        raise SimgemmError(f"top = {top!r} must be a whole number of configs, or a share between 0 and 1.")
    given = {known.get(squeeze(name)) for name in values}
    modelled = {*(attention_launches.AUTOMATIC if is_attention else "mnk"), *family.Params.model_fields}
    modelled |= family.features & {"split_k"}
    automatic = modelled - given - set(getters)

    def case_values(arguments: Mapping[str, Any]) -> dict[str, Any]:
        # A name that the user has mapped, such as an N that means k, has no second meaning.
        unmapped = {key: value for key, value in arguments.items() if key not in getters.values()}
        found = {
            name: each for key, each in unmapped.items() if (name := known.get(squeeze(key), "")) in automatic
        }
        found |= {name: _get(name, getter, arguments) for name, getter in getters.items()}
        implied = (
            attention_launches.implied(arguments, {**values, **found})
            if is_attention
            else _layouts(arguments)
        )
        found = {name: each for name, each in implied.items() if name not in given} | found
        if "dtype" not in found and "dtype" not in given:
            found["dtype"] = next(filter(None, map(_type_of, arguments.values())), None)
        for name in attention_launches.NEEDED if is_attention else (*"mnk", *_TILE):
            if name not in found and name not in given:
                raise SimgemmError(
                    f"triton_pruner cannot tell which argument is {name}. Pass names={{{name!r}: ...}} "
                    f"with one of: {', '.join(arguments)}."
                )
        return {name: _plain(name, value) for name, value in found.items() if value is not None}

    def prune(configs: Sequence[Config], named_args: Mapping[str, Any], **keywords: Any) -> list[Config]:
        if not configs:
            return []
        launches = [_Arguments({**named_args, **keywords, **_settings(config)}) for config in configs]
        cases = list(map(case_values, launches))
        read = set().union(*(launch.read for launch in launches))
        problem = {name: value for name, value in cases[0].items() if name in VALUE_NAMES}
        layers = [Layer(problem, "from the launch"), Layer(fixed, "a keyword", may_run_code=True)]
        changes = [
            {name: value for name, value in case.items() if problem.get(name) != value} for case in cases
        ]
        unjudged = _unjudged(configs, lambda key: key in read or known.get(squeeze(key)) in modelled)
        judged = [at for at in range(len(configs)) if at not in unjudged]
        if not judged:
            warnings.warn(f"simgemm keeps every config, as it cannot model {unjudged[0]}.", stacklevel=2)
            return list(configs)
        count = ceil(top * len(configs)) if isinstance(top, float) and top <= 1 else int(top)
        try:
            ranking = Ranking(Space(layers), count, jobs=1, distinct=False)
            ranking.add([changes[at] for at in judged])
            best = ranking.best()
        except SimgemmError as error:
            warnings.warn(f"simgemm keeps every config, as it can model none. {error}", stacklevel=2)
            return list(configs)
        # A config that does not fit would fail on the device too. Any other may be the best.
        refused = [judged[at] for at, why in ranking.problems.items() if "does not fit" not in str(why)]
        kept = [judged[at] for at in best] + sorted([*refused, *unjudged])
        return [configs[at] for at in kept]

    return prune


class _Arguments(dict[str, Any]):
    """Notes the keys that `names` looks up."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)


def _unjudged(configs: Sequence[Any], is_modelled: Callable[[str], bool]) -> dict[int, str]:
    """The configs that turn on what the model lacks, by their places, each with that setting.

    An unknown key with one value in all configs belongs to the kernel, and changes no ranking.
    """
    options = [
        {key: value for key, value in config.kwargs.items() if not is_modelled(key)}
        | {key: getattr(config, key, None) for key in ("num_ctas", "maxnreg")}
        for config in configs
    ]
    found: dict[int, str] = {}
    for key in dict.fromkeys(key for each in options for key in each):
        values = [each.get(key) for each in options]
        is_factor = squeeze(key) in ("numctas", "splitk")
        if is_factor or any(value != values[0] for value in values):
            # A 1 is a factor that is off, unless it is the other state of a switch.
            one_is_off = is_factor or not any(value is True or value == 0 for value in values)
            on = [at for at, value in enumerate(values) if value and not (value == 1 and one_is_off)]
            found |= {at: f"{key} = {values[at]}" for at in on}
    return found


def _settings(config: Any) -> dict[str, Any]:
    return {**config.kwargs, "num_stages": config.num_stages, "num_warps": config.num_warps}


def _get(name: str, getter: Getter, arguments: Mapping[str, Any]) -> Any:
    if callable(getter):
        return getter(arguments)
    if getter not in arguments:
        raise unknown("argument", getter, arguments, f"names[{name!r}]")
    return arguments[getter]


def _layouts(arguments: Mapping[str, Any]) -> dict[str, str]:
    """From strides that are named as in Triton's tutorial."""
    along_rows = {"layout_a": "stride_ak", "layout_b": "stride_bn", "layout_c": "stride_cn"}
    strides = {name: arguments.get(key) for name, key in along_rows.items()}
    return {name: "row" if each == 1 else "column" for name, each in strides.items() if isinstance(each, int)}


def _is_descriptor(argument: Any) -> bool:
    return not hasattr(argument, "dtype") and _type_of(argument) is not None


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
