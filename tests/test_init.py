"""`aotgemm init`. The configs have the sizes that the models' own published ones do."""

import json
import os

import huggingface_hub
import pytest
from support import aotgemm

from aotgemm.errors import AotgemmError, InputError
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec
from aotgemm.starter.spec import starter_spec


def model(family, hidden, inner, heads, shared, vocabulary, **more):
    keys = (
        "hidden_size",
        "intermediate_size",
        "num_attention_heads",
        "num_key_value_heads",
        "vocab_size",
    )
    sizes = dict(zip(keys, (hidden, inner, heads, shared, vocabulary), strict=True))
    return {"model_type": family, "torch_dtype": "bfloat16", **sizes, **more}


LLAMA = model("llama", 4096, 14336, 32, 8, 128256)
QWEN3_MOE = model("qwen3_moe", 2048, 6144, 32, 4, 151936, head_dim=128, num_experts=128)
QWEN3_MOE |= {"num_experts_per_tok": 8, "moe_intermediate_size": 768, "mlp_only_layers": []}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_inner": None, "vocab_size": 50257}


def spec_for(folder, config, parts=1):
    (folder / "config.json").write_text(json.dumps(config), "utf-8-sig")
    (folder / "spec.yaml").write_text(starter_spec(str(folder), parts, [90], "t"))
    return read_spec(folder / "spec.yaml")


def summary(spec):
    """For each op: its name, N x K, any batch, and its fields."""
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
         "shared_down 2048x5632, router 60x2048, head 151936x2048, "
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
    assert plan(spec)


def test_activations_layouts_and_the_cap(tmp_path):
    assert [op.layouts for op in spec_for(tmp_path, GPT2).ops] == [("mk_kn",)] * 4 + [("mk_nk",)]
    assert "up: [bias, gelu_tanh]" in (tmp_path / "spec.yaml").read_text()
    spec_for(tmp_path, model("gemma2", 3584, 14336, 16, 8, 256000, final_logit_softcapping=30.0))
    text = (tmp_path / "spec.yaml").read_text()
    assert "gate_up: [geglu]" in text
    assert 'head: [{expr: "30.0 * tanh(x / 30.0)"}]' in text


def compressed(weights, inputs, kind="float"):
    sides = {"weights": weights, "input_activations": inputs}
    group = {key: side and {"num_bits": 8, "type": kind} | side for key, side in sides.items()}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


BLOCKS = {"strategy": "block", "block_structure": [128, 128]}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "e4m3 e4m3 block block"),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "e4m3 e4m3 tensor tensor"),
        ({"quant_method": "fp8", "activation_scheme": "dynamic"}, "e4m3 e4m3 row tensor"),
        ({"quant_method": "fbgemm_fp8"}, "e4m3 e4m3 row row"),
        (compressed({"strategy": "channel"}, {"strategy": "token"}), "e4m3 e4m3 row row"),
        (compressed({"strategy": "channel"}, None, "int"), "bf16 int8 none row"),
        (
            compressed(BLOCKS, {"strategy": "group", "group_size": 128, "dynamic": True}),
            "e4m3 e4m3 block block",
        ),
    ],
)
def test_quantized_checkpoints(tmp_path, settings, expected):
    spec = spec_for(tmp_path, QWEN3_MOE | {"quantization_config": settings})
    kinds = {
        op.name.rpartition("_")[0][2:]: f"{a.dtype} {w.dtype} {own.a_scaling} {own.w_scaling}"
        for op in spec.ops
        for (a, w, *_), own in [(op.program.operands, op.program.product)]
    }
    assert {kinds[name] for name in ("qkv", "attn_out", "expert_gate_up", "expert_down")} == {
        expected
    }
    assert kinds["router"] == kinds["head"] == "bf16 bf16 none none"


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
        ({"quantization_config": {"quant_method": "awq"}}, 1, "lacks the quantization 'awq'"),
        ({"quantization_config": compressed({"num_bits": 4}, None)}, 1, "only symmetric 8-bit"),
        (
            {"quantization_config": {"quant_method": "fp8", "weight_block_size": [64, 64]}},
            1,
            "only",
        ),
    ],
)
def test_what_is_missing_is_named(tmp_path, change, parts, message):
    with pytest.raises(InputError, match=f"config.json: .*{message}"):
        spec_for(tmp_path, LLAMA | change, parts)


def test_a_name_on_the_hub(tmp_path, monkeypatch):
    (tmp_path / "downloaded").write_text(json.dumps(LLAMA))

    def download(name, file):
        if (name, file) != ("some/model", "config.json"):
            raise ConnectionError("the network is down")
        return tmp_path / "downloaded"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert "\nname: llama\narchs: [sm_80, sm_90]" in starter_spec("some/model", 1, [], None)
    with pytest.raises(AotgemmError, match=r"cannot fetch other/model/config\.json: the network"):
        starter_spec("other/model", 1, [], None)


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
