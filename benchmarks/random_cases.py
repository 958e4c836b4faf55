"""Seeded ragged cases for any shipped kernel, with tilings from its own search space."""

import math
import random
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from simgemm.arch import load_arch
from simgemm.cases.case import Layer, read_request
from simgemm.kernels import kernel_named, kernel_names
from simgemm.operators.elementwise import FORMS
from simgemm.support import files
from simgemm.support.errors import SimgemmError

_PREFERRED_ARCHS = ("h100-sxm", "ascend-910b1", "ascend-950pr")


def kernels_and_archs(op: str | None = None) -> list[tuple[str, str]]:
    """Each shipped kernel with one chip that runs it. `simple` also gets a chip with many cores."""
    homes: dict[str, str] = {}
    for name in sorted(files.shipped("arch"), key=lambda name: (name not in _PREFERRED_ARCHS, name)):
        for kernel in load_arch(name).kernels:
            if kernel in kernel_names() and op in (None, *kernel_named(kernel).ops):
                homes.setdefault(kernel, name)
    return [("simple", "toy"), ("simple", "h100-sxm"), *sorted(homes.items())]


def _gemm(rng: random.Random, arch: str) -> dict[str, Any]:
    """Sizes are log-uniform from 64 to 16,384."""
    dtypes = sorted({name for pipe in load_arch(arch).pipes.values() for name in pipe.macs_per_cycle})
    values: dict[str, Any] = {axis: int(math.exp(rng.uniform(4.16, 9.7))) for axis in "mnk"}
    if rng.random() < 0.5:
        # Some kernels refuse rows that are not aligned. These sizes are still ragged for the tiles.
        values = {axis: size // 16 * 16 for axis, size in values.items()}
    values |= {"dtype": rng.choice(["f16"] * len(dtypes) + dtypes), "layout_b": rng.choice(("row", "column"))}
    return values | rng.choice(({},) * 6 + ({"batch": rng.randint(2, 12)}, {"split_k": rng.randint(2, 6)}))


def _attention(rng: random.Random, arch: str) -> dict[str, Any]:
    kv_len, kv_heads = int(math.exp(rng.uniform(4.85, 9.7))), rng.choice((1, 2, 4, 8))
    return {
        "batch": rng.choice((1, 1, 2, 5, 12)),
        "heads": kv_heads * rng.choice((1, 4)),
        "kv_heads": kv_heads,
        "q_len": rng.choice((kv_len, kv_len, rng.randint(1, kv_len))),
        "kv_len": kv_len,
        "head_dim": rng.choice((64, 128)),
        "causal": rng.random() < 0.5,
    }


def _served(rng: random.Random, kernel: str, values: dict[str, Any]) -> dict[str, Any]:
    """What a kernel needs or allows in a case of attention: decoding, pages and unequal lengths."""
    features, more = kernel_named(kernel).features, dict[str, Any]()
    if kernel.endswith("mla"):
        more |= {"latent": True, "head_dim": 576, "v_dim": 512, "kv_heads": 1, "q_len": rng.choice((1, 1, 2))}
        more |= {"heads": rng.choice((16, 32, 128)), "batch": rng.choice((1, 1, 3, 16, 50, 128))}
    if kernel.endswith("decode"):
        more |= {"q_len": 1, "batch": rng.choice((1, 3, 16, 50, 128))}
    if "page_size" in features and rng.random() < 0.3:
        more["page_size"] = rng.choice((64, 128, 256))
    if "kv_lens" in features and rng.random() < 0.3:
        more["kv_lens"] = tuple(rng.randint(1, values["kv_len"]) for _ in range((values | more)["batch"]))
    return more


def _grouped(rng: random.Random, arch: str) -> dict[str, Any]:
    values = {name: value for name, value in _gemm(rng, arch).items() if name not in ("batch", "split_k")}
    axis, name = rng.choice((("m", "group_rows"),) * 3 + (("k", "group_depths"),))
    total = values.pop(axis)
    cuts = sorted(rng.randrange(0, total, 1 if axis == "m" else 16) for _ in range(rng.randint(1, 15)))
    return values | {name: tuple(stop - start for start, stop in pairwise((0, *cuts, total)))}


def _elementwise(rng: random.Random, arch: str) -> dict[str, Any]:
    return {"function": rng.choice(list(FORMS)), "m": rng.randint(1, 20_000), "n": 2 * rng.randint(1, 2048)}


_PROBLEMS = {"gemm": _gemm, "grouped": _grouped, "attention": _attention, "elementwise": _elementwise}


def random_cases(
    kernel: str, arch: str, most_ops: int, seed: int = 0, *, least_ops: int = 500, default_share: float = 0
) -> Iterator[dict[str, Any]]:
    """`default_share` of them leave the tiling to the kernel."""
    rng = random.Random(f"{kernel} {arch} {seed}")
    while True:
        op = rng.choice(kernel_named(kernel).ops)
        values = {"arch": arch, "kernel": kernel, "op": op, "l2": rng.choice(("cold", "cold", "warm"))}
        values |= _PROBLEMS[op](rng, arch)
        values |= _served(rng, kernel, values) if op == "attention" else {}
        try:
            request = read_request(Layer(values, "a random case"))
            if rng.random() >= default_share:
                values |= rng.choice(
                    list(request.family.search_space(request.problem, request.arch, {})) or [{}]
                )
            ops = read_request(Layer(values, "a random case")).complete().program.op_count
        except SimgemmError:
            continue
        if least_ops <= ops <= most_ops:
            yield values
