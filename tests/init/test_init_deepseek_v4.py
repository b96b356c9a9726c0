"""`aotgemm init` on DeepSeek-V4, in Flash's sizes but with fewer layers, experts and tokens."""

import pytest
from model_headers import write_model
from test_init import comments, shapes, spec_for, spec_of

from aotgemm.errors import InputError

BLOCK_FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
V4 = {
    "model_type": "deepseek_v4",
    "torch_dtype": "bfloat16",
    "quantization_config": BLOCK_FP8,
    "expert_dtype": "fp4",
    "num_hidden_layers": 3,
    "compress_ratios": [0, 4, 128, 0],
    "hidden_size": 4096,
    "vocab_size": 1000,
    "num_attention_heads": 64,
    "q_lora_rank": 1024,
    "o_groups": 8,
    "o_lora_rank": 1024,
    "index_n_heads": 64,
    "index_head_dim": 128,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 2048,
    "scoring_func": "sqrtsoftplus",
}
OPS = {
    "hyper_connection_fp32_to_fp32": "24x16384 4x16384",
    "qkv_a_fp8": "1536x4096",
    "q_b_fp8": "32768x1024",
    "attn_out_a_fp8": "1024x4096",
    "attn_out_fp8": "4096x8192",
    "compressor_bf16_to_fp32": "2048x4096 1024x4096",
    "index_q_fp8": "8192x1024",
    "index_weights_bf16": "64x4096",
    "index_compressor_bf16_to_fp32": "512x4096",
    "shared_gate_up_fp8": "2048x4096",
    "shared_down_fp8": "4096x2048",
    "router_bf16": "4x4096",
    "expert_gate_up_mxfp4": "2048x4096x4",
    "expert_down_mxfp4": "4096x2048x4",
    "head_bf16": "1000x4096",
}
MLP = {"w1": (2048, 4096), "w3": (2048, 4096), "w2": (4096, 2048)}


