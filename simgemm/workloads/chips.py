"""The chips that a workload runs on, and which of the user's values each launch takes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from simgemm.arch import Arch
from simgemm.arch.schema import Board
from simgemm.cases.case import Layer, read_request
from simgemm.cases.names import all_spellings, set_key
from simgemm.explore.axes import values_of
from simgemm.kernels import kernel_named, kernel_names
from simgemm.operators import OPERATORS
from simgemm.operators.gemm import Problem
from simgemm.support.errors import SimgemmError
from simgemm.support.spelling import respelt, squeeze
from simgemm.workloads.launches import Launch

_OF_EVERY_LAUNCH = ("arch", "set", "duty", "l2")
_OF_ATTENTION = ("page_size", "split_kv", "kv_dtype")
_OF_PRODUCTS = Problem.model_fields.keys() - {"split_k"}
_OF_THE_FILE = {"op", "causal", "window", "latent"}.union(*(each.SIZES for each in OPERATORS.values()))
_ONE: dict[str, dict[str, Any]] = {
    "gemm": dict.fromkeys("mnk", 1),
    "attention": {"op": "attention", "q_len": 1, "head_dim": 1},
}


@dataclass(frozen=True)
class Chip:
    label: str
    layer: Layer
    tiled_ops: tuple[str, ...]
    """The operators that take the user's kernel and tiling."""
    board: Board
    idle_w: float | None
    """None if the arch has no power figures."""

    def layers(self, launch: Launch, is_sustained: bool, sizes: dict[str, Any]) -> list[Layer]:
        duty = {"duty": "sustained"} if is_sustained and self.idle_w is not None else {}
        own = {name: value for name, value in self.layer.items() if self._applies(name, launch.op)}
        return [
            Layer(duty | launch.suggested, "from the workload"),
            replace(self.layer, values=own),
            Layer(launch.fixed | sizes, launch.where or f"of {launch.name}"),
        ]

    def _applies(self, spelling: str, op: str) -> bool:
        name = own_name(spelling)
        if name in _OF_EVERY_LAUNCH:
            return True
        if name in _OF_ATTENTION:
            return op == "attention"
        return op in (("gemm", "grouped") if name in _OF_PRODUCTS else self.tiled_ops)

    def lack(self, launches: Iterable[Launch]) -> str | None:
        """A type or a feature that the products need, and the chip or its kernel lacks."""
        types = dict.fromkeys(each.suggested.get("dtype") for each in launches if each.kind == "gemm")
        for dtype in types:
            probe = Launch("the workload", "gemm", _ONE["gemm"], {"dtype": dtype})
            request = read_request(*self.layers(probe, False, {}))
            try:
                if dtype or self.layer.get("dtype"):
                    request.arch.matrix_pipe(request.problem.dtype)
                request.check_features()
            except SimgemmError as error:
                return str(error)
        return None


def own_name(spelling: str) -> str:
    return "set" if set_key(spelling) else all_spellings().get(squeeze(spelling), spelling)


def chips_of(layer: Layer) -> list[Chip]:
    """One for each arch or kernel listed. Two lists go in pairs."""
    for name, _ in layer.items():
        if own_name(name) in _OF_THE_FILE:
            raise SimgemmError(f"{name} ({layer.where}) cannot be given: the file has each GEMM's sizes.")
    archs, kernels = (values_of(name, layer.get(name)) for name in ("arch", "kernel"))
    if len(archs) != len(kernels) and min(len(archs), len(kernels)) > 1:
        raise SimgemmError(
            f"There are {len(archs)} archs and {len(kernels)} kernels. Give a kernel for each."
        )
    others = {name: value for name, value in layer.items() if own_name(name) not in ("arch", "kernel")}
    pairs = (
        {"arch": archs[at % len(archs)], "kernel": kernels[at % len(kernels)]}
        for at in range(max(len(archs), len(kernels)))
    )
    return [_chip(replace(layer, values=others | pair), len(kernels) > 1) for pair in pairs]


def _chip(layer: Layer, names_kernel: bool) -> Chip:
    """Reading one small case finds any mistake in the values."""
    shipped = respelt(str(kernel := layer.get("kernel")), kernel_names())
    op = "attention" if shipped in kernel_names() and "attention" in kernel_named(shipped).ops else "gemm"
    draft = Chip("", layer, (op,), Board(), None)
    request = read_request(*draft.layers(Launch("the workload", "gemm", _ONE[op]), False, {}))
    arch: Arch = request.arch
    label = request.arch_name + f" {request.family.name}" * names_kernel
    tiled_ops = request.family.ops if kernel is not None else (op,)
    return Chip(label, layer, tiled_ops, arch.board, arch.power.idle_w if arch.power else None)
