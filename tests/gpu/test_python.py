"""Calls the Python API on the arrays of PyTorch, JAX and CuPy."""

import numpy as np
import pytest

import aotgemm
from aotgemm.check.gpu import gpu
from aotgemm.check.matrix import Matrix

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch(prepared):
    return pytest.importorskip("torch")


@pytest.fixture
def linear(prepared):
    return aotgemm.load(prepared("tiny")).linear_bf16


def test_tensors_and_a_parameter(prepared, torch):
    library = aotgemm.load(prepared("examples"))
    x = torch.randn(9, 64, device="cuda").bfloat16()
    w = torch.randn(64, 40, device="cuda").bfloat16()
    residual = torch.randn(9, 40, device="cuda").bfloat16()
    y = torch.full_like(residual, np.nan)
    library.down_bf16(x, torch.nn.Parameter(w).T, y, residual=residual)
    expected = x.double() @ w.double() + residual
    torch.testing.assert_close(y.double(), expected, rtol=2**-8, atol=1e-4)


def test_fp8_tensors_have_to_be_of_the_ops_kind(prepared, torch):
    op = aotgemm.load(prepared("cases")).linear_e4m3
    ones = torch.ones(16, 64, device="cuda")
    d = torch.zeros(16, 16, device="cuda")
    e4m3 = ones.to(torch.float8_e4m3fn)
    op(e4m3, e4m3, d)
    assert (d == 64).all()
    with pytest.raises(aotgemm.InputError, match="w has elements of type float8_e5m2"):
        op(e4m3, ones.to(torch.float8_e5m2), d)


def test_the_current_stream_and_a_capture(torch, linear):
    a, d = (torch.zeros(64, 64, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        a.fill_(1)
        linear(a, a, d)
        assert (d == 64).all()
    with torch.cuda.graph(graph):
        linear(a, a, d)
    a.fill_(2)
    graph.replay()
    assert (d == 256).all()


def test_a_lone_row_keeps_its_stride(torch, linear):
    a, w = (torch.randn(rows, 1008, device="cuda").bfloat16()[:, :1001] for rows in (2, 4096))
    one, two = (torch.empty(m, 4096, device="cuda", dtype=torch.bfloat16) for m in (1, 2))
    linear(a[:1], w, one, batch_invariant=True)
    linear(a, w, two, batch_invariant=True)
    assert torch.equal(one[0], two[0])


def test_cupy_arrays_on_a_stream(prepared):
    cupy = pytest.importorskip("cupy")
    op = aotgemm.load(prepared("cases")).bias_relu_fp16
    with cupy.cuda.Stream(non_blocking=True):
        a = cupy.asarray(np.ones((64, 64), "f2"))
        d = cupy.asarray(np.zeros((64, 64), "f2"))
        op(a, a, d, bias=a[0])
        assert (d.get() == 65).all()


def test_jax_arrays_as_inputs(linear, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    a = jax.numpy.ones((64, 64), jax.numpy.bfloat16)
    d = Matrix((64, 64), "bf16")
    d.__cuda_array_interface__ = {"data": (d.address, False), "shape": d.shape, "typestr": "<V2"}
    linear(a, a, d, stream=gpu().stream)
    assert (d.read() == 64).all()
    with pytest.raises(aotgemm.InputError, match="d is read-only"):
        linear(a, a, a + 1)
