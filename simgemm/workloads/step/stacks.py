"""The passes over memory that each software stack launches round the products."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from simgemm.workloads.launches import Launch, Step, pass_over, pointwise, repeated
from simgemm.workloads.models.structure import Attention, Model

Launches = Iterator[Launch]


@dataclass(frozen=True)
class Stack(ABC):
    model: Model
    dtype: str
    is_serving: ClassVar[bool]

    @abstractmethod
    def norm(self, name: str, rows: int, width: int) -> Launches: ...

    @abstractmethod
    def residuals_and_norms(self, rows: int, norms: int) -> Launches:
        """Those of one block."""

    @abstractmethod
    def positions(self, tokens: int, width: int) -> Launches:
        """The rotary table, once a step."""

    @abstractmethod
    def rotary(self, rows: int, heads: int, kv_heads: int, width: int) -> Launches: ...

    @abstractmethod
    def cache(self, part: Attention, step: Step, widths: tuple[int, int], dtype: str) -> Launches:
        """`widths` are the elements that a token adds to each of the cache's arrays."""

    @abstractmethod
    def activation(
        self, name: str, activation: str, elements: int, gated: bool, joined: bool
    ) -> Launches: ...

    @abstractmethod
    def dispatch(self, rows: int, experts: int, visits: int) -> Launches:
        """From the router's scores to the tokens in the order of their experts."""

    @abstractmethod
    def combine(self, rows: int, visits: int, inner: int) -> Launches:
        """`inner` is the width of the experts' first product."""

    def _each(self, name: str, function: str, elements: int, access: str = "packed") -> Launch:
        return pointwise(name, function, elements, self.dtype, access=access)


def cached_tokens(part: Attention, step: Step) -> int:
    """Of one sequence while the step runs. What has left a window is dropped."""
    return min(step.keys, part.window + step.tokens - 1) if part.window else step.keys


def _function(activation: str) -> str:
    return "gelu" if "ge" in activation else "relu" if "relu" in activation else "silu"


