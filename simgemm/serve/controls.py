"""The page's controls, from the fields of the case's operator and kernel and from its chip's numbers."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from pydantic import BaseModel, ValidationError

from simgemm.arch import Arch, load_arch
from simgemm.arch.schema import Buffer, Level, Pipe, Power
from simgemm.cases.case import Request
from simgemm.cases.names import TRIPLES
from simgemm.kernels import kernel_named
from simgemm.numerics.activations import ACTIVATIONS
from simgemm.numerics.formats import FORMATS
from simgemm.numerics.layout import LAYOUT_NAMES
from simgemm.operators import OPERATORS
from simgemm.serve.shelf import Shelf, as_text

Control = dict[str, Any]
"""Its `name`, `label`, `help`, `group` and `value`, and a list's `choices` or a slider's `stops`."""

_COUNTS = [*range(1, 17), 24, 32, 48, 64, 128]
_TILE_SIZES = [8, 16, *range(32, 257, 16), 320, 384, 512, 768, 1024]
_SIZES = [1, 2, 4, 8, 16, *range(32, 256, 32), *range(256, 4096, 128), *range(4096, 16385, 512)]
_FROM_ZERO = [0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]
SPLITS = ("split_k", "split_kv")
"""Values of an operator that belong to the tiling."""
_MAIN_CHOICES = ("dtype", "causal", "layout_a", "layout_b", "duty")
_MAIN_NUMBERS = re.compile(
    r"cores|clock_mhz|power\.cap_w|buffers\..*\.capacity_bytes"
    r"|memory\..*\.(gb_per_s|bytes_per_cycle|latency_cycles|capacity_bytes)"
    r"|pipes\..*\.(bytes_per_cycle|elements_per_cycle|macs_per_cycle\.\w+)"
)
_PARTS: dict[str, type[BaseModel]] = {"pipes": Pipe, "memory": Level, "buffers": Buffer, "power": Power}
_SHORT = {
    "capacity_bytes": "bytes",
    "bytes_per_cycle": "B/cycle",
    "gb_per_s": "GB/s",
    "latency_cycles": "latency",
    "macs_per_cycle": "MACs/cycle",
    "elements_per_cycle": "values/cycle",
}
_FIRST_VALUES = {"heads": "16", "head_dim": "128", "group_rows": "64 512 0 200"}
_FIRST_SIZE = "1024"


def controls(shelf: Shelf, request: Request, params: Mapping[str, Any]) -> list[Control]:
    """`params` are the kernel's values: all of them if the case runs, and else those that were given."""
    chip = load_arch(request.arch_name)
    return [
        *_choices_of_case(shelf, request),
        *_of_problem(request),
        *(
            _of_field(name, schema, params.get(name), "tiling", request.arch)
            for name, schema in _schemas(request.family.Params).items()
        ),
        *_of_chip(chip, request),
    ]


def first_problems() -> dict[str, dict[str, str]]:
    """For each operator, the sizes to begin with when the user turns to it."""
    return {op: _first_problem(op) for op in OPERATORS}


def _first_problem(op: str) -> dict[str, str]:
    """Whatever the operator finds missing, and those that are too small by default to show anything."""
    operator = OPERATORS[op]
    values = {name: text for name, text in _FIRST_VALUES.items() if name in operator.model_fields}
    try:
        operator.model_validate(values)
    except ValidationError as error:
        values |= {str(each["loc"][0]): _FIRST_SIZE for each in error.errors() if each["type"] == "missing"}
    return values


def _choices_of_case(shelf: Shelf, request: Request) -> Iterator[Control]:
    family, op = request.family, request.problem.op
    kernels = [
        name
        for name in shelf.names("kernel")
        if name == shelf.own_kernel
        or (op in kernel_named(name).ops and (kernel_named(name).portable or name in request.arch.kernels))
    ]
    for name, value, choices, about in (
        ("arch", request.arch_name, shelf.names("arch"), request.arch.description),
        ("op", op, list(OPERATORS), "The operator."),
        ("kernel", str(family.file or family.name), kernels, (family.__doc__ or "").partition("\n")[0]),
    ):
        yield {
            "name": name,
            "label": name,
            "help": about,
            "group": "case",
            "value": value,
            "choices": choices,
        }


