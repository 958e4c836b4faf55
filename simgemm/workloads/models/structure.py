"""What a transformer is made of, apart from any config's spelling, any step's size and any chip."""

from dataclasses import dataclass
from typing import Literal

Split = Literal["outputs", "inputs", "kv_heads", "none"]


@dataclass(frozen=True)
class Linear:
    """A weight matrix, under the name that Llama or DeepSeek gives it."""

    name: str
    inputs: int
    outputs: int
    split: Split = "none"
    """What tensor parallelism divides."""
    bias: bool = False
    copies: int = 1
    """One for each expert."""

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs * self.copies


@dataclass(frozen=True)
class Latent:
    """Keys and values are cached as `kv_rank` numbers and one rotary key of `rotary_dim`, for all heads."""

    q_rank: int | None
    kv_rank: int


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_dim: int
    v_dim: int
    linears: tuple[Linear, ...]
    """In the order in which they run. The output's is the last."""
    causal: bool
    window: int | None
    """The most keys that one query sees."""
    chunked: bool
    """Whether the window stands still until it is full, instead of sliding."""
    rotary_dim: int
    """Of each head's `head_dim`; 0 without rotary embeddings."""
    latent: Latent | None
    qk_norm: bool
    sinks: bool
    joined_qkv: bool
    """Whether `transformers` itself has one matrix for q, k and v."""


@dataclass(frozen=True)
class Mlp:
    linears: tuple[Linear, ...]
    """`gate_proj` if it is gated, `up_proj` and `down_proj`."""
    activation: str
    joined_gate_up: bool


@dataclass(frozen=True)
class Experts:
    count: int
    active: int
    """For each token."""
    router: Linear
    routed: Mlp
    shared: Mlp | None
    shared_gate: Linear | None

    @property
    def linears(self) -> tuple[Linear, ...]:
        shared = self.shared.linears if self.shared else ()
        return (self.router, *self.routed.linears, *shared, *filter(None, [self.shared_gate]))


@dataclass(frozen=True)
class Block:
    """One layer."""

    attention: Attention
    feed_forward: Mlp | Experts
    norms: int
    """Over the hidden state; those of heads and latents belong to the attention."""
    quantized: frozenset[str] = frozenset()
    """The names of the linears that have the model's `quantization`."""

    @property
    def linears(self) -> tuple[Linear, ...]:
        return self.attention.linears + self.feed_forward.linears


@dataclass(frozen=True)
class Quantization:
    method: str
    weights: str
    """A type, such as e4m3 or int4."""
    activations: str | None
    """None where they keep the model's type."""
    scale_block: tuple[int, int] | None = None
    """The outputs and inputs that share a scale. None where the inputs all do, or the type has its own."""
    kv_cache: str | None = None
    covers_head: bool = False


@dataclass(frozen=True)
class Model:
    family: str
    hidden: int
    before: tuple[Linear, ...]
    """Between the embeddings and the first block."""
    blocks: tuple[Block, ...]
    shares_blocks: bool
    """Whether all blocks use one set of weights."""
    head: tuple[Linear, ...]
    """From the last block to the logits, `lm_head` last. Empty for a model with another task."""
    vocabulary: int
    tied_embeddings: bool
    norm: str
    """rms or layer."""
    dtype: str | None
    quantization: Quantization | None
    left_out: tuple[str, ...]
    """The parts of the checkpoint that are not described here."""

    @property
    def matrix_parameters(self) -> int:
        """The elements of all weight matrices: every expert's and the head's, but no embedding table's."""
        blocks = self.blocks[:1] if self.shares_blocks else self.blocks
        linears = [*self.before, *(linear for block in blocks for linear in block.linears), *self.head]
        return sum(linear.parameters for linear in linears)
