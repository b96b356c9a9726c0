"""The attention kernel of examples/generate in Triton's interpreter, with fp32 for bf16."""

import runpy

import numpy as np
import pytest
from generate_example import EXAMPLE
from interpreter_launches import Buffer

pytest_plugins = ["interpreter_launches"]

Q_HEADS = 4
KV_HEADS = 2


def row(count, dtype="fp32"):
    return Buffer((1, count), dtype, (0, 1))


def cache_of(values, head_stride):
    """Pads each head with zeros. The cache has room for more tokens, which hold NaN."""
    count, _, dim = values.shape
    padded = np.full((count + 70, KV_HEADS, head_stride), np.nan)
    padded[:count] = 0
    padded[:count, :, :dim] = values
    return row(padded.size).put(padded.ravel())


@pytest.mark.parametrize(
    ("dim", "max_dim", "count"),
    [(2, 128, 1), (22, 128, 70), (128, 128, 64), (160, 256, 33), (264, 1024, 19), (1024, 1024, 9)],
)
def test_attention_for_a_head_of_any_even_size(dim, max_dim, count):
    attend = runpy.run_path(str(EXAMPLE / "kernels.py"))["attend"]
    random = np.random.default_rng(dim)
    q = random.standard_normal((Q_HEADS, dim), np.float32)
    keys, values = random.standard_normal((2, count, KV_HEADS, dim), np.float32)
    head_stride = -(-dim // 16) * 16
    out = row(q.size)
    attend[(Q_HEADS,)](
        row(q.size).put(q.ravel()),
        cache_of(keys, head_stride),
        cache_of(values, head_stride),
        row(1, "int64").put(np.array([count - 1])),
        out,
        Q_HEADS,
        KV_HEADS,
        dim,
        head_stride,
        MAX_DIM=max_dim,
    )

    kv_head = np.arange(Q_HEADS) // (Q_HEADS // KV_HEADS)
    scores = np.einsum("hd,thd->ht", q.astype(np.float64), keys[:, kv_head]) / np.sqrt(dim)
    weights = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    expected = np.einsum("ht,thd->hd", weights, values[:, kv_head])
    np.testing.assert_allclose(out.take().reshape(q.shape), expected, atol=1e-5)
    assert out.is_poison()
