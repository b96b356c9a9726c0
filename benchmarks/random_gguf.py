"""Writes GGUF files with real models' shapes and random weights, for timing llama.cpp.

    python benchmarks/random_gguf.py FOLDER [--models NAME ...]

Each tensor has the type that llama-quantize would give it. The files have no tokenizer, so only
tools that make up their tokens can run them, such as llama-bench.
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

# Each layer adds values of about 1 to a token's state, and attention adds much the same values for
# every token. The embedding has to outweigh them, or all tokens would choose the same few experts.
EMBEDDING_DEVIATION = 8.0
BIAS_DEVIATION = 0.02

# This is a prime, and larger than any vocabulary here, so no row of a matrix repeats another.
POOL_BLOCKS = 262_139


@dataclass(frozen=True)
class Model:
    architecture: str  # as llama.cpp names it
    file_type: str  # as llama-quantize names it
    layers: int
    hidden: int
    inner: int  # the width of the MLP, or of one expert
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    rope_base: float
    norm_epsilon: float
    experts: int = 0
    experts_per_token: int = 0


LLAMA_3_8B = Model(
    architecture="llama",
    file_type="Q4_K_M",
    layers=32,
    hidden=4096,
    inner=14336,
    heads=32,
    kv_heads=8,
    head_size=128,
    vocabulary=128256,
    context=8192,
    rope_base=500_000.0,
    norm_epsilon=1e-5,
)
QWEN3_30B_A3B = Model(
    architecture="qwen3moe",
    file_type="Q4_K_M",
    layers=48,
    hidden=2048,
    inner=768,
    heads=32,
    kv_heads=4,
    head_size=128,
    vocabulary=151936,
    context=40960,
    rope_base=1_000_000.0,
    norm_epsilon=1e-6,
    experts=128,
    experts_per_token=8,
)
GPT_OSS_20B = Model(
    architecture="gpt-oss",
    file_type="MXFP4_MOE",
    layers=24,
    hidden=2880,
    inner=2880,
    heads=64,
    kv_heads=8,
    head_size=64,
    vocabulary=201088,
    context=131072,
    rope_base=150_000.0,
    norm_epsilon=1e-5,
    experts=32,
    experts_per_token=4,
)
MODELS = {
    "llama-q4_k_m": LLAMA_3_8B,
    "qwen3-q4_k_m": replace(QWEN3_30B_A3B, layers=12),
    "llama-q8_0": replace(LLAMA_3_8B, layers=8, file_type="Q8_0"),
    "llama-q5_k_m": replace(LLAMA_3_8B, layers=8, file_type="Q5_K_M"),
    "gpt-oss-mxfp4": replace(GPT_OSS_20B, layers=8),
}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # in NumPy's order: the experts if there are any, then N, then K
    type: Type
    deviation: float  # the standard deviation of its values
    mean: float = 0.0


def shrink(model):
    """Returns a version of the model that is small enough to run quickly on a CPU."""
    return replace(model, layers=2, hidden=256, inner=256, heads=4, kv_heads=1, vocabulary=1024)


def gets_more_bits(layer, layers):
    """Says whether Q4_K_M and Q5_K_M store this layer's V and down matrices in Q6_K.

    They do so in the first and last eighths of the layers, and in every third layer between.
    """
    return layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2


def matrix_type(model, role, layer):
    """Returns the type that llama-quantize gives a matrix.

    It has further rules for models that are not here: those with 8 experts, 80 layers or a tied
    embedding, and those whose K is not a multiple of the block's size.
    """
    if role == "ffn_gate_inp":  # The router is never quantized.
        return Type.F32
    if model.file_type == "MXFP4_MOE":
        return Type.MXFP4 if role.endswith("_exps") else Type.Q8_0
    if model.file_type not in ("Q4_K_M", "Q5_K_M"):
        return Type[model.file_type]
    if role == "output":
        return Type.Q6_K
    if role in ("attn_v", "ffn_down", "ffn_down_exps") and gets_more_bits(layer, model.layers):
        return Type.Q6_K
    return Type[model.file_type.removesuffix("_M")]


def layer_matrix_shapes(model):
    shapes = {
        "attn_q": (model.heads * model.head_size, model.hidden),
        "attn_k": (model.kv_heads * model.head_size, model.hidden),
        "attn_v": (model.kv_heads * model.head_size, model.hidden),
        "attn_output": (model.hidden, model.heads * model.head_size),
    }
    if model.experts:
        shapes["ffn_gate_inp"] = (model.experts, model.hidden)
        shapes["ffn_gate_exps"] = (model.experts, model.inner, model.hidden)
        shapes["ffn_up_exps"] = (model.experts, model.inner, model.hidden)
        shapes["ffn_down_exps"] = (model.experts, model.hidden, model.inner)
    else:
        shapes["ffn_gate"] = (model.inner, model.hidden)
        shapes["ffn_up"] = (model.inner, model.hidden)
        shapes["ffn_down"] = (model.hidden, model.inner)
    return shapes


def norm(name, size):
    return Tensor(f"{name}.weight", (size,), Type.F32, deviation=0.0, mean=1.0)


def layer_tensors(model, layer):
    prefix = f"blk.{layer}"
    is_gpt_oss = model.architecture == "gpt-oss"
    yield norm(f"{prefix}.attn_norm", model.hidden)
    if is_gpt_oss:
        yield norm(f"{prefix}.post_attention_norm", model.hidden)
        yield Tensor(f"{prefix}.attn_sinks.weight", (model.heads,), Type.F32, deviation=1.0)
    else:
        yield norm(f"{prefix}.ffn_norm", model.hidden)
    if model.architecture == "qwen3moe":
        yield norm(f"{prefix}.attn_q_norm", model.head_size)
        yield norm(f"{prefix}.attn_k_norm", model.head_size)
    for role, shape in layer_matrix_shapes(model).items():
        # With this deviation, a product's results are as large as its inputs.
        deviation = 1 / math.sqrt(shape[-1])
        yield Tensor(f"{prefix}.{role}.weight", shape, matrix_type(model, role, layer), deviation)
        if is_gpt_oss:
            yield Tensor(f"{prefix}.{role}.bias", shape[:-1], Type.F32, BIAS_DEVIATION)


def model_tensors(model):
    shape = (model.vocabulary, model.hidden)
    embedding_type = matrix_type(model, "token_embd", layer=None)
    output_type = matrix_type(model, "output", layer=None)
    yield Tensor("token_embd.weight", shape, embedding_type, EMBEDDING_DEVIATION)
    for layer in range(model.layers):
        yield from layer_tensors(model, layer)
    yield norm("output_norm", model.hidden)
    yield Tensor("output.weight", shape, output_type, 1 / math.sqrt(model.hidden))


def fp16_bytes(value):
    return np.array([value], np.float16).view(np.uint8)


def set_block_scales(blocks, block_type, scale):
    """Gives blocks of random bytes this scale, and makes their values' mean zero."""
    if block_type in (Type.Q4_K, Type.Q5_K):
        # A value is `d * sub_scale * code - dmin * sub_min`. That is centred on zero if each
        # sub_min equals its sub_scale, and dmin is d times the middle of the codes' range.
        middle_code = 7.5 if block_type == Type.Q4_K else 15.5
        blocks[:, 0:2] = fp16_bytes(scale)
        blocks[:, 2:4] = fp16_bytes(float(np.float16(scale)) * middle_code)
        # Bytes 4 to 7 have bits of the sub_scales, and bytes 8 to 11 the same bits of the sub_mins.
        # The next four bytes have the other bits of both, a nibble for each.
        blocks[:, 8:12] = blocks[:, 4:8]
        nibbles = blocks[:, 12:16] & 0x0F
        blocks[:, 12:16] = nibbles | (nibbles << 4)
    elif block_type == Type.Q6_K:
        blocks[:, -2:] = fp16_bytes(scale)  # Its sub-scales are signed, which centres the values.
    elif block_type == Type.Q8_0:
        blocks[blocks == 0x80] = 0  # The code -128 has no opposite.
        blocks[:, 0:2] = fp16_bytes(scale)
    elif block_type == Type.MXFP4:
        blocks[:, 0] = 127 + round(math.log2(scale))  # The scale is a biased power of two.
    else:
        raise ValueError(f"cannot make random blocks of {block_type.name}")


