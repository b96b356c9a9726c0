"""Downloads SmolLM2-135M-Instruct, and cuts it down to a file that is easy to copy.

The file has the first six layers. Its vocabulary has the tokens of one text, and enough of the
first tokens to make 512. The embedding is tied, so it is the head too.
"""

import json
import re
from pathlib import Path

import ml_dtypes  # noqa: F401 (It gives NumPy the checkpoint's bfloat16.)
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from .model_files import write_model

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = 6
VOCABULARY = 512

# Each word and each punctuation mark of this text is one token.
TEXT = (
    "The river begins high in the mountains, where snow melts in the spring and runs down between"
    " the rocks. At first it is so narrow that a child can step across it. Further down, other"
    " streams join it, and by the time it reaches the plain it is wide enough for boats. People"
    " have lived on its banks for thousands of years. They grow wheat and rice in the rich soil,"
    " and they carry their goods to the cities on the coast. When the rain fails, the water falls"
    " and the farmers worry about their crops. In wet years the river floods, and whole villages"
    " must move to higher ground until the summer comes."
)

# GGUF's name for each tensor of a layer, and the checkpoint's.
LAYER_TENSORS = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def download_json(name):
    return json.loads(Path(hf_hub_download(REPOSITORY, name)).read_text())


def original_tokens():
    ids = download_json("tokenizer.json")["model"]["vocab"]
    # The tokenizer's file writes a space as this letter.
    return [ids[word.replace(" ", "Ġ")] for word in re.findall(r" ?\w+|[.,]", TEXT)]


def interleave_rotary_pairs(matrix, head_size):
    """The checkpoint rotates a head's first half with its second, and llama.cpp neighbours."""
    halves = matrix.reshape(-1, 2, head_size // 2, matrix.shape[1])
    return halves.swapaxes(1, 2).reshape(matrix.shape)


def write_fp32(path):
    """Writes the model, and returns the text's tokens in the model's smaller vocabulary."""
    config = download_json("config.json")
    head_size = config["hidden_size"] // config["num_attention_heads"]
    tokens = original_tokens()
    others = [token for token in range(VOCABULARY) if token not in tokens]
    kept = [*sorted(set(tokens)), *others][:VOCABULARY]

    with safe_open(hf_hub_download(REPOSITORY, "model.safetensors"), "numpy") as checkpoint:
        tensors = {
            "token_embd.weight": checkpoint.get_tensor("model.embed_tokens.weight")[kept],
            "output_norm.weight": checkpoint.get_tensor("model.norm.weight"),
        }
        for layer in range(LAYERS):
            for name, original_name in LAYER_TENSORS.items():
                values = checkpoint.get_tensor(f"model.layers.{layer}.{original_name}.weight")
                if name in ("attn_q", "attn_k"):
                    values = interleave_rotary_pairs(values, head_size)
                tensors[f"blk.{layer}.{name}.weight"] = values

    settings = {
        "block_count": LAYERS,
        "vocab_size": VOCABULARY,
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": float(config["rope_theta"]),
    }
    write_model(path, "llama", settings, tensors)
    return [kept.index(token) for token in tokens]
