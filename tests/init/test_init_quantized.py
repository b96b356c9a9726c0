"""What `aotgemm init` makes of a model's quantization settings."""

import json

import pytest
from model_configs import LLAMA
from test_init import QWEN3_MOE, shapes, spec_for

from aotgemm.errors import AotgemmWarning, InputError


def group(weights, inputs=None, kind="float", **more):
    sides = {"weights": weights, "input_activations": inputs}
    return {
        key: side and {"num_bits": 8, "type": kind} | side for key, side in sides.items()
    } | more


def compressed(*groups, **more):
    named = {f"group_{i}": group for i, group in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": named} | more


def kinds(spec):
    def kind(program):
        a, w, *_ = program.operands
        product = program.product
        packing = program.packing
        if packing:
            return f"{a.dtype} {w.dtype} {packing.group_size} {packing.zero_points}"
        return f"{a.dtype} {w.dtype} {product.a_scaling} {product.w_scaling}"

    return {op.name.rpartition("_")[0][2:]: kind(op.program) for op in spec.ops}


FP8 = {"quant_method": "fp8"}
GPTQ = {"quant_method": "gptq", "bits": 4}
AWQ = {"quant_method": "awq"}
BLOCKS = {"strategy": "block", "block_structure": [128, 128]}
INT4 = {"num_bits": 4, "strategy": "group", "group_size": 32}
ROWS = group({"strategy": "channel"}, {"strategy": "token"})


@pytest.mark.parametrize(
    ("settings", "expected", "comment"),
    [
        (FP8 | {"weight_block_size": [128, 128]}, "e4m3 e4m3 block block", "t_quantize_fp8"),
        (FP8 | {"activation_scheme": "static"}, "e4m3 e4m3 tensor tensor", "helper: quantize"),
        (FP8 | {"activation_scheme": "dynamic"}, "e4m3 e4m3 row tensor", "largest of theirs"),
        (FP8 | {"fmt": "e5m2"}, "e5m2 e5m2 row tensor", ""),
        (FP8 | {"weight_block_size": [32, 64]}, "bf16 e4m3 64 none", "scale_rows = 32"),
        ({"quant_method": "fbgemm_fp8"}, "e4m3 e4m3 row row", ""),
        ({"quant_algo": "NVFP4"}, "bf16 nvfp4 16 none", "AOTGEMM_NVFP4."),
        (GPTQ, "bf16 int4 128 none", "t_pack_int4, from the format AOTGEMM_GPTQ."),
        (GPTQ | {"sym": "false", "group_size": 256}, "bf16 int4 128 integer", ""),
        (GPTQ | {"bits": 8, "group_size": -1, "checkpoint_format": "gptq_v2"},
         "bf16 int8 0 none", "AOTGEMM_GPTQ_V2"),
        (AWQ | {"group_size": 64, "version": "GEMM"}, "bf16 int4 64 integer", "AOTGEMM_AWQ"),
        (compressed(ROWS), "e4m3 e4m3 row row", ""),
        (compressed(group({"strategy": "channel"}, None, "int")), "bf16 int8 none row", ""),
        (compressed(group(BLOCKS, {"strategy": "group", "group_size": 128, "dynamic": True})),
         "e4m3 e4m3 block block", ""),
        (compressed(group(INT4 | {"symmetric": False}, None, "int"), format="pack-quantized"),
         "bf16 int4 32 integer", "AOTGEMM_COMPRESSED_TENSORS"),
        (compressed(group(INT4 | {"group_size": 16}, {"num_bits": 4})),
         "bf16 nvfp4 16 none", "AOTGEMM_NVFP4_DIVIDED"),
    ],
)  # fmt: skip
def test_each_method(tmp_path, settings, expected, comment):
    found = kinds(spec_for(tmp_path, QWEN3_MOE | {"quantization_config": settings}))
    assert {found[name] for name in ("qkv", "attn_out", "expert_gate_up", "expert_down")} == {
        expected
    }
    assert found["router"] == found["head"] == "bf16 bf16 none none"
    assert comment in (tmp_path / "spec.yaml").read_text()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        # `gate` is a router, and not gate_proj.
        (FP8 | {"modules_to_not_convert": ["gate", "model.layers.*.self_attn"]},
         "qkv_bf16 attn_out_bf16 head_bf16 gate_up_fp8 down_fp8"),
        (FP8 | {"ignored_layers": "model.layers.3.mlp.down_proj"},
         "qkv_fp8 attn_out_fp8 gate_up_fp8 down_fp8 down_bf16 head_bf16"),
        ({"quant_algo": "FP8", "exclude_modules": ["*v_proj", "*up_proj"]},
         "qk_fp8 attn_out_fp8 gate_fp8 down_fp8 v_bf16 up_bf16 head_bf16"),
        (compressed(ROWS | {"targets": ["Linear"]}, ignore=["re:.*o_proj$"]),
         "qkv_fp8 gate_up_fp8 down_fp8 head_fp8 attn_out_bf16"),
        (compressed(group(INT4, None, "int", targets=[r"re:.*mlp\..*"]),
                    ROWS | {"targets": ["Linear"]}, ignore=["lm_head"]),
         "qkv_fp8 attn_out_fp8 gate_up_int4 down_int4 head_bf16"),
        (GPTQ | {"lm_head": True, "dynamic": {"-:.*attn.*": {}, "+:.*down.*": {"bits": 8}}},
         "qkv_bf16 attn_out_bf16 gate_up_int4 head_int4 down_int8"),
        ({"quant_algo": "MIXED_PRECISION",
          "quantized_layers": {"lm_head": {"quant_algo": "NVFP4"}}},
         "qkv_bf16 attn_out_bf16 gate_up_bf16 down_bf16 head_nvfp4"),
    ],
)  # fmt: skip
def test_each_matrix_gets_its_own_type(tmp_path, settings, expected):
    assert (
        " ".join(shapes(spec_for(tmp_path, LLAMA | {"quantization_config": settings}))) == expected
    )


