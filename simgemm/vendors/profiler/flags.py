"""The profiler's command line."""

import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from simgemm.numerics.formats import format_named
from simgemm.numerics.layout import layout_name
from simgemm.operators.values import MAX_BATCH, MAX_DIMENSION
from simgemm.support import files
from simgemm.support.errors import SimgemmError, unknown
from simgemm.vendors.profiler.operands import VOID, Operand, vendor_type

MAX_RUNS = 200_000
_MAX_KERNELS_FILE_BYTES = 1 << 18

ARGUMENTS = (
    *("gemm_kind", "m", "n", "k", "A", "B", "C", "D", "alpha", "beta", "batch_count", "op_class", "accum"),
    *(f"{shape}_{axis}" for shape in ("cta", "cluster") for axis in "mnk"),
    *("stages", "inst_m", "inst_n", "inst_k", "min_cc", "max_cc"),
)
"""In the profiler's order, in which the earliest varies fastest."""
PROBLEM_DEFAULTS = {"m": 1024, "n": 1024, "k": 1024, "alpha": 1.0, "beta": 0.0, "batch_count": 1}
CUTLASS_DEFAULTS = {"split_k_slices": 1, "raster_order": "heuristic", "swizzle_size": 1}
CUTLASS_ARGUMENTS = (
    *ARGUMENTS[:10],
    "split_k_slices",
    "batch_count",
    "raster_order",
    "swizzle_size",
    *ARGUMENTS[11:],
)

_ALIASES = {
    **{f"problem_size::{axis}": axis for axis in "mnk"},
    **{f"threadblock_shape::{axis}": f"cta_{axis}" for axis in "mnk"},
    **{f"cluster_shape::{axis}": f"cluster_{axis}" for axis in "mnk"},
    **{f"instruction_shape::{axis}": f"inst_{axis}" for axis in "mnk"},
    **{f"warp_count::{axis}": f"warps_{axis}" for axis in "mnk"},
    **{f"cluster_shape_fallback::{axis}": f"cluster_{axis}_fallback" for axis in "mnk"},
    "epilogue::alpha": "alpha",
    "epilogue::beta": "beta",
    "opcode_class": "op_class",
    "accumulator_type": "accum",
    "threadblock_stages": "stages",
    "minimum_compute_capability": "min_cc",
    "maximum_compute_capability": "max_cc",
}
_WORDS = {
    "gemm_kind": ("universal", "gemm"),
    "op_class": ("simt", "tensorop"),
    "raster_order": ("heuristic", "along_m", "along_n", "h", "m", "n"),
    "operation": ("gemm",),
    "mode": ("profile", "dry_run", "enumerate", "trace"),
}
_SPELT_OUT = {"gemm": "universal", "h": "heuristic", "m": "along_m", "n": "along_n"}
_SWITCHES = (
    "sort_results_flops_per_sec",
    "enable_best_kernel_for_fixed_shape",
    "append",
    "force",
    "verbose",
    "sort_results",
    "report_not_run",
    "verification_enabled",
)
_TRUTHS = {"true": True, "1": True, "on": True, "false": False, "0": False, "off": False}
_WITHOUT_EFFECT_IN_CUTLASS = (
    *(name for axis in "mnk" for name in (f"warps_{axis}", f"cluster_{axis}_fallback")),
    *("split_k_mode", "use_pdl", "runtime_input_datatype_a", "runtime_input_datatype_b"),
    *("enable_sm90_mixed_dtype_shuffle_test", "use_cuda_graphs"),
)
_WITHOUT_EFFECT = (
    *_WITHOUT_EFFECT_IN_CUTLASS,
    *("profiling_duration", "min_iterations", "profiling_enabled", "llc_capacity", "save_workspace"),
    *("initialization", "initialization_provider", "library_algo_mode", "library_algos", "allocations"),
    *("print_kernel_before_running", "compute_capability", "devices"),
    *("warmup_iterations", "profiling_iterations", "sleep_duration", "device"),
    *("epsilon", "nonzero_floor", "dist", "providers", "verification_providers"),
)
_OTHERS = (
    *("arch", "set", "jobs", "operation", "mode", "kernels", "ignore_kernels", "output", "junit_output"),
    *("tags", "seed", "workspace_count", "kernels_file"),
)
_NAMES = {
    name.lower(): name for name in (*CUTLASS_ARGUMENTS, *_SWITCHES, *_WITHOUT_EFFECT, *_OTHERS)
} | _ALIASES


