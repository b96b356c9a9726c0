"""The table of the families of models that `init` knows.

Each family is written as its differences from Llama, or from another family. traits.py says what
the fields mean.
"""

from dataclasses import replace
from typing import Any

from aotgemm.init.model.module_names import (
    CONSOLIDATED_ALIASES,
    DEEPSEEK_V4_MODULES,
    JOINABLE_MLP,
    MODULES,
    MlpNames,
    attention_modules,
    mlp_modules,
)
from aotgemm.init.model.traits import Family, Stack
from aotgemm.init.source.checkpoint import Checkpoint
from aotgemm.init.source.config import Config

# For these values of model_type, transformers reorders the rows of q and k, so that the two columns
# of a RoPE pair lie half a head apart. GGUF and consolidated files have them side by side.
_TYPES_WITH_LLAMA_ROPE = ("llama", "mistral", "ministral3", "mixtral", "granite")


def _like(family: Family, **changes: Any) -> Family:
    """Returns a copy of `family` with these changes. A dict is merged into the family's dict."""
    for name, value in changes.items():
        if isinstance(value, dict):
            changes[name] = getattr(family, name) | value
    return replace(family, **changes)


LLAMA = Family()
_QWEN2 = _like(LLAMA, qkv_bias="qkv_bias", out_bias=False, defaults={"qkv_bias": True})
_QWEN3 = _like(LLAMA, head_norm=True, defaults={"head_dim": 128})
_QWEN3_MOE = _like(LLAMA, head_norm=True, has_experts=True)
_THREE_AXIS_ROPE = {"mrope_section": True}  # an image's tokens have three positions each
_QWEN2_VL = _like(_QWEN2, defaults=_THREE_AXIS_ROPE)
_QWEN3_NEXT = _like(
    _QWEN3_MOE,
    stacks=(Stack(blocks=("delta_net_or_attention", "feed_forward")),),
    defaults={
        "head_dim": 256,
        "partial_rotary_factor": 0.25,
        "norm_topk_prob": True,
        "attn_output_gate": True,
    },
    norm_plus_one=True,
    joined_qkv=True,
)
_QWEN3_5 = _like(_QWEN3_NEXT, joined_qkv=False, has_experts=False, defaults=_THREE_AXIS_ROPE)
_MIXTRAL = _like(
    LLAMA,
    has_experts=True,
    renormalize=True,
    config_keys={"moe_intermediate_size": "intermediate_size"},
    modules={
        "router": ["block_sparse_moe.gate", "mlp.gate"],
        "expert_gate": ["block_sparse_moe.experts.w1", *MODULES["expert_gate"]],
        "expert_up": ["block_sparse_moe.experts.w3", *MODULES["expert_up"]],
        "expert_down": ["block_sparse_moe.experts.w2", *MODULES["expert_down"]],
    },
)
# The first Gemma's `hidden_act` says gelu, but the model has the tanh form.
_GEMMA = _like(
    LLAMA,
    norm_plus_one=True,
    config_keys={"hidden_act": "hidden_activation"},
    defaults={"head_dim": 256, "hidden_activation": "gelu_new", "tie_word_embeddings": True},
)
_GEMMA3 = _like(
    _GEMMA,
    norm_after=True,
    head_norm=True,
    defaults={"num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262208},
)
_GLM4_MOE = _like(
    LLAMA,
    out_bias=False,
    head_norm="use_qk_norm",
    has_experts=True,
    router_score="sigmoid",
    fp32_router=True,
    modules=mlp_modules("mlp.shared_experts", label_prefix="shared_"),
    defaults={
        "partial_rotary_factor": 0.5,
        "norm_topk_prob": True,
        "n_shared_experts": 1,
        "first_k_dense_replace": 1,
    },
)
_DEEPSEEK = _like(
    _GLM4_MOE,
    stacks=(Stack(blocks=("latent_attention", "feed_forward")),),
    out_bias="attention_bias",
    defaults={"first_k_dense_replace": 3, "n_group": 8, "topk_group": 4},
)
_DEEPSEEK_WITH_INDEXER = _like(
    _DEEPSEEK,
    stacks=(Stack(blocks=("latent_attention", "indexer", "feed_forward")),),
    caveat="transformers computes index_weights in fp32. A dtype with d: fp32 does that too.",
)
_DEEPSEEK_V4_BLOCKS = (
    "attention_streams",
    "deepseek_v4_attention",
    "mlp_streams",
    "mixture_of_experts",
)
_DEEPSEEK_V4 = Family(
    stacks=(Stack(blocks=_DEEPSEEK_V4_BLOCKS),),
    final_blocks=("head_streams", "head"),
    defaults={
        "num_hidden_layers": 43,
        "head_dim": 512,
        "partial_rotary_factor": 0.125,
        "hc_mult": 4,
        "n_shared_experts": 1,
        "swiglu_limit": 10,
    },
    modules=DEEPSEEK_V4_MODULES,
    served_keys=("expert_dtype", "moe_quant_algo", "compress_ratios", "o_groups", "o_lora_rank"),
    keys_for_the_caller=("hc_eps", "hc_sinkhorn_iters", "num_hash_layers", "compress_rates"),
    fp32_parameters=r"(model\.)?(layers\.\d+\.(hc_\w+_|\w+_hc\.)fn|hc_head(_|\.hc_)fn)",
    tables=r".*\.(tid2eid|ape|position_bias)",
    had_plain_ops=True,
    clamps_gate_and_up=True,
    has_experts=True,
    fp32_router=True,
    router_bias_only_chooses=True,
    unfused_routing=(
        "The helper route cannot choose this model's experts, so do that yourself, and pass them "
        "to a sort_experts helper. A score is the scoring_func of a logit, usually "
        "sqrt(softplus(logit)). The first num_hash_layers layers look a token's experts up in "
        "tid2eid, and the others take those with the best sums of the score and the router's bias. "
        "The routing weights are the chosen scores, divided by their sum and multiplied by "
        "routed_scaling_factor."
    ),
    caveat=(
        "No op adds a residual, as hyper-connections take its place. The op hyper_connection only "
        "multiplies by their matrix. Their scale, base, sigmoids, Sinkhorn iterations and mixing "
        "of the streams are left to you."
    ),
)
_OLMO = _like(LLAMA, norm_after=True, norm_across_heads=True)
# What BERT, GPT-2 and Whisper have in common: biases, LayerNorm, no gate and no RoPE.
_CLASSIC = Family(
    qkv_bias=True, out_bias=True, mlp_bias=True, gated_mlp=False, norm="layer", rope="none"
)
_BERT = _like(
    _CLASSIC,
    stacks=(Stack("encoder.layer"),),
    final_blocks=("bert_heads",),
    root="bert",
    unfused="an encoder has no cache",
    defaults={"hidden_act": "gelu", "tie_word_embeddings": True},
    modules={
        **attention_modules(
            "attention", q="self.query", k="self.key", v="self.value", out="output.dense"
        ),
        "up": ["intermediate.dense"],
        "down": ["output.dense"],
        "pooler": ["pooler.dense"],
        "head_in": ["cls.predictions.transform.dense", "lm_head.dense"],
        "head": ["cls.predictions.decoder", "lm_head.decoder"],
    },
)
_ROBERTA = _like(_BERT, root="roberta")

_ENCODER_BLOCKS = ("attention", "feed_forward")
_DECODER_BLOCKS = ("attention", "cross_attention", "feed_forward")


def _whisper_stack(side: str, blocks: tuple[str, ...]) -> Stack:
    config_keys = {
        "num_hidden_layers": f"{side}_layers",
        "num_attention_heads": f"{side}_attention_heads",
        "intermediate_size": f"{side}_ffn_dim",
    }
    return Stack(f"{side}.layers", blocks, config_keys=config_keys)


def _t5_stack(side: str, blocks: tuple[str, ...]) -> Stack:
    # T5 numbers the blocks of a layer, and the MLP is the last.
    mlp_path = f"layer.{len(blocks) - 1}.DenseReluDense"
    return Stack(
        f"{side}.block",
        blocks,
        config_keys={"num_hidden_layers": "num_layers"},
        modules=mlp_modules(mlp_path, MlpNames(gate=["wi_0"], up=["wi", "wi_1"], down=["wo"])),
    )


# The keys are the values of a config's model_type.
FAMILIES = {
    "llama": LLAMA,
    "mistral": LLAMA,
    "granite": LLAMA,
    "ministral3": _like(
        LLAMA, defaults={"head_dim": 128, "rope_parameters": {"llama_4_scaling_beta": 0.1}}
    ),
    "mixtral": _MIXTRAL,
    "phi3": _like(LLAMA, joined_qkv=True, modules=mlp_modules("mlp", JOINABLE_MLP)),
    "olmo2": _OLMO,
    "olmo3": _OLMO,
    "qwen2": _QWEN2,
    "qwen2_vl": _QWEN2_VL,
    "qwen2_vl_text": _QWEN2_VL,
    "qwen2_5_vl": _QWEN2_VL,
    "qwen2_5_vl_text": _QWEN2_VL,
    "qwen2_moe": _like(_QWEN2, has_experts=True),
    "qwen3": _QWEN3,
    "qwen3_vl_text": _like(_QWEN3, defaults=_THREE_AXIS_ROPE),
    "qwen3_moe": _QWEN3_MOE,
    "qwen3_vl_moe_text": _like(_QWEN3_MOE, renormalize=True, defaults=_THREE_AXIS_ROPE),
    "qwen3_next": _QWEN3_NEXT,
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _like(_QWEN3_5, has_experts=True, renormalize=True),
    "gemma": _GEMMA,
    "gemma2": _like(_GEMMA, norm_after=True, logit_cap=30),
    "gemma3_text": _GEMMA3,
    "gemma4_text": _like(
        _GEMMA3,
        stacks=(Stack(blocks=("gemma4_attention", "gemma4_feed_forward")),),
        norm_plus_one=False,
        v_norm=True,
        renormalize=True,
        config_keys={"num_experts_per_tok": "top_k_experts"},
        defaults={"vocab_size": 262144, "global_head_dim": 512, "hidden_size_per_layer_input": 256},
        final_blocks=("gemma4_inputs", "head"),
        modules={
            "router": ["router.proj"],
            "layer_inputs": ["per_layer_model_projection"],
            "layer_input_gate": ["per_layer_input_gate"],
            "layer_input_out": ["per_layer_projection"],
            **mlp_modules("experts", JOINABLE_MLP, label_prefix="expert_"),
        },
    ),
    "glm4": _like(
        LLAMA,
        out_bias=False,
        norm_after=True,
        rope="interleaved",
        modules=mlp_modules("mlp", JOINABLE_MLP),
        defaults={"attention_bias": True, "head_dim": 128, "partial_rotary_factor": 0.5},
    ),
    "glm4_moe": _GLM4_MOE,
    "glm4v_moe_text": _like(_GLM4_MOE, defaults=_THREE_AXIS_ROPE),
    "deepseek_v3": _DEEPSEEK,
    "kimi_k2": _DEEPSEEK,
    "deepseek_v32": _DEEPSEEK_WITH_INDEXER,
    "deepseek_v4": _DEEPSEEK_V4,
    "glm_moe_dsa": _like(_DEEPSEEK_WITH_INDEXER, defaults={"n_group": 1, "topk_group": 1}),
    "minimax_m2": _like(
        _MIXTRAL,
        router_score="sigmoid",
        fp32_router=True,
        norm_across_heads=True,
        defaults={"head_dim": 128, "dtype": "bfloat16"},
    ),
    "gpt_oss": _like(
        LLAMA,
        has_experts=True,
        renormalize=True,
        mlp_bias=True,
        transposed="experts",
        gate_formula="min(gate, {limit}) * sigmoid({alpha} * min(gate, {limit}))"
        " * (clamp(up, -{limit}, {limit}) + 1)",
        config_keys=_MIXTRAL.config_keys,
        defaults={
            "attention_bias": True,
            "head_dim": 64,
            "swiglu_limit": 7,
            "swiglu_alpha": 1.702,
            "dtype": "bfloat16",
        },
    ),
    "llama4_text": _like(
        LLAMA,
        has_experts=True,
        router_score="sigmoid",
        renormalize=False,
        routing_weight_on_input=True,
        transposed="experts",
        rope="interleaved",
        head_norm="use_qk_norm",
        config_keys={"intermediate_size": "intermediate_size_mlp", **_MIXTRAL.config_keys},
        defaults={
            "head_dim": 128,
            "use_qk_norm": True,
            "no_rope_layer_interval": 4,
            "attn_temperature_tuning": True,
            "n_shared_experts": 1,
        },
        modules={
            "router": ["feed_forward.router"],
            **mlp_modules("feed_forward"),
            **mlp_modules("feed_forward.shared_expert", label_prefix="shared_"),
            **mlp_modules("feed_forward.experts", JOINABLE_MLP, label_prefix="expert_"),
        },
    ),
    "nemotron_h": _like(
        LLAMA,
        stacks=(Stack(blocks=("nemotron_block",)),),
        root="backbone",
        gated_mlp=False,
        rope="none",
        router_score="sigmoid",
        fp32_router=True,
        config_keys={
            "hidden_act": "mlp_hidden_act",
            "shared_expert_intermediate_size": "moe_shared_expert_intermediate_size",
        },
        defaults={"head_dim": 128, "mlp_hidden_act": "relu2", "norm_topk_prob": True},
        modules={
            "router": ["mixer.gate"],
            "mamba_in": ["mixer.in_proj"],
            "mamba_out": ["mixer.out_proj"],
            **attention_modules("mixer"),
            **mlp_modules("mixer"),
            **mlp_modules("mixer.shared_experts", label_prefix="shared_"),
            **mlp_modules("mixer.experts", label_prefix="expert_"),
        },
    ),
    "gpt2": _like(
        _CLASSIC,
        stacks=(Stack("h"),),
        root="transformer",
        joined_qkv=True,
        transposed="layers",
        config_keys={
            "hidden_size": "n_embd",
            "num_attention_heads": "n_head",
            "num_hidden_layers": "n_layer",
            "intermediate_size": "n_inner",
            "hidden_act": "activation_function",
        },
        defaults={"activation_function": "gelu_new", "tie_word_embeddings": True},
        modules={
            "qkv": ["attn.c_attn"],
            "attn_out": ["attn.c_proj"],
            "up": ["mlp.c_fc"],
            "down": ["mlp.c_proj"],
        },
    ),
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "whisper": _like(
        _CLASSIC,
        stacks=(
            _whisper_stack("encoder", _ENCODER_BLOCKS),
            _whisper_stack("decoder", _DECODER_BLOCKS),
        ),
        unfused="the encoder shares this op",
        config_keys={"hidden_size": "d_model", "hidden_act": "activation_function"},
        defaults={"activation_function": "gelu", "tie_word_embeddings": True},
        modules={
            **attention_modules("self_attn", out="out_proj"),
            **attention_modules("encoder_attn", out="out_proj", label_prefix="cross_"),
            "up": ["fc1"],
            "down": ["fc2"],
            "head": ["proj_out"],
        },
    ),
    "t5": _like(
        LLAMA,
        stacks=(
            _t5_stack("encoder", _ENCODER_BLOCKS),
            _t5_stack("decoder", _DECODER_BLOCKS),
        ),
        final_blocks=("t5_head",),
        caveat="In the larger T5 models, the result of down overflows fp16. bf16 is safe.",
        gated_mlp=False,
        rope="none",
        unfused="the encoder shares this op",
        config_keys={
            "hidden_size": "d_model",
            "head_dim": "d_kv",
            "num_attention_heads": "num_heads",
            "intermediate_size": "d_ff",
        },
        defaults={"d_kv": 64, "feed_forward_proj": "relu", "tie_word_embeddings": True},
        modules={
            **attention_modules("layer.0.SelfAttention", q="q", k="k", v="v", out="o"),
            **attention_modules(
                "layer.1.EncDecAttention", q="q", k="k", v="v", out="o", label_prefix="cross_"
            ),
        },
    ),
}


def family_of(checkpoint: Checkpoint) -> tuple[Family | None, Config]:
    """Returns the model's family, or None if it is unknown, and the model's config.

    The family is adapted to the kind of checkpoint, and its defaults are added to the config.
    """
    model_type = checkpoint.config.string("model_type", "")
    family = FAMILIES.get(model_type)
    if not family:
        return None, checkpoint.config
    if model_type in _TYPES_WITH_LLAMA_ROPE:
        if any(name.startswith("layers.0.attention.wq.") for name in checkpoint.tensors):
            family = replace(family, aliases=CONSOLIDATED_ALIASES, rope="interleaved")
        if checkpoint.gguf:
            family = replace(family, rope="interleaved")
    if checkpoint.gguf:
        # GGUF stores 1 + weight for a norm that adds 1, and it stores every matrix as [N, K].
        family = replace(family, norm_plus_one=False, transposed="none")
    return family, checkpoint.config.with_defaults(family.defaults)
