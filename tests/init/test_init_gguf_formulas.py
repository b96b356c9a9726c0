"""A GGUF file and a config of one model give the same formulas.

The files have the metadata and the tensors that llama.cpp's converter writes. The tensors' names
come from the gguf library's own table.
"""

import json

import gguf
import numpy as np
import pytest
from model_configs import model
from ruamel.yaml import YAML
from test_init import shapes, spec_of

from aotgemm.errors import AotgemmWarning
from aotgemm.init.source import gguf_settings

HIDDEN = 256
INNER = 512
EXPERT_INNER = 128
VOCABULARY = 320


def small(model_type, **more):
    return model(model_type, HIDDEN, INNER, 4, 2, VOCABULARY, num_hidden_layers=2) | more


QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": EXPERT_INNER}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}

# For each model, its GGUF architecture and its config.
MODELS = {
    "llama": ("llama", small("llama")),
    "mistral": ("llama", small("mistral", head_dim=32)),
    "mixtral": ("llama", small("mixtral", **LOCAL_EXPERTS)),
    "granite": ("granite", small("granite", residual_multiplier=0.22, logits_scaling=16.0)),
    "phi3": ("phi3", small("phi3", partial_rotary_factor=0.75)),
    "qwen2": ("qwen2", small("qwen2")),
    "qwen2_moe": (
        "qwen2moe",
        small("qwen2_moe", norm_topk_prob=False, shared_expert_intermediate_size=384)
        | QWEN_EXPERTS,
    ),
    "qwen3": ("qwen3", small("qwen3", head_dim=128)),
    "qwen3_moe": ("qwen3moe", small("qwen3_moe", head_dim=128, norm_topk_prob=True) | QWEN_EXPERTS),
    "gemma": ("gemma", small("gemma", head_dim=128)),
    "gemma2": ("gemma2", small("gemma2", head_dim=128, final_logit_softcapping=30.0)),
    "gemma3": ("gemma3", small("gemma3_text", head_dim=128, final_logit_softcapping=None)),
    # Its experts are square, so their shape does not show which way round they lie.
    "gpt_oss": ("gpt-oss", small("gpt_oss", head_dim=64, intermediate_size=HIDDEN) | LOCAL_EXPERTS),
}


