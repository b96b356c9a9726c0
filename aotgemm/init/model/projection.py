"""The types that describe a model's weight matrices, and the GEMMs that use them."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal

from aotgemm.init.weights.formats import Format, unquantized
from aotgemm.init.weights.scheme import MatrixKind


@dataclass(frozen=True)
class Span:
    """A run of a matrix's rows or columns: `count` units, such as heads, of `width` each."""

    count: int
    width: int = 1
    # What messages call the units, if tensor parallelism divides them among the GPUs. If this is
    # empty, every GPU has the whole span.
    split_unit: str = ""
    # What happens if the number of GPUs does not divide `count`.
    if_uneven: Literal["refused", "copied", "padded"] = "refused"

    @property
    def size(self) -> int:
        return self.count * self.width


@dataclass(frozen=True)
class Matrix:
    """One weight matrix of [N, K], or a stack of them with one for each expert.

    Comparisons ignore the names, so the same matrix in two layers is equal.
    """

    label: str  # our name for it, such as "q" or "expert_down"
    module_names: tuple[str, ...] = field(compare=False)  # what checkpoints may call its module
    rows: tuple[Span, ...]
    columns: Span
    bias: bool = False
    kind: MatrixKind = "linear"
    experts: int = 0
    transposed: bool = False  # it is stored as [K, N]
    format: Format = field(default_factory=lambda: unquantized("fp16"))
    # Its names in checkpoints that were not written by transformers.
    aliases: tuple[str, ...] = field(default=(), compare=False)
    stored_as: str = field(default="", compare=False)  # its name in the checkpoint, once found

    @property
    def n(self) -> int:
        return sum(span.size for span in self.rows)

    @property
    def k(self) -> int:
        return self.columns.size


class VMode(IntEnum):
    """The values of the argument `v_mode` of the helper `rope`."""

    UNCHANGED = 0
    NORMALIZED = 1  # v has a norm without weights
    FROM_K = 2  # v has no matrix, and is k's columns after such a norm


@dataclass(frozen=True)
class RopeCall:
    """A call of the helper `rope`. From `q_gap` on, the fields are its arguments of those names."""

    columns: str  # what its x holds, in words for a comment
    head_dim: int
    q_heads: Span | None
    kv_heads: Span | None
    norms: tuple[str, ...] = ()  # those of q_norm and k_norm that are not null
    caches: tuple[str, ...] = ()  # those of k_cache and v_cache that are not null
    q_gap: int = 0
    plus_one: bool = False
    norm_dim: int = 0
    norm_across_heads: bool = False
    v_mode: VMode = VMode.UNCHANGED
    rotary_dim: int = 0
    rotary_start: int = 0
    interleaved: bool = False

    def without_norms(self) -> "RopeCall":
        return replace(self, norms=(), plus_one=False, norm_dim=0, norm_across_heads=False)


@dataclass(frozen=True)
class Projection:
    """One GEMM of a model. If it has several matrices, they are either concatenated along N, as
    q, k and v are, or they are the gate and the up of a gated MLP."""

    name: str
    remark: str  # the comment beside its op in the spec; a plain op has none
    matrices: tuple[Matrix, ...]
    steps: tuple[str, ...] = ()  # the epilogue's steps after the bias, as a spec writes them
    gated: bool = False
    follows_norm: bool = False  # its input is the RMSNorm of the hidden state
    adds_residual: bool = False  # its result is added to the hidden state
    # The steps that --fuse applies to q, k and v. Each is the text that follows `step:` in a spec.
    qkv_steps: tuple[str, ...] = ()
    rope_call: RopeCall | None = None  # what --fuse does with the result, if no step can do it
    unfused_note: str = ""  # says what --fuse has to leave to the user
    feeds: str = ""  # the name of the projection in the same layer whose input is its result
    experts_per_token: int = 1
    # Each unit of its matrix's rows is a product with an A of its own, and they form one batch.
    batched: bool = False
    fp32_result: bool = False  # the model never rounds its result to 16 bits
    layer: str = field(default="", compare=False)  # such as "layers.3"; empty after the last layer
    # The matrices of the same GEMM in a checkpoint that joins those which the family keeps apart,
    # or keeps apart those which the family joins.
    alternative_matrices: tuple[Matrix, ...] = field(default=(), compare=False)

    @property
    def format(self) -> Format:
        return self.matrices[0].format

    @property
    def experts(self) -> int:
        return self.matrices[0].experts
