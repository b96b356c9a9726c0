"""Checks that release 2's objects, with the packer among them, still compute what they did."""

import shutil

import numpy as np
import pytest
from stored_formats import K, N, checkpoint
from support import ROOT
from test_checkpoints import exposed, on_gpu

import aotgemm
from aotgemm.check.gpu import gpu
from aotgemm.check.matrix import Matrix
from aotgemm.link.library import link

pytestmark = pytest.mark.gpu


@pytest.mark.usefixtures("prepared")
def test_an_old_op_reads_what_its_own_packer_wrote(tmp_path):
    shutil.copytree(ROOT / "tests" / "stored" / "2" / "obj", tmp_path / "obj")
    link(tmp_path, compression="none")  # The GPU machine need not have nvFatbin.
    library = aotgemm.load(tmp_path)
    stream = gpu().stream
    packed = exposed(Matrix((1, library.packed_bytes_w4(N, K)), "int8"), "|u1")
    library.pack_w4(packed, on_gpu(checkpoint("Q4_K", "gguf_q4_k", {})), k=K, stream=stream)

    identity = exposed(Matrix((K, K), "bf16").fill(np.eye(K)), "<V2")
    bias = Matrix((1, N), "bf16").fill(np.zeros((1, N)))
    bias.__cuda_array_interface__ = {"data": (bias.address, False), "shape": (N,), "typestr": "<V2"}
    d = exposed(Matrix((K, N), "bf16"), "<V2")
    library.linear_w4(identity, packed, d, bias=bias, stream=stream)

    # A scale, an offset and the weight are each rounded to bf16. An op and a packer that disagreed
    # on the offsets would be off by 8 scales, which is about half of the largest weight.
    weights = np.load(ROOT / "tests" / "data" / "checkpoints" / "samples.npz")["Q4_K/weights"]
    np.testing.assert_allclose(d.read().T, weights, rtol=0, atol=2**-6 * np.abs(weights).max())