def layer_matrices(arch, config, joined_qkv):
    """The shapes under transformers' names, after the converter has stacked and split them."""
    head = config.get("head_dim", HIDDEN // 4)
    inner = config["intermediate_size"]
    matrices = {"self_attn.o_proj": (HIDDEN, 4 * head)}
    if joined_qkv:
        matrices["self_attn.qkv_proj"] = (8 * head, HIDDEN)
    else:
        for part, heads in (("q", 4), ("k", 2), ("v", 2)):
            matrices[f"self_attn.{part}_proj"] = (heads * head, HIDDEN)

    def mlp(path, width, *experts):
        return {
            f"{path}.gate_proj": (*experts, width, HIDDEN),
            f"{path}.up_proj": (*experts, width, HIDDEN),
            f"{path}.down_proj": (*experts, HIDDEN, width),
        }

    if arch == "phi3":
        matrices |= {"mlp.gate_up_proj": (2 * inner, HIDDEN), "mlp.down_proj": (HIDDEN, inner)}
    elif "num_experts_per_tok" in config:
        matrices |= mlp("mlp.experts", config.get("moe_intermediate_size", inner), 4)
        matrices["mlp.gate"] = (4, HIDDEN)
    else:
        matrices |= mlp("mlp", inner)
    if width := config.get("shared_expert_intermediate_size"):
        matrices |= mlp("mlp.shared_expert", width) | {"mlp.shared_expert_gate": (HIDDEN,)}
    return matrices


def add_metadata(writer, arch, config):
    writer.add_block_count(2)
    writer.add_context_length(4096)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e4)
    if arch in ("llama", "granite", "phi3"):
        head = config.get("head_dim", HIDDEN // 4)
        writer.add_rope_dimension_count(int(head * config.get("partial_rotary_factor", 1)))
    if arch == "gpt-oss":
        writer.add_expert_feed_forward_length(config["intermediate_size"])
    for key, add in (
        ("head_dim", writer.add_key_length),
        ("head_dim", writer.add_value_length),
        ("num_experts", writer.add_expert_count),
        ("num_local_experts", writer.add_expert_count),
        ("num_experts_per_tok", writer.add_expert_used_count),
        ("moe_intermediate_size", writer.add_expert_feed_forward_length),
        ("shared_expert_intermediate_size", writer.add_expert_shared_feed_forward_length),
        ("residual_multiplier", writer.add_residual_scale),
        ("logits_scaling", writer.add_logit_scale),
        ("final_logit_softcapping", writer.add_final_logit_softcapping),
    ):
        if config.get(key):
            add(config[key])


def convert(folder, name, weights="BF16", joined_qkv=None, change=None):
    arch, config = MODELS[name]
    joined_qkv = arch == "phi3" if joined_qkv is None else joined_qkv
    tensors = {"model.embed_tokens.weight": (VOCABULARY, HIDDEN), "model.norm.weight": (HIDDEN,)}
    for layer in range(2):
        for module, shape in layer_matrices(arch, config, joined_qkv).items():
            tensors[f"model.layers.{layer}.{module}.weight"] = shape
            is_qkv = module.startswith("self_attn") and module != "self_attn.o_proj"
            if arch == "gpt-oss" or (arch.startswith("qwen2") and is_qkv):
                tensors[f"model.layers.{layer}.{module}.bias"] = shape[:-1]

    (architecture,) = (key for key, value in gguf.MODEL_ARCH_NAMES.items() if value == arch)
    # The converter's own name for joined q, k and v is not in every architecture's table.
    names = gguf.get_tensor_name_map(architecture, 2)
    phi3_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.PHI3, 2)
    writer = gguf.GGUFWriter(folder / "model.gguf", arch)
    add_metadata(writer, arch, config)
    if change:
        change(writer)
    for tensor, shape in tensors.items():
        table = phi3_names if "qkv_proj" in tensor else names
        gguf_name = table.get_name(tensor, try_suffixes=(".weight", ".bias"))
        stays_fp32 = len(shape) == 1 or "bias" in tensor or "gate_inp" in gguf_name
        kind = gguf.GGMLQuantizationType["F32" if stays_fp32 else weights]
        data = np.zeros(gguf.quant_shape_to_byte_shape(shape, kind), np.uint8)
        writer.add_tensor(gguf_name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "model.gguf"


def formulas(source, folder, parts=1, **options):
    """Each op's steps and shapes, and the helpers. The weights' types are left out."""
    spec_of(source, folder, parts, **options)
    spec = YAML(typ="safe").load(folder / "spec.yaml")
    found = {"helpers": spec.get("helpers", {})}
    for group in (spec, *spec.get("groups", [])):
        for name, steps in group["epilogues"].items():
            sizes = [shape for shape in group["shapes"] if shape["epilogues"] == [name]]
            found[name] = {"steps": steps, "shapes": sizes}
    return found


def formulas_of_the_config(name, folder, parts=1, **options):
    """Returns the config's formulas, allowing for the converter's two changes to the weights."""
    arch, config = MODELS[name]
    (folder / "hf").mkdir(exist_ok=True)
    (folder / "hf" / "config.json").write_text(json.dumps(config))
    found = formulas(folder / "hf", folder, parts, **options)
    steps = [step for step in found["qkv"]["steps"] if isinstance(step, dict)]
    for keys in (*steps, *found["helpers"].values()):
        if arch.startswith("gemma"):  # It adds 1 to the norms' weights.
            keys.pop("plus_one", None)
        if arch in ("llama", "granite") and keys.get("step") == "rope":  # It reorders q and k.
            keys["pairs"] = "interleaved"
    return found


def test_every_architecture_that_init_knows_has_a_model_here():
    assert {arch for arch, _ in MODELS.values()} == set(gguf_settings._MODEL_TYPES)


@pytest.mark.parametrize("name", MODELS)
def test_a_gguf_and_a_config_agree(tmp_path, name):
    path = convert(tmp_path, name)
    for parts, fuse in ((1, True), (2, False)):
        expected = formulas_of_the_config(name, tmp_path, parts, fuse=fuse)
        assert formulas(path, tmp_path, parts, fuse=fuse) == expected
        text = (tmp_path / "spec.yaml").read_text()
        assert "mk_kn" not in text
        assert "does not know" not in text


@pytest.mark.parametrize(
    ("name", "joined_qkv"), [("qwen2", True), ("llama", True), ("phi3", False)]
)
def test_q_k_and_v_may_be_joined_or_apart(tmp_path, name, joined_qkv):
    path = convert(tmp_path, name, joined_qkv=joined_qkv)
    for parts in (1, 2):
        expected = formulas_of_the_config(name, tmp_path, parts, fuse=True)
        assert formulas(path, tmp_path, parts, fuse=True) == expected


def test_a_joined_matrix_keeps_its_plain_op_where_that_is_right(tmp_path):
    found = shapes(spec_of(convert(tmp_path, "qwen2", joined_qkv=True), tmp_path))
    assert found["linear_bias_bf16"] == "512x256"


def test_float_experts_lie_as_n_by_k(tmp_path):
    found = shapes(spec_of(convert(tmp_path, "gpt_oss", "F16"), tmp_path))
    assert found["expert_gate_up_fp16"] == found["expert_down_fp16"] == "256x256x4"


def activations(spec):
    return {op.program.operands[0].dtype for op in spec.ops}


@pytest.mark.parametrize("weights", ["Q8_0", "F16"])
@pytest.mark.parametrize(
    ("name", "expected"), [("gemma3", "bf16"), ("gemma2", "bf16"), ("qwen3", "fp16")]
)
def test_a_model_that_overflows_fp16_gets_bf16(tmp_path, name, weights, expected):
    assert activations(spec_of(convert(tmp_path, name, weights), tmp_path)) == {expected}


def test_fp16_can_still_be_asked_for(tmp_path):
    with pytest.warns(AotgemmWarning, match="can overflow fp16"):
        spec = spec_of(convert(tmp_path, "gemma3", "Q8_0"), tmp_path, dtype="fp16")
    assert activations(spec) == {"fp16"}


def test_metadata_that_no_op_follows_is_named(tmp_path):
    spec_of(convert(tmp_path, "llama", change=lambda writer: writer.add_clamp_kqv(8.0)), tmp_path)
    assert "llama.attention.clamp_kqv" in (tmp_path / "spec.yaml").read_text()


def test_a_granite_without_rope(tmp_path):
    path = convert(tmp_path, "granite", change=lambda w: w.add_rope_scaling_finetuned(False))
    steps = formulas(path, tmp_path, fuse=True)["qkv"]["steps"]
    assert [step["step"] for step in steps] == ["rms_parts", "kv_cache"]
