"""The traits in which families of models differ. Each default is Llama's.

The families themselves are in families.py.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from aotgemm.init.model.module_names import ModuleNames

# A trait that a family always has, never has, or has if its config sets the key of this name.
Switch = bool | str


@dataclass(frozen=True)
class Stack:
    """A sequence of layers of one kind, such as an encoder or a decoder."""

    path: str = "layers"  # what comes before a layer's index in the names of modules
    blocks: tuple[str, ...] = ("attention", "feed_forward")  # keys of the table in blocks.py
    # Within this stack, these two override the family's fields of the same names.
    config_keys: dict[str, str] = field(default_factory=dict)
    modules: ModuleNames = field(default_factory=dict)


@dataclass(frozen=True)
class Family:
    # The structure of the model

    stacks: tuple[Stack, ...] = (Stack(),)
    final_blocks: tuple[str, ...] = ("head",)  # the blocks after the last layer

    # Its configs and checkpoints

    # Maps a key of Llama's config to the key that this family has in its place.
    config_keys: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)  # for the keys that a config leaves out
    modules: ModuleNames = field(default_factory=dict)  # the names that differ from MODULES
    aliases: ModuleNames = field(default_factory=dict)  # the names that differ from ALIASES
    root: str = "model"  # the start of its modules' names
    transposed: Literal["none", "experts", "layers"] = "none"  # which are stored as [K, N]
    served_keys: tuple[str, ...] = ()  # the settings that init reads only for this family
    keys_for_the_caller: tuple[str, ...] = ()  # its settings for the work outside the GEMMs
    # These two are regular expressions for whole names of tensors. The first finds the matrices
    # that have no module of their own and stay in fp32, and the second finds tables.
    fp32_parameters: str = ""
    tables: str = ""
    # A release did not know this family and wrote plain ops for it, which programs may call.
    had_plain_ops: bool = False

    # Its projections

    qkv_bias: Switch = "attention_bias"
    out_bias: Switch = "attention_bias"
    mlp_bias: Switch = "mlp_bias"
    joined_qkv: bool = False  # q, k and v are stored as one matrix
    gated_mlp: bool = True
    gate_formula: str = ""  # set if the MLP does not compute activation(gate) * up
    clamps_gate_and_up: bool = False  # to the config's swiglu_limit, before the activation
    logit_cap: float | None = None  # for a config with no final_logit_softcapping

    # Its norms and RoPE

    norm: Literal["rms", "layer"] = "rms"
    norm_plus_one: bool = False  # its norms multiply by 1 + weight
    norm_after: bool = False  # a block's result has a norm before it is added to the hidden state
    head_norm: Switch = False  # each head of q and k has a norm
    norm_across_heads: bool = False  # q has one norm for all its heads together, and so has k
    v_norm: bool = False  # each head of v has a norm without weights
    rope: Literal["half", "interleaved", "none"] = "half"
    unfused: str = ""  # the reason, if --fuse has to leave q, k and v alone

    # Its experts

    has_experts: bool = False
    router_score: str = "softmax"
    renormalize: Switch = "norm_topk_prob"  # the routing weights of a token add up to 1
    routing_weight_on_input: bool = False  # a routing weight multiplies the expert's input
    fp32_router: bool = False  # the router's logits are never rounded to 16 bits
    router_bias_only_chooses: bool = False  # the tensor `bias` is not added to the router's logits
    unfused_routing: str = ""  # says how it chooses experts, if the helper `route` cannot do that

    caveat: str = ""  # a comment for every spec of the family

    def is_fp32_parameter(self, name: str) -> bool:
        return bool(self.fp32_parameters and re.fullmatch(self.fp32_parameters, name))

    def is_table(self, name: str) -> bool:
        return bool(self.tables and re.fullmatch(self.tables, name))