def fp8(name, n, k, scale_type="F8_E8M0"):
    return {f"{name}.weight": ("F8_E4M3", n, k), f"{name}.scale": (scale_type, n // 128, k // 128)}


def mxfp4(name, n, k):
    return {f"{name}.weight": ("I8", n, k // 2), f"{name}.scale": ("F8_E8M0", n, k // 32)}


def compressor(name, ratio, width):
    matrices = {f"{name}.{part}.weight": ("BF16", width, 4096) for part in ("wkv", "wgate")}
    return matrices | {f"{name}.ape": ("F32", ratio, width)}


def v4_tensors(dense=fp8, expert=mxfp4):
    tensors = {"embed.weight": ("BF16", 1000, 4096), "head.weight": ("BF16", 1000, 4096)}
    tensors["hc_head_fn"] = ("F32", 4, 16384)
    for layer in ("layers.0", "layers.1", "layers.2"):
        tensors |= dense(f"{layer}.attn.wq_a", 1024, 4096) | dense(f"{layer}.attn.wkv", 512, 4096)
        tensors |= dense(f"{layer}.attn.wq_b", 32768, 1024)
        tensors |= dense(f"{layer}.attn.wo_a", 8192, 4096) | dense(f"{layer}.attn.wo_b", 4096, 8192)
        tensors[f"{layer}.hc_attn_fn"] = tensors[f"{layer}.hc_ffn_fn"] = ("F32", 24, 16384)
        tensors[f"{layer}.ffn.gate.weight"] = ("BF16", 4, 4096)
        for name, shape in MLP.items():
            tensors |= dense(f"{layer}.ffn.shared_experts.{name}", *shape)
            for index in range(4):
                tensors |= expert(f"{layer}.ffn.experts.{index}.{name}", *shape)
    tensors["layers.0.ffn.gate.tid2eid"] = ("I64", 1000, 2)
    tensors["layers.1.ffn.gate.bias"] = tensors["layers.2.ffn.gate.bias"] = ("F32", 4)
    tensors |= compressor("layers.1.attn.compressor", 4, 1024)
    tensors |= compressor("layers.1.attn.indexer.compressor", 4, 256)
    tensors |= dense("layers.1.attn.indexer.wq_b", 8192, 1024)
    tensors["layers.1.attn.indexer.weights_proj.weight"] = ("BF16", 64, 4096)
    return tensors | compressor("layers.2.attn.compressor", 128, 512)


def op_named(spec, name):
    return next(op for op in spec.ops if op.name == f"t_{name}")


def test_the_ops_from_a_config(tmp_path):
    spec = spec_for(tmp_path, V4)
    assert shapes(spec) == OPS
    first_output = op_named(spec, "attn_out_a_fp8")
    assert first_output.program.batching == "strided"
    assert {shape.batch for shape in first_output.shapes} == {8}
    assert op_named(spec, "attn_out_fp8").program.batching == "none"
    assert not any(field.name == "residual" for op in spec.ops for field in op.program.operands)
    text = (tmp_path / "spec.yaml").read_text()
    assert text.count('{gate: "silu(min(gate, 10.0)) * clamp(up, -10.0, 10.0)"}') == 2
    assert "does not know" not in text


def test_the_tensors_give_the_same_ops_and_the_plain_ones_of_release_2(tmp_path):
    spec = spec_of(write_model(tmp_path, V4, v4_tensors()), tmp_path)
    found = shapes(spec)
    assert {name: found[name] for name in OPS} == OPS
    assert set(found) - set(OPS) == {"linear_bf16", "linear_bias_bf16"}
    assert len(op_named(spec, "router_bf16").program.operands) == 3  # it has no bias
    (left_out,) = [line for line in comments(tmp_path) if line.startswith("Left out")]
    assert all(word in left_out for word in ("tables", "tid2eid", "compressor.ape", "embed"))
    assert any("2^(byte - 127)" in line for line in comments(tmp_path))


def test_the_base_model_has_fp8_experts(tmp_path):
    def with_fp32_scales(name, n, k):
        return fp8(name, n, k, "F32")

    config = V4 | {"expert_dtype": "fp8"}
    expected = {name.replace("mxfp4", "fp8"): sizes for name, sizes in OPS.items()}
    assert shapes(spec_for(tmp_path, config)) == expected
    write_model(tmp_path, config, v4_tensors(with_fp32_scales, with_fp32_scales))
    found = shapes(spec_of(tmp_path, tmp_path))
    assert {name: found[name] for name in expected} == expected


def test_a_config_as_transformers_saves_it(tmp_path):
    kinds = ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"]
    config = V4 | {"compress_ratios": None, "layer_types": kinds, "expert_dtype": None}
    config["mlp_layer_types"] = ["hash_moe", "moe", "moe"]
    config["quantization_config"] = BLOCK_FP8 | {"expert_dtype": "fp8"}
    assert set(shapes(spec_for(tmp_path, config))) == {name.replace("mxfp4", "fp8") for name in OPS}


def test_a_gpu_has_whole_sets_of_heads_and_all_of_the_indexer(tmp_path):
    write_model(tmp_path, V4, v4_tensors())
    spec = spec_of(tmp_path, tmp_path, 4, expert_sets=2)
    assert shapes(spec) == OPS | {
        "q_b_fp8": "8192x1024",
        "attn_out_fp8": "4096x2048",
        "shared_gate_up_fp8": "512x4096",
        "shared_down_fp8": "4096x512",
        "expert_gate_up_mxfp4": "1024x4096x2",
        "expert_down_mxfp4": "4096x1024x2",
        "head_bf16": "250x4096",
    }
    assert {shape.batch for shape in op_named(spec, "attn_out_a_fp8").shapes} == {2}
    with pytest.raises(InputError, match=r"its 8 sets of heads .*--tp can be 1, 2, 4, 8$"):
        spec_of(tmp_path, tmp_path, 16)


def test_fusing_leaves_the_choice_of_experts_to_the_user(tmp_path):
    spec = spec_for(tmp_path, V4, fuse=True)
    text = (tmp_path / "spec.yaml").read_text()
    assert "{helper: sort_experts}" in text and "{helper: route" not in text
    assert op_named(spec, "expert_gate_up_mxfp4").program.gathers
    assert "router_bf16_to_fp32" in shapes(spec)
    rotation = "rotary_dim=64, rotary_start=448, interleaved=1"
    call = f"Call rope on q, with k=512, q_heads=64, kv_heads=0, {rotation}, q_norm."
    assert call in comments(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"compress_ratios": [0, 4]}, "'compress_ratios' must be a list with 0, 4 or 128"),
        ({"compress_ratios": [0, 4, 2]}, "'compress_ratios' must be a list with 0, 4 or 128"),
        ({"layer_types": ["full_attention"] * 3}, "'layer_types' must be a list of sliding"),
        ({"o_groups": 5}, "'o_groups' must be a divisor of the 64 heads"),
        ({"expert_dtype": "int2"}, "lacks the expert_dtype 'int2'"),
    ],
)
def test_a_wrong_config_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=f"config.json: .*{message}"):
        spec_for(tmp_path, V4 | change)


def test_experts_with_the_wrong_scales_are_refused(tmp_path):
    tensors = v4_tensors() | {"layers.0.ffn.experts.0.w1.scale": ("F8_E8M0", 2048, 256)}
    with pytest.raises(InputError, match=r"experts\.0\.w1.*not those of mxfp4"):
        spec_of(write_model(tmp_path, V4, tensors), tmp_path)
