"""Builds examples/generate as its README says, and cuts a real model down for it."""

import json
import shutil
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from support import ROOT

from examples import MODEL, build_example, save_tensors

LAYERS = 6
VOCABULARY = 4096
EXAMPLE = ROOT / "examples" / "generate"

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]  # the column that each nibble of a word holds, from the lowest


def awq_words(codes):
    """Packs 4-bit codes of shape [N, X] into AWQ's 32-bit words of shape [X, N / 8]."""
    nibbles = codes.T.astype(np.uint32).reshape(codes.shape[1], -1, 8)[:, :, AWQ_ORDER]
    shifts = np.arange(0, 32, 4, dtype=np.uint32)
    return np.ascontiguousarray((nibbles << shifts).sum(2, dtype=np.uint32)).view(np.int32)


def awq_tensors(weight):
    """AWQ's tensors for a matrix of [N, K] in groups of 128, and the weights that they stand for.

    The scales have 8 significant bits, so that packing them as bf16 changes nothing.
    """
    groups = weight.reshape(len(weight), -1, 128)
    low, high = groups.min(2, keepdims=True), groups.max(2, keepdims=True)
    scales = ((high - low) / 15).astype(ml_dtypes.bfloat16).astype(np.float32)
    zeros = np.rint(-low / scales).clip(0, 15)
    codes = (np.rint(groups / scales) + zeros).clip(0, 15)
    tensors = {
        "qweight": awq_words(codes.reshape(weight.shape)),
        "qzeros": awq_words(zeros[:, :, 0]),
        "scales": np.ascontiguousarray(scales[:, :, 0].T, np.float16),
    }
    return tensors, ((codes - zeros) * scales).reshape(weight.shape)


def _shapes_of_layer(config):
    """The shape of each module's weight in one layer, by the module's name."""
    width = config["hidden_size"]
    dim = config["head_dim"]
    shapes = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (config["num_attention_heads"] * dim, width),
        "self_attn.k_proj": (config["num_key_value_heads"] * dim, width),
        "self_attn.v_proj": (config["num_key_value_heads"] * dim, width),
        "self_attn.o_proj": (width, config["num_attention_heads"] * dim),
    }
    if config["model_type"] != "llama":
        shapes |= {"self_attn.q_norm": (dim,), "self_attn.k_norm": (dim,)}
    if "num_experts" in config:
        shapes["mlp.gate"] = (config["num_experts"], width)
        mlps = [f"mlp.experts.{expert}" for expert in range(config["num_experts"])]
        inner = config["moe_intermediate_size"]
    else:
        mlps = ["mlp"]
        inner = config["intermediate_size"]
    for mlp in mlps:
        shapes |= {f"{mlp}.gate_proj": (inner, width), f"{mlp}.up_proj": (inner, width)}
        shapes[f"{mlp}.down_proj"] = (width, inner)
    return shapes


def _stored_as(method, weight):
    """A matrix's tensors, by the last part of their names."""
    if method == "awq":
        return awq_tensors(weight)[0]
    if method == "fp8":
        scales = np.ones((len(weight), 1), np.float32)
        return {"weight": weight.astype(ml_dtypes.float8_e4m3fn), "weight_scale": scales}
    return {"weight": weight.astype(ml_dtypes.bfloat16)}


def save_random_model(folder, config, method="bf16"):
    """Writes a checkpoint without PyTorch. `method` is bf16, fp8 or awq."""
    from safetensors.numpy import save_file

    table = (config["vocab_size"], config["hidden_size"])
    shapes = {"model.embed_tokens": table, "lm_head": table, "model.norm": table[1:]}
    for layer in range(config["num_hidden_layers"]):
        for module, shape in _shapes_of_layer(config).items():
            shapes[f"model.layers.{layer}.{module}"] = shape
    random = np.random.default_rng(0)
    tensors = {}
    for module, shape in shapes.items():
        weight = random.standard_normal(shape, np.float32)
        stored = _stored_as(method if module.endswith("_proj") else "bf16", weight)
        tensors |= {f"{module}.{name}": tensor for name, tensor in stored.items()}
    if method == "awq":
        config = config | {"quantization_config": {"quant_method": "awq", "bits": 4}}
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def save_small_model(folder):
    """Writes a checkpoint with only the model's first layers and the first of its tokens."""
    from huggingface_hub import hf_hub_download

    folder.mkdir()
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    config |= {"num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
    (folder / "config.json").write_text(json.dumps(config))
    layers = (f"model.layers.{index}." for index in range(LAYERS))
    save_tensors(folder / "model.safetensors", (*layers, "model.embed", "model.norm"), VOCABULARY)


def write_spec_without_hopper(folder):
    """Writes the example's spec without what is for sm_90, so that an H100 runs its PTX."""
    lines = (EXAMPLE / "model.yaml").read_text().splitlines(keepends=True)
    text = "".join(line for line in lines if "backend: cute" not in line)
    assert "[sm_80, sm_90]" in text
    (folder / "model.yaml").write_text(text.replace("[sm_80, sm_90]", "[sm_80]"))
    shutil.copy(EXAMPLE / "kernels.py", folder)
    return folder / "model.yaml"


def prepare(folder):
    """Fills a folder for the GPU tests with a small model, and the program in two builds."""
    import aotgemm

    shutil.rmtree(folder, ignore_errors=True)
    library = aotgemm.build(EXAMPLE / "model.yaml", folder)
    save_small_model(folder / "smollm2")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shutil.copy(build_example("generate", library, "", scratch / "generate"), folder)
        # The first build has left these GEMM kernels in the cache.
        library = aotgemm.build(write_spec_without_hopper(scratch), scratch / "library")
        program = build_example("generate", library, "", scratch / "from_ptx")
        shutil.copy(program, folder / "generate_from_ptx")