def random_blocks(tensor, generator):
    """Returns POOL_BLOCKS rows of bytes. Each is a valid block for the tensor."""
    if tensor.type in (Type.F32, Type.F16, Type.BF16):
        values = generator.normal(tensor.mean, tensor.deviation, POOL_BLOCKS).astype(np.float32)
        return gguf.quantize(values, tensor.type).view(np.uint8).reshape(POOL_BLOCKS, -1)
    _, block_bytes = gguf.GGML_QUANT_SIZES[tensor.type]
    blocks = generator.integers(0, 256, (POOL_BLOCKS, block_bytes), np.uint8)
    sample = blocks[:1024].copy()
    set_block_scales(sample, tensor.type, 1.0)
    unscaled_deviation = float(gguf.dequantize(sample, tensor.type).std())
    set_block_scales(blocks, tensor.type, tensor.deviation / unscaled_deviation)
    return blocks


class BlockPool:
    """A ring of random blocks. Copying from it is far quicker than quantizing random numbers."""

    def __init__(self, tensor, generator):
        self.blocks = random_blocks(tensor, generator)
        # No two matrices start at the same block, so no two are equal.
        self.starts = iter(generator.permutation(POOL_BLOCKS))

    def write_matrix(self, file, block_count):
        start = next(self.starts)
        while block_count:
            blocks = self.blocks[start : start + block_count]
            file.write(blocks)
            block_count -= len(blocks)
            start = 0


