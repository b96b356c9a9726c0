"""The names that checkpoints give to the modules which hold a model's matrices.

Each table maps our label for a matrix, such as "q" or "expert_down", to the names that its module
may have. A family lists only the names in which it differs from `MODULES`.
"""

from typing import NamedTuple

ModuleNames = dict[str, list[str]]


class MlpNames(NamedTuple):
    """The names that the three matrices of an MLP may have, inside the MLP's module."""

    gate: list[str]
    up: list[str]
    down: list[str]


_LLAMA_MLP = MlpNames(gate=["gate_proj"], up=["up_proj"], down=["down_proj"])
_META_MLP = MlpNames(gate=["w1"], up=["w3"], down=["w2"])
# The gate and the up are either apart, or the two halves of one matrix.
JOINABLE_MLP = MlpNames(
    gate=["gate_proj", "gate_up_proj"],
    up=["up_proj", "gate_up_proj"],
    down=["down_proj"],
)
_EXPERT_MLP = MlpNames(
    gate=["gate_proj", "gate_up_proj", "w1"],
    up=["up_proj", "gate_up_proj", "w3"],
    down=["down_proj", "w2"],
)


def mlp_modules(path: str, names: MlpNames = _LLAMA_MLP, label_prefix: str = "") -> ModuleNames:
    """The table for an MLP whose module is at `path`."""
    return {
        f"{label_prefix}gate": [f"{path}.{name}" for name in names.gate],
        f"{label_prefix}up": [f"{path}.{name}" for name in names.up],
        f"{label_prefix}down": [f"{path}.{name}" for name in names.down],
    }


def attention_modules(
    path: str,
    q: str = "q_proj",
    k: str = "k_proj",
    v: str = "v_proj",
    out: str = "o_proj",
    label_prefix: str = "",
) -> ModuleNames:
    """The table for an attention block whose module is at `path`."""
    return {
        f"{label_prefix}q": [f"{path}.{q}"],
        f"{label_prefix}k": [f"{path}.{k}"],
        f"{label_prefix}v": [f"{path}.{v}"],
        f"{label_prefix}attn_out": [f"{path}.{out}"],
    }


# The usual names in transformers. Those of a layer's matrices are relative to the layer.
MODULES: ModuleNames = {
    **attention_modules("self_attn"),
    "qkv": ["self_attn.qkv_proj"],
    # Latent attention, and its indexer
    "q_a": ["self_attn.q_a_proj"],
    "q_b": ["self_attn.q_b_proj"],
    "kv_a": ["self_attn.kv_a_proj_with_mqa"],
    "kv_b": ["self_attn.kv_b_proj"],
    "index_q": ["self_attn.indexer.wq_b"],
    "index_k": ["self_attn.indexer.wk"],
    "index_weights": ["self_attn.indexer.weights_proj"],
    # Linear attention
    "linear_qkvz": ["linear_attn.in_proj_qkvz"],
    "linear_ba": ["linear_attn.in_proj_ba"],
    "linear_qkv": ["linear_attn.in_proj_qkv"],
    "linear_z": ["linear_attn.in_proj_z"],
    "linear_b": ["linear_attn.in_proj_b"],
    "linear_a": ["linear_attn.in_proj_a"],
    "linear_out": ["linear_attn.out_proj"],
    # MLPs and mixtures of experts
    **mlp_modules("mlp"),
    **mlp_modules("mlp.shared_expert", label_prefix="shared_"),
    **mlp_modules("mlp.experts", _EXPERT_MLP, label_prefix="expert_"),
    "router": ["mlp.gate", "mlp.router"],
    "shared_weight": ["mlp.shared_expert_gate"],
    # After the last layer
    "head": ["lm_head"],
}

# For each matrix, DeepSeek's own name comes first, and then the one in transformers.
DEEPSEEK_V4_MODULES: ModuleNames = {
    "q_a": ["attn.wq_a", "self_attn.q_a_proj"],
    "q_b": ["attn.wq_b", "self_attn.q_b_proj"],
    "kv": ["attn.wkv", "self_attn.kv_proj"],
    "attn_out_a": ["attn.wo_a", "self_attn.o_a_proj"],
    "attn_out": ["attn.wo_b", "self_attn.o_b_proj"],
    "compressor_kv": ["attn.compressor.wkv", "self_attn.compressor.kv_proj"],
    "compressor_gate": ["attn.compressor.wgate", "self_attn.compressor.gate_proj"],
    "index_q": ["attn.indexer.wq_b", "self_attn.compressor.indexer.q_b_proj"],
    "index_weights": [
        "attn.indexer.weights_proj",
        "self_attn.compressor.indexer.scorer.weights_proj",
    ],
    "index_compressor_kv": ["attn.indexer.compressor.wkv", "self_attn.compressor.indexer.kv_proj"],
    "index_compressor_gate": [
        "attn.indexer.compressor.wgate",
        "self_attn.compressor.indexer.gate_proj",
    ],
    "router": ["ffn.gate", "mlp.gate"],
    "shared_gate": ["ffn.shared_experts.w1", "mlp.shared_experts.gate_proj"],
    "shared_up": ["ffn.shared_experts.w3", "mlp.shared_experts.up_proj"],
    "shared_down": ["ffn.shared_experts.w2", "mlp.shared_experts.down_proj"],
    "expert_gate": ["ffn.experts.w1", *MODULES["expert_gate"]],
    "expert_up": ["ffn.experts.w3", *MODULES["expert_up"]],
    "expert_down": ["ffn.experts.w2", *MODULES["expert_down"]],
    "attn_streams": ["hc_attn_fn", "attn_hc.fn"],
    "mlp_streams": ["hc_ffn_fn", "ffn_hc.fn"],
    "head_streams": ["hc_head_fn", "hc_head.hc_fn"],
    "head": ["head", "lm_head"],
}

# The names in checkpoints that were not written by transformers. These are full names, in which
# {layer} stands for the layer's index.
ALIASES: ModuleNames = {"shared_weight": ["blk.{layer}.ffn_gate_inp_shexp"]}

# The aliases in Mistral's consolidated.safetensors, which has the names of Meta's first Llama.
CONSOLIDATED_ALIASES: ModuleNames = {
    **attention_modules("layers.{layer}.attention", q="wq", k="wk", v="wv", out="wo"),
    **mlp_modules("layers.{layer}.feed_forward", _META_MLP),
    **mlp_modules("layers.{layer}.feed_forward.experts", _META_MLP, label_prefix="expert_"),
    "router": ["layers.{layer}.feed_forward.gate"],
    "head": ["output"],
}
