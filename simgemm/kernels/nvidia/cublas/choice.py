"""The learned rule: pick a kernel from the library's menu, then its cluster, then its split of k.

Each step scores its options with a small network. `benchmarks/cublas_rule.py` learns `rule.json`.
"""

import json
from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simgemm.arch import Arch
from simgemm.kernels.nvidia.cublas.options import (
    CLUSTERS,
    Product,
    figures,
    product_of,
    split_counts,
    takes_as_vectors,
)
from simgemm.kernels.nvidia.threaded import vectors
from simgemm.numerics.formats import Array
from simgemm.operators.gemm import Problem

RULE_FILE = Path(__file__).with_name("rule.json")
NVJET_KINDS = ("16-bit", "fp8")
SLOWEST = np.log(2.5)
"""A kernel whose rough time is further than this from the best is never chosen."""
NO_CLUSTER, _CLUSTER_COLUMNS = np.ones((2, 1)), np.array(CLUSTERS, float).T
_EXCHANGED = {"tile_m": "tile_n", "tile_n": "tile_m", "cluster_m": "cluster_n", "cluster_n": "cluster_m"}


class Scorer(NamedTuple):
    """One hidden layer, and a path round it."""

    hidden: Array
    offsets: Array
    output: Array
    direct: Array

    def scores(self, table: Array) -> Array:
        return np.asarray(np.tanh(table @ self.hidden + self.offsets) @ self.output + table @ self.direct)


class Menu(NamedTuple):
    """The kernels of one kind of product."""

    kernels: list[dict[str, Any]]
    tiles: Array
    """As `figures` takes them."""
    leanings: Array
    """layouts x kernels: what adds to a kernel's score."""
    scorers: dict[str, Scorer]
    least_split_depth: float
    """The shortest k that was seen to be split."""


def tile_columns(kernels: list[dict[str, Any]]) -> Array:
    return np.array(
        [[each[name] for each in kernels] for name in ("tile_m", "tile_n", "tile_k", "resident")], float
    )


def cluster_figures(product: Product, tile: Array) -> Array:
    return figures(product, tile, _CLUSTER_COLUMNS, None)


def split_figures(product: Product, tile: Array, cluster: tuple[int, int]) -> Array:
    return figures(product, tile, np.array(cluster)[:, None], split_counts(product, int(tile[2, 0])))


@cache
def _menus() -> dict[str, Menu]:
    rule = json.loads(RULE_FILE.read_text(encoding="utf-8"))
    scorers = {
        group: {step: Scorer(*map(np.array, parts)) for step, parts in steps.items()}
        for group, steps in rule["scorers"].items()
    }
    menus = {}
    for kind, group in groupby(rule["kernels"], lambda kernel: kernel.pop("kind")):
        kernels = list(group)
        leanings = np.array([kernel.pop("leanings") for kernel in kernels]).T
        own = scorers["nvjet" if kind in NVJET_KINDS else "older"]
        menus[kind] = Menu(
            kernels, tile_columns(kernels), leanings, own, rule["least_split_depths"].get(kind, np.inf)
        )
    return menus


@lru_cache(maxsize=1024)
def choose(product: Product) -> dict[str, Any] | None:
    if not (menu := _menus().get(product.kind)):
        return None
    table = figures(product, menu.tiles, NO_CLUSTER, None)
    scores = menu.scorers["kernel"].scores(table) + menu.leanings[product.layout]
    best = int(np.argmax(np.where(table[:, 0] > SLOWEST, -np.inf, scores)))
    values = {name: value for name, value in menu.kernels[best].items() if name != "resident"}
    tile, cluster = menu.tiles[:, best, None], (1, 1)
    grid = np.ceil(np.array([[product.m], [product.n]]) / tile[:2])
    if product.kind in NVJET_KINDS:
        scores = menu.scorers["cluster"].scores(cluster_figures(product, tile))
        # The blocks of a cluster that is wider than the grid would have nothing of their own to do.
        cluster = CLUSTERS[np.argmax(np.where((grid < _CLUSTER_COLUMNS).any(axis=0), -np.inf, scores))]
        values |= {"cluster_m": cluster[0], "cluster_n": cluster[1]}
    elif values["kernel"] == "warp-specialized":
        # The names of tf32's kernels do not tell their clusters. Pairs that need no padding are assumed.
        down, across = (grid[:, 0] % 2 == 0).tolist()
        values |= {"cluster_m": 1 + down, "cluster_n": 1 + (across and not down)}
    if product.k < menu.least_split_depth:
        return values | {"split_k": 1}
    scores = menu.scorers["split"].scores(split_figures(product, tile, cluster))
    return values | {"split_k": 1 + int(np.argmax(scores))}


def cublas_product(problem: Problem, arch: Arch) -> Product | None:
    follows = arch.kernels.get("warp-specialized", {}).get("follows_cublas")
    return product_of(problem, arch.cores) if follows else None


def picks_gemv(problem: Problem, arch: Arch) -> bool:
    product = cublas_product(problem, arch)
    return vectors.NAME in arch.kernels and product is not None and takes_as_vectors(product)


def cublas_choice(problem: Problem, arch: Arch) -> dict[str, Any]:
    """Case values with the kernel's name. Empty for a chip or a product that the rule does not cover."""
    if not ((product := cublas_product(problem, arch)) and (values := choose(product))):
        return {}
    if problem.layout_c == "row":
        return dict(values)
    exchanged = {_EXCHANGED.get(name, name): value for name, value in values.items()}
    return exchanged | ({"swap_ab": not values["swap_ab"]} if "swap_ab" in values else {})


def cublas_tiling(problem: Problem, arch: Arch, kernel: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The choice, if it is of this kernel and agrees with what the user gave. Other `stages` may be given."""
    if given.keys() & {"tile_m", "tile_n", "tile_k"}:
        return {}
    values = cublas_choice(problem, arch)
    if values.pop("kernel", None) != kernel:
        return {}
    asked = {**given} | ({} if problem.leaves_split_open else {"split_k": problem.split_k})
    agrees = all(asked.get(name, value) == value for name, value in values.items() if name != "stages")
    return values if agrees else {}
