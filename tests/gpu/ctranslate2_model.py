"""Writes and runs a small language model with random weights, for CTranslate2.

    python ctranslate2_model.py write FOLDER
    python ctranslate2_model.py score MODEL DEVICE COMPUTE_TYPE

Writing imports PyTorch if that is installed. Scoring does not, so its process has one cuBLAS.
"""

import json
import sys
from pathlib import Path

import ctranslate2
import numpy as np

WIDTH = 256
INNER = 1024  # of the MLP
HEADS = 4
LAYERS = 2
VOCABULARY = 1024
TOKENS = ["<unk>", "<s>", "</s>", *(f"t{number}" for number in range(3, VOCABULARY))]


def write_model(folder, damaged):
    """A damaged model is what a GEMM computes if it skips the last 256 of K in one layer."""
    random = np.random.default_rng(0)

    def matrix(outputs, inputs):
        return (random.standard_normal((outputs, inputs)) / np.sqrt(inputs)).astype(np.float32)

    def set_norm(norm):
        norm.gamma = np.ones(WIDTH, np.float32)
        norm.beta = np.zeros(WIDTH, np.float32)

    spec = ctranslate2.specs.TransformerDecoderModelSpec.from_config(LAYERS, HEADS, rotary_dim=0)
    decoder = spec.decoder
    decoder.embeddings.weight = matrix(VOCABULARY, WIDTH)
    decoder.projection.weight = matrix(VOCABULARY, WIDTH)
    set_norm(decoder.layer_norm)
    for layer in decoder.layer:
        set_norm(layer.self_attention.layer_norm)
        layer.self_attention.linear[0].weight = matrix(3 * WIDTH, WIDTH)
        layer.self_attention.linear[1].weight = matrix(WIDTH, WIDTH)
        set_norm(layer.ffn.layer_norm)
        layer.ffn.linear_0.weight = matrix(INNER, WIDTH)
        layer.ffn.linear_1.weight = matrix(WIDTH, INNER)
    if damaged:
        decoder.layer[0].ffn.linear_1.weight[:, -256:] = 0
    spec.register_vocabulary(TOKENS)
    spec.validate()
    spec.optimize()
    folder.mkdir()
    spec.save(str(folder))


def scores(model, device, compute_type):
    """The log-probability of each token of some random texts, in batches of several shapes."""
    generator = ctranslate2.Generator(model, device=device, compute_type=compute_type)
    random = np.random.default_rng(1)
    found = []
    for batch, length in ((1, 1), (3, 21), (4, 64)):
        numbers = random.integers(3, VOCABULARY, (batch, length + 1))
        texts = [[TOKENS[number] for number in row] for row in numbers]
        for result in generator.score_batch(texts):
            found += result.log_probs
    return found


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write_model(Path(sys.argv[2], "model"), damaged=False)
        write_model(Path(sys.argv[2], "damaged"), damaged=True)
    else:
        print(json.dumps(scores(*sys.argv[2:])))
