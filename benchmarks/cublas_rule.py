"""Learn the rule by which cuBLAS chooses its kernel, and say how often it agrees on held-out shapes.

    python benchmarks/cublas_rule.py [--learn]

It reads what the profiler showed of each call, and never its time. `--learn` rewrites the shipped rule.
"""

import csv
import gzip
import json
import sys
from collections import defaultdict
from math import prod
from pathlib import Path

import numpy as np

from simgemm.arch import load_arch
from simgemm.kernels.nvidia.cublas import choice, options
from simgemm.kernels.nvidia.threaded import block, tilings
from simgemm.kernels.shared.cublas_names import values_of_launch
from simgemm.operators.gemm import Problem

MEASUREMENTS = Path(__file__).parents[1] / "measurements"
FILES = ("h100-torch.csv", "cublas/h100-torch-later.csv.gz")
ARCH = load_arch("h100-sxm")
OF_KERNEL = ("kernel", "tile_m", "tile_n", "tile_k", "stages", "warps", "schedule", "swap_ab")
HIDDEN, STEPS, BATCH, RATE, DECAY = 32, 3500, 96, 0.02, 2e-4


def seen_choices():
    """Each row with its problem, and the case values of what ran, if a shipped kernel stands for that."""
    for name in FILES:
        stored = (MEASUREMENTS / name).read_bytes()
        text = (gzip.decompress(stored) if name.endswith(".gz") else stored).decode()
        for row in csv.DictReader(text.splitlines()):
            problem = Problem(
                **{key: text for key, text in row.items() if text and key in Problem.model_fields}
            )
            grid, size = list(map(int, row["seen_grid"].split("x"))), (problem.m, problem.n, problem.batch)
            launch = (row["cublas_kernel"], grid, int(row["seen_threads"]), int(row["seen_launches"]))
            values = values_of_launch(*launch, size) or {}
            if values and row.get("seen_split_k"):
                values["split_k"] = int(row["seen_split_k"])
            elif "segment_k_on" in row["cublas_kernel"]:
                # Its stream-K is a split of k where there are few tiles.
                tiles = -(-problem.m // values["tile_m"]) * -(-problem.n // values["tile_n"])
                values["split_k"] = max(1, prod(grid) // tiles)
            yield row, problem, values


def menu_entry(problem, values):
    entry = {name: values[name] for name in OF_KERNEL if name in values}
    if entry["kernel"] != tilings.NAME:
        return entry | {"resident": 1}
    needs = tilings.block_bytes(problem, ARCH, entry)
    return entry | {"resident": block.blocks_per_core(ARCH, needs, entry["warps"], 64)}


def learn():
    menus, chosen, least_depths = defaultdict(list), [], {}
    for row, problem, values in seen_choices():
        product = options.product_of(problem, ARCH.cores)
        if row["held_out"] == "true" or not values:
            continue
        # A D of odd pitch now and then gets the kernel of an aligned one.
        if not product.kind.startswith("16-bit by") or values["kernel"] == tilings.NAME:
            if (entry := menu_entry(problem, values)) not in (menu := menus[product.kind]):
                menu.append(entry)
            chosen.append((product, menu.index(entry), values))
            if values.get("split_k", 1) > 1:
                least_depths[product.kind] = min(least_depths.get(product.kind, product.k), product.k)
    tiles = {kind: choice.tile_columns(menu) for kind, menu in menus.items()}
    firsts = dict(zip(menus, np.cumsum([0, *map(len, menus.values())]), strict=False))
    lessons = defaultdict(list)
    for product, at, values in chosen:
        group = "nvjet" if product.kind in choice.NVJET_KINDS else "older"
        table = options.figures(product, tiles[product.kind], choice.NO_CLUSTER, None)
        if at in (kept := np.flatnonzero(table[:, 0] <= choice.SLOWEST).tolist()):
            lessons[group, "kernel"].append(
                (table[kept], kept.index(at), firsts[product.kind] + np.array(kept), product.layout)
            )
        tile, cluster = (
            tiles[product.kind][:, at, None],
            (values.get("cluster_m", 1), values.get("cluster_n", 1)),
        )
        if group == "nvjet":
            lessons[group, "cluster"].append(
                (choice.cluster_figures(product, tile), options.CLUSTERS.index(cluster), -1, 0)
            )
        table = choice.split_figures(product, tile, cluster)
        if "split_k" in values and len(table) > 1:
            lessons[group, "split"].append((table, min(values["split_k"], len(table)) - 1, -1, 0))

    scorers, leanings = defaultdict(dict), 0
    for (group, step), lesson in lessons.items():
        scorer, own = fit(lesson, sum(map(len, menus.values())))
        scorers[group][step] = [np.round(part, 4).tolist() for part in scorer]
        leanings = leanings + own
    lines = [
        json.dumps({"kind": kind, **entry, "leanings": np.round(leanings[firsts[kind] + at], 2).tolist()})
        for kind, menu in menus.items()
        for at, entry in sorted(enumerate(menu), key=lambda each: repr(each[1]))
    ]
    kernels, rest = ",\n".join(lines), json.dumps({"least_split_depths": least_depths, "scorers": scorers})
    choice.RULE_FILE.write_text(f'{{"kernels": [\n{kernels}\n],\n{rest[1:]}\n')


def fit(lesson, kernels):
    """A conditional logit, by Adam. A lesson is options' figures, the choice, their kernels, the layout."""
    random = np.random.default_rng(0)
    every = np.concatenate([table for table, *_ in lesson])
    mean, spread = every.mean(axis=0), every.std(axis=0) + 0.05
    tables = [((table - mean) / spread).astype(np.float32) for table, *_ in lesson]
    cells = [np.broadcast_to(4 * at + layout, len(table)) for table, _, at, layout in lesson]
    shapes = ((len(mean), HIDDEN), HIDDEN, HIDDEN, len(mean), (kernels + 1, 4))
    weights = [random.normal(0, 0.15 * (at < 3), shape).astype(np.float32) for at, shape in enumerate(shapes)]
    moments = [np.zeros((2, *each.shape), np.float32) for each in weights]
    for step in range(1, STEPS + 1):
        hidden, offsets, output, direct, leanings = weights
        batch = random.integers(len(lesson), size=BATCH)
        table, cell = (np.concatenate([each[at] for at in batch]) for each in (tables, cells))
        counts = np.array([len(tables[at]) for at in batch])
        starts = np.cumsum(counts) - counts
        inner = np.tanh(table @ hidden + offsets)
        scores = inner @ output + table @ direct + leanings.ravel()[cell]
        odds = np.exp(np.maximum(scores - np.repeat(np.maximum.reduceat(scores, starts), counts), -30))
        error = odds / np.repeat(np.add.reduceat(odds, starts), counts)
        error[starts + [lesson[at][1] for at in batch]] -= 1
        error /= BATCH
        back = np.outer(error, output) * (1 - inner**2)
        own = np.bincount(cell % leanings.size, error, leanings.size).reshape(leanings.shape)
        # A kernel's layouts share most of their leaning.
        own += own.mean(axis=1, keepdims=True)
        slopes = (table.T @ back, back.sum(axis=0), error @ inner, error @ table, own)
        for weight, slope, moment in zip(weights, slopes, moments, strict=True):
            slope = slope + DECAY * weight
            moment[0] += 0.1 * (slope - moment[0])
            moment[1] += 0.01 * (slope**2 - moment[1])
            weight -= RATE * min(step / 50, 1 - step / STEPS) * moment[0] / (np.sqrt(moment[1]) + 1e-6)
    hidden, offsets, output, direct, leanings = (each.astype(float) for each in weights)
    hidden /= spread[:, None]
    return choice.Scorer(hidden, offsets - mean @ hidden, output, direct / spread), leanings


def score():
    agreed = defaultdict(list)
    for row, problem, seen in seen_choices():
        if seen and row["held_out"] == "true":
            own = choice.cublas_choice(problem, ARCH)
            same = [
                all(own.get(name) == seen[name] for name in names if name in seen)
                for names in (("kernel",), ("kernel", "tile_m", "tile_n"), ("cluster_m", "cluster_n"))
            ]
            split = seen.get("split_k", 0)
            same += [(own["split_k"] > 1) == (split != 1), own["split_k"] == split if split > 1 else np.nan]
            agreed[options.product_of(problem, ARCH.cores).kind].append(same)
    print(f"{'kind':20} rows kernel   tile cluster splits or not, count where it splits")
    for kind, rows in sorted(agreed.items()):
        shares = np.ma.masked_invalid(np.array(rows, float)).mean(axis=0).filled(np.nan)
        print(f"{kind:20}{len(rows):5}", *(f"{share:6.0%}" for share in shares))


if __name__ == "__main__":
    if "--learn" in sys.argv:
        learn()
    score()
