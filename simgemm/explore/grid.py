"""The points of a sweep: every combination of its axes' values. Each is made and run on demand."""

import hashlib
import inspect
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, product
from math import prod
from pathlib import Path
from typing import Any

from simgemm import __version__
from simgemm.analysis.causes import break_down
from simgemm.analysis.outcome import ENERGY_COLUMNS
from simgemm.arch import Arch, load_arch
from simgemm.arch.loading import full_key
from simgemm.cases.case import Layer, Request, read_request
from simgemm.cases.names import all_spellings, expand, set_key
from simgemm.explore.axes import MAX_POINTS, TooManyValuesError, values_of
from simgemm.explore.like_for_like import MOST_POINTS_TUNED_UNASKED, tunes_unasked
from simgemm.explore.report import flat_case
from simgemm.explore.tuning import best_case
from simgemm.kernels import kernel_from_file
from simgemm.kernels.shared.kernel import AnyKernel, Kernel
from simgemm.operators import OPERATORS
from simgemm.operators.values import LengthList
from simgemm.run.simulation import refuse_races, time_case
from simgemm.support.errors import SimgemmError
from simgemm.support.spelling import squeeze

FIGURES = ("predicted_us", "tflops", "peak_share", "limiter", "problem")
EXTRAS = ("buffer_bytes", "tuned")
"""Columns that a stored sweep may lack."""
_PROBES = 32