@dataclass
class Options:
    space: dict[str, Sequence[Any]] = field(default_factory=dict)
    """The values of each argument that was given."""
    arch: str = "mtt-s5000"
    changes: dict[str, str] = field(default_factory=dict)
    mode: str = "profile"
    kernels: list[str] = field(default_factory=list)
    ignore_kernels: list[str] = field(default_factory=list)
    output: Path | None = None
    junit_output: Path | None = None
    tags: dict[str, str] = field(default_factory=dict)
    append: bool = False
    force: bool = False
    verbose: bool = True
    sort_results: bool = False
    sort_results_flops_per_sec: bool = False
    enable_best_kernel_for_fixed_shape: bool = False
    kernels_file: Path | None = None
    report_not_run: bool = False
    verification_enabled: bool = False
    seed: int = 2019
    workspace_count: int = 0
    jobs: int | None = None
    without_effect: list[str] = field(default_factory=list)

    def problems(self) -> Iterator[dict[str, Any]]:
        names = [name for name in reversed(CUTLASS_ARGUMENTS) if name in self.space]
        return (dict(zip(names, each, strict=True)) for each in product(*map(self.space.__getitem__, names)))

    def selects(self, names: Sequence[str]) -> bool:
        """Whether a kernel with these names is wanted."""

        def is_among(patterns: list[str]) -> bool:
            return any(_occurs(pattern, name) for pattern in patterns for name in names)

        return (not self.kernels or is_among(self.kernels)) and not is_among(self.ignore_kernels)


def read_flags(words: Sequence[str]) -> Options:
    options = Options()
    texts: dict[str, str] = {}
    program = (
        Path(words[0]).stem if words and re.fullmatch(r"(?!-).*[cm]utlass_profiler(\.exe)?", words[0]) else ""
    )
    for name, text in _split(words[bool(program) :]):
        if name == "set":
            key, _, value = text.partition("=")
            if not (key and value):
                raise SimgemmError(f"--set {text}: write it as NAME=VALUE.")
            options.changes[key] = value
        elif texts.setdefault(name, text) != text:
            raise SimgemmError(f"--{name} is given twice, as {texts[name]} and as {text}.")
    if "seed" in texts:
        options.seed = _integer("seed", texts.pop("seed"), 0, 1 << 63)
    for name, text in texts.items():
        items = [item.strip() for item in text.split(",")]
        if name in CUTLASS_ARGUMENTS:
            options.space[name] = _values(name, items, random.Random(f"{options.seed} {name}"))
        elif name in _WITHOUT_EFFECT:
            options.without_effect.append(f"--{name.replace('_', '-')}")
        elif name == "operation":
            _word(name, text)
        else:
            setattr(options, name, _option(name, text, items))
    if options.kernels_file:
        if not (listed := files.read_text(options.kernels_file, _MAX_KERNELS_FILE_BYTES).split()):
            raise SimgemmError(f"{options.kernels_file} names no kernel. Write one pattern on each line.")
        options.kernels += listed
    if "arch" not in texts and _is_for_cutlass(texts, [program, *options.kernels]):
        options.arch = "h100-sxm"
    if (count := math.prod(map(len, options.space.values()))) > MAX_RUNS:
        raise SimgemmError(f"The flags make {count:,} problems; the limit is {MAX_RUNS:,}.")
    return options


def _is_for_cutlass(texts: dict[str, str], names: list[str]) -> bool:
    has_own_flag = texts.keys() & {
        *CUTLASS_DEFAULTS,
        *_WITHOUT_EFFECT_IN_CUTLASS,
        "enable_best_kernel_for_fixed_shape",
    }
    is_sm90 = "90" in (texts.get("min_cc"), texts.get("compute_capability"))
    return bool(has_own_flag or is_sm90 or re.search("cutlass|sm90", " ".join(names)))