def add_hyperparameters(writer, model):
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{model.file_type}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(model.vocabulary)
    writer.add_block_count(model.layers)
    writer.add_context_length(model.context)
    writer.add_embedding_length(model.hidden)
    writer.add_feed_forward_length(model.inner)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_key_length(model.head_size)
    writer.add_value_length(model.head_size)
    writer.add_rope_freq_base(model.rope_base)
    writer.add_layer_norm_rms_eps(model.norm_epsilon)
    if model.experts:
        writer.add_expert_count(model.experts)
        writer.add_expert_used_count(model.experts_per_token)
        writer.add_expert_feed_forward_length(model.inner)
    if model.architecture == "gpt-oss":
        writer.add_sliding_window(128)
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(32.0)
        writer.add_rope_scaling_orig_ctx_len(4096)


def write_header(path, model, tensors):
    writer = gguf.GGUFWriter(path, model.architecture)
    add_hyperparameters(writer, model)
    for tensor in tensors:
        byte_shape = gguf.quant_shape_to_byte_shape(tensor.shape, tensor.type)
        writer.add_tensor_info(
            name=tensor.name,
            tensor_shape=byte_shape,
            tensor_dtype=np.uint8,
            tensor_nbytes=math.prod(byte_shape),
            raw_dtype=tensor.type,
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()


def pad(file):
    file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))


def write_model(path, model):
    """Writes one file. It gets its name only once it is whole."""
    tensors = list(model_tensors(model))
    unfinished = path.with_suffix(".unfinished")
    write_header(unfinished, model, tensors)
    generator = np.random.default_rng(0)
    pools = {}
    with unfinished.open("ab") as file:
        pad(file)
        for tensor in tensors:
            distribution = (tensor.type, tensor.mean, tensor.deviation)
            if distribution not in pools:
                pools[distribution] = BlockPool(tensor, generator)
            block_size, _ = gguf.GGML_QUANT_SIZES[tensor.type]
            matrices = tensor.shape[0] if len(tensor.shape) == 3 else 1
            blocks_per_matrix = math.prod(tensor.shape[-2:]) // block_size
            for _ in range(matrices):
                pools[distribution].write_matrix(file, blocks_per_matrix)
            pad(file)
    unfinished.replace(path)


def write_missing_models(folder, names, tiny=False):
    """Writes those of the named models that the folder lacks. Returns the paths of all, by name."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / (f"{name}-tiny.gguf" if tiny else f"{name}.gguf") for name in names}
    with ProcessPoolExecutor(len(paths)) as executor:
        writes = [
            executor.submit(write_model, path, shrink(MODELS[name]) if tiny else MODELS[name])
            for name, path in paths.items()
            if not path.exists()
        ]
        for write in writes:
            write.result()
    return paths


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    for path in write_missing_models(arguments.folder, arguments.models).values():
        print(f"{path}: {path.stat().st_size / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
