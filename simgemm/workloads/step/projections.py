"""The launches of linear layers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from simgemm.workloads.launches import Launch, pointwise, product
from simgemm.workloads.models.structure import Block, Linear
from simgemm.workloads.step.setup import Setup

_JOINS = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "qkv_a_proj": ("q_a_proj", "kv_a_proj_with_mqa"),
    **{
        f"{prefix}gate_up_proj": (f"{prefix}gate_proj", f"{prefix}up_proj")
        for prefix in ("", "experts.", "shared_expert.")
    },
}


def projections(
    setup: Setup, block: Block | None, linears: Sequence[Linear], rows: int | list[int], joined: bool = False
) -> Iterator[Launch]:
    """`rows` is a list for experts. `joined` says whether the checkpoint has them as one matrix."""
    parts = [
        (setup.share(each, block.attention if block else None), setup.types.of(each, block))
        for each in linears
    ]
    if setup.fuse if setup.fuse is not None else joined or setup.stack.is_serving:
        parts = _joined(parts)
    for linear, types in parts:
        sizes: dict[str, Any] = {"n": linear.outputs, "k": linear.inputs}
        if isinstance(rows, list):
            sizes = {"op": "grouped", "group_rows": rows, "m": sum(rows)} | sizes
        else:
            sizes = {"m": rows} | sizes | {"batch": 1}
        if types["dtype"] != setup.types.wide:
            elements = (sum(rows) if isinstance(rows, list) else rows) * linear.inputs
            yield pointwise("quantize", "copy", elements, setup.types.wide, types["dtype"])
        # PyTorch keeps each output's weights side by side.
        yield product(
            linear.name, sizes, types | {"layout_b": "column"} | ({"has_bias": True} if linear.bias else {})
        )


def _joined(parts: list[tuple[Linear, dict[str, Any]]]) -> list[tuple[Linear, dict[str, Any]]]:
    """Projections of one input become one GEMM, if they have one type."""
    for name, members in _JOINS.items():
        found = [part for part in parts if part[0].name in members]
        if len(found) == len(members) and all(types == found[0][1] for _, types in found):
            outputs, bias = sum(each.outputs for each, _ in found), any(each.bias for each, _ in found)
            whole = (replace(found[0][0], name=name, outputs=outputs, bias=bias), found[0][1])
            parts = [whole if part is found[0] else part for part in parts if part not in found[1:]]
    return parts