def test_settings_that_reach_no_matrix_are_pointed_out(tmp_path):
    with pytest.warns(AotgemmWarning, match="leaves every projection as it is"):
        spec_for(tmp_path, LLAMA | {"quantization_config": {"quant_method": "mxfp4"}})


def test_settings_beside_the_config(tmp_path):
    settings = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    spec = spec_for(tmp_path, LLAMA, fuse=True)
    assert kinds(spec)["down"] == "e4m3 e4m3 tensor tensor"
    assert {
        operand.dtype for operand in spec.ops[0].program.operands if operand.kind == "cache"
    } == {"e4m3"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes"}, "lacks the quant_method 'bitsandbytes'"),
        ({"bits": 4}, "'quant_method' is missing"),
        (FP8 | {"fmt": "float8_e4m3fnuz"}, "lacks the fmt"),
        (FP8 | {"weight_block_size": [128, 8]}, "groups of a multiple of 16"),
        (FP8 | {"weight_block_size": 128}, "'weight_block_size' must be a list"),
        (FP8 | {"modules_to_not_convert": ["experts.5"]}, "expert 5 .* has another type"),
        (GPTQ | {"bits": 3}, "'bits' is 3"),
        (GPTQ | {"checkpoint_format": "marlin"}, "lacks the checkpoint_format 'marlin'"),
        (AWQ | {"version": "gemv"}, "lacks the version 'gemv'"),
        ({"quant_algo": "W4A8_AWQ"}, "lacks the quant_algo 'w4a8_awq'"),
        (compressed(group(INT4 | {"actorder": "group"})), "act-order"),
        (compressed(group({"strategy": "channel"}, {"symmetric": False}, "int")), "symmetric"),
        (compressed(ROWS, ignore=["re:("]), "bad regular expression"),
        (compressed(ROWS, sparsity_config={"format": "sparse-24-bitmask"}), "sparse-24"),
    ],
)
def test_what_aotgemm_lacks_is_refused_by_name(tmp_path, settings, message):
    with pytest.raises(InputError, match=f"config.json: .*{message}"):
        spec_for(tmp_path, QWEN3_MOE | {"quantization_config": settings})
