"""Writes comments on the settings of a model that its spec does not serve.

Every key of a config is of one of three kinds. `init` serves it, or it changes no formula, or a
comment names it. A key that these lists lack is named, so a new setting is never lost in silence.
"""

import math
import re
from collections.abc import Iterator, Sequence

from aotgemm.init.comments import full_listing
from aotgemm.init.model.projection import Projection
from aotgemm.init.model.traits import Family
from aotgemm.init.source.checkpoint import Checkpoint
from aotgemm.init.source.config import Config
from aotgemm.init.weights.quantizers import has_fp8_cache


def _any_of(expressions: str) -> re.Pattern[str]:
    """Combines regular expressions that are separated by white space."""
    return re.compile("|".join(expressions.split()))


# The keys that decide the ops' shapes and steps, or that a separate comment covers. A family's
# `config_keys` and `defaults` count as well.
_SERVED = _any_of(r"""
    model_type name (torch_)?dtype (text|llm|language|quantization|compression)_config
    hidden_size intermediate_size vocab_size num_(hidden|decoder)_layers tie_word_embeddings
    num_(attention|key_value)_heads head_dim (attention|mlp|qkv|use)_bias hidden_act
    (en|de)coder_(layers|attention_heads|ffn_dim) scale_decoder_outputs
    residual_multiplier logits_scaling final_logit_softcapping
    rotary_dim partial_rotary_factor no_rope_layers no_rope_layer_interval use_qk_norm
    layer_types layers_block_type hybrid_override_pattern full_attention_interval
    (q|kv)_lora_rank qk_(nope|rope)_head_dim v_head_dim index_(n_heads|head_dim)
    linear_num_(key|value)_heads linear_(key|value)_head_dim
    mamba_(num_heads|head_dim) n_groups ssm_state_size
    attention_k_eq_v num_global_key_value_heads num_kv_shared_layers per_layer_config
    use_double_wide_mlp enable_moe_block
    num_(local_)?experts n_(routed|shared)_experts (num_)?experts_per_tok(en)?
    (moe|shared_expert)_intermediate_size mlp_layer_types moe_layers moe_layer_freq mlp_only_layers
    decoder_sparse_step interleave_moe_layer_step first_k_dense_replace
    norm_topk_prob scoring_func topk_method n_group topk_group use_routing_bias
    routed_scaling_factor attn_temperature_tuning attn_scale floor_scale llama_4_scaling
""")
# The keys for training, for generating text and for loading, and those that repeat another key.
_NO_FORMULA = _any_of(r"""
    _.* architectures auto_map transformers.* unsloth.* is_llama_config pretraining_tp ep_size
    .*_(id|ids|index|token|tokens) .*dropout.* .*(pdrop|layerdrop|loss|_penalty) .*aux_loss.*
    init_std initializer_.* rescale_prenorm_residual seq_aux router_jitter_noise
    gradient_checkpointing use_cache cache_implementation use_mamba_kernels use_bfloat16
    output_(attentions|hidden_states|scores|router_logits) return_dict.* torchscript
    id2label label2id problem_type finetuning_task task_specific_params tokenizer_class prefix
    do_sample early_stopping temperature top_[kp] typical_p (max|min)_length num_beam.*
    .*no_repeat_ngram_size num_return_sequences remove_invalid_values num_logits_to_keep
    is_decoder is_encoder_decoder tie_encoder_decoder chunk_size.* summary_.* mask_.*
    max_.*position.* n_ctx n_positions initial_context_length type_vocab_size num_mel_bins
    qk_head_dim expand vocab_size_per_layer_input dense_act_fn is_gated_act language_model_only
    (vision|video|image|mm)_.* use_unified_vision_chunk mtp_.* use_mtp
""")
# The keys of the parts of a model that lie outside the GEMMs, or that are run-time values.
_FOR_THE_CALLER = _any_of(r"""
    .*rope.* .*norm_eps(ilon)? qk_norm_type .*window.* attention_(multiplier|chunk_size)
    query_pre_attn_scalar attn_logit_softcapping scale_attn_.* use_bidirectional_attention
    index_topk position_embedding_type relative_attention_.* embedding_multiplier scale_embedding
    .*conv_kernel.* use_conv_bias mamba_(hidden_act|ssm.*) time_step_.* output_gate_type
""")
# The keys of the parts of a model that `init` finds only among a checkpoint's tensors.
_FURTHER_PARTS = _any_of(r"""
    (vision|audio)_config num_nextn_predict_layers num_mtp_modules mtp_num_hidden_layers
    add_cross_attention
""")
# The keys whose false or 0 is the usual case, and which are named only when they are set.
_USUALLY_OFF = _any_of(r"""
    residual_in_fp32 mamba_proj_bias shared_intermediate_size clip_qkv moe_latent_size
""")
# The quantization settings that `init` reads, and those that only say how the weights were found.
_QUANTIZATION_KEYS = _any_of(r"""
    quant_(method|algo) fmt (checkpoint_)?format is_marlin_format version pack_dtype
    activation_scheme weight_block_size bits w_bit (q_)?group_size sym zero_point desc_act
    static_groups lm_head dynamic modules_in_block_to_quantize quantized_layers config_groups
    (sparsity|transform)_config modules_to_not_convert ignore ignored_layers exclude_modules
    kv_cache_(scheme|quant_algo) activation_scale_ub scale_fmt
    producer meta quantization_status global_compression_ratio damp_.* true_sequential dataset
    model_(name_or_path|file_base_name|seqlen) tokenizer batch_size pad_token_id backend
    use_(exllama|cuda_fp16) exllama_config max_input_length cache_block_outputs block_name_to_.*
    module_name_preceding_first_block do_fuse fuse_max_seq_len modules_to_fuse
""")


