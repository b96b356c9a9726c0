"""`init --fuse` uses the helper `rope` where the steps cannot serve, and says how to call it."""

import re

import pytest
from model_configs import LLAMA, model
from test_init import DEEPSEEK, GEMMA4, LLAMA4, QWEN3_MOE, QWEN3_NEXT, WHISPER, comments, spec_for

from aotgemm.kernels.helpers import rope

PHI3 = model("phi3", 3072, 8192, 32, 32, 32064)
OLMO = model("olmo3", 5120, 27648, 40, 8, 100278)
MINIMAX = QWEN3_MOE | {"model_type": "minimax_m2", "rotary_dim": 64}
NORMS = "q_norm, k_norm"
CACHES = "k_cache, v_cache"
LATENT_KV = (
    "the columns of kv_a, with k=576, q_heads=0, kv_heads=1, norm_dim=512, rotary_dim=64, "
    "rotary_start=512, interleaved=1, k_norm, k_cache"
)


def calls(folder):
    start = "Call rope on "
    return [line.removeprefix(start)[:-1] for line in comments(folder) if line.startswith(start)]


def has_rope_helper(spec):
    return any(helper.kind == "rope" for helper in spec.helpers)


@pytest.mark.parametrize(
    ("config", "tp", "expected"),
    [
        (PHI3, 1, [f"q, k and v, with k=96, q_heads=32, kv_heads=32, rotary_dim=96, {CACHES}"]),
        (LLAMA | {"rotary_dim": 24}, 16,
         [f"q, k and v, with k=128, q_heads=2, kv_heads=1, rotary_dim=24, {CACHES}"]),
        (QWEN3_NEXT, 1, [
            "q, k and v, with k=256, q_heads=16, kv_heads=2, q_gap=256, plus_one=1, rotary_dim=64, "
            f"{NORMS}, {CACHES}",
        ]),
        (OLMO, 1, [
            "q, k and v, with k=128, q_heads=40, kv_heads=8, norm_across_heads=1, rotary_dim=128, "
            f"{NORMS}, {CACHES}",
        ]),
        (MINIMAX, 2, [f"q, k and v, with k=128, q_heads=16, kv_heads=2, rotary_dim=64, {CACHES}"]),
        (DEEPSEEK, 8, [
            LATENT_KV,
            "q, with k=192, q_heads=16, kv_heads=0, rotary_dim=64, rotary_start=128, interleaved=1",
        ]),
        (DEEPSEEK | {"q_lora_rank": None, "rope_interleave": False}, 1, [
            "q, with k=192, q_heads=128, kv_heads=0, rotary_dim=64, rotary_start=128",
            LATENT_KV.replace("interleaved=1, ", ""),
        ]),
        (GEMMA4 | {"num_hidden_layers": 8, "num_kv_shared_layers": 1}, 1, [
            "q, k and v, with k=256, q_heads=16, kv_heads=8, v_mode=1, rotary_dim=256, "
            f"{NORMS}, {CACHES}",
            "q and k, with k=512, q_heads=16, kv_heads=2, v_mode=2, rotary_dim=512, "
            f"{NORMS}, {CACHES}",
            "q, with k=512, q_heads=16, kv_heads=0, rotary_dim=512, q_norm",
        ]),
        (LLAMA4 | {"head_dim": 80}, 1, [
            "q, k and v, with k=80, q_heads=40, kv_heads=8, rotary_dim=80, interleaved=1, "
            f"{NORMS}, {CACHES}",
            f"q, k and v in the layers with no RoPE, with k=80, q_heads=40, kv_heads=8, {CACHES}",
        ]),
    ],
)  # fmt: skip
def test_the_calls_of_each_kind_of_attention(tmp_path, config, tp, expected):
    spec = spec_for(tmp_path, config, tp, fuse=True)
    assert calls(tmp_path) == expected
    assert has_rope_helper(spec)
    assert not any(op.program.heads for op in spec.ops)
    parameters = rope.define("bf16", None, None, "int64").parameters
    for call in expected:
        arguments = call.split(", with ")[1]
        assert set(re.findall(r"[a-z_]+", arguments)) <= set(parameters)


@pytest.mark.parametrize(("config", "fuse"), [(LLAMA, True), (WHISPER, True), (PHI3, False)])
def test_other_specs_have_no_such_helper(tmp_path, config, fuse):
    assert not has_rope_helper(spec_for(tmp_path, config, fuse=fuse))
    assert calls(tmp_path) == []


@pytest.mark.parametrize(
    "sizes", [{"head_dim": 81}, {"head_dim": 1026}, {"rotary_dim": 7}, {"rotary_dim": 256}]
)
def test_heads_that_the_helper_cannot_take_are_left_to_the_user(tmp_path, sizes):
    assert not has_rope_helper(spec_for(tmp_path, LLAMA | sizes, fuse=True))
    assert "RoPE and the cache are not fused: its heads have" in " ".join(comments(tmp_path))


def test_the_helper_has_the_types_of_the_activations_and_of_the_cache(tmp_path):
    settings = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}
    config = PHI3 | {"torch_dtype": "float16", "quantization_config": settings}
    spec_for(tmp_path, config, fuse=True)
    text = (tmp_path / "spec.yaml").read_text()
    assert "rope: {helper: rope, dtype: fp16, cache_dtype: e4m3}" in text


PROPORTIONAL = {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}
INDEXER = {"model_type": "deepseek_v32", "index_n_heads": 64, "index_head_dim": 128}


@pytest.mark.parametrize(
    ("config", "tp", "words"),
    [
        (OLMO, 2, "a norm across the heads of all GPUs"),
        (GEMMA4 | {"rope_parameters": PROPORTIONAL}, 1, "a cos of 1 and a sin of 0"),
        (DEEPSEEK | INDEXER, 1, "The indexer's LayerNorm, RoPE and cache are not fused"),
        (DEEPSEEK | {"rms_norm_eps": 1e-5}, 1, "an eps of 1e-6, and not rms_norm_eps"),
    ],
)
def test_a_comment_names_what_the_helper_leaves(tmp_path, config, tp, words):
    spec_for(tmp_path, config, tp, fuse=True)
    assert words in " ".join(comments(tmp_path))
