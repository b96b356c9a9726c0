"""Compares examples/generate with transformers, which runs the same weights in fp32 on the CPU."""

import json
import os

import generate_example
import ml_dtypes
import numpy as np
import pytest
from support import run

pytestmark = pytest.mark.gpu

PROMPT = [1, 300, 17, 511, 42, 7, 99, 260]
COUNT = 70  # of the tokens to generate
SMALL = {
    "vocab_size": 520,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.05,
}
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 128}
MODELS = {
    "llama": ("llama", {"head_dim": 64, "tie_word_embeddings": True}),
    "llama 3": ("llama", {"head_dim": 128, "rope_parameters": LLAMA_3}),
    "qwen3": ("qwen3", {"head_dim": 128}),
    "qwen3_moe": ("qwen3_moe", {"head_dim": 128, "norm_topk_prob": True, **EXPERTS}),
}
# These take each kernel of `attend` and of the helper `rope`, and two of the helper `route`.
UNUSUAL_MODELS = {
    "heads of 22": ("llama", {"head_dim": 22}),
    "heads of 160": ("qwen3", {"head_dim": 160}),
    "heads of 264": ("qwen3", {"head_dim": 264}),
    "4 of 60 experts": (
        "qwen3_moe",
        EXPERTS
        | {"head_dim": 96, "num_experts": 60, "num_experts_per_tok": 4, "norm_topk_prob": False},
    ),
    "10 of 200 experts": (
        "qwen3_moe",
        EXPERTS
        | {"head_dim": 64, "num_experts": 200, "num_experts_per_tok": 10, "norm_topk_prob": True},
    ),
}


@pytest.fixture
def torch(prepared):
    return pytest.importorskip("torch")


@pytest.fixture
def transformers(prepared):
    return pytest.importorskip("transformers")


