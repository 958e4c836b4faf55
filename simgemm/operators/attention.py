"""Attention's forward pass, softmax(scale Q K^T) V, apart from any chip or schedule."""

from collections.abc import Iterator
from math import sqrt
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from simgemm.numerics.formats import Array
from simgemm.operators.operator import Operand, Operator
from simgemm.operators.values import MAX_BATCH, Size, TypeName, Warmth
from simgemm.support.errors import SimgemmError

_TYPES = ("f16", "bf16")


class Attention(Operator):
    INPUTS = ("query", "key", "value")
    OUTPUT = "output"

    op: Literal["attention"] = Field("attention", description="The operator.")
    batch: Size = Field(1, le=MAX_BATCH, description="Sequences.")
    heads: Size = Field(1, le=MAX_BATCH, description="Query heads.")
    kv_heads: Size = Field(description="Heads of keys and values. `heads` by default.")
    q_len: Size = Field(description="Queries in a sequence.")
    kv_len: Size = Field(description="Keys in a sequence. `q_len` by default.")
    head_dim: Size = Field(description="The size of a query and of a key.")
    v_dim: Size = Field(description="The size of a value. `head_dim` by default.")
    causal: bool = Field(
        False, description="Whether later keys are masked. The last query sees the last key."
    )
    softmax_scale: PositiveFloat | None = Field(
        None, description="The factor of the scores. 1 / sqrt(`head_dim`) by default."
    )
    dtype: TypeName = Field("f16", description="The type of queries, keys, values and the output.")
    acc_dtype: Literal["f32"] = Field("f32", description="The type of scores and sums.")
    l2: Warmth = Field("cold", description="Whether the inputs are cached at launch.")

    @model_validator(mode="before")
    @classmethod
    def _derive_sizes(cls, values: dict[str, Any]) -> dict[str, Any]:
        sources = {"kv_len": "q_len", "v_dim": "head_dim"}
        derived = {name: values.get(source, 1) for name, source in sources.items()}
        return derived | {"kv_heads": values.get("heads", 1)} | values

    @model_validator(mode="after")
    def _values_agree(self) -> "Attention":
        if self.heads % self.kv_heads:
            raise SimgemmError(f"heads = {self.heads} must be a multiple of kv_heads = {self.kv_heads}.")
        if self.dtype not in _TYPES:
            raise SimgemmError(f"Attention cannot run in {self.dtype}. Accepted: {', '.join(_TYPES)}.")
        return self

    @property
    def scale(self) -> float:
        return self.softmax_scale or 1 / sqrt(self.head_dim)

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return self.q_len, self.kv_len, self.head_dim, self.v_dim

    @property
    def matrices(self) -> int:
        return self.batch * self.heads

    def operands(self) -> Iterator[Operand]:
        shared = self.batch * self.kv_heads
        yield Operand("query", "mk", self.dtype)
        yield Operand("key", "nk", self.dtype, matrices=shared, chosen_by="kv_head")
        yield Operand("value", "nv", self.dtype, matrices=shared, chosen_by="kv_head")
        yield Operand("output", "mv", self.dtype)

    def keys_seen(self, queries: Array) -> Array:
        """For each query, how many keys it sees, from the first on."""
        if not self.causal:
            return np.full_like(queries, self.kv_len)
        return np.asarray(np.clip(queries + self.kv_len - self.q_len + 1, 0, self.kv_len))

    @property
    def flops(self) -> int:
        pairs = self.q_len * self.kv_len
        if self.causal:
            rows = min(self.q_len, self.kv_len)
            pairs = rows * self.kv_len - rows * (rows - 1) // 2
        return 2 * self.matrices * pairs * (self.head_dim + self.v_dim)

    @property
    def least_bytes(self) -> float:
        rows = self.heads * self.q_len + self.kv_heads * self.kv_len
        return self.batch * rows * (self.head_dim + self.v_dim) * self.element_bytes

    @property
    def size_text(self) -> str:
        heads = f"{self.heads} heads" + (f" over {self.kv_heads}" if self.kv_heads < self.heads else "")
        size = f"{self.head_dim}" + (f"/{self.v_dim}" if self.v_dim != self.head_dim else "")
        text = f"{'causal ' * self.causal}attention {self.q_len} x {self.kv_len}, {heads} of {size}"
        return text + (f", batch {self.batch}" if self.batch > 1 else "")
