"""What `aotgemm init` makes of checkpoints with act-order."""

import numpy as np
import pytest
from model_configs import LLAMA
from test_init import QWEN3_MOE, comments, spec_for, spec_of
from test_init_checkpoints import IN_WORDS, SMALL, gptq, small_llama
from test_init_left_out import left_out, with_config
from test_init_quantized import GPTQ, INT4, compressed, group

DESC_ACT = GPTQ | {"desc_act": True, "group_size": 64}


def with_actorder(value):
    return compressed(group(INT4 | {"actorder": value}, None, "int"), format="pack-quantized")


def text_for(folder, config, settings, **options):
    spec_for(folder, config | {"quantization_config": settings}, **options)
    return (folder / "spec.yaml").read_text()


@pytest.mark.parametrize(
    ("settings", "has_act_order"),
    [
        (DESC_ACT, True),
        (DESC_ACT | {"bits": 8}, True),
        (GPTQ | {"dynamic": {"+:.*down.*": {"desc_act": True}}}, True),
        (DESC_ACT | {"static_groups": True}, False),
        (DESC_ACT | {"group_size": -1}, False),
        (with_actorder("group"), True),
        (with_actorder(True), True),
        (with_actorder("weight"), False),
    ],
)
def test_which_settings_mean_act_order(tmp_path, settings, has_act_order):
    text = text_for(tmp_path, LLAMA, settings)
    assert ("t_pack_sorted_int" in text) == has_act_order
    assert ("convert: {helper: convert, from: bf16, to: bf16}" in text) == has_act_order


def test_fp32_activations_are_converted_to_the_type_of_a(tmp_path):
    assert "from: fp32, to: bf16}" in text_for(tmp_path, LLAMA, DESC_ACT, dtype="fp32")


@pytest.mark.parametrize(
    ("matrix", "role", "settings"),
    [
        (gptq, "g_idx", DESC_ACT),
        (IN_WORDS, "weight_g_idx", with_actorder("group")),
        (IN_WORDS, "weight_g_idx", with_actorder(None)),  # the tensors win
    ],
)
def test_with_tensors(tmp_path, matrix, role, settings):
    tensors = small_llama(lambda name, n, k: matrix(name, n, k) | {f"{name}.{role}": (np.int32, k)})
    spec = spec_of(
        with_config(tmp_path, tensors, SMALL | {"quantization_config": settings}), tmp_path
    )
    assert [op.name for op in spec.ops] == [
        "t_qkv_int4",
        "t_attn_out_int4",
        "t_gate_up_int4",
        "t_down_int4",
        "t_head_bf16",
    ]
    assert not left_out(tmp_path)
    assert "Pack each matrix with t_pack_sorted_int4" in " ".join(comments(tmp_path))
    assert "t_convert" in [helper.name for helper in spec.helpers]


def test_norms_are_still_fused(tmp_path):
    assert "gate_up: [rms_parts, swiglu]" in text_for(tmp_path, LLAMA, DESC_ACT, fuse=True)
    assert "reorder only A" in " ".join(comments(tmp_path))


def test_a_quantized_head_does_not_quantize_the_a_that_is_to_be_reordered(tmp_path):
    blocks = {"strategy": "block", "block_structure": [128, 128]}
    settings = compressed(
        group(INT4 | {"actorder": "group"}, None, "int"),
        group(blocks, {"strategy": "group", "group_size": 128}, targets=["lm_head"]),
    )
    text = text_for(tmp_path, LLAMA, settings, fuse=True)
    assert "w: e4m3" in text
    assert "down: [residual, store, part_sumsq, col_scale]" in text


def test_experts_do_not_gather(tmp_path):
    assert "expert_gate_up: [gather, swiglu]" in text_for(tmp_path, QWEN3_MOE, GPTQ, fuse=True)
    text = text_for(tmp_path, QWEN3_MOE, DESC_ACT, fuse=True, expert_sets=4)
    assert "expert_gate_up: [swiglu]" in text
    assert "have no gather step, as" in " ".join(comments(tmp_path))


def test_a_slice_of_sorted_columns_needs_all_the_activations(tmp_path):
    text = text_for(tmp_path, LLAMA, DESC_ACT, parts=2, fuse=True)
    assert "{n: 4096, k: 7168, epilogues: [down]}" in text
    assert "In attn_out, down, a GPU has a slice of the sorted" in " ".join(comments(tmp_path))
    only_rows_are_split = GPTQ | {"dynamic": {"+:.*(gate|up)_proj": {"desc_act": True}}}
    assert "all-gather" not in text_for(tmp_path, LLAMA, only_rows_are_split, parts=2)


@pytest.mark.parametrize(
    ("options", "converts"),
    [
        ({"dtype": "fp32"}, True),
        ({"dtype": "fp32", "fuse": True}, True),
        ({"dtype": "fp32", "quantize_activations": True}, False),
        ({"dtype": "fp16"}, False),
    ],
)
def test_fp32_activations_are_converted_without_act_order_too(tmp_path, options, converts):
    text = text_for(tmp_path, LLAMA, GPTQ, **options)
    assert ("convert: {helper: convert, from: fp32, to: bf16}" in text) == converts
    assert any("read bf16 and write fp32" in line for line in comments(tmp_path)) == converts
