"""Every GEMM of a network, and their total, on one chip or on several."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from simgemm.analysis.causes import break_down
from simgemm.cases.case import Case, Layer, read_request, resolve
from simgemm.cases.names import all_spellings
from simgemm.explore.axes import values_of
from simgemm.explore.tuning import best_case
from simgemm.run.simulation import time_case
from simgemm.support.errors import SimgemmError
from simgemm.support.files import as_path
from simgemm.support.integers import round_up, whole_number
from simgemm.support.progress import progress
from simgemm.support.spelling import squeeze
from simgemm.support.workers import job_count, parallel_map
from simgemm.workloads.forward_pass import Pass, forward_pass
from simgemm.workloads.models.building import read_model
from simgemm.workloads.models.quantization import UNQUANTIZED_ADVICE
from simgemm.workloads.report import TimedGemm, Workload
from simgemm.workloads.topologies import Gemm, Network, read_topology

DEFAULT_TOKENS = 1024
MAX_TOKEN_COUNTS = 5000

_SIZES = ("m", "n", "k", "batch")
_PADDINGS = [(axes, step) for step in (8, 16, 32, 64, 128, 256) for axes in ("n", "k", "m", "nk", "mnk")]


class _Chip(NamedTuple):
    label: str
    layer: Layer
    problem: str | None
    """Why it cannot run the network at all."""


def workload(
    path: str | Path,
    *,
    tokens: Any = None,
    context: int | None = None,
    sequences: int | None = None,
    tp: int | None = None,
    fuse: bool = False,
    mlp: str | None = None,
    tune: bool = False,
    jobs: int | None = None,
    **values: Any,
) -> Workload:
    """Time the GEMMs of a CSV, or of a Hugging Face config for each count of `tokens`.

    The other keywords are case values for all of them. `arch` and `kernel` may be lists.
    """
    options = {"context": context, "sequences": sequences, "tp": tp, "fuse": fuse, "mlp": mlp}
    layer = Layer(values, "a keyword", may_run_code=True)
    networks = read_networks(as_path(path), tokens, options, layer)
    for text in next(iter(networks.values())).warnings:
        warnings.warn(text, stacklevel=2)
    return replace(time_networks(networks, layer, tune, jobs), inputs=[as_path(path).resolve()])


def read_networks(
    path: Path, tokens: Any, options: dict[str, Any], layer: Layer
) -> dict[int | None, Network]:
    """A config's network for each count of tokens, or a CSV's under None."""
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    if path.suffix.lower() != ".json":
        if unused := [*(["tokens"] if tokens is not None else []), *given]:
            raise SimgemmError(f"{unused[0]} is for a Hugging Face config.json, but {path} is read as a CSV.")
        return {None: read_topology(path)}
    listed = values_of("tokens", DEFAULT_TOKENS if tokens is None else tokens, MAX_TOKEN_COUNTS)
    counts = [whole_number(count, "tokens") for count in listed]
    given |= {
        name: whole_number(given[name], name) for name in ("context", "sequences", "tp") if name in given
    }
    gives_type = any(all_spellings().get(squeeze(name)) == "dtype" for name, _ in layer.items())
    model = read_model(path, given.pop("mlp", None), unquantized=gives_type)
    return {count: forward_pass(model, Pass(count, **given)) for count in counts}


def time_networks(
    networks: dict[int | None, Network], layer: Layer, tune: bool, jobs: int | None
) -> Workload:
    first = next(iter(networks.values()))
    defaults = Layer(first.defaults, "from the config")
    chips = _chips(layer, defaults, first)
    jobs = job_count(jobs)
    runs = [
        (tokens, chip, gemm)
        for tokens, network in networks.items()
        for chip in chips
        for gemm in network.gemms
    ]
    distinct = {_key(chip, gemm): (chip, gemm) for _, chip, gemm in runs}
    outcomes = {}
    with progress("workload", len(distinct)) as advance:
        timed = parallel_map(partial(_time, defaults, tune), list(distinct.values()), jobs)
        for key, outcome in zip(distinct, timed, strict=True):
            outcomes[key] = outcome
            advance(1)
    gemms = [
        TimedGemm(
            gemm.name,
            gemm.m,
            gemm.n,
            gemm.k,
            gemm.batch,
            gemm.count,
            tokens,
            chip.label,
            **outcomes[_key(chip, gemm)],
        )
        for tokens, chip, gemm in runs
    ]
    return Workload(gemms, first.left_out, first.warnings, first.matrix_parameters)


def _key(chip: _Chip, gemm: Gemm) -> str:
    return repr((chip.label, replace(gemm, name="", count=1, where="")))


def _chips(layer: Layer, defaults: Layer, network: Network) -> list[_Chip]:
    """One for each arch or kernel listed. Two lists go in pairs."""
    for name, _ in layer.items():
        if squeeze(name) in _SIZES:
            raise SimgemmError(f"{name} ({layer.where}) cannot be given: the file has each GEMM's sizes.")
    archs, kernels = (values_of(name, layer.get(name)) for name in ("arch", "kernel"))
    if len(archs) != len(kernels) and min(len(archs), len(kernels)) > 1:
        raise SimgemmError(
            f"There are {len(archs)} archs and {len(kernels)} kernels. Give a kernel for each."
        )
    others = {name: value for name, value in layer.items() if squeeze(name) not in ("arch", "kernel")}
    chips = []
    for at in range(max(len(archs), len(kernels))):
        chosen = {"arch": archs[at % len(archs)], "kernel": kernels[at % len(kernels)]}
        own = replace(layer, values=others | chosen)
        request = read_request(defaults, own, Layer(dict.fromkeys("mnk", 1), ""))
        label = request.arch_name + (f" {request.family.name}" if len(kernels) > 1 else "")
        chips.append(_Chip(label, own, _lack(defaults, own, network)))
    if all(chip.problem for chip in chips):
        raise SimgemmError(" ".join(dict.fromkeys(str(chip.problem) for chip in chips)))
    return chips


def _lack(defaults: Layer, own: Layer, network: Network) -> str | None:
    """A type or a feature that the network needs, and the chip or its kernel lacks."""
    for values in {repr(gemm.defaults): gemm.defaults for gemm in network.gemms}.values():
        layers = [defaults, replace(defaults, values=values), own]
        request = read_request(*layers, Layer(dict.fromkeys("mnk", 1), ""))
        try:
            if any(layer.get("dtype") is not None for layer in layers):
                request.arch.matrix_pipe(request.problem.dtype)
            request.check_features()
        except SimgemmError as error:
            if values:
                return f"{error} The quantization_config needs that. {UNQUANTIZED_ADVICE}"
            is_configs = not own.get("dtype") and "cannot multiply" in str(error)
            return str(error) + " That is the config's type: choose another with --dtype." * is_configs
    return None


def _time(defaults: Layer, tune: bool, run: tuple[_Chip, Gemm]) -> dict[str, Any]:
    chip, gemm = run
    if gemm.problem or chip.problem:
        return {"problem": gemm.problem or chip.problem}
    suggested = [defaults, replace(defaults, values=gemm.defaults)]
    problem = None
    for sizes in _sizes_to_try(gemm):
        layers = [*suggested, chip.layer, Layer(gemm.values | sizes, gemm.where or f"of {gemm.name}")]
        try:
            result = time_case(_case(layers, tune))
        except SimgemmError as error:
            problem = problem or str(error)
            continue
        return {
            "case": result.case,
            "time_us": result.time_us,
            "limiter": break_down(result.trace).limiter,
            "padded": problem is not None,
            "trust": result.trust.time,
        }
    return {"problem": problem}


def _case(layers: list[Layer], tune: bool) -> Case:
    return best_case(layers) if tune else resolve(*layers)


def _sizes_to_try(gemm: Gemm) -> Iterator[dict[str, int]]:
    """Its own sizes, then ever more padded ones, for a kernel that takes only aligned sizes."""
    sizes = {name: getattr(gemm, name) for name in _SIZES}
    padded = (sizes | {axis: round_up(sizes[axis], step) for axis in axes} for axes, step in _PADDINGS)
    return iter({repr(each): each for each in (sizes, *padded)}.values())