def _split(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    waiting = list(words)
    while waiting:
        word = waiting.pop(0)
        if not word.startswith("--"):
            raise SimgemmError(f"{word!r} is not a flag. Write each as --NAME=VALUE.")
        spelt, has_value, text = word[2:].partition("=")
        if (name := _NAMES.get(spelt.lower().replace("-", "_"))) is None:
            raise unknown("flag", spelt, _NAMES.values(), "on the command line")
        if not has_value and waiting and not waiting[0].startswith("--"):
            text = waiting.pop(0)
        elif not has_value and name in _SWITCHES:
            text = "true"
        if not text.strip():
            raise SimgemmError(f"--{spelt} needs a value.")
        yield name, text.strip()


def _option(name: str, text: str, items: list[str]) -> Any:
    if name in _SWITCHES:
        if text.lower() not in _TRUTHS:
            raise SimgemmError(f"--{name}={text}: it needs true or false.")
        return _TRUTHS[text.lower()]
    if name in ("kernels", "ignore_kernels"):
        return ["*" if item == "all" else item for item in items if item]
    if name in ("output", "junit_output"):
        suffix = ".csv" if name == "output" else ".junit.xml"
        return Path(f"{text.removesuffix(suffix).removesuffix('.xml')}.gemm{suffix}").expanduser()
    if name == "kernels_file":
        return files.as_path(text)
    if name == "tags":
        if not all(re.fullmatch(r"[^:]+:.*", item) for item in items):
            raise SimgemmError(f"--tags={text}: write it as COLUMN:VALUE,COLUMN:VALUE.")
        return dict(item.split(":", 1) for item in items)
    if name in ("jobs", "workspace_count"):
        return _integer(name, text, int(name == "jobs"), 1 << 16)
    return _word(name, text) if name in _WORDS else text


def _values(name: str, items: list[str], chance: random.Random) -> Sequence[Any]:
    if name in _WORDS:
        return [_SPELT_OUT.get(word, word) for word in (_word(name, item) for item in items)]
    if name in ("A", "B", "C", "D"):
        return [_operand(name, item) for item in items]
    if name == "accum":
        return [vendor_type(format_named(item, "--accum").name) for item in items]
    if name in ("alpha", "beta"):
        return [_scalar(name, item) for item in items]
    values: list[int] = []
    for item in items:
        more = _integers(name, item, chance)
        if len(values) + len(more) > MAX_RUNS:
            raise SimgemmError(f"--{name}={item} makes more than the limit of {MAX_RUNS:,} problems.")
        values += more
    return values


def _integers(name: str, item: str, chance: random.Random) -> Sequence[int]:
    kind, *parts = item.split(":")
    is_random = kind in ("rand", "randlg2")
    most = MAX_BATCH if name == "batch_count" else MAX_DIMENSION
    numbers = [_integer(name, part, 1, most) for part in (parts if is_random else [kind, *parts])]
    if len(numbers) not in ((3, 4) if is_random else (1, 2, 3)) or numbers[0] > numbers[:2][-1]:
        raise SimgemmError(
            f"--{name}={item}: write VALUE, FIRST:LAST[:STEP], or rand:MIN:MAX:COUNT[:MULTIPLE] "
            "(or randlg2), with the smaller bound first."
        )
    first, last = numbers[0], numbers[:2][-1]
    if not is_random:
        return range(first, last + 1, [*numbers[2:], 1][0])
    count, multiple = [*numbers[2:], 1][:2]
    low, high = -(-first // multiple), last // multiple
    if low > high or count > MAX_RUNS:
        raise SimgemmError(
            f"--{name}={item}: it needs a multiple of {multiple} between the bounds, and a count of at most "
            f"{MAX_RUNS:,}."
        )
    if kind == "rand":
        return [chance.randint(low, high) * multiple for _ in range(count)]
    return [round(low * (high / low) ** chance.random()) * multiple for _ in range(count)]


def _integer(name: str, text: str, least: int, most: int) -> int:
    if not (re.fullmatch(r"[0-9]{1,19}", text) and least <= int(text) <= most):
        raise SimgemmError(f"--{name} has {text!r}: it needs a whole number from {least} to {most}.")
    return int(text)


def _scalar(name: str, text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise SimgemmError(f"--{name} has {text!r}: it needs finite numbers, such as 0,1,2.5.")


def _word(name: str, text: str) -> str:
    if text.lower() not in _WORDS[name]:
        raise unknown(name, text, _WORDS[name], f"--{name}")
    return text.lower()


def _operand(name: str, item: str) -> Operand:
    """`*` stands for any type or layout."""
    dtype, _, layout = item.lower().partition(":")
    if dtype not in ("*", VOID):
        dtype = format_named(dtype, f"--{name}").name
    layout = {"": "*", "*": "*", "n": "column", "col": "column", "t": "row"}.get(layout) or layout_name(
        layout, f"--{name}"
    )
    return Operand(dtype, layout)


def _occurs(pattern: str, name: str) -> bool:
    """Whether the pieces between the pattern's stars occur in the name, in order."""
    at = 0
    for piece in pattern.split("*"):
        if (found := name.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return True
