"""examples/any_model, compiled once, finds, packs and calls an op for every matrix of a model."""

import json
import re

import pytest
from any_model import EXAMPLE, build_cut, compile_driver, compile_program, ops_found, run_list
from matrix_lists import model_lines
from model_configs import LLAMA, model
from model_gguf import write_mixed_gguf
from support import run

from aotgemm.init.weights.gguf_types import GGUF_FORMATS

pytestmark = pytest.mark.slow

MOE = model("qwen3_moe", 2048, 6144, 32, 4, 151936, head_dim=128, num_experts=128)
MOE |= {"num_experts_per_tok": 8, "moe_intermediate_size": 768}
GPT_OSS = model("gpt_oss", 2880, 2880, 64, 8, 201088, num_local_experts=32, num_experts_per_tok=4)
DEEPSEEK_V4 = model("deepseek_v4", 4096, 2048, 64, 1, 1000, q_lora_rank=1024, compress_ratios=[0])
DEEPSEEK_V4 |= {"o_groups": 8, "o_lora_rank": 1024, "moe_intermediate_size": 2048}
DEEPSEEK_V4 |= {"n_routed_experts": 4, "num_experts_per_tok": 2}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_inner": None, "vocab_size": 50257}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
BLOCK_FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
STATIC_FP8 = {"quant_method": "fp8", "activation_scheme": "static"}


@pytest.fixture(scope="module")
def cut(tmp_path_factory):
    return build_cut(tmp_path_factory.mktemp("any"))


@pytest.fixture(scope="module")
def run_lines(cut, tmp_path_factory):
    """A function that runs the program on a list, against the stand-in driver."""
    folder = tmp_path_factory.mktemp("program")
    program = compile_program(cut, folder)
    environment = compile_driver(folder)
    return lambda lines, working_folder: run_list(program, working_folder, lines, environment)


def write_config(folder, config, quantization):
    settings = config | {"num_hidden_layers": 1, "quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(settings))


def ops_of(run_lines, source, folder, quantize_activations=False):
    """Runs all of a model's products, and returns the names of their ops."""
    lines = model_lines(source, folder, quantize_activations)
    done = run_lines(lines, folder)
    assert done.returncode == 0, done.stderr
    launches, violations = map(int, re.findall(r"\d+", done.stderr))
    ops = ops_found(done)
    assert len(ops) == sum(text.startswith("op ") for text in lines)
    packed_parts = sum("format=" in text for text in lines)
    assert launches >= len(ops) + packed_parts
    assert violations == 0
    return " ".join(ops)


def dense(dtype, has_plain_op):
    """The ops of Llama's qkv, attn_out, gate_up and down, and of its unquantized head."""
    qkv = "plain" if has_plain_op else "linear"
    return f"{qkv}_{dtype} linear_{dtype} swiglu_{dtype} linear_{dtype} plain_bf16"


@pytest.mark.parametrize(
    ("config", "quantization", "expected"),
    [
        (LLAMA, None, dense("bf16", True)),
        (LLAMA, BLOCK_FP8, dense("fp8_block", True)),
        (LLAMA, STATIC_FP8, dense("fp8_row", False)),
        (LLAMA, GPTQ, dense("int4_g128", True)),
        (LLAMA, GPTQ | {"desc_act": True}, dense("int4_g128", True)),
        (LLAMA, GPTQ | {"sym": False}, dense("int4_g32", False)),
        (LLAMA, GPTQ | {"bits": 8}, dense("int8", False)),
        (LLAMA, AWQ, dense("int4_g32", False)),
        (MOE, None, "experts_swiglu_bf16 experts_down_bf16"),
        (MOE, BLOCK_FP8, "experts_swiglu_fp8_block experts_down_fp8_block"),
        (MOE, {"quant_algo": "NVFP4"}, "experts_swiglu_nvfp4 experts_down_nvfp4"),
        (GPT_OSS, {"quant_method": "mxfp4"}, "experts_gpt_oss_mxfp4 experts_down_mxfp4"),
        (GPT_OSS, None, "experts_linear_bf16 experts_linear_bf16 experts_down_bf16"),
        (DEEPSEEK_V4, BLOCK_FP8, "deepseek_v4_fp8_block plain_fp8_block"),
        (DEEPSEEK_V4, BLOCK_FP8, "experts_deepseek_v4_mxfp4 experts_down_mxfp4"),
        (DEEPSEEK_V4 | {"expert_dtype": "fp8"}, BLOCK_FP8, "experts_deepseek_v4_fp8_block"),
        (GPT2 | {"torch_dtype": "float16"}, None, "linear_fp16 " * 4),
    ],
)
def test_a_config(run_lines, tmp_path, config, quantization, expected):
    write_config(tmp_path, config, quantization)
    # The last space keeps `mxfp4` from matching `mxfp4_fp8`.
    assert f"{expected.strip()} " in f"{ops_of(run_lines, tmp_path, tmp_path)} "


@pytest.mark.parametrize(
    ("config", "quantization", "expected"),
    [
        (LLAMA, GPTQ, dense("int4_fp8", False)),
        (LLAMA, GPTQ | {"desc_act": True}, dense("int4_fp8", False)),
        (MOE, GPTQ, "experts_swiglu_int4_fp8 experts_down_int4_fp8"),
        (MOE, {"quant_method": "w4afp8"}, "experts_swiglu_int4_fp8 experts_down_int4_fp8"),
        (GPT_OSS, {"quant_method": "mxfp4"}, "experts_gpt_oss_mxfp4_fp8 experts_down_mxfp4_fp8"),
        (DEEPSEEK_V4, BLOCK_FP8, "experts_deepseek_v4_mxfp4_fp8 experts_down_mxfp4_fp8"),
    ],
)
def test_a_config_with_fp8_activations(run_lines, tmp_path, config, quantization, expected):
    write_config(tmp_path, config, quantization)
    assert expected in ops_of(run_lines, tmp_path, tmp_path, quantize_activations=True)


@pytest.mark.parametrize("type_name", GGUF_FORMATS)
def test_a_gguf_file(run_lines, tmp_path, type_name):
    path = write_mixed_gguf(tmp_path / "model.gguf", {"*": type_name, "output": "Q6_K"})
    ops = ops_of(run_lines, path, tmp_path).split()
    assert ops[2].startswith(f"swiglu_{GGUF_FORMATS[type_name].w}")
    assert ops[-1] == "linear_int6"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["op name=a m=1 k=64"], "list.txt:1: an op needs a line `w`"),
        (["w n=64 format=Q2_K", "op name=a m=1 k=64"], "list.txt:2: Q2_K is no format"),
        (["w n=64 codes=8", "op m=1 k=64 w_type=bf16"], "codes in line 1 has 8 bytes, and needs"),
        (["w n=64 codes=a.bin", "op m=1 k=64 w_type=bf16"], "a.bin: No such file"),
        (["w n=64", "op m=1 k=64 w_type=bf16 steps=glu"], 'no op has the steps "glu"'),
    ],
)
def test_a_wrong_list(run_lines, tmp_path, lines, message):
    done = run_lines(lines, tmp_path)
    assert done.returncode == 1
    assert message in done.stderr


def test_the_makefile_links_statically(cut, tmp_path):
    for path in EXAMPLE.glob("*"):
        if path.is_file():
            (tmp_path / path.name).write_bytes(path.read_bytes())
    run("make", f"LIBRARY={cut}", cwd=tmp_path)
    assert "libany" not in run("readelf", "-d", tmp_path / "build" / "any_model").stdout
