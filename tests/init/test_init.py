"""`aotgemm init`. The configs have the sizes that the models' own published ones do."""

import json
import os
import re

import pytest
from model_configs import LLAMA, model
from support import aotgemm

from aotgemm.errors import AotgemmWarning, InputError
from aotgemm.init.spec import initial_spec
from aotgemm.kernels.hopper import family as hopper
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

QWEN3_MOE = model("qwen3_moe", 2048, 6144, 32, 4, 151936, head_dim=128, num_experts=128)
QWEN3_MOE |= {"num_experts_per_tok": 8, "moe_intermediate_size": 768, "mlp_only_layers": []}
DEEPSEEK = model("deepseek_v3", 7168, 18432, 128, 128, 129280, q_lora_rank=1536, kv_lora_rank=512)
DEEPSEEK |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
DEEPSEEK |= {"n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048}
GPT_OSS = model("gpt_oss", 2880, 2880, 64, 8, 201088, num_local_experts=32, num_experts_per_tok=4)
LLAMA4 = model("llama4_text", 5120, 8192, 40, 8, 202048, intermediate_size_mlp=16384)
LLAMA4 |= {"num_local_experts": 128, "num_experts_per_tok": 1, "interleave_moe_layer_step": 2}
DELTA_NET = {"linear_num_key_heads": 16, "linear_key_head_dim": 128}
DELTA_NET |= {"linear_num_value_heads": 32, "linear_value_head_dim": 128}
QWEN3_NEXT = model("qwen3_next", 2048, 5120, 16, 2, 151936, num_experts=512, **DELTA_NET)
QWEN3_NEXT |= {"num_experts_per_tok": 10, "moe_intermediate_size": 512}
QWEN3_NEXT |= {"shared_expert_intermediate_size": 512}
NEMOTRON = model("nemotron_h", 2688, 1856, 32, 2, 131072, hybrid_override_pattern="ME*-")
NEMOTRON |= {"mamba_num_heads": 64, "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128}
NEMOTRON |= {"n_routed_experts": 128, "num_experts_per_tok": 6, "moe_intermediate_size": 1856}
NEMOTRON |= {"moe_shared_expert_intermediate_size": 3712}
GEMMA4 = model("gemma4_text", 2816, 2112, 16, 8, 262144, num_hidden_layers=6, num_experts=128)
GEMMA4 |= {"attention_k_eq_v": True, "num_global_key_value_heads": 2, "enable_moe_block": True}
GEMMA4 |= {"top_k_experts": 8, "moe_intermediate_size": 704, "hidden_size_per_layer_input": 0}
T5 = {"model_type": "t5", "d_model": 512, "d_ff": 1024, "num_heads": 6, "vocab_size": 32128}
WHISPER = {"model_type": "whisper", "d_model": 384, "vocab_size": 51865}
WHISPER |= {"encoder_attention_heads": 6, "encoder_ffn_dim": 1536}
WHISPER |= {"decoder_attention_heads": 6, "decoder_ffn_dim": 768}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_inner": None, "vocab_size": 50257}


def spec_of(source, folder, parts=1, **options):
    (folder / "spec.yaml").write_text(initial_spec(str(source), parts, [90], "t", **options))
    return read_spec(folder / "spec.yaml")


def spec_for(folder, config, parts=1, **options):
    (folder / "config.json").write_text(json.dumps(config), "utf-8-sig")
    return spec_of(folder, folder, parts, **options)


def comments(folder):
    """Returns the last spec's whole-line comments, joining any that span several lines."""
    text = (folder / "spec.yaml").read_text().replace("\n#   ", " ")
    return re.findall(r"^[ -]*# (.*)", text, re.M)


def shapes(spec):
    """Maps each op to the shapes of its matrices. A shape stored as [K, N] ends in T."""
    return {
        op.name[2:]: " ".join(
            f"{n}x{k}" + f"x{batch}" * op.program.grouped + "T" * (op.layouts == ("mk_kn",))
            for n, k, batch in dict.fromkeys(shape[1:] for shape in op.shapes)
        )
        for op in spec.ops
    }


def summary(spec):
    """Describes each op by its name, N x K, its batch if it has one, and its fields."""
    return [
        " ".join(
            [op.name[2:], f"{op.shapes[0].n}x{op.shapes[0].k}"]
            + [f"of {op.shapes[0].batch}"] * op.program.grouped
            + [field.name + "?" * field.optional for field in op.program.operands[3:]]
        )
        for op in spec.ops
    ]


@pytest.mark.parametrize(
    ("config", "parts", "expected"),
    [
        (LLAMA, 1, "qkv 6144x4096, attn_out 4096x4096 residual, gate_up 14336x4096 up, "
         "down 4096x14336 residual, head 128256x4096"),
        (LLAMA | {"attention_bias": True, "mlp_bias": True}, 16,
         "qkv 512x4096 bias, attn_out 4096x256 bias?, gate_up 896x4096 bias up_bias up, "
         "down 4096x896 bias?, head 8016x4096"),
        (model("mistral", 5120, 14336, 32, 8, 131072, head_dim=128), 2,
         "qkv 3072x5120, attn_out 5120x2048, gate_up 7168x5120 up, down 5120x7168, "
         "head 65536x5120"),
        (model("qwen2", 3584, 18944, 28, 4, 152064), 1,
         "qkv 4608x3584 bias, attn_out 3584x3584 residual, gate_up 18944x3584 up, "
         "down 3584x18944 residual, head 152064x3584"),
        (model("qwen3", 1024, 3072, 16, 8, 151936, head_dim=128), 1,
         "qkv 4096x1024, attn_out 1024x2048 residual, gate_up 3072x1024 up, "
         "down 1024x3072 residual, head 151936x1024"),
        (QWEN3_MOE, 1, "qkv 5120x2048, attn_out 2048x4096 residual, router 128x2048, "
         "head 151936x2048, expert_gate_up 768x2048 of 128 offsets up, "
         "expert_down 2048x768 of 128 offsets"),
        (model("qwen2_moe", 2048, 5632, 16, 16, 151936, num_experts=60, num_experts_per_tok=4,
               moe_intermediate_size=1408, shared_expert_intermediate_size=5632), 1,
         "qkv 6144x2048 bias, attn_out 2048x2048 residual, shared_gate_up 5632x2048 up, "
         "shared_down 2048x5632, shared_weight 1x2048, router 60x2048, head 151936x2048, "
         "expert_gate_up 1408x2048 of 60 offsets up, expert_down 2048x1408 of 60 offsets"),
        (model("mixtral", 4096, 14336, 32, 8, 32000, num_local_experts=8, num_experts_per_tok=2), 2,
         "qkv 3072x4096, attn_out 4096x2048, router 8x4096, head 16000x4096, "
         "expert_gate_up 7168x4096 of 8 offsets up, expert_down 4096x7168 of 8 offsets"),
        (model("gemma", 2048, 16384, 8, 1, 256000, hidden_act="gelu"), 1,
         "qkv 2560x2048, attn_out 2048x2048 residual, gate_up 16384x2048 up, "
         "down 2048x16384 residual, head 256000x2048"),
        ({"model_type": "gemma3", "torch_dtype": "bfloat16", "text_config":
          {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240}}, 1,
         "qkv 4096x2560, attn_out 2560x2048, gate_up 10240x2560 up, down 2560x10240, "
         "head 262208x2560"),
        (model("phi3", 3072, 8192, 32, 32, 32064), 1,
         "qkv 9216x3072, attn_out 3072x3072 residual, gate_up 8192x3072 up, "
         "down 3072x8192 residual, head 32064x3072"),
        (GPT2, 1, "qkv 2304x768 bias, attn_out 768x768 bias residual, up 3072x768 bias, "
         "down 768x3072 bias residual, head 50257x768"),
    ],
)  # fmt: skip
def test_each_family(tmp_path, config, parts, expected):
    spec = spec_for(tmp_path, config, parts)
    suffix = "_fp16" if config is GPT2 else "_bf16"
    assert ", ".join(summary(spec)).replace(suffix, "") == expected


@pytest.mark.parametrize(
    ("config", "parts", "expected"),
    [
        (DEEPSEEK, 8, "qkv_a 2112x7168, q_b 3072x1536, kv_b 4096x512, attn_out 7168x2048, "
         "gate_up 2304x7168, down 7168x2304, shared_gate_up 256x7168, shared_down 7168x256, "
         "router 256x7168, head 16160x7168, expert_gate_up 256x7168x256, expert_down 7168x256x256"),
        (DEEPSEEK | {"model_type": "deepseek_v32", "index_n_heads": 64, "index_head_dim": 128,
                     "first_k_dense_replace": 0, "n_shared_experts": 0}, 2,
         "qkv_a 2112x7168, q_b 12288x1536, kv_b 16384x512, attn_out 7168x8192, index_q 8192x1536, "
         "index_k 128x7168, index_weights 64x7168, router 256x7168, head 64640x7168, "
         "expert_gate_up 1024x7168x256, expert_down 7168x1024x256"),
        (DEEPSEEK | {"q_lora_rank": None, "num_hidden_layers": 3}, 1, "q 24576x7168, "
         "kv_a 576x7168, kv_b 32768x512, attn_out 7168x16384, gate_up 18432x7168, "
         "down 7168x18432, head 129280x7168"),
        (GPT_OSS, 1, "qkv 5120x2880, attn_out 2880x4096, router 32x2880, head 201088x2880, "
         "expert_gate_up 2880x2880x32T, expert_down 2880x2880x32T"),
        ({"model_type": "llama4", "text_config": LLAMA4}, 1, "qkv 7168x5120, attn_out 5120x5120, "
         "gate_up 16384x5120, down 5120x16384, shared_gate_up 8192x5120, shared_down 5120x8192, "
         "router 128x5120, head 202048x5120, expert_gate_up 8192x5120x128T, "
         "expert_down 5120x8192x128T"),
        (QWEN3_NEXT, 4, "linear_qkvz 3072x2048, linear_ba 16x2048, linear_out 2048x1024, "
         "shared_gate_up 128x2048, shared_down 2048x128, shared_weight 1x2048, router 512x2048, "
         "qkv 2560x2048, attn_out 2048x1024, head 37984x2048, expert_gate_up 128x2048x512, "
         "expert_down 2048x128x512"),
        (NEMOTRON, 1, "mamba_in 10304x2688, mamba_out 2688x4096, shared_up 3712x2688, "
         "shared_down 2688x3712, router 128x2688, qkv 4608x2688, attn_out 2688x4096, "
         "up 1856x2688, down 2688x1856, head 131072x2688, expert_up 1856x2688x128, "
         "expert_down 2688x1856x128"),
        (GEMMA4, 1, "qkv 8192x2816, attn_out 2816x4096 2816x8192, gate_up 2112x2816, "
         "down 2816x2112, router 128x2816, qk 9216x2816, head 262144x2816, "
         "expert_gate_up 704x2816x128, expert_down 2816x704x128"),
        (model("bert", 768, 3072, 12, None, 30522), 1, "qkv 2304x768, attn_out 768x768, "
         "up 3072x768, down 768x3072, pooler 768x768, head_in 768x768, head 30522x768"),
        (T5 | {"feed_forward_proj": "gated-gelu"}, 1, "qkv 1152x512, attn_out 512x384, "
         "gate_up 1024x512, down 512x1024, cross_q 384x512, cross_kv 768x512, head 32128x512"),
        (WHISPER, 1, "qkv 1152x384, attn_out 384x384, up 1536x384 768x384, down 384x1536 384x768, "
         "cross_q 384x384, cross_kv 768x384, head 51865x384"),
    ],
)  # fmt: skip
def test_families_that_differ_more_from_llama(tmp_path, config, parts, expected):
    found = shapes(spec_for(tmp_path, config, parts))
    assert ", ".join(f"{name[:-5]} {sizes}" for name, sizes in found.items()) == expected
    fused = shapes(spec_for(tmp_path, config, parts, fuse=True))
    assert set(fused.values()) == set(found.values())


BLOCK_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
STATIC_FP8 = {"quantization_config": {"quant_method": "fp8", "activation_scheme": "static"}}
NORM_OUT = "residual, store, part_sumsq, col_scale"


@pytest.mark.parametrize(
    ("config", "parts", "lines"),
    [
        (LLAMA, 1, [
            "qkv: [{step: rms_parts, optional: true}, {step: rope, head_dim: 128}, {step: kv_cache",
            f"down: [{NORM_OUT}]", "gate_up: [rms_parts, swiglu]", "norm: {helper: rms_norm",
            "head: [rms_parts, {step: row_argmax",
        ]),
        (LLAMA, 2, ["qkv: [{step: rope", "attn_out: []", "gate_up: [swiglu]", "head: []"]),
        (LLAMA | BLOCK_FP8, 1, [
            f"attn_out: [{NORM_OUT}, {{step: quantize, scaling: block", "head: [{step: row_argmax",
            "gate_up: [rms_parts, swiglu, {step: quantize, scaling: block",
        ]),
        # A static scale is for the norm's result, so the division cannot wait.
        (LLAMA | STATIC_FP8, 1, [
            "attn_out: [residual]", "norm_fp8: {helper: rms_norm, scaling: tensor",
            "gate_up: [swiglu, {step: quantize, scaling: tensor",
        ]),
        (QWEN3_MOE, 1, [
            "qkv: [{step: head_norm", "expert_gate_up: [gather, swiglu]", "combine, top_k: 8",
            "route, experts: 128, top_k: 8, score: softmax, renormalize: false",
        ]),
        (DEEPSEEK, 1, ["score: sigmoid, n_group: 8, topk_group: 4", "qkv_a: []", "helper: rope"]),
        (LLAMA4, 1, ["pairs: interleaved", "qkv_2: [{step: kv_cache", "[gather, row_scale, swig"]),
        (model("gemma3_text", 2560, 10240, 8, 4, 262208), 1, [
            "{step: head_norm, plus_one: true", "attn_out: []", "rms_norm, plus_one: true",
        ]),
        (model("glm4", 4096, 13696, 32, 2, 151552), 1, ["pairs: interleaved, rotary_dim: 64"]),
        (model("phi3", 3072, 8192, 32, 32, 32064), 1, ["qkv: [{step: rms_parts, optional: true}]"]),
        (model("olmo3", 5120, 27648, 40, 8, 100278), 1, ["qkv: []", "down: []", "helper: rope"]),
        (LLAMA | {"model_type": "granite", "residual_multiplier": 0.22, "logits_scaling": 16}, 1,
         ['down: [{expr: "x * 0.22"}, residual, store', 'head: [rms_parts, {expr: "x / 16.0"}']),
        (GPT_OSS, 2, ["router: [bias]", "expert_down: [{step: bias, optional: true}]", "1.702"]),
    ],
)  # fmt: skip
def test_fusing(tmp_path, config, parts, lines):
    spec = spec_for(tmp_path, config, parts, fuse=True)
    assert [line for line in lines if line not in (tmp_path / "spec.yaml").read_text()] == []
    assert all(hopper.refusal(op.program) is None for op in spec.ops)


def test_a_fused_spec_can_be_planned(tmp_path):
    assert plan(spec_for(tmp_path, QWEN3_MOE | BLOCK_FP8, fuse=True))


@pytest.mark.parametrize(
    ("parts", "sets", "expected", "first_m"),
    [(1, 8, "768x2048x16", 8), (8, 8, "768x2048x16", 1), (8, 4, "384x2048x32", 2)],
)
def test_experts_are_split_among_gpus(tmp_path, parts, sets, expected, first_m):
    spec = spec_for(tmp_path, QWEN3_MOE | BLOCK_FP8, parts, expert_sets=sets)
    assert shapes(spec)["expert_gate_up_fp8"] == expected
    assert spec.ops[-1].shapes[0].m == first_m


@pytest.mark.parametrize(
    ("config", "parts", "sets", "message"),
    [
        (LLAMA, 1, 2, "this model has none"),
        (QWEN3_MOE, 1, 3, "--ep 3 does not divide its 128 experts.*--ep can be 1, 2, 4,"),
        (QWEN3_MOE | BLOCK_FP8, 8, 1, "cuts the 128 .*; --tp can be 1, 2; .* --ep can be 4, 8,"),
        (GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}}, 4, 1, "720 columns .* 32"),
        (model("phi3", 5120, 17920, 40, 10, 100352), 8, 1, "--tp can be 1, 2, 5, 10, 20, 40$"),
    ],
)
def test_a_split_that_cannot_work_is_refused(tmp_path, config, parts, sets, message):
    with pytest.raises(InputError, match=message):
        spec_for(tmp_path, config, parts, expert_sets=sets)


