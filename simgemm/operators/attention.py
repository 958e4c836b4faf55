"""Attention's forward pass, softmax(scale Q K^T) V, apart from any chip or schedule."""

from collections.abc import Iterator
from math import sqrt
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, TypeAdapter, ValidationError, model_validator

from simgemm.numerics.formats import FORMATS, Array
from simgemm.operators.operator import Operand, Operator
from simgemm.operators.values import MAX_BATCH, Duty, Lengths, Size, TypeName, Warmth
from simgemm.support.errors import SimgemmError

MAX_SPLITS = 256

_TYPES = ("f16", "bf16")
_CACHE_TYPES = ("e4m3", "e5m2", "int8")
_SOURCES = {"kv_heads": "heads", "kv_len": "q_len", "v_dim": "head_dim", "kv_dtype": "dtype"}
_LIST, _SWITCH = TypeAdapter[tuple[int, ...]](Lengths), TypeAdapter(bool)


class Attention(Operator):
    INPUTS = ("query", "key", "value")
    OUTPUT = "output"
    SIZES = ("batch", "heads", "kv_heads", "q_len", "kv_len", "q_lens", "kv_lens", "head_dim", "v_dim")
    NEEDED = (("q_lens", "q_len"), ("head_dim",))
    FEATURES = ("window", "q_lens", "kv_lens", "page_size", "latent")

    op: Literal["attention"] = Field("attention", description="The operator.")
    batch: Size = Field(1, le=MAX_BATCH, description="Sequences.")
    heads: Size = Field(1, le=MAX_BATCH, description="Query heads.")
    kv_heads: Size = Field(description="Heads of keys and values. `heads` by default, and 1 if `latent`.")
    q_len: Size = Field(description="Queries in a sequence. With `q_lens`, the length padded to.")
    kv_len: Size = Field(description="Keys in a sequence, likewise. `q_len` by default.")
    q_lens: Lengths | None = Field(None, description="A list: each sequence's queries.")
    kv_lens: Lengths | None = Field(
        None, description="A list: each sequence's keys. `q_lens` by default, if `kv_len` is not given."
    )
    head_dim: Size = Field(description="The size of a query and of a key.")
    v_dim: Size = Field(description="The size of a value. `head_dim` by default.")
    causal: bool = Field(
        False, description="Whether later keys are masked. The last query sees the last key."
    )
    window: Size | None = Field(
        None, description="How many keys a query sees, its own among them. It implies `causal`."
    )
    softmax_scale: PositiveFloat | None = Field(
        None, description="The factor of the scores. 1 / sqrt(`head_dim`) by default."
    )
    latent: bool = Field(False, description="Whether the values are the keys' first `v_dim` columns (MLA).")
    page_size: Size | None = Field(None, description="Keys in a page of the cache, if it is paged.")
    split_kv: Size | None = Field(
        None,
        le=MAX_SPLITS,
        description="Parts into which the keys are split. The kernel's choice by default.",
    )
    dtype: TypeName = Field("f16", description="The type of the queries, the weights and the output.")
    kv_dtype: TypeName = Field(
        description="The type of keys and values: `dtype`, or e4m3, e5m2 or int8, which is widened on chip."
    )
    acc_dtype: Literal["f32"] = Field("f32", description="The type of scores and sums.")
    l2: Warmth = Field("cold", description="Whether the inputs are cached at launch.")
    duty: Duty = "burst"

    @model_validator(mode="before")
    @classmethod
    def _derive_sizes(cls, values: dict[str, Any]) -> dict[str, Any]:
        derived: dict[str, Any] = {"causal": values.get("window") is not None}
        lists = {name: _peek(_LIST, values.get(name)) for name in ("q_lens", "kv_lens")}
        if lists["q_lens"] and not {"kv_len", "kv_lens"} & values.keys():
            derived["kv_lens"] = lists["kv_lens"] = lists["q_lens"]
        for name, lengths in reversed(lists.items()):
            if lengths:
                derived |= {"batch": len(lengths), name.removesuffix("s"): max(*lengths, 1)}
            elif values.get(name) is not None:
                derived[name.removesuffix("s")] = 1
        if _peek(_SWITCH, values.get("latent")):
            derived["kv_heads"] = 1
        known = {"dtype": "f16"} | derived | values
        return {name: known.get(source, 1) for name, source in _SOURCES.items()} | derived | values

    @model_validator(mode="after")
    def _values_agree(self) -> "Attention":
        if self.heads % self.kv_heads:
            divisors = ", ".join(str(each) for each in range(1, self.heads + 1) if self.heads % each == 0)
            raise SimgemmError(
                f"heads = {self.heads} must be a multiple of kv_heads = {self.kv_heads}. Accepted for "
                f"kv_heads: {divisors}."
            )
        if self.dtype not in _TYPES:
            raise SimgemmError(
                f"Attention cannot run in {self.dtype}. Accepted: {', '.join(_TYPES)}. For an 8-bit cache, "
                "give kv_dtype."
            )
        if self.kv_dtype not in (self.dtype, *_CACHE_TYPES):
            accepted = ", ".join((self.dtype, *_CACHE_TYPES))
            raise SimgemmError(
                f"kv_dtype = {self.kv_dtype} cannot go with {self.dtype}. Accepted: {accepted}."
            )
        if self.window and not self.causal:
            raise SimgemmError(
                f"window = {self.window} ends at each query's own key, so it needs causal = true."
            )
        if self.latent and self.v_dim > self.head_dim:
            raise SimgemmError(
                f"v_dim = {self.v_dim}: a latent cache's values are part of its keys, so it can be at most "
                f"head_dim = {self.head_dim}."
            )
        self._check_lengths("q_lens", self.q_lens, self.q_len)
        self._check_lengths("kv_lens", self.kv_lens, self.kv_len)
        return self

    def _check_lengths(self, name: str, lengths: tuple[int, ...] | None, padded: int) -> None:
        if lengths is None:
            return
        if len(lengths) != self.batch:
            raise SimgemmError(
                f"{name} has {len(lengths)} lengths, but there are {self.batch} sequences. Give one for each."
            )
        if not 0 < max(lengths) <= padded:
            raise SimgemmError(
                f"The longest of {name} is {max(lengths)}. It must be from 1 to {name[:-1]} = {padded}."
            )

    @property
    def scale(self) -> float:
        return self.softmax_scale or 1 / sqrt(self.head_dim)

    @property
    def group(self) -> int:
        """Query heads for each head of keys."""
        return self.heads // self.kv_heads

    @property
    def is_ragged(self) -> bool:
        return self.q_lens is not None or self.kv_lens is not None

    @property
    def may_hide_all(self) -> bool:
        """Whether a query may meet a first block of keys, or a whole sequence, in which it sees none."""
        return bool(self.window or self.is_ragged or (self.causal and self.q_len > self.kv_len))

    @property
    def most_keys_seen(self) -> int:
        """By all the queries of one sequence together."""
        return min(self.kv_len, self.window + self.q_len - 1) if self.window else self.kv_len

    @property
    def lengths(self) -> tuple[Array, Array]:
        """Each sequence's queries and keys."""
        return _lengths(self.q_lens, self.q_len, self.batch), _lengths(self.kv_lens, self.kv_len, self.batch)

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return self.q_len, self.kv_len, self.head_dim, self.v_dim

    @property
    def matrices(self) -> int:
        return self.batch * self.heads

    @property
    def padding_elements(self) -> int:
        return sum(self.q_len - length for length in self.q_lens or ()) * self.heads * self.v_dim

    def operands(self) -> Iterator[Operand]:
        shared = self.batch * self.kv_heads
        yield Operand("query", "mk", self.dtype)
        yield Operand("key", "nk", self.kv_dtype, matrices=shared, chosen_by="kv_head")
        if not self.latent:
            yield Operand("value", "nv", self.kv_dtype, matrices=shared, chosen_by="kv_head")
        yield Operand("output", "mv", self.dtype)

    def keys_seen(self, token: Array, queries: Array | int, keys: Array | int) -> tuple[Array, Array]:
        """The first key that each query sees and the one past its last, in sequences of these lengths."""
        reach = token + keys - queries + 1 if self.causal else token * 0 + keys
        stop = np.minimum(np.maximum(reach, 0), keys)
        return (np.minimum(np.maximum(reach - self.window, 0), stop) if self.window else stop * 0), stop

    @property
    def flops(self) -> int:
        queries, keys = (each.astype(object) for each in self._distinct_lengths)
        pairs = queries * keys
        if self.causal:
            pairs = self._pairs_up_to(keys) - self._pairs_up_to(np.maximum(keys - queries, 0))
        return 2 * self.matrices * int(pairs.sum()) // len(keys) * (self.head_dim + self.v_dim)

    def _pairs_up_to(self, tokens: Array) -> Array:
        """The keys that a sequence's first so many tokens see, in all."""
        growing = np.minimum(tokens, self.window or self.kv_len)
        return np.asarray(growing * (growing + 1) // 2 + (tokens - growing) * growing)

    @property
    def _distinct_lengths(self) -> tuple[Array, Array]:
        """As `lengths`, but of one sequence where all are alike."""
        return self.lengths if self.is_ragged else (np.array([self.q_len]), np.array([self.kv_len]))

    @property
    def least_bytes(self) -> float:
        queries, keys = self._distinct_lengths
        seen = (keys - self.keys_seen(queries * 0, queries, keys)[0]) * (queries > 0)
        key_bytes = (self.head_dim + self.v_dim * (not self.latent)) * FORMATS[self.kv_dtype].bytes
        query_bytes = (self.head_dim + self.v_dim) * self.element_bytes
        each = self.heads * queries.mean() * query_bytes + self.kv_heads * seen.mean() * key_bytes
        return float(self.batch * each)

    @property
    def size_text(self) -> str:
        heads = f"{self.heads} head{'s' * (self.heads > 1)}"
        heads += f" over {self.kv_heads}" if self.kv_heads < self.heads else ""
        size = f"{self.head_dim}" + (f"/{self.v_dim}" if self.v_dim != self.head_dim else "")
        kind = f"{'causal ' * self.causal}{'latent ' * self.latent}attention"
        parts = [f"{kind} {'up to ' * self.is_ragged}{self.q_len} x {self.kv_len}", f"{heads} of {size}"]
        parts += [f"window {self.window}"] * bool(self.window) + [f"batch {self.batch}"] * (self.batch > 1)
        return ", ".join(parts + [f"{self.kv_dtype} cache"] * (self.kv_dtype != self.dtype))


def _lengths(listed: tuple[int, ...] | None, common: int, batch: int) -> Array:
    return np.array(listed) if listed else np.full(batch, common)


def _peek(kind: TypeAdapter[Any], value: Any) -> Any:
    """A value that others follow from, or None if its own field is about to refuse it."""
    try:
        return kind.validate_python(value)
    except ValidationError:
        return None