def _of_problem(request: Request) -> Iterator[Control]:
    problem = request.problem
    for name, schema in _schemas(OPERATORS[problem.op]).items():
        if name != "op" and (name in request.family.features or name not in problem.FEATURES):
            value = getattr(problem, name)
            is_main = name in _MAIN_CHOICES or type(value) in (int, list, tuple)
            group = "tiling" if name in SPLITS else "problem" if is_main else "problem-more"
            yield _of_field(name, schema, value, group, request.arch)


def _of_field(name: str, schema: Mapping[str, Any], value: Any, group: str, arch: Arch) -> Control:
    control = {"name": name, "label": name, "help": schema.get("description", ""), "group": group}
    control["value"] = as_text(value)
    if "enum" in schema or "const" in schema:
        control["choices"] = list(map(as_text, schema.get("enum") or [schema["const"]]))
    elif schema.get("type") == "boolean":
        control["choices"] = ["false", "true"]
    elif name == "dtype":
        control["choices"] = [
            each for each in FORMATS if any(each in p.macs_per_cycle for p in arch.pipes.values())
        ]
    elif "dtype" in name:
        control["choices"] = list(FORMATS)
    elif name == "activation":
        control["choices"] = list(ACTIVATIONS)
    elif name.startswith("layout_"):
        control["choices"] = list(LAYOUT_NAMES)
    elif schema.get("type") == "integer":
        is_tile = any(name in parts for parts in TRIPLES.values())
        is_count = group == "tiling" or name == "batch" or name.endswith("heads")
        control["stops"] = _within(_TILE_SIZES if is_tile else [0, *_COUNTS] if is_count else _SIZES, schema)
    return control


def _of_chip(chip: Arch, request: Request) -> Iterator[Control]:
    own, changes = chip.numbers(), request.arch.changes
    for key, value in (request.arch.numbers() if changes else own).items():
        section, *path = words = key.split(".")
        is_other_type = words[-1] != request.problem.dtype and words[-1] in FORMATS
        is_other_kernel = section == "kernels" and path[0] != request.family.name
        is_stated = key in chip.provenance or own.get(key) != _schema_of_number(key).get("default")
        if key in changes or (is_stated and section != "board" and not is_other_type and not is_other_kernel):
            mark = f" ({chip.provenance[key].mark})" if key in chip.provenance else ""
            label = words if section == "power" else path or words
            yield {
                "name": f"set.{key}",
                "label": " ".join(_SHORT.get(word, word) for word in label),
                "help": f"{key}{mark}. {_schema_of_number(key).get('description', '')}",
                "group": "chip" if _MAIN_NUMBERS.fullmatch(key) else "chip-more",
                "value": as_text(value),
                "stops": _stops_around(key, own.get(key, value)),
            }


@cache
def _schema_of_number(key: str) -> Mapping[str, Any]:
    section, *path = key.split(".")
    if section in _PARTS:
        schemas = _schemas(_PARTS[section])
        return next((schemas[part] for part in reversed(path) if part in schemas), {})
    return {} if path else _schemas(Arch)[section]


@lru_cache(maxsize=4096)
def _stops_around(key: str, number: float) -> list[float]:
    """From an eighth of the chip's own number to eight times that. Halves and doubles are exact."""
    stops = [
        number * 2 ** (step // 8) if step % 8 == 0 else float(f"{number * 2 ** (step / 8):.3g}")
        for step in range(-24, 25)
    ]
    return _within(stops if number else _FROM_ZERO, _schema_of_number(key))


def _within(stops: Sequence[float], schema: Mapping[str, Any]) -> list[float]:
    whole = schema.get("type") == "integer"
    least, most = schema.get("minimum", 0), schema.get("maximum", math.inf)
    allowed = (round(stop) if whole else stop for stop in stops)
    return sorted(
        {each for each in allowed if least <= each <= most and each != schema.get("exclusiveMinimum")}
    )


@cache
def _schemas(model: type[BaseModel]) -> dict[str, dict[str, Any]]:
    """Each field's JSON schema. One that may be None is described as what it is otherwise."""
    fields = model.model_json_schema()["properties"]
    return {name: schema.get("anyOf", [{}])[0] | schema for name, schema in fields.items()}
