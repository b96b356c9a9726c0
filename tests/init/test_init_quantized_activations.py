"""`aotgemm init --quantize-activations`, and the checkpoints that were made for FP8 activations."""

import json
import re

import pytest
from model_configs import LLAMA
from model_folders import gguf_model
from model_headers import write_model
from support import aotgemm
from test_init import GPT_OSS, QWEN3_MOE, comments, shapes, spec_for, spec_of
from test_init_deepseek_v4 import V4
from test_init_quantized import AWQ, FP8, GPTQ, INT4, compressed, group

from aotgemm.errors import AotgemmWarning, InputError
from aotgemm.init.spec import initial_spec
from aotgemm.ir.checkpoint import Format
from aotgemm.spec.resolve import read_spec

DENSE = LLAMA | {"num_hidden_layers": 1}
MOE = QWEN3_MOE | {"num_hidden_layers": 1, "num_experts": 2, "num_experts_per_tok": 1}
MOE |= {"vocab_size": 100, "n_shared_experts": 1}
PER_TOKEN = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
STATIC = PER_TOKEN | {"strategy": "tensor", "dynamic": False}
W4AFP8 = {"quant_method": "w4afp8"}


def w4a8(inputs=PER_TOKEN, layout="pack-quantized", **weights):
    return compressed(group(INT4 | {"group_size": 128} | weights, inputs, "int"), format=layout)


def spec_with_flag(folder, config, settings, parts=1, **options):
    config = config | {"quantization_config": settings}
    return spec_for(folder, config, parts, quantize_activations=True, **options)


def packed_kinds(spec):
    """Describes the dtypes with packed weights: A's type and scales, W's type and its groups."""
    return {
        f"{program.operands[0].dtype} {program.product.a_scaling} "
        f"{program.packing.codes} {program.packing.group_size}"
        for program in (op.program for op in spec.ops)
        if program.packing
    }


def check_pack_calls(spec, folder):
    """Each pack call that the comments name has to take the format that they name."""
    text = (folder / "spec.yaml").read_text()
    calls = re.findall(r"with t_pack_(?:sorted_)?(\w+), from the format AOTGEMM_(\w+)", text)
    assert calls
    for dtype, format_name in calls:
        op = next(op for op in spec.ops if op.name.endswith(f"_{dtype}"))
        assert Format[format_name] in op.program.packing.format.checkpoints
    symbols = {symbol for helper in spec.helpers for symbol in helper.symbols}
    # The linker adds pack_sorted to the pack helper.
    named = re.findall(r"\bt_(?:pack|quantize|convert)\w*", text.replace("pack_sorted", "pack"))
    assert set(named) <= symbols


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize(
    ("config", "settings", "expected"),
    [
        (DENSE, GPTQ, "e4m3 row int4 128"),
        (DENSE, GPTQ | {"group_size": 256, "desc_act": True}, "e4m3 row int4 128"),
        (DENSE | {"torch_dtype": "float32"}, GPTQ | {"desc_act": True}, "e4m3 row int4 128"),
        (MOE, GPTQ | {"group_size": -1, "checkpoint_format": "gptq_v2"}, "e4m3 row int4 0"),
        (MOE, w4a8(), "e4m3 row int4 128"),
        (DENSE, w4a8(STATIC), "e4m3 tensor int4 128"),
        (DENSE, w4a8(STATIC | {"type": "int"}), "e4m3 row int4 128"),
        (GPT_OSS | {"num_hidden_layers": 1}, {"quant_method": "mxfp4"}, "e4m3 row mxfp4 32"),
        (V4, V4["quantization_config"], "e4m3 row mxfp4 32"),
    ],
)
def test_the_weights_that_take_fp8_activations(tmp_path, config, settings, expected, fuse):
    spec = spec_with_flag(tmp_path, config, settings, fuse=fuse)
    assert packed_kinds(spec) == {expected}
    check_pack_calls(spec, tmp_path)
    assert not any("are not quantized" in line for line in comments(tmp_path))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (AWQ, "without zero points"),
        (GPTQ | {"group_size": 64}, "whole rows, and these have 64"),
        (GPTQ | {"bits": 8}, "int4, mxfp4 or nvfp4 weights, and these are int8"),
        ({"quant_algo": "NVFP4"}, "only Blackwell has tensor cores for NVFP4"),
        (FP8, "applies only to packed weights"),
        (None, "applies only to packed weights"),
    ],
)
def test_other_weights_keep_their_dtypes_and_a_comment_says_why(tmp_path, settings, reason):
    usual = spec_for(tmp_path, DENSE | {"quantization_config": settings}, fuse=True)
    with pytest.warns(AotgemmWarning, match="changes no dtype"):
        spec = spec_with_flag(tmp_path, DENSE, settings, fuse=True)
    assert [(op.name, op.program) for op in spec.ops] == [(op.name, op.program) for op in usual.ops]
    assert any(reason in line for line in comments(tmp_path))


