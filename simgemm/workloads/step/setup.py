"""How a model is run: by which stack, in which types, and over how many chips."""

from dataclasses import dataclass, replace
from typing import Any

from simgemm.support.errors import SimgemmError
from simgemm.support.integers import ceil_div
from simgemm.workloads.models.structure import Attention, Experts, Linear, Model
from simgemm.workloads.step.number_types import Types
from simgemm.workloads.step.stacks import Stack

_MOST_CHIPS = 1024


@dataclass(frozen=True)
class Setup:
    model: Model
    types: Types
    stack: Stack
    tp: int
    """Chips that share each layer, as in Megatron-LM."""
    ep: int
    """Chips that each hold some of the experts, whole. At 1, `tp` splits every expert."""
    fuse: bool | None
    routing: Any

    @property
    def chips(self) -> int:
        return max(self.tp, self.ep)

    @property
    def replicas(self) -> int:
        """Groups of `tp` chips, each with sequences of its own."""
        return self.chips // self.tp

    @property
    def experts(self) -> int:
        parts = (block.feed_forward for block in self.model.blocks)
        return max((part.count for part in parts if isinstance(part, Experts)), default=0)

    def heads(self, attention: Attention) -> tuple[int, int]:
        """Those on one chip. With more chips than key/value heads, each keeps a copy of one."""
        return attention.heads // self.tp, max(1, attention.kv_heads // self.tp)

    def share(self, linear: Linear, attention: Attention | None = None) -> Linear:
        """One chip's part of a matrix."""
        if self.ep > 1 and linear.name.startswith("experts."):
            return replace(linear, copies=ceil_div(linear.copies, self.ep))
        if linear.split == "inputs":
            return replace(linear, inputs=ceil_div(linear.inputs, self.tp))
        parts = min(self.tp, attention.kv_heads) if attention and linear.split == "kv_heads" else self.tp
        return linear if linear.split == "none" else replace(linear, outputs=ceil_div(linear.outputs, parts))

    def splits(self) -> list[int]:
        """Every `tp` that the heads allow."""
        pairs = {(block.attention.heads, block.attention.kv_heads) for block in self.model.blocks}
        return [
            chips
            for chips in range(1, min(min(pairs)[0], _MOST_CHIPS) + 1)
            if not any(heads % chips or (shared % chips and chips % shared) for heads, shared in pairs)
        ]

    def check(self) -> None:
        for attention in (block.attention for block in self.model.blocks):
            if attention.heads % attention.kv_heads:
                raise SimgemmError(
                    f"The config's {attention.heads} heads cannot share {attention.kv_heads} key/value heads."
                )
        if self.tp not in (accepted := self.splits()):
            first = self.model.blocks[0].attention
            raise SimgemmError(
                f"tp = {self.tp} cannot split the config's {first.heads} heads and {first.kv_heads} "
                f"key/value heads. Accepted: {', '.join(map(str, accepted))}."
            )
        experts = self.experts
        if not experts and (self.ep > 1 or not isinstance(self.routing, str)):
            raise SimgemmError(
                f"{'ep' if self.ep > 1 else 'routing'} is for experts, and this model has none."
            )
        if self.ep > 1 and (self.ep % self.tp or self.ep > experts):
            raise SimgemmError(
                f"ep = {self.ep} must be a multiple of tp = {self.tp}, and at most the {experts} experts."
            )
        if not isinstance(self.routing, str) and len(self.routing) != experts:
            raise SimgemmError(f"routing has {len(self.routing)} numbers, but there are {experts} experts.")