def in_fp8(torch, name, weight):
    blocks = weight.float().view(len(weight) // 128, 128, -1, 128)
    scales = (blocks.abs().amax((1, 3), keepdim=True) / 440).bfloat16().float()
    codes = (blocks / scales).to(torch.float8_e4m3fn)
    stored = {name: codes.view(weight.shape), f"{name}_scale_inv": scales[:, 0, :, 0].contiguous()}
    return stored, (codes.float() * scales).view(weight.shape)


def in_int4(torch, name, weight):
    """As GPTQ stores symmetric weights."""
    groups = weight.float().view(len(weight), -1, 128)
    module = name.removesuffix("weight")
    scales = (groups.abs().amax(2, keepdim=True) / 7).bfloat16().half()
    codes = (groups / scales).round()
    words = ((codes + 8).long().view(len(weight), -1, 8) << torch.arange(0, 32, 4)).sum(2)
    stored = {"qweight": words.int().T, "scales": scales[:, :, 0].T}
    stored["qzeros"] = torch.full((groups.shape[1], len(weight) // 8), 0x77777777).int()
    tensors = {module + key: tensor.contiguous() for key, tensor in stored.items()}
    return tensors, (codes * scales).flatten(1)


def in_awq(torch, name, weight):
    """As AutoAWQ stores weights: with zero points, and with scales in fp16."""
    stored, values = generate_example.awq_tensors(weight.float().numpy())
    module = name.removesuffix("weight")
    tensors = {module + key: torch.from_numpy(array) for key, array in stored.items()}
    return tensors, torch.from_numpy(values)


# Each returns a weight's tensors by name, and the values that they stand for.
QUANTIZERS = {"fp8": in_fp8, "gptq": in_int4, "awq": in_awq}


def quantize(torch, source, target, method):
    """Writes a quantized copy, and gives the source the weights that the copy stands for."""
    from safetensors.torch import load_file, save_file

    plain = load_file(source / "model.safetensors")
    stored = {}
    for name, weight in plain.items():
        if name.endswith("_proj.weight"):
            tensors, values = QUANTIZERS[method](torch, name, weight)
            stored |= tensors
            plain[name] = values.bfloat16()
        else:
            # An AWQ file keeps its norms, embeddings and routers in fp16.
            stored[name] = weight.half() if method == "awq" else weight
    target.mkdir()
    save_file(stored, target / "model.safetensors")
    copies = {name: tensor.clone() for name, tensor in plain.items()}
    save_file(copies, target / "plain", {"format": "pt"})
    (target / "plain").replace(source / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = {"quant_method": method, "bits": 4}
    (target / "config.json").write_text(json.dumps(config))


def reference_logits(torch, transformers, folder, tokens, dtype):
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        return model(tokens).logits[0].float().numpy()


def compare(torch, transformers, program, checkpoint, reference, scratch):
    """Our logits may be about as far from the exact ones as those of transformers in bf16 are."""
    done = run(program, checkpoint, COUNT, *PROMPT, env=os.environ | {"LOGITS": str(scratch)})
    assert "tokens a second" in done.stderr
    tokens = np.array(done.stdout.split(), int)
    given = torch.tensor([[*PROMPT, *tokens[:-1]]])
    exact = reference_logits(torch, transformers, reference, given, torch.float32)
    in_bf16 = reference_logits(torch, transformers, reference, given, torch.bfloat16)
    logits = np.fromfile(scratch, ml_dtypes.bfloat16).astype(np.float32).reshape(exact.shape)
    our_error = np.abs(logits - exact)
    bf16_error = np.abs(in_bf16 - exact)
    print(
        "mean and largest error:",
        our_error.mean(),
        our_error.max(),
        "bf16's:",
        bf16_error.mean(),
        bf16_error.max(),
    )
    assert bf16_error.mean() < exact.std() / 20
    assert our_error.mean() < 1.2 * bf16_error.mean()
    assert our_error.max() < 2 * bf16_error.max()

    # Each generated token has our largest logit. It is also the exact choice, wherever that leads
    # by more than the errors of two logits.
    exact = exact[len(PROMPT) - 1 :]
    logits = logits[len(PROMPT) - 1 :]
    assert np.array_equal(logits.max(1), logits[np.arange(COUNT), tokens])
    second, best = np.sort(exact)[:, -2:].T
    clear = best - second > 2 * bf16_error.max()
    assert clear.any()
    assert np.array_equal(tokens[clear], exact.argmax(1)[clear])


def compare_a_random_model(torch, transformers, program, folder, name, method):
    torch.manual_seed(0)
    family, keys = (MODELS | UNUSUAL_MODELS)[name]
    config = transformers.AutoConfig.for_model(family, **SMALL, **keys)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for key, parameter in model.named_parameters():
        if "norm" in key:
            parameter.data.uniform_(0.5, 1.5)
    checkpoint = folder / "plain"
    model.bfloat16().save_pretrained(checkpoint)
    if method != "bf16":
        checkpoint = folder / method
        quantize(torch, folder / "plain", checkpoint, method)
    compare(torch, transformers, program, checkpoint, folder / "plain", folder / "logits")


@pytest.mark.parametrize("method", ["bf16", "fp8", "gptq"])
@pytest.mark.parametrize("name", MODELS)
def test_a_random_model(prepared, torch, transformers, tmp_path, name, method):
    program = prepared("generating") / "generate"
    compare_a_random_model(torch, transformers, program, tmp_path, name, method)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("heads of 22", "bf16"),
        ("heads of 160", "gptq"),
        ("heads of 264", "bf16"),
        ("4 of 60 experts", "bf16"),
        ("10 of 200 experts", "fp8"),
    ],
)
def test_other_heads_and_routing(prepared, torch, transformers, tmp_path, name, method):
    program = prepared("generating") / "generate"
    compare_a_random_model(torch, transformers, program, tmp_path, name, method)


@pytest.mark.parametrize("name", ["llama", "qwen3"])
def test_an_awq_file_with_fp16_norms(prepared, torch, transformers, tmp_path, name):
    program = prepared("generating") / "generate"
    compare_a_random_model(torch, transformers, program, tmp_path, name, "awq")


@pytest.mark.parametrize(
    ("name", "method"), [("llama", "bf16"), ("qwen3", "gptq"), ("qwen3_moe", "fp8")]
)
def test_on_a_gpu_that_has_only_the_ptx(prepared, torch, transformers, tmp_path, name, method):
    """This runs the tiles that sm_80 gets, in the form that Blackwell gets."""
    program = prepared("generating") / "generate_from_ptx"
    compare_a_random_model(torch, transformers, program, tmp_path, name, method)


def test_real_weights(prepared, torch, transformers, tmp_path):
    folder = prepared("generating")
    small = folder / "smollm2"
    compare(torch, transformers, folder / "generate", small, small, tmp_path / "logits")