def test_each_matrix_is_judged_by_itself(tmp_path):
    settings = GPTQ | {"dynamic": {"+:.*v_proj": {"group_size": 32}}}
    names = set(shapes(spec_with_flag(tmp_path, DENSE, settings)))
    assert {"qk_int4_fp8", "v_int4", "down_int4_fp8", "head_bf16"} <= names


def test_a_gguf_file(tmp_path):
    gguf_model("MXFP4")(tmp_path / "a.gguf")
    spec = spec_of(tmp_path / "a.gguf", tmp_path, quantize_activations=True)
    assert packed_kinds(spec) == {"e4m3 row mxfp4 32"}
    check_pack_calls(spec, tmp_path)


def test_the_flag_changes_no_shape_on_several_gpus(tmp_path):
    usual = shapes(spec_for(tmp_path, MOE | {"quantization_config": GPTQ}, 2, expert_sets=2))
    spec = spec_with_flag(tmp_path, MOE, GPTQ, 2, expert_sets=2)
    assert shapes(spec) == {name.replace("int4", "int4_fp8"): usual[name] for name in usual}


def test_fusing_quantizes_in_the_norm_and_with_a_static_scale_in_the_gate(tmp_path):
    spec_with_flag(tmp_path, DENSE, w4a8(STATIC), fuse=True)
    text = (tmp_path / "spec.yaml").read_text()
    assert "norm_int4_fp8: {helper: rms_norm, scaling: tensor, to: e4m3, dtype: bf16}" in text
    assert "gate_up: [swiglu, {step: quantize, scaling: tensor, dtype: e4m3}]" in text


def test_with_act_order_nothing_quantizes_before_the_reordering(tmp_path):
    spec_with_flag(tmp_path, DENSE, w4a8(STATIC, actorder="group"), fuse=True)
    text = (tmp_path / "spec.yaml").read_text()
    assert "{helper: convert, from: bf16, to: bf16}" in text
    assert "to: e4m3" not in text and "step: quantize" not in text


def test_several_models_on_the_command_line(tmp_path):
    paths = []
    for number, settings in enumerate([GPTQ, w4a8(), w4a8(STATIC), AWQ]):
        paths.append(tmp_path / f"{number}.json")
        paths[-1].write_text(json.dumps(DENSE | {"quantization_config": settings}))
    output = tmp_path / "spec.yaml"
    options = ["--quantize-activations", "--name", "t", "-o", output]
    status, printed = aotgemm("init", *paths, *options, cwd=tmp_path)
    assert status == 0, printed
    assert re.findall(r"(\d).json: --quantize-activations changes no", printed) == ["3"]
    downs = {name for name in shapes(read_spec(output)) if name.startswith("down")}
    assert downs == {"down_int4_fp8", "down_int4_fp8_2", "down_int4"}


def test_a_log_of_calls_refuses_the_flag(tmp_path):
    (tmp_path / "log").write_text('{"aotgemm_log": 1}\n')
    with pytest.raises(InputError, match="only --arch and --name"):
        initial_spec(str(tmp_path / "log"), 1, [90], "t", quantize_activations=True)


# Checkpoints


def moe_tensors(dense, expert):
    tensors = {"lm_head.weight": ("BF16", 100, 2048)}
    layer = "model.layers.0"
    tensors[f"{layer}.mlp.gate.weight"] = ("BF16", 2, 2048)
    attention = {"q": (4096, 2048), "k": (512, 2048), "v": (512, 2048), "o": (2048, 4096)}
    for name, shape in attention.items():
        tensors |= dense(f"{layer}.self_attn.{name}_proj", *shape)
    for name, shape in {"gate": (768, 2048), "up": (768, 2048), "down": (2048, 768)}.items():
        tensors |= dense(f"{layer}.mlp.shared_expert.{name}_proj", *shape)
        for index in range(2):
            tensors |= expert(f"{layer}.mlp.experts.{index}.{name}_proj", *shape)
    return tensors


