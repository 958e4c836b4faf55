"""What a workload asks of a chip, apart from the file that it came from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Literal, NamedTuple

from simgemm.numerics.formats import FORMATS
from simgemm.operators.values import MAX_DIMENSION
from simgemm.support.integers import ceil_div

Kind = Literal["gemm", "attention", "elementwise", "communication"]

_ROW_ELEMENTS = 1024
_LARGE_PAGE_KEYS = 128
_PLAIN_TYPES = {4: "int4", 6: "e4m3", 8: "e4m3"}
_SCALES = ("scale_group_m", "scale_group_n", "scale_group_k")
_ALLOWANCES = {
    "bias": "with the bias added by a pass",
    "groups": "as one batch of equal GEMMs",
    "weights": "after a pass that widens the weights",
    "scales": "without scales",
}


class Alternative(NamedTuple):
    how: str
    """The words that follow "runs". Empty for a change that is not worth a note."""
    launches: tuple["Launch", ...]


@dataclass(frozen=True)
class Launch:
    name: str
    kind: Kind
    fixed: dict[str, Any]
    """Case values that no flag changes: the operator and its sizes."""
    suggested: dict[str, Any] = field(default_factory=dict)
    """Those that the user may override."""
    count: int = 1
    instead: tuple[Alternative, ...] = ()
    """What a chip with no kernel for it may run, best first."""
    where: str = ""
    problem: str | None = None
    """Why its row could not be read."""
    recorded_us: float | None = None

    @property
    def op(self) -> str:
        return str(self.fixed.get("op", "gemm"))

    @property
    def key(self) -> str:
        """Launches with one key take the same time."""
        return repr((self.fixed, self.suggested, self.problem))


class Step(NamedTuple):
    tokens: int
    """New ones, in each sequence."""
    context: int
    """What the last of them attends to, the new ones included."""
    sequences: int

    @property
    def rows(self) -> int:
        return self.tokens * self.sequences

    @property
    def keys(self) -> int:
        return max(self.context, self.tokens)


def summed(launches: Iterable[Launch]) -> list[Launch]:
    """Each launch once, with its whole count."""
    distinct: dict[tuple[str, str], Launch] = {}
    for launch in launches:
        known = distinct.get(key := (launch.name, launch.key))
        distinct[key] = replace(known, count=known.count + launch.count) if known else launch
    return list(distinct.values())


def repeated(launches: Iterable[Launch], times: int) -> list[Launch]:
    return [replace(launch, count=launch.count * times) for launch in launches if times]


def pass_over(
    name: str, function: str, rows: int, columns: int, dtype: str, out: str = "", access: str = "packed"
) -> Launch:
    """A pass whose rows matter. A type that passes lack gives way to one that moves as many bytes."""
    rows *= max(1, FORMATS[dtype].bits // 32)
    batch = ceil_div(rows, MAX_DIMENSION)
    sizes = {"op": "elementwise", "function": function, "m": ceil_div(rows, batch), "n": columns}
    types = {"dtype": _plain(dtype), "out_dtype": _plain(out or dtype)}
    return Launch(name, "elementwise", sizes | {"batch": batch, "access": access} | types)


def pointwise(
    name: str, function: str, elements: int, dtype: str, out: str = "", access: str = "packed"
) -> Launch:
    """A pass over so many elements, in whatever rows."""
    columns = min(elements, _ROW_ELEMENTS)
    return pass_over(name, function, ceil_div(elements, columns), columns, dtype, out, access)


def _plain(dtype: str) -> str:
    held = FORMATS[dtype]
    return "f32" if held.bits > 32 else _PLAIN_TYPES[held.bits] if held.block else dtype


def collective(name: str, kind: str, size_bytes: float, chips: int) -> Launch:
    """`size_bytes` is the whole array. For an all-to-all, it is what one chip holds."""
    return Launch(name, "communication", {"collective": kind, "bytes": round(size_bytes), "chips": chips})


def product(name: str, sizes: dict[str, Any], values: dict[str, Any]) -> Launch:
    """A GEMM or a grouped one, with ways round each feature that a kernel may lack."""
    is_weight_only = FORMATS[values["dtype"]].bits == 16 and "dtype_b" in values
    needs = {
        "bias": values.get("has_bias"),
        "groups": "group_rows" in sizes,
        "weights": is_weight_only,
        "scales": not is_weight_only and any(name in values for name in _SCALES),
    }
    needed = [feature for feature, is_needed in needs.items() if is_needed]
    instead = tuple(
        Alternative(
            ", ".join(map(_ALLOWANCES.__getitem__, lacks)), tuple(_without(lacks, name, sizes, values))
        )
        for size in range(1, len(needed) + 1)
        for lacks in combinations(needed, size)
    )
    return Launch(name, "gemm", sizes, values, instead=instead)


def _without(
    lacks: tuple[str, ...], name: str, sizes: dict[str, Any], values: dict[str, Any]
) -> Iterator[Launch]:
    groups = sizes.get("group_rows") or [sizes["m"]]
    busy, dropped = sum(map(bool, groups)), {"has_bias"} if "bias" in lacks else set()
    if "groups" in lacks:
        sizes = {"m": ceil_div(sum(groups), busy), "n": sizes["n"], "k": sizes["k"], "batch": busy}
    if "weights" in lacks:
        dropped |= {"dtype_b", *_SCALES}
        yield pointwise(
            f"{name}.widen", "copy", busy * sizes["n"] * sizes["k"], values["dtype_b"], values["dtype"]
        )
    if "scales" in lacks:
        dropped |= {"out_dtype", *_SCALES}
    yield Launch(name, "gemm", sizes, {key: value for key, value in values.items() if key not in dropped})
    if "bias" in lacks:
        dtype = values.get("out_dtype", values["dtype"])
        yield pointwise(f"{name}.bias", "negate", sum(groups) * sizes["n"], dtype)


def attention(name: str, sizes: dict[str, Any], suggested: dict[str, Any]) -> Launch:
    """One fused launch, with ways round pages, types or a kernel that a chip lacks."""
    sizes, dtype = {"op": "attention"} | sizes, suggested["dtype"]
    caches: dict[str, dict[str, Any]] = {"": {}}
    if suggested.get("kv_dtype", dtype) != dtype:
        caches["as if its cache had 16 bits"] = {"kv_dtype": None}
    types: dict[str, dict[str, Any]] = {"": {}}
    if dtype == "bf16":
        types["in f16"] = {"dtype": "f16"}
    pages: list[tuple[str, dict[str, Any]]] = [("", {"kernel": None})]
    if "page_size" in suggested:
        pages += [("", {"page_size": _LARGE_PAGE_KEYS}), ("on a cache without pages", {"page_size": None})]
    # A cache of the queries' type must follow that type.
    own = {key: value for key, value in suggested.items() if (key, value) != ("kv_dtype", dtype)}
    instead = [
        Alternative(
            ", ".join(filter(None, (on_cache, in_type, on_pages))),
            (Launch(name, "attention", sizes, own | cache | retyped | paged),),
        )
        for on_cache, cache in caches.items()
        for in_type, retyped in types.items()
        for on_pages, paged in pages
    ]
    instead.append(
        Alternative("as two GEMMs and a softmax pass, with no mask", tuple(_unfused(name, sizes, dtype)))
    )
    return Launch(name, "attention", sizes, own, instead=tuple(instead))


def _unfused(name: str, sizes: dict[str, Any], dtype: str) -> Iterator[Launch]:
    """The heads that share keys and values are rows of one GEMM, which reads those once."""
    rows = sizes["q_len"] * sizes["heads"] // sizes["kv_heads"]
    keys = min(sizes["kv_len"], sizes.get("window") or sizes["kv_len"])
    batch = sizes["batch"] * sizes["kv_heads"]
    scores = {"m": rows, "n": keys, "k": sizes["head_dim"], "batch": batch}
    yield Launch(f"{name}_scores", "gemm", scores, {"dtype": dtype, "layout_b": "column"})
    yield pointwise(f"{name}_softmax", "softmax", batch * rows * keys, dtype)
    yield Launch(f"{name}_values", "gemm", scores | {"n": sizes["v_dim"], "k": keys}, {"dtype": dtype})
