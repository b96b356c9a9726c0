"""Each setting that changes a formula is served, or named in a comment."""

import json
import random
import re

import numpy as np
import pytest
from model_configs import LLAMA, model
from test_init import (
    DEEPSEEK,
    GEMMA4,
    GPT2,
    GPT_OSS,
    LLAMA4,
    NEMOTRON,
    QWEN3_MOE,
    QWEN3_NEXT,
    T5,
    WHISPER,
    comments,
    shapes,
    spec_for,
    spec_of,
)
from test_init_checkpoints import SMALL, gptq, save, small_llama
from test_init_quantized import AWQ, FP8, GPTQ, INT4, ROWS, compressed, group, kinds

from aotgemm.errors import InputError
from aotgemm.init.source.config import Config
from aotgemm.init.weights.patterns import Patterns


def quantized(config, settings):
    return config | {"quantization_config": settings}


def with_cache(**scheme):
    return quantized(LLAMA, compressed(ROWS, kv_cache_scheme={"num_bits": 8} | scheme))


MINISTRAL = LLAMA | {"model_type": "ministral3"}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (with_cache(type="float", strategy="attn_head"), "a scale for each head"),
        (with_cache(type="int"), "No op quantizes the KV cache"),
        (quantized(LLAMA, {"quant_method": "fbgemm_fp8"}), "activation_scale_ub"),
        (quantized(LLAMA, FP8 | {"scale_fmt": "ue8m0"}), "scale_fmt"),
        (quantized(LLAMA, FP8 | {"hadamard_size": 64}), "hadamard_size"),
        (quantized(LLAMA, compressed(ROWS | {"output_activations": {"num_bits": 8}})), "output_ac"),
        (LLAMA | {"model_type": "qwen2_5_vl"}, "mrope_section"),
        (LLAMA | {"rope_scaling": {"mrope_section": [24, 20, 20]}}, "mrope_section"),
        (LLAMA4, "attn_temperature_tuning"),
        (MINISTRAL, "llama_4_scaling_beta"),
        (LLAMA | {"rope_parameters": {"llama_4_scaling_beta": 0.1}}, "llama_4_scaling_beta"),
        (LLAMA | {"attention_multiplier": 0.01}, "attention_multiplier"),
        (LLAMA | {"clip_qkv": 8}, "clip_qkv"),
        (LLAMA | {"swiglu_limit": 7}, "swiglu_limit"),
        (LLAMA | {"a_new_switch": False}, "a_new_switch"),
        (LLAMA | {"x\nkernels: [y]": 1}, "x?kernels? ?y?"),
        (DEEPSEEK | {"routed_scaling_factor": 2.5}, "scale is 2.5"),
        (DEEPSEEK | {"num_nextn_predict_layers": 1}, "num_nextn_predict_layers"),
        ({"text_config": LLAMA, "vision_config": {"depth": 2}}, "vision_config"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_no_op_follows_is_named(tmp_path, config, words):
    spec_for(tmp_path, config, fuse=True)
    assert words in " ".join(comments(tmp_path))


@pytest.mark.parametrize(
    "config",
    [
        DEEPSEEK,
        GEMMA4,
        GPT2,
        GPT_OSS,
        NEMOTRON,
        QWEN3_MOE,
        QWEN3_NEXT,
        T5,
        WHISPER,
        LLAMA | {"eos_token_id": 2, "attention_dropout": 0.1, "clip_qkv": None},
        LLAMA4 | {"attn_temperature_tuning": False},
        MINISTRAL | {"rope_parameters": {"llama_4_scaling_beta": 0}},
        with_cache(type="float", strategy="tensor"),
    ],
)
def test_a_served_or_idle_setting_is_not(tmp_path, config):
    spec_for(tmp_path, config)
    assert not re.search("does not know|No op|each head", " ".join(comments(tmp_path)))


def test_the_tensors_can_show_a_scale_for_each_head(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SMALL))
    scales = {"model.layers.0.self_attn.k_scale": (np.float32, 2)}
    spec_of(save(tmp_path / "model.safetensors", small_llama() | scales), tmp_path, fuse=True)
    assert "a scale for each head" in " ".join(comments(tmp_path))


@pytest.mark.parametrize(
    ("config", "step"),
    [
        (GPT_OSS | {"swiglu_alpha": 1.5}, "sigmoid(1.5 * min"),
        (model("gemma2", 2304, 9216, 8, 4, 256000), "30.0 * tanh(x / 30.0)"),
        (model("gemma2", 2304, 9216, 8, 4, 256000, final_logit_softcapping=None), "head: []"),
    ],
)
def test_a_setting_or_its_default_reaches_the_formula(tmp_path, config, step):
    spec_for(tmp_path, config)
    assert step in (tmp_path / "spec.yaml").read_text()


def helper_line(folder, name):
    return re.search(rf"^  {name}: (.*)", (folder / "spec.yaml").read_text(), re.M)[1]


def test_llama4_gets_its_routing_weights_in_the_rows_order(tmp_path):
    spec_for(tmp_path, LLAMA4, fuse=True)
    assert "sorted_weights: true" in helper_line(tmp_path, "route")
    text = " ".join(comments(tmp_path))
    assert "row_weights as row_scale" in text
    assert "pass null as combine's weights" in text