def in_words(name, n, k):
    return {
        f"{name}.weight_packed": ("I32", n, k // 8),
        f"{name}.weight_scale": ("BF16", n, k // 128),
    }


def in_bytes(name, n, k):
    return {f"{name}.weight": ("I8", n, k), f"{name}.weight_scale": ("BF16", n, k // 128)}


def in_pairs(name, n, k):
    return {f"{name}.weight": ("I8", n, k // 2), f"{name}.weight_scale_inv": ("BF16", n, k // 128)}


def block_fp8(name, n, k):
    scales = ("F32", n // 128, k // 128)
    return {f"{name}.weight": ("F8_E4M3", n, k), f"{name}.weight_scale_inv": scales}


def test_w4a8_in_words_keeps_its_released_dtype_without_the_flag(tmp_path):
    write_model(tmp_path, MOE | {"quantization_config": w4a8()}, moe_tensors(in_words, in_words))
    with pytest.warns(AotgemmWarning, match="made for FP8 activations; --quantize-activations"):
        assert packed_kinds(spec_of(tmp_path, tmp_path)) == {"bf16 none int4 128"}
    spec = spec_of(tmp_path, tmp_path, quantize_activations=True)
    assert packed_kinds(spec) == {"e4m3 row int4 128"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (w4a8(layout="naive-quantized"), "e4m3 row int4 128"),
        (w4a8(PER_TOKEN | {"type": "int"}, "int-quantized"), "bf16 none int4 128"),
    ],
)
def test_w4a8_with_a_byte_for_each_code(tmp_path, settings, expected):
    write_model(tmp_path, MOE | {"quantization_config": settings}, moe_tensors(in_bytes, in_bytes))
    spec = spec_of(tmp_path, tmp_path)
    assert packed_kinds(spec) == {expected}
    check_pack_calls(spec, tmp_path)
    assert any("add 8 to each signed byte" in line for line in comments(tmp_path))


@pytest.mark.parametrize("settings", [W4AFP8, {"quant_algo": "MIXED_PRECISION"}])
def test_w4afp8_from_its_config_and_from_its_tensors(tmp_path, settings):
    config = MOE | {"quantization_config": settings}
    from_config = spec_for(tmp_path, config, fuse=True)
    assert packed_kinds(from_config) == {"e4m3 tensor int4 128"}
    assert shapes(from_config)["expert_down_int4_fp8"] == "2048x768x2"
    assert {"qkv_fp8", "shared_down_fp8", "router_bf16"} <= set(shapes(from_config))
    check_pack_calls(from_config, tmp_path)

    # The static scales are stored under other names than their matrices.
    scales = {f"model.layers.0.mlp.experts.0.w{i}.input_scale": ("F32", 1) for i in (1, 2, 3)}
    write_model(tmp_path, config, moe_tensors(block_fp8, in_pairs) | scales)
    from_tensors = spec_of(tmp_path, tmp_path, fuse=True)
    assert [op.program for op in from_tensors.ops] == [op.program for op in from_config.ops]
    assert shapes(from_tensors) == shapes(from_config)
    for advice in ("XOR each byte of weight with 0x88", "the largest input_scale"):
        assert any(advice in line for line in comments(tmp_path))


def test_w4afp8_without_static_scales_gets_row_scales(tmp_path):
    write_model(tmp_path, MOE | {"quantization_config": W4AFP8}, moe_tensors(block_fp8, in_pairs))
    assert packed_kinds(spec_of(tmp_path, tmp_path)) == {"e4m3 row int4 128"}


def test_w4afp8_whose_scales_contradict_its_settings_is_refused(tmp_path):
    config = MOE | {"quantization_config": W4AFP8 | {"group_size": 256}}
    write_model(tmp_path, config, moe_tensors(block_fp8, in_pairs))
    with pytest.raises(InputError, match="not those of int4 in groups of 256"):
        spec_of(tmp_path, tmp_path)


@pytest.mark.parametrize(
    "spelling", [{"num_bits": 8.0}, {"type": "FLOAT"}, {"strategy": "TENSOR"}, {"dynamic": "false"}]
)
def test_other_spellings_of_the_settings_for_fp8(tmp_path, spelling):
    settings = w4a8(STATIC | spelling, "naive-quantized") | {"kv_cache_scheme": STATIC | spelling}
    spec = spec_for(tmp_path, DENSE | {"quantization_config": settings}, fuse=True)
    assert packed_kinds(spec) == {"e4m3 tensor int4 128"}
    assert "kv_cache, head_dim: 128, dtype: e4m3" in (tmp_path / "spec.yaml").read_text()
