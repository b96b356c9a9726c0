"""Writes tiny models with random weights, in architectures whose graphs differ from Llama's."""

from dataclasses import dataclass

import numpy as np

from .model_files import write_model

LAYERS = 2
VOCABULARY = 512
HEADS = 4
KV_HEADS = 2
HEAD_SIZE = 64
MLP_WIDTH = 512
EXPERTS = 8
EXPERTS_USED = 2
EXPERT_WIDTH = 256


@dataclass(frozen=True)
class Architecture:
    file_type: str = "Q4_K_M"
    width: int = HEADS * HEAD_SIZE
    mlp: bool = False
    experts: bool = False
    shared_expert: bool = False
    tied_embedding: bool = False
    sliding_window: int = 0
    attention_sinks: bool = False
    norms: tuple = ("attn_norm", "ffn_norm")
    head_norms: tuple = ()
    biased: tuple = ()
    # The RMS of the results of the gate and up matrices.
    gate_rms: float = 1.0


QKV = ("attn_q", "attn_k", "attn_v")
QK_NORMS = ("attn_q_norm", "attn_k_norm")
EXPERT_STACKS = ("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps")

ARCHITECTURES = {
    "qwen2": Architecture(mlp=True, biased=QKV),
    # Its gate is GeGLU, and a norm comes between each product and its residual.
    "gemma3": Architecture(
        mlp=True,
        tied_embedding=True,
        sliding_window=32,
        norms=("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"),
        head_norms=QK_NORMS,
    ),
    "qwen3moe": Architecture(experts=True, head_norms=QK_NORMS),
    "qwen2moe": Architecture(experts=True, shared_expert=True, biased=QKV),
    # As in the real model, the width is an odd multiple of 64. Its gate clamps values at 7, so some
    # have to be larger than that.
    "gpt-oss": Architecture(
        file_type="MXFP4_MOE",
        width=320,
        experts=True,
        sliding_window=32,
        attention_sinks=True,
        norms=("attn_norm", "post_attention_norm"),
        biased=(*QKV, "attn_output", "ffn_gate_inp", *EXPERT_STACKS),
        gate_rms=5.0,
    ),
}


def settings_of(architecture):
    settings = {
        "block_count": LAYERS,
        "vocab_size": VOCABULARY,
        "context_length": 512,
        "embedding_length": architecture.width,
        "feed_forward_length": MLP_WIDTH,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KV_HEADS,
        "attention.key_length": HEAD_SIZE,
        "attention.value_length": HEAD_SIZE,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    if architecture.sliding_window:
        settings["attention.sliding_window"] = architecture.sliding_window
    if architecture.experts:
        settings["expert_count"] = EXPERTS
        settings["expert_used_count"] = EXPERTS_USED
        settings["expert_feed_forward_length"] = EXPERT_WIDTH
    return settings


def matrix_shapes(architecture):
    """The shape of each matrix of a layer, with K last."""
    width = architecture.width
    shapes = {
        "attn_q": (HEADS * HEAD_SIZE, width),
        "attn_k": (KV_HEADS * HEAD_SIZE, width),
        "attn_v": (KV_HEADS * HEAD_SIZE, width),
        "attn_output": (width, HEADS * HEAD_SIZE),
    }
    if architecture.mlp:
        shapes["ffn_gate"] = (MLP_WIDTH, width)
        shapes["ffn_up"] = (MLP_WIDTH, width)
        shapes["ffn_down"] = (width, MLP_WIDTH)
    if architecture.experts:
        shapes["ffn_gate_inp"] = (EXPERTS, width)
        shapes["ffn_gate_exps"] = (EXPERTS, EXPERT_WIDTH, width)
        shapes["ffn_up_exps"] = (EXPERTS, EXPERT_WIDTH, width)
        shapes["ffn_down_exps"] = (EXPERTS, width, EXPERT_WIDTH)
    if architecture.shared_expert:
        shapes["ffn_gate_inp_shexp"] = (width,)
        shapes["ffn_gate_shexp"] = (MLP_WIDTH, width)
        shapes["ffn_up_shexp"] = (MLP_WIDTH, width)
        shapes["ffn_down_shexp"] = (width, MLP_WIDTH)
    return shapes


def random_matrix(random, shape):
    """A matrix whose results have the RMS of its inputs."""
    return random.normal(scale=shape[-1] ** -0.5, size=shape)


def random_norm(random, size):
    return random.uniform(0.5, 1.5, size)


def layer_tensors(random, architecture):
    # The down matrix undoes the size of its input, so that the MLP does not drown the attention.
    gains = {
        "ffn_gate_exps": architecture.gate_rms,
        "ffn_up_exps": architecture.gate_rms,
        "ffn_down_exps": architecture.gate_rms**-2,
    }
    tensors = {}
    for name, shape in matrix_shapes(architecture).items():
        tensors[f"{name}.weight"] = gains.get(name, 1) * random_matrix(random, shape)
        if name in architecture.biased:
            tensors[f"{name}.bias"] = random.normal(scale=0.5, size=shape[:-1])
    for name in architecture.norms:
        tensors[f"{name}.weight"] = random_norm(random, architecture.width)
    for name in architecture.head_norms:
        tensors[f"{name}.weight"] = random_norm(random, HEAD_SIZE)
    if architecture.attention_sinks:
        tensors["attn_sinks.weight"] = random.normal(size=HEADS)
    return tensors


def write_fp32(path, name, seed):
    architecture = ARCHITECTURES[name]
    random = np.random.default_rng(seed)
    embedding_shape = (VOCABULARY, architecture.width)
    tensors = {"output_norm.weight": random_norm(random, architecture.width)}
    if architecture.tied_embedding:
        # Gemma multiplies an embedding by the square root of the width.
        tensors["token_embd.weight"] = random_matrix(random, embedding_shape)
    else:
        tensors["token_embd.weight"] = random.normal(size=embedding_shape)
        tensors["output.weight"] = random_matrix(random, embedding_shape)
    for layer in range(LAYERS):
        for tensor_name, values in layer_tensors(random, architecture).items():
            tensors[f"blk.{layer}.{tensor_name}"] = values
    return write_model(path, name, settings_of(architecture), tensors)