GLM4_MOE = QWEN3_MOE | {"model_type": "glm4_moe"}
MINIMAX = QWEN3_MOE | {"model_type": "minimax_m2"}


@pytest.mark.parametrize(
    ("config", "logits"),
    [(DEEPSEEK, "fp32"), (GLM4_MOE, "fp32"), (MINIMAX, "fp32"), (NEMOTRON, "fp32"),
     (QWEN3_MOE, "bf16")],
)  # fmt: skip
def test_the_router_and_route_have_the_models_type_of_logits(tmp_path, config, logits):
    spec = spec_for(tmp_path, config, fuse=True)
    (router,) = (op for op in spec.ops if "router" in op.name)
    assert [operand.dtype for operand in router.program.operands[:3]] == ["bf16", "bf16", logits]
    assert f"dtype: {logits}" in helper_line(tmp_path, "route")
    assert "dtype: bf16" in helper_line(tmp_path, "combine")
    assert "router_bf16" in shapes(spec_for(tmp_path, config))
    assert ("router logits are fp32" in " ".join(comments(tmp_path))) == (logits == "fp32")


def int4_except(*ignored):
    weights = group(INT4, None, "int", targets=["Linear"])
    config = QWEN3_MOE | {"num_hidden_layers": 1}
    return quantized(config, compressed(weights, format="pack-quantized", ignore=ignored))


def test_a_config_that_asks_for_sigmoid_scores_keeps_its_expert_groups(tmp_path):
    config = QWEN3_MOE | {"scoring_func": "sigmoid", "n_group": 4, "topk_group": 2}
    spec_for(tmp_path, config, fuse=True)
    assert "score: sigmoid" in helper_line(tmp_path, "route")
    assert "n_group: 4, topk_group: 2" in helper_line(tmp_path, "route")


def test_a_gate_that_cannot_be_joined_with_its_up_says_what_is_left(tmp_path):
    spec_for(tmp_path, int4_except("re:.*gate_proj"))
    (spec_file,) = tmp_path.glob("*.yaml")
    assert "the product of gate and up are left to you" in spec_file.read_text()


@pytest.mark.parametrize(
    "container",
    [
        "model.layers.0.mlp.experts.0",
        "model.layers.0.mlp.experts.5",
        "model.layers.0.mlp.experts",
        "model.layers.0",
    ],
)
def test_in_compressed_tensors_a_name_does_not_cover_its_children(tmp_path, container):
    config = int4_except(container, "lm_head", "model.layers.0.self_attn.o_proj")
    assert set(shapes(spec_for(tmp_path, config))) == {
        "qkv_int4",
        "expert_gate_up_int4",
        "expert_down_int4",
        "attn_out_bf16",
        "router_bf16",
        "head_bf16",
    }


@pytest.mark.parametrize(
    "entry", ["model.layers.0.mlp.experts.0.up_proj", r"re:.*experts\.[0-3]\.up_proj"]
)
def test_the_first_expert_does_not_speak_for_the_others(tmp_path, entry):
    with pytest.raises(InputError, match="has another type than expert 0"):
        spec_for(tmp_path, int4_except(entry))


def test_gptq_with_static_groups(tmp_path):
    settings = GPTQ | {"desc_act": True, "static_groups": True, "group_size": 64}
    spec_for(tmp_path, quantized(SMALL, settings))
    from_the_config = comments(tmp_path)
    save(tmp_path / "model.safetensors", small_llama(gptq))
    assert kinds(spec_of(tmp_path, tmp_path))["down"] == "bf16 int4 64 none"
    for lines in (from_the_config, comments(tmp_path)):
        assert "leave act_order at 0" in " ".join(lines)


@pytest.mark.parametrize(
    "settings",
    [
        compressed(ROWS, ignore=["re:(.*)*lm_head"]),
        # None of these is slow enough alone, and each is a list of its own.
        GPTQ | {"dynamic": {f"-:.*.*.*.*.*[!{number}]!": {} for number in range(1000)}},
    ],
    ids=["exponential", "many"],
)
def test_slow_regular_expressions_are_refused(tmp_path, settings):
    with pytest.raises(InputError, match=r"config\.json: .*take too long to match"):
        spec_for(tmp_path, quantized(LLAMA, settings))


@pytest.mark.parametrize("method", [FP8, AWQ])
def test_a_wildcard_with_many_stars_gets_its_answer(tmp_path, method):
    entries = ["model" + "*" * 40 + "!", "*l*a*y*e*r*s*d*o*w*n*"]
    spec = spec_for(tmp_path, quantized(LLAMA, method | {"modules_to_not_convert": entries}))
    assert {name for name in shapes(spec) if "bf16" in name} == {"down_bf16", "head_bf16"}


def test_wildcards_match_as_regular_expressions_would():
    rng = random.Random(0)
    for _ in range(1000):
        name = ".".join(rng.choices(["a", "b", "ab", "ba"], k=rng.randint(1, 4)))
        entry = "a" + "".join(rng.choices("ab.*", k=rng.randint(0, 3))) + rng.choice(["*", "*b"])
        expression = rf"(.*\.)?{re.escape(entry).replace(re.escape('*'), '.*')}(\.|$)"
        found = Patterns(Config("", {}), [entry]).match_any([name])
        assert found == bool(re.match(expression, name)), (entry, name)
