"""What a step keeps in one chip's memory, and what would fit if it does not."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from simgemm.numerics.formats import FORMATS
from simgemm.operators.values import MAX_DIMENSION
from simgemm.views.text import bytes_text
from simgemm.workloads.launches import Step
from simgemm.workloads.models.structure import Block, Experts
from simgemm.workloads.step.attending import cache_widths
from simgemm.workloads.step.building import logit_rows
from simgemm.workloads.step.number_types import weight_bytes
from simgemm.workloads.step.setup import Setup
from simgemm.workloads.step.stacks import cached_tokens

_STATES = 3
"""Of the hidden width: the residual, a layer's input and its output."""


class Footprint(NamedTuple):
    weights: int
    cache: int
    activations: int

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {bytes_text(size)}" for name, size in self._asdict().items() if size)
        return f"{bytes_text(sum(self))} ({parts})"


def footprint(setup: Setup, step: Step) -> Footprint:
    model, types, blocks = setup.model, setup.types, Counter(setup.model.blocks)
    wide_bytes = FORMATS[types.wide].bytes
    outer = (*model.before, *model.head)
    weights = sum(setup.share(each).parameters * weight_bytes(types.of(each, None)) for each in outer)
    for block, layers in {model.blocks[0]: 1}.items() if model.shares_blocks else blocks.items():
        weights += layers * sum(
            setup.share(each, block.attention).parameters * weight_bytes(types.of(each, block))
            for each in block.linears
        )
    if not (model.tied_embeddings and model.head):
        weights += model.vocabulary * model.hidden * wide_bytes / setup.tp
    cached = sum(
        layers * cached_tokens(block.attention, step) * sum(cache_widths(setup, block.attention))
        for block, layers in blocks.items()
        if block.attention.causal
    )
    live = step.rows * (_STATES * model.hidden + max(_widest(setup, block) for block in blocks))
    live += logit_rows(model, step) * model.head[-1].outputs if model.head else 0
    cache = cached * step.sequences * FORMATS[types.cache].bytes
    return Footprint(round(weights), round(cache), round(live * wide_bytes))


def _widest(setup: Setup, block: Block) -> float:
    """The most elements for each token that a block holds between its products."""
    part = block.feed_forward
    mlp, visits = (
        (part.routed, part.active * setup.replicas / setup.ep) if isinstance(part, Experts) else (part, 1)
    )
    inner = len(mlp.linears) * setup.share(mlp.linears[-1]).inputs
    inner += setup.model.hidden * isinstance(part, Experts)
    return max(
        visits * inner, sum(setup.share(each, block.attention).outputs for each in block.attention.linears)
    )


def lack_of_memory(setup: Setup, step: Step, memory_bytes: int | None) -> str | None:
    if memory_bytes is None or sum(needed := footprint(setup, step)) <= memory_bytes:
        return None
    wider = _wider(setup)
    ways = list(_smaller_steps(setup, step, memory_bytes))
    ways += [flag for flag, each in wider.items() if sum(footprint(each, step)) <= memory_bytes][:1]
    if not ways:
        both = (
            f"{flag} {way}"
            for flag, each in wider.items()
            for way in _smaller_steps(each, step, memory_bytes)
        )
        ways = list(islice(both, 1))
    advice = f"It would fit with {', or '.join(ways)}." if ways else "No smaller step or wider split fits."
    if needed.weights > needed.cache and not setup.types.narrow:
        advice += " Narrower weights take less, as with --dtype-b int4."
    return f"The step does not fit: it needs {needed}, and the chip has {bytes_text(memory_bytes)}. {advice}"


def _smaller_steps(setup: Setup, step: Step, memory_bytes: int) -> Iterator[str]:
    def most(limit: int, changed: Callable[[int], Step]) -> int:
        sizes = range(1, min(limit, MAX_DIMENSION))
        return bisect_right(sizes, memory_bytes, key=lambda size: sum(footprint(setup, changed(size))))

    if sequences := most(step.sequences, lambda size: step._replace(sequences=size)):
        yield f"--sequences {sequences}"
    if keys := most(step.keys, lambda size: Step(min(step.tokens, size), size, step.sequences)):
        flags = [f"--tokens {keys}"] * (keys < step.tokens) + [f"--context {keys}"] * (
            step.context != step.tokens
        )
        yield " ".join(flags)


def _wider(setup: Setup) -> dict[str, Setup]:
    """Splits over more chips, by their flags."""
    if setup.ep == 1:
        return {f"--tp {chips}": replace(setup, tp=chips) for chips in setup.splits() if chips > setup.tp}
    counts = range(2 * setup.ep, setup.experts + 1, setup.ep)
    return {f"--ep {chips}": replace(setup, ep=chips) for chips in counts}
