"""A `quantization_config`: the types that it sets, and the modules that it leaves out."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from simgemm.support.errors import SimgemmError, shown
from simgemm.workloads.models.structure import Block, Linear, Model, Quantization

UNQUANTIZED_ADVICE = "To time the model as if it were not quantised, give its type, as in --dtype bf16."

_SKIP_LISTS = (
    "modules_to_not_convert",
    "ignored_layers",
    "ignore",
    "llm_int8_skip_modules",
    "exclude_modules",
)
_MLP_NAMES = ("mlp", "block_sparse_moe", "feed_forward")
_ROOTS = ("model", "language_model.model", "model.language_model")
# Modules that hold none of the text model's matrices, or that nobody quantises.
_BESIDE_THE_POINT = re.compile(
    r"norm|embed|vis(ion|ual)|audio|projector|merger|mlp1|lm_head|mtp|bias|router|gate\b|eh_proj|shared_head|rotary"
)


class _UnknownError(Exception):
    """Names the part of the scheme that is not understood."""


def quantized(model: Model, scheme: Any, path: Path) -> Model:
    try:
        quantization, skips = _types(scheme), _Skips(scheme)
        blocks = tuple(
            replace(block, quantized=_covered(block, layer, skips, quantization.method))
            for layer, block in enumerate(model.blocks)
        )
        skips.check_all_found(len(blocks))
    except _UnknownError as error:
        problem = f"has {error}, which is not modelled"
    except (AttributeError, KeyError, TypeError, ValueError, re.error) as error:
        problem = f"cannot be read ({type(error).__name__}: {error})"
    else:
        # Only compressed-tensors takes the head for a Linear like any other.
        covers_head = scheme.get("lm_head") or (
            quantization.method == "compressed-tensors"
            and not skips.match(["lm_head", "language_model.lm_head"])
        )
        return replace(
            model, blocks=blocks, quantization=replace(quantization, covers_head=bool(covers_head))
        )
    raise SimgemmError(f"The quantization_config of {path} {problem}. {UNQUANTIZED_ADVICE}")


def _types(scheme: Any) -> Quantization:
    if not isinstance(scheme, dict):
        raise _UnknownError(f"the form {shown(scheme)}")
    is_bitsandbytes = scheme.get("load_in_4bit") or scheme.get("load_in_8bit")
    method = str(scheme.get("quant_method") or ("bitsandbytes" if is_bitsandbytes else "")).lower()
    for key in ("dynamic", "modules_in_block_to_quantize", "modules_to_convert"):
        if scheme.get(key):
            raise _UnknownError(f"rules for single modules ({key})")
    if method in ("fp8", "fbgemm_fp8"):
        block = scheme.get("weight_block_size")
        kind = scheme.get("fmt") or "e4m3"
        return Quantization(method, kind, kind, _pair(*block) if block else None)
    if method in ("gptq", "awq"):
        group = scheme.get("group_size", 128)
        return Quantization(
            method, f"int{scheme.get('bits', 4)}", None, _pair(1, group) if group > 0 else None
        )
    if method == "mxfp4":
        return Quantization(method, "mxfp4", None)
    if method == "compressed-tensors":
        return _compressed_tensors(scheme)
    raise _UnknownError(f"the method {shown(method)}" if method else "no quant_method")


def _pair(outputs: int, inputs: int) -> tuple[int, int]:
    return int(outputs), int(inputs)


def _compressed_tensors(scheme: dict[str, Any]) -> Quantization:
    groups = list((scheme.get("config_groups") or {}).values())
    if len(groups) != 1 or groups[0].get("targets") != ["Linear"]:
        raise _UnknownError("config_groups other than one for every Linear")
    if (scheme.get("sparsity_config") or {}).get("format", "dense") != "dense":
        raise _UnknownError("sparse weights")
    weights, activations = groups[0]["weights"], groups[0].get("input_activations")
    kind, block, cache = _element(weights), None, scheme.get("kv_cache_scheme")
    if weights.get("strategy") == "block":
        block = _pair(*weights["block_structure"])
    elif (weights.get("group_size") or 0) > 0 and not kind.startswith("mx"):
        block = _pair(1, weights["group_size"])
    return Quantization(
        "compressed-tensors", kind, activations and _element(activations), block, cache and _element(cache)
    )


def _element(arguments: dict[str, Any]) -> str:
    bits = arguments["num_bits"]
    if arguments.get("type", "int") == "int":
        return f"int{bits}"
    if arguments.get("group_size") == 32:
        return f"mxfp{bits}"
    return "e4m3" if bits == 8 else f"nvfp{bits}"


class _Skips:
    """The modules left out: whole parts of dotted paths, where * is any text, or `re:` and a pattern."""

    def __init__(self, scheme: dict[str, Any]) -> None:
        entries = {entry for key in _SKIP_LISTS for entry in scheme.get(key) or []}
        self._patterns = {
            entry: re.compile(
                entry[3:] if entry.startswith("re:") else ".*" + re.escape(entry).replace(r"\*", ".*")
            )
            for entry in entries
            if entry.startswith("re:") or "*" in entry
        }
        self._plain = entries - self._patterns.keys()
        self._unused = entries

    def match(self, paths: list[str]) -> bool:
        found = {entry for entry, pattern in self._patterns.items() if any(map(pattern.match, paths))}
        if self._plain:
            found |= self._plain.intersection(run for path in paths for run in _runs(path))
        self._unused -= found
        return bool(found)

    def check_all_found(self, layers: int) -> None:
        for entry in sorted(self._unused):
            layer = re.search(r"layers\.(\d+)", entry)
            if not _BESIDE_THE_POINT.search(entry) and not (layer and int(layer[1]) >= layers):
                raise _UnknownError(f"an exception for the unknown module {shown(entry)}")


def _runs(path: str) -> Iterator[str]:
    parts = path.split(".")
    return (".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end))


def _covered(block: Block, layer: int, skips: _Skips, method: str) -> frozenset[str]:
    def is_skipped(linear: Linear) -> bool:
        modules = _modules(linear.name, linear in block.attention.linears)
        return skips.match([f"{root}.layers.{layer}.{module}" for root in _ROOTS for module in modules])

    names = {linear.name for linear in block.linears if not is_skipped(linear)} - {
        "router",
        "shared_expert_gate",
    }
    return frozenset(name for name in names if method != "mxfp4" or name.startswith("experts."))


@cache
def _modules(name: str, in_attention: bool) -> list[str]:
    """What checkpoints call this linear, within its layer."""
    if in_attention:
        return [f"self_attn.{name}"]
    spellings = {name, name.replace("shared_expert.", "shared_experts."), name.replace("router", "gate")}
    return [f"{mlp}.{spelling}" for mlp in _MLP_NAMES for spelling in spellings]
