"""Writes GGUF files of a small Llama whose tensors have chosen types, with the gguf library."""

import gguf
import numpy as np
from model_folders import MATRICES, finish_gguf


def write_mixed_gguf(path, types, architecture="llama", vocabulary=320):
    """`types` maps a tensor's name, such as `blk.1.attn_v`, or its name in every layer, such as
    `attn_v`, to its type. Its key `*` is for all other tensors. The model has a head of its own
    only if `types` names `output`."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(2)
    writer.add_embedding_length(256)
    writer.add_feed_forward_length(512)
    writer.add_head_count(4)
    writer.add_vocab_size(vocabulary)
    shapes = {"token_embd": (vocabulary, 256)}
    shapes |= {f"blk.{layer}.{name}": shape for layer in (0, 1) for _, name, shape in MATRICES}
    if "output" in types:
        shapes["output"] = (vocabulary, 256)
    for name, (n, k) in shapes.items():
        type_name = types.get(name) or types.get(name.rpartition(".")[2]) or types["*"]
        kind = gguf.GGMLQuantizationType[type_name]
        block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = np.zeros((n, k // block_size * block_bytes), np.uint8)
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=kind)
    finish_gguf(writer)
    return path