class Grid:
    """The last layer's lists and ranges are the axes, and the last axis changes fastest."""

    def __init__(self, layers: list[Layer], tune: bool | None = None) -> None:
        self._below, self._layer = layers[:-1], layers[-1]
        self._fixed: dict[str, Any] = {}
        self.axes: dict[str, list[Any]] = {}
        self._ties: dict[str, str] = {}
        """The values that follow another, as n does in `--m 256:4096:x2 --n m`."""
        given = dict(self._given())
        for name, value in given.items():
            leader = _own_name(value) if isinstance(value, str) else name
            # `n` is also how BLAS spells a layout.
            if leader != name and leader in given and not (name.startswith("layout") and leader == "n"):
                self._ties[name] = leader
            elif len(values := self._values_of(name, value)) > 1:
                self.axes[name] = values
            else:
                self._fixed[name] = values[0]
        for name, leader in self._ties.items():
            if leader in self._ties:
                raise SimgemmError(f"{name} follows {leader}, which must then have values of its own.")
        if not self.axes:
            raise SimgemmError(
                "There is nothing to sweep. Give some value a list or a range, such as "
                "--stages 1:6 --tile-n 64,128,256 --set cores=16:32:4."
            )
        self.count = prod(map(len, self.axes.values()))
        self._chips = self._load_chips()
        requests = self._check()
        self.tunes = self._tunes_unasked() if tune is None else tune
        names = [
            name
            for each in requests
            for name in (*type(each.problem).model_fields, *each.family.Params.model_fields)
        ]
        names += [f"set.{key}" for each in requests for key in each.arch.changes]
        # `set.dram.gb_per_s` and `set.memory.dram.gb_per_s` are one column.
        twins = {f"set.{key}" for each in requests for key in self._swept_keys(each.arch)}
        others = (name for name in ("arch", "kernel", *names) if name not in twins)
        of_energy = ENERGY_COLUMNS if any(each.arch.power for each in requests) else ()
        self.columns = list(dict.fromkeys([*self.axes, *FIGURES, *of_energy, *others, *EXTRAS]))
        self.kernel_files = list(dict.fromkeys(each.family.file for each in requests if each.family.file))
        self.fingerprint = self._fingerprint(requests)

    def point(self, index: int) -> dict[str, Any]:
        point = {}
        for name, values in reversed(self.axes.items()):
            index, at = divmod(index, len(values))
            point[name] = values[at]
        return point

    def run(self, index: int) -> dict[str, Any]:
        """A point's row: its figures and its whole case, or why it cannot run."""
        point = self.point(index)
        shown = {name: _shown(value) for name, value in (self._values_at(point)).items()}
        try:
            case = best_case(self._layers(point)) if self.tunes else self._request(point).complete()
            refuse_races(case)
            result = time_case(case)
        except SimgemmError as error:
            return shown | {"problem": " ".join(str(error).split())}
        figures = {"predicted_us": result.time_us, "tflops": result.tflops, "peak_share": result.peak_share}
        figures |= result.energy_cells()
        figures |= {"buffer_bytes": sum(case.program.buffer_bytes().values()), "tuned": self.tunes}
        own = {name: value for name, value in shown.items() if name in self.axes or name == "arch"}
        return flat_case(result.case) | own | figures | {"limiter": break_down(result.trace).limiter}

    def _values_of(self, name: str, value: Any) -> list[Any]:
        """A further axis's values. They are not even listed if they would make too many points."""
        most = MAX_POINTS // prod(map(len, self.axes.values()))
        try:
            # A tile's three sizes count as three values here.
            if len(values := values_of(name, value, max(most, 3))) <= most:
                return values
        except TooManyValuesError:
            pass
        sizes = [f"{len(values):,} of {axis}" for axis, values in self.axes.items()]
        counts = " x ".join([*sizes, f"over {most:,} of {name}"])
        raise SimgemmError(f"The sweep has too many points ({counts}); the limit is {MAX_POINTS:,}.")

    def _given(self) -> Iterator[tuple[str, Any]]:
        spelt: dict[str, str] = {}
        for key, value in self._layer.items():
            for name, each in expand("set", value, self._layer.where) if key == "set" else [(key, value)]:
                if spelt.setdefault(_own_name(name), key) != key:
                    raise SimgemmError(f"{spelt[_own_name(name)]} and {key} are one value. Give it once.")
                yield _own_name(name), each

    def _values_at(self, point: Mapping[str, Any]) -> dict[str, Any]:
        values = self._fixed | dict(point)
        return values | {name: values[leader] for name, leader in self._ties.items()}

    def _tunes_unasked(self) -> bool:
        if self.count > MOST_POINTS_TUNED_UNASKED:
            return False
        requests = []
        for index in range(self.count):
            with suppress(SimgemmError):
                requests.append(self._request(self.point(index)))
        return tunes_unasked(requests)

    def _request(self, point: Mapping[str, Any]) -> Request:
        return read_request(*self._layers(point))

    def _layers(self, point: Mapping[str, Any]) -> list[Layer]:
        values = self._values_at(point)
        if str(values.get("arch")) in self._chips:
            values["arch"] = self._chips[str(values["arch"])]
        if str(values.get("kernel")).endswith(".py") and (path := Path(values["kernel"])).is_file():
            values["kernel"] = _kernel_in(path, path.read_bytes())
        return [*self._below, replace(self._layer, values=values)]

    def _load_chips(self) -> dict[str, Arch]:
        """Each file is read once, here, so that a worker on another machine needs no copy."""
        names = self.axes.get("arch", [self._fixed.get("arch")])
        return {
            str(name): load_arch(name, self._layer.where) for name in names if isinstance(name, str | Path)
        }

    def _check(self) -> list[Request]:
        """A request for each chip and kernel. Refuses a mistake that would spoil every point."""
        choices = {name: values for name, values in self.axes.items() if name in ("arch", "kernel")}
        spread = (at * (self.count - 1) // _PROBES for at in range(_PROBES + 1))
        probes = [self.point(index) for index in dict.fromkeys(spread)]
        # Another axis's value may be the illegal one at any of those, so its last values are tried too.
        probes.append({name: values[-1] for name, values in self.axes.items()})
        found: dict[tuple[Any, ...], Request] = {}
        errors = []
        for choice in product(*choices.values()):
            for probe in probes:
                try:
                    found[choice] = self._request(probe | dict(zip(choices, choice, strict=True)))
                    break
                except SimgemmError as error:
                    errors.append(error)
        if not found:
            raise errors[0]
        for each in errors:
            if str(each).startswith("Unknown kernel"):
                raise each
        features = {name for operator in OPERATORS.values() for name in operator.FEATURES}
        if not self.axes.keys() & {"dtype", *features} and not self._ties.keys() & features:
            _refuse_if_none_is_supported(list(found.values()))
        return list(found.values())

    def _swept_keys(self, arch: Arch) -> list[str]:
        return [full_key(arch, key) for name in self.axes if (key := set_key(name))]

    def _fingerprint(self, requests: list[Request]) -> str:
        """Stands for all that the rows depend on."""
        digest = hashlib.sha256(__version__.encode())
        scenarios = [sorted(layer.values.items()) for layer in self._below]
        fixed = sorted((name, _shown(value)) for name, value in self._fixed.items())
        axes = ((name, _shown(value)) for name, values in self.axes.items() for value in values)
        for part in chain((scenarios, fixed, sorted(self._ties.items()), self.tunes), axes):
            digest.update(repr(part).encode())
        for request in requests:
            digest.update(request.arch.model_dump_json().encode())
            digest.update(_own_code(request.family))
        # The letter keeps a spreadsheet from taking it for a number.
        return f"s{digest.hexdigest()[:12]}"


def _refuse_if_none_is_supported(requests: list[Request]) -> None:
    for request in requests[1:]:
        with suppress(SimgemmError):
            return request.check_support()
    return requests[0].check_support()


def _own_code(family: type[AnyKernel]) -> bytes:
    """What a user wrote of a kernel. If Python has not kept that, it equals nothing else."""
    if family.file:
        return b"searched for races:" + family.file.read_bytes()
    own = [each for each in family.__mro__ if issubclass(each, Kernel) and not _is_shipped(each)]
    members = [member for each in own for name, member in vars(each).items() if not name.startswith("__")]
    try:
        code = [inspect.getsource(inspect.unwrap(each)) for each in members if inspect.isfunction(each)]
    except OSError:
        return uuid.uuid4().bytes
    plain = [each for each in members if isinstance(each, int | float | str)]
    return repr((code, plain, family.Params.model_fields)).encode() if own else b""


def _is_shipped(family: type) -> bool:
    return family.__module__.startswith("simgemm.")


@lru_cache(maxsize=16)
def _kernel_in(path: Path, _content: bytes) -> type[AnyKernel]:
    """A user's file is run once in each process, and again only if it changes."""
    return kernel_from_file(path)


def _own_name(key: str) -> str:
    if (number := set_key(key)) is not None:
        return f"set.{number}"
    return all_spellings().get(squeeze(key), key.replace("-", "_"))


def _shown(value: Any) -> Any:
    """A value as its cell has it."""
    if isinstance(value, list | tuple) and not isinstance(value, LengthList):
        return "x".join(map(str, value))
    return getattr(value, "name", value) if isinstance(value, Arch | type) else value