class Serving(Stack):
    """As vLLM and SGLang: one kernel for each of these, and a cache that stays in place."""

    is_serving = True

    def norm(self, name: str, rows: int, width: int) -> Launches:
        yield pass_over(name, f"{self.model.norm}_norm", rows, width, self.dtype)

    def residuals_and_norms(self, rows: int, norms: int) -> Launches:
        hidden, fused = self.model.hidden, min(norms, 2) if self.model.norm == "rms" else 0
        yield from repeated([pass_over("add_norm", "add_rms_norm", rows, hidden, self.dtype)], fused)
        yield from repeated(self.norm("norm", rows, hidden), norms - fused)
        yield from repeated([self._each("residual", "add", rows * hidden)], 2 - fused)

    def positions(self, tokens: int, width: int) -> Launches:
        yield from ()

    def rotary(self, rows: int, heads: int, kv_heads: int, width: int) -> Launches:
        yield pass_over("rotary", "rotary", rows, (heads + kv_heads) * (width + width % 2), self.dtype)

    def cache(self, part: Attention, step: Step, widths: tuple[int, int], dtype: str) -> Launches:
        yield pointwise("cache", "copy", step.rows * sum(widths), self.dtype, dtype)

    def activation(self, name: str, activation: str, elements: int, gated: bool, joined: bool) -> Launches:
        function = _function(activation)
        yield self._each(name, f"gated_{function.replace('relu', 'silu')}" if gated else function, elements)

    def dispatch(self, rows: int, experts: int, visits: int) -> Launches:
        yield pass_over("experts.choose", "softmax", rows, experts, self.dtype)
        yield pointwise("experts.sort", "copy", visits, "f32")
        yield self._each("experts.gather", "copy", visits * self.model.hidden)

    def combine(self, rows: int, visits: int, inner: int) -> Launches:
        # It reads each visit and writes each token: the bytes of a copy of their mean.
        yield self._each("experts.combine", "copy", (rows + visits) * self.model.hidden // 2)


class Eager(Stack):
    """As `transformers` 5.17 on PyTorch 2.11: a kernel for each operation in its Python."""

    is_serving = False
    _SORTING_LAUNCHES = 40

    def norm(self, name: str, rows: int, width: int) -> Launches:
        dtype, elements = self.dtype, rows * width
        if self.model.norm == "layer":
            yield pass_over(name, "layer_norm", rows, width, dtype, access="strided")
            return
        if dtype != "f32":
            yield pointwise(f"{name}.widen", "copy", elements, dtype, "f32", "converting")
            yield pointwise(f"{name}.narrow", "copy", elements, "f32", dtype)
        yield pointwise(f"{name}.square", "square", elements, "f32")
        yield pass_over(f"{name}.mean", "row_mean", rows, width, "f32", access="reducing")
        yield replace(pointwise(f"{name}.root", "square", rows, "f32"), count=2)
        yield pointwise(f"{name}.scale", "scale_rows", elements, "f32", access="strided")
        gain_type = "f32" if self.model.family.startswith("gemma") else dtype
        yield pointwise(f"{name}.gain", "scale_rows", elements, gain_type, access="strided")

    def residuals_and_norms(self, rows: int, norms: int) -> Launches:
        yield from repeated(self.norm("norm", rows, self.model.hidden), norms)
        yield replace(self._each("residual", "add", rows * self.model.hidden), count=2)

    def positions(self, tokens: int, width: int) -> Launches:
        yield replace(pointwise("rotary.table", "square", tokens * width, "f32"), count=11)

    def rotary(self, rows: int, heads: int, kv_heads: int, width: int) -> Launches:
        for name, elements in (("rotary_q", rows * heads * width), ("rotary_k", rows * kv_heads * width)):
            yield replace(self._each(f"{name}.multiply", "scale_rows", elements, "strided"), count=2)
            yield self._each(f"{name}.negate", "negate", max(1, elements // 2), "strided")
            yield self._each(f"{name}.swap", "copy", elements, "joining")
            yield self._each(f"{name}.add", "add", elements, "strided")

    def cache(self, part: Attention, step: Step, widths: tuple[int, int], dtype: str) -> Launches:
        """It copies all of itself to grow, in a slow loop unless both pieces are contiguous."""
        tokens = cached_tokens(part, step)
        is_contiguous = step.tokens == 1 and tokens == step.keys
        is_slice = (part.joined_qkv and not part.rotary_dim, part.joined_qkv)
        for width, is_sliced in zip(widths, is_slice, strict=True):
            access = "packed" if is_contiguous and not is_sliced else "appending"
            yield pointwise("cache", "copy", step.sequences * tokens * width, dtype, access=access)

    def activation(self, name: str, activation: str, elements: int, gated: bool, joined: bool) -> Launches:
        access = "strided" if joined else "packed"
        if activation in ("gelu_new", "gelu_fast"):
            # The formula is spelt out in Python.
            yield replace(self._each(f"{name}.terms", "square", elements), count=6)
            yield replace(self._each(f"{name}.sums", "add", elements), count=2)
        else:
            yield self._each(name, _function(activation), elements, access)
        if gated:
            yield self._each(f"{name}.gate", "multiply", elements, access)

    def dispatch(self, rows: int, experts: int, visits: int) -> Launches:
        yield pass_over("experts.choose", "softmax", rows, experts, "f32")
        yield replace(
            pointwise("experts.sort", "copy", visits, "f32", access="strided"), count=self._SORTING_LAUNCHES
        )
        yield self._each("experts.gather", "copy", visits * self.model.hidden)

    def combine(self, rows: int, visits: int, inner: int) -> Launches:
        wide = visits * self.model.hidden
        for elements, masks, copies in ((wide, 3, 2), (visits * inner, 1, 1)):
            yield replace(self._each("experts.mask", "scale_rows", elements, "strided"), count=masks)
            yield replace(self._each("experts.copy", "copy", elements), count=copies)
        yield self._each("experts.combine", "copy", (wide + rows * self.model.hidden) // 2)


STACKS: dict[str, type[Stack]] = {"serving": Serving, "eager": Eager}
