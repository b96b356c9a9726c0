"""Lists N and K of the matrices of some models that people serve."""

import random
from collections.abc import Sequence

# These models have a gated MLP. Each has its hidden size, the width of q, k and v together, the
# width of the attention's output, the MLP's inner size, and the size of its vocabulary.
GATED = {
    "Llama-3.2-1B": (2048, 3072, 2048, 8192, 128256),
    "Llama-3-8B": (4096, 6144, 4096, 14336, 128256),
    "Llama-3-70B": (8192, 10240, 8192, 28672, 128256),
    "Llama-3-70B, split 8 ways": (8192, 1280, 1024, 3584, 16032),
    "Qwen2.5-7B": (3584, 4608, 3584, 18944, 152064),
    "Qwen3-4B": (2560, 6144, 4096, 9728, 151936),
    "Qwen3-32B": (5120, 10240, 8192, 25600, 151936),
    "Mistral-Small-24B": (5120, 6144, 4096, 32768, 131072),
    "Gemma-3-12B": (3840, 8192, 4096, 15360, 262208),
    "Phi-3-mini": (3072, 9216, 3072, 8192, 32064),
    "Phi-4": (5120, 7680, 5120, 17920, 100352),
    "SmolLM2-135M": (576, 960, 576, 1536, 49152),
}
# These have the N and K of each matrix.
OTHERS = {
    "DeepSeek-V3": (
        (2112, 7168),
        (24576, 1536),
        (32768, 512),
        (7168, 16384),
        (4096, 7168),
        (7168, 2048),
        (256, 7168),
    ),
    "Qwen3-30B-A3B": ((5120, 2048), (2048, 4096), (128, 2048)),
    "gpt-oss-20b": ((5120, 2880), (2880, 4096), (32, 2880)),
    "BERT": ((2304, 768), (768, 768), (3072, 768), (768, 3072)),
}


def _gated_matrices(hidden, qkv, attention, inner, vocabulary):
    return [
        (qkv, hidden),
        (hidden, attention),
        (2 * inner, hidden),  # gate and up, joined
        (hidden, inner),
        (vocabulary, hidden),
    ]


def _all_matrices():
    matrices = set()
    for sizes in GATED.values():
        matrices.update(_gated_matrices(*sizes))
    for shapes in OTHERS.values():
        matrices.update(shapes)
    return sorted(matrices)


MATRICES = _all_matrices()


def random_shapes(
    count: int,
    seed: int,
    m_range: tuple[int, int] = (1, 8192),
    matrices: Sequence[tuple[int, int]] = MATRICES,
) -> list[tuple[int, int, int]]:
    """M is log-uniform from one end of `m_range` to the other, and N and K are a matrix's."""
    rng = random.Random(seed)
    low, high = m_range
    return [
        (round(low * (high / low) ** rng.random()), *rng.choice(matrices)) for _ in range(count)
    ]