def setting_notes(
    checkpoint: Checkpoint, family: Family | None, config: Config, projections: Sequence[Projection]
) -> Iterator[str]:
    # The spec of an unknown family already says that it has none of the model's formulas.
    if family:
        yield family.caveat
        yield from _attention_notes(config)
        yield from _routing_notes(family, config, projections)
        yield from _other_keys(checkpoint, family, config)
    served_keys = family.served_keys if family else ()
    yield from _quantization_notes(checkpoint.quantization, served_keys, projections)
    yield from _cache_notes(checkpoint)


def _attention_notes(config: Config) -> Iterator[str]:
    def is_set(key: str) -> bool:
        places = (config.values, config.get("rope_scaling"), config.get("rope_parameters"))
        return any(isinstance(place, dict) and place.get(key) for place in places)

    if is_set("mrope_section"):
        yield (
            "RoPE has three axes (mrope_section), and the rope step takes one position for a "
            "token. That is right for text. With images, give it cos and sin with a row for each "
            "token, and the positions 0 to M - 1."
        )
    for key in ("attn_temperature_tuning", "llama_4_scaling_beta", "llama_4_scaling"):
        if is_set(key):
            where = "in the layers with no RoPE" if key.startswith("attn") else "after RoPE"
            yield (
                f"No op scales q by its position ({key}), as the model does {where}. "
                "Multiply q by that factor before the attention."
            )


def _routing_notes(
    family: Family, config: Config, projections: Sequence[Projection]
) -> Iterator[str]:
    routers = [projection for projection in projections if projection.name == "router"]
    if not routers:
        return
    if family.fp32_router and not routers[0].format.fp32_result:
        yield (
            "This model's router logits are fp32; in 16 bits, some tokens go to other experts. "
            "--fuse gives the router a dtype with d: fp32."
        )
    if family.unfused_routing:
        yield family.unfused_routing
    elif (factor := config.number("routed_scaling_factor", 1)) != 1:
        yield f"routed_scaling_factor multiplies the routing weights: route's scale is {factor}."


def _other_keys(checkpoint: Checkpoint, family: Family, config: Config) -> Iterator[str]:
    family_keys = {*family.config_keys.values(), *family.defaults, *family.served_keys}
    further_parts = []
    for_the_caller = []
    unknown = []
    for key, value in config.values.items():
        short_key = key[:200]
        if value in (None, [], {}) or _SERVED.fullmatch(short_key):
            continue
        if _FURTHER_PARTS.fullmatch(short_key):
            if value and not checkpoint.tensors:
                further_parts.append(key)
        elif key in family_keys or _NO_FORMULA.fullmatch(short_key):
            continue
        elif key in family.keys_for_the_caller or _FOR_THE_CALLER.fullmatch(short_key):
            for_the_caller.append(key)
        elif value or not _USUALLY_OFF.fullmatch(short_key):
            unknown.append(key)
    if further_parts:
        keys = full_listing(further_parts)
        yield f"These parts of the model get ops only from the checkpoint's tensors: {keys}."
    if for_the_caller:
        keys = full_listing(for_the_caller)
        yield f"These settings are for your own kernels, tables and run-time values: {keys}."
    if unknown:
        yield f"init does not know these settings, so no op follows them: {full_listing(unknown)}."


def _quantization_notes(
    settings: Config, served_keys: Sequence[str], projections: Sequence[Projection]
) -> Iterator[str]:
    # fbgemm has the bound even where its settings leave it out.
    if settings.get("activation_scale_ub") or settings.string("quant_method", "") == "fbgemm_fp8":
        yield (
            "The quantizer has no activation_scale_ub: a row's scale follows its largest value, "
            "where fbgemm clips the values above that bound."
        )
    has_mxfp8 = any(projection.format.microscaled_a == "mxfp8" for projection in projections)
    if settings.get("scale_fmt") and has_mxfp8:
        yield "Only the quantizer for MXFP8 rounds its scales to powers of two, as scale_fmt asks."
    elif settings.get("scale_fmt"):
        yield "The quantizer ignores scale_fmt: it does not round its scales to powers of two."
    groups = settings.section("config_groups")
    if any(groups.section(name).get("output_activations") for name in groups.values):
        yield "No op quantizes its result as the checkpoint's output_activations say."
    unknown = [
        key
        for key, value in settings.values.items()
        if value and key not in served_keys and not _QUANTIZATION_KEYS.fullmatch(key[:200])
    ]
    if unknown:
        yield f"init does not know these quantization settings: {full_listing(unknown)}."


def _cache_notes(checkpoint: Checkpoint) -> Iterator[str]:
    settings = checkpoint.quantization
    scheme = settings.get("kv_cache_quant_algo", settings.get("kv_cache_scheme"))
    details = scheme if isinstance(scheme, dict) else {}
    scale_counts = [
        math.prod(tensor.shape)
        for name, tensor in checkpoint.tensors.items()
        if name.endswith((".k_scale", ".v_scale", ".kv_scale"))
    ]
    if (scheme or scale_counts) and not has_fp8_cache(settings):
        yield (
            "No op quantizes the KV cache as the checkpoint does. init does that only for a "
            "kv_cache_scheme or a kv_cache_quant_algo of FP8."
        )
    has_many_scales = details.get("strategy") not in (None, "tensor") or details.get("dynamic")
    if has_many_scales or max(scale_counts, default=1) > 1:
        yield (
            "The checkpoint's KV cache has a scale for each head or token (kv_cache_scheme), and "
            "the kv_cache step takes one k_scale and one v_scale. Give the largest of each to "
            "both the op and your attention, or take the step's dtype away."
        )
