"""The benchmarks' random GGUF files have a real file's types, and weights of a realistic size."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

from benchmarks.random_gguf import MODELS, model_tensors, shrink, write_model


# These are the layers in which llama-quantize chooses Q6_K, given F16 files of the same models.
@pytest.mark.parametrize(
    ("name", "main_type", "down", "layers"),
    [
        ("llama-q4_k_m", "Q4_K", "ffn_down", [0, 1, 2, 3, *range(6, 28, 3), 28, 29, 30, 31]),
        ("qwen3-q4_k_m", "Q4_K", "ffn_down_exps", [0, 3, 6, 9, 10, 11]),
        ("llama-q5_k_m", "Q5_K", "ffn_down", [0, 3, 6, 7]),
    ],
)
def test_a_k_mix_has_q6_k_where_llama_quantize_puts_it(name, main_type, down, layers):
    types = {tensor.name: tensor.type.name for tensor in model_tensors(MODELS[name])}
    expected = {f"blk.{layer}.{role}.weight" for layer in layers for role in ("attn_v", down)}
    assert {tensor for tensor in types if types[tensor] == "Q6_K"} == {"output.weight", *expected}
    assert set(types.values()) == {main_type, "Q6_K", "F32"}


@pytest.mark.parametrize("name", ["qwen3-q4_k_m", "llama-q5_k_m", "gpt-oss-mxfp4"])
def test_matrices_differ_and_are_centred_and_keep_activations_the_same_size(name, tmp_path):
    model = shrink(MODELS[name])
    write_model(tmp_path / "model.gguf", replace(model, experts=min(model.experts, 16)))
    matrices = []
    for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors:
        if tensor.tensor_type.name == "F32" or tensor.name == "token_embd.weight":
            continue
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        n, k = values.shape[-2:]
        # MXFP4's scale is a power of two, so it can miss by a factor of the square root of two.
        assert 0.7 < values.std() * np.sqrt(k) < 1.42, tensor.name
        assert abs(values.mean()) < 0.03 * values.std(), tensor.name
        matrices += [matrix.tobytes() for matrix in values.reshape(-1, n, k)]
    assert len(set(matrices)) == len(matrices) > 0
