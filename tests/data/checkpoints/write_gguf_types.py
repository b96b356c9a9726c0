"""Writes gguf_types.npz, which has two samples of each GGUF type. The tests only read that file.

In `real_TYPE`, llama.cpp's `llama-quantize` made the blocks. Its path is the argument, and this was
run with b9222. The weights are rows of a `down_proj` of HuggingFaceTB/SmolLM2-135M-Instruct, which
Hugging Face publishes under Apache-2.0. In `random_TYPE`, the blocks are random bytes.

The weights that gguf 0.19.0 reads from the blocks are stored as `levels * steps + middles`, which
takes less room, and lets a test work out how they are rounded. Each 16 weights share a step, which
is their scale, and a middle, which is the weight of the middle code.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import gguf
import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download

REAL_ROWS = 24
RANDOM_SHAPE = (16, 512)


class Layout(NamedTuple):
    codes: slice  # the bytes of a block that have its codes
    lowest: int  # the level of a weight if those bytes are all 0
    highest: int  # its level if they are all 0xFF
    factors: tuple[int, ...]  # where the fp16 factors are; a second one is for the offsets


LAYOUTS = {
    "Q4_0": Layout(slice(2, None), -8, 7, (0,)),
    "Q4_1": Layout(slice(4, None), -8, 7, (0, 2)),
    "Q5_0": Layout(slice(2, None), -16, 15, (0,)),
    "Q5_1": Layout(slice(4, None), -16, 15, (0, 2)),
    "Q8_0": Layout(slice(2, None), 0, -1, (0,)),
    "Q3_K": Layout(slice(0, 96), -4, 3, (108,)),
    "Q4_K": Layout(slice(16, None), -8, 7, (0, 2)),
    "Q5_K": Layout(slice(16, None), -16, 15, (0, 2)),
    "Q6_K": Layout(slice(0, 192), -32, 31, (208,)),
    "IQ4_NL": Layout(slice(2, None), -127, 113, (0,)),
    "IQ4_XS": Layout(slice(8, None), -127, 113, (0,)),
    "MXFP4": Layout(slice(1, None), 0, -12, ()),  # gguf doubles the values, and halves the scale
}


def real_weights():
    data = Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"))
    data = data.read_bytes()
    header_end = 8 + int.from_bytes(data[:8], "little")
    entry = json.loads(data[8:header_end])["model.layers.5.mlp.down_proj.weight"]
    start, end = entry["data_offsets"]
    weights = np.frombuffer(data[header_end + start : header_end + end], ml_dtypes.bfloat16)
    return weights.reshape(entry["shape"])[:REAL_ROWS].astype(np.float32)


def quantized_by_llama_cpp(program, weights, folder):
    """Quantizes a model that has these weights in each layer, with one type for each layer."""
    writer = gguf.GGUFWriter(folder / "in.gguf", "llama")
    writer.add_block_count(len(LAYOUTS))
    writer.add_context_length(128)
    writer.add_embedding_length(REAL_ROWS)
    writer.add_feed_forward_length(weights.shape[1])
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    options = []
    for layer, name in enumerate(LAYOUTS):
        writer.add_tensor(f"blk.{layer}.ffn_down.weight", weights)
        options += ["--tensor-type", rf"blk\.{layer}\.ffn_down={name}"]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    subprocess.run([program, *options, folder / "in.gguf", folder / "out.gguf", "Q8_0"], check=True)
    tensors = gguf.GGUFReader(folder / "out.gguf").tensors
    return {tensor.tensor_type.name: np.array(tensor.data) for tensor in tensors}


def random_blocks(name, random):
    """Only the factors' exponents are not random, so that every weight is finite in fp16. Some
    factors are 0, and some are subnormal."""
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    count = np.prod(RANDOM_SHAPE) // block_weights
    blocks = random.integers(0, 256, (count, block_bytes), np.uint8)
    for place in LAYOUTS[name].factors:
        exponents = random.integers(0, 15, count, np.uint8)
        blocks[:, place + 1] = blocks[:, place + 1] & 0x83 | exponents << 2
        blocks[random.integers(count, size=2), place : place + 2] = 0
    if name == "MXFP4":
        blocks[:, 0] = random.integers(110, 135, count)
    return blocks.reshape(RANDOM_SHAPE[0], -1)


def sample_of(name, codes):
    """The gguf package gives the steps and middles when it reads blocks whose codes are alike."""
    kind = gguf.GGMLQuantizationType[name]
    layout = LAYOUTS[name]

    def read(code_byte, with_offsets):
        blocks = codes.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1]).copy()
        blocks[:, layout.codes] = code_byte
        if len(layout.factors) == 2 and not with_offsets:
            blocks[:, 2:4] = 0
        return gguf.dequantize(blocks, kind).reshape(len(codes), -1).astype(np.float64)

    steps = (read(0xFF, False) - read(0, False)) / (layout.highest - layout.lowest)
    steps = steps.astype(np.float32).astype(np.float64)
    middles = np.zeros_like(steps)
    if len(layout.factors) == 2:
        middles = read(0, True) - layout.lowest * steps
    weights = gguf.dequantize(codes, kind)
    levels = np.rint((weights - middles) / np.where(steps == 0, 1, steps))
    np.testing.assert_array_equal((levels * steps + middles).astype(np.float32), weights)
    return {
        "codes": codes,
        "levels": levels.astype(np.int8),
        "steps": steps[:, ::16].astype(np.float32),
        "middles": middles[:, ::16],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        real = quantized_by_llama_cpp(sys.argv[1], real_weights(), Path(folder))
    random = np.random.default_rng(0)
    arrays = {}
    for name in LAYOUTS:
        for source, codes in (("real", real[name]), ("random", random_blocks(name, random))):
            for key, array in sample_of(name, codes).items():
                arrays[f"{source}_{name}/{key}"] = array
    np.savez_compressed(Path(__file__).with_name("gguf_types.npz"), **arrays)
