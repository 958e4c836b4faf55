"""Seeded ragged cases for any shipped kernel, with tilings from its own search space."""

import math
import random
from collections.abc import Iterator
from typing import Any

from simgemm.arch import load_arch
from simgemm.cases.case import Layer, read_request
from simgemm.kernels import kernel_names
from simgemm.support import files
from simgemm.support.errors import SimgemmError

_PREFERRED_ARCHS = ("h100-sxm", "ascend-910b1", "ascend-950pr")


def kernels_and_archs() -> list[tuple[str, str]]:
    """Each shipped kernel with one chip that runs it. `simple` also gets a chip with many cores."""
    homes: dict[str, str] = {}
    for name in sorted(files.shipped("arch"), key=lambda name: (name not in _PREFERRED_ARCHS, name)):
        for kernel in load_arch(name).kernels:
            if kernel in kernel_names():
                homes.setdefault(kernel, name)
    return [("simple", "toy"), ("simple", "h100-sxm"), *sorted(homes.items())]


def random_cases(kernel: str, arch: str, most_ops: int, seed: int = 0) -> Iterator[dict[str, Any]]:
    """Sizes are log-uniform from 64 to 16,384. Cases of under 500 ops fold to nothing, and are left out."""
    rng = random.Random(f"{kernel} {arch} {seed}")
    dtypes = sorted({name for pipe in load_arch(arch).pipes.values() for name in pipe.macs_per_cycle})
    while True:
        values: dict[str, Any] = {axis: int(math.exp(rng.uniform(4.16, 9.7))) for axis in "mnk"}
        if rng.random() < 0.5:
            # Some kernels refuse rows that are not aligned. These sizes are still ragged for the tiles.
            values = {axis: size // 16 * 16 for axis, size in values.items()}
        values |= {"arch": arch, "kernel": kernel, "dtype": rng.choice(["f16"] * len(dtypes) + dtypes)}
        values |= {"layout_b": rng.choice(("row", "column")), "l2": rng.choice(("cold", "cold", "warm"))}
        values |= rng.choice(({},) * 6 + ({"batch": rng.randint(2, 12)}, {"split_k": rng.randint(2, 6)}))
        try:
            request = read_request(Layer(values, "a random case"))
            values |= rng.choice(list(request.family.search_space(request.problem, request.arch, {})) or [{}])
            ops = read_request(Layer(values, "a random case")).complete().program.op_count
        except SimgemmError:
            continue
        if 500 <= ops <= most_ops:
            yield values