def test_values_of_the_wrong_json_type_are_read_as_meant(tmp_path):
    sloppy = LLAMA | {"attention_bias": "false", "mlp_bias": 0, "hidden_size": "4096"}
    assert summary(spec_for(tmp_path, sloppy)) == summary(spec_for(tmp_path, LLAMA))


def test_the_default_name_stays_and_its_collision_is_named(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    with pytest.warns(AotgemmWarning, match="libllama.so and llama.h will collide"):
        text = initial_spec(str(tmp_path), 1, [], None)
    assert "\nname: llama\narchs: [sm_80, sm_90]" in text
    assert "\nptx: true" in text


def test_activations_layouts_and_the_cap(tmp_path):
    assert [op.layouts for op in spec_for(tmp_path, GPT2).ops] == [("mk_kn",)] * 4 + [("mk_nk",)]
    assert "up: [bias, gelu_tanh]" in (tmp_path / "spec.yaml").read_text()
    spec_for(tmp_path, model("gemma2", 3584, 14336, 16, 8, 256000, final_logit_softcapping=30.0))
    text = (tmp_path / "spec.yaml").read_text()
    assert "gate_up: [geglu]" in text
    assert 'head: [{expr: "30.0 * tanh(x / 30.0)"}]' in text


@pytest.mark.parametrize(
    ("change", "parts", "message"),
    [
        (
            {"model_type": "mamba"},
            1,
            "lacks a list of the projections of 'mamba' models; it has those",
        ),
        ({"model_type": None}, 1, "'model_type' is missing"),
        ({"hidden_size": None}, 1, "'hidden_size' is missing"),
        ({"vocab_size": "1}\nkernels: x"}, 1, "'vocab_size' must be an integer"),
        ({"hidden_act": "mish"}, 1, "lacks the activation 'mish'"),
        ({"final_logit_softcapping": "x"}, 1, "must be a positive number"),
        ({}, 3, "--tp 3 does not divide its 32 heads"),
        ({"attention_bias": "maybe"}, 1, "'attention_bias' must be true or false"),
        ({"num_hidden_layers": 10**6}, 1, "'num_hidden_layers' must be an integer from 1 to 1024"),
    ],
)
def test_what_is_missing_is_named(tmp_path, change, parts, message):
    with pytest.raises(InputError, match=f"config.json: .*{message}"):
        spec_for(tmp_path, LLAMA | change, parts)


def test_the_command(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    status, printed = aotgemm("init", "config.json", "--arch", "sm_89,120", cwd=tmp_path)
    assert (status, "archs: [sm_89, sm_120]" in printed) == (0, True)
    for args, expected in (([], 0), ([], 0), (["--tp", "2"], 2), (["--tp", "2", "--force"], 0)):
        assert aotgemm("init", ".", "-o", "spec.yaml", *args, cwd=tmp_path)[0] == expected
        assert ("n: 3072" in (tmp_path / "spec.yaml").read_text()) == ("--force" in args)
    (tmp_path / "config.json").write_text('{\n"a": 1,\n}')
    assert aotgemm("init", ".", cwd=tmp_path)[1].startswith("error: config.json:3: not JSON")
    assert aotgemm("init", "a/b.json", cwd=tmp_path) == (
        2,
        "error: a/b.json: there is no such file\n",
    )


def test_the_output_is_written_through_a_link_and_into_a_pipe(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    (tmp_path / "link").symlink_to("target")
    assert aotgemm("init", ".", "-o", "link", cwd=tmp_path)[0] == 0
    assert (tmp_path / "link").is_symlink()
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert aotgemm("init", ".", "-o", "pipe", cwd=tmp_path)[0] == 0
    with os.fdopen(reader, "rb") as pipe:
        assert pipe.read() == (tmp_path / "target").read_bytes() != b""
