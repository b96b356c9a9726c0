"""Kernels of a user's own: from a spec, and through `compile` and `link`."""

import numpy as np
import pytest
from support import C_SOURCES, run

from aotgemm.binding.driver import call
from aotgemm.binding.library import Library
from aotgemm.check.bounds import rounded
from aotgemm.check.gpu import Memory, gpu
from aotgemm.check.intervals import around
from aotgemm.check.matrix import Expectation, Matrix

pytestmark = pytest.mark.gpu


def stream(library):
    return library.ffi.cast("void *", gpu().stream)


@pytest.mark.parametrize("linker", ["stock", "ours"])
@pytest.mark.parametrize("compiler", ["stock", "ours"])
def test_one_program_with_either_linker(prepared, tmp_path, compiler, linker):
    folder = prepared("linked")
    sources = [*folder.glob(f"{compiler}/*.c"), folder / compiler / linker / "kernels.c"]
    includes = (f"-I{folder}", f"-I{folder / compiler / linker}")
    program = (C_SOURCES / "add_on_gpu.c", "-o", tmp_path / "add")
    run("cc", *includes, *program, *sources, "-l:libcuda.so.1", "-ldl", "-lpthread")
    assert run(tmp_path / "add").stdout == "4096 right, 1\n"


@pytest.mark.parametrize("algo", [0, 1])
def test_rms_norm_with_a_float_eps(prepared, algo):
    library, random, shape = Library(prepared("custom")), np.random.default_rng(0), (37, 1000)
    x = rounded(random.standard_normal(shape) * 0.1, "bf16")  # so that eps weighs as much
    weight = rounded(random.standard_normal((1, shape[1])), "bf16")
    matrices = [Matrix(each.shape, "bf16").fill(each) for each in (x, weight)]
    y = Matrix(shape, "bf16")
    pointers = [library.ffi.cast("void *", each.address) for each in (*matrices, y)]
    library.require(library.c.custom_norm(stream(library), *pointers, *shape, 0.01, algo))
    expected = x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 0.01) * weight
    assert y.check([(y, Expectation(around(expected, np.abs(expected) * 1e-5), "bf16"))]) is None


def test_scalars_of_every_width(prepared):
    library, out = Library(prepared("custom")), Memory(12 * 8)
    values = [1, -5, 0.333251953125, -30000, 1, -2.5e10, -(2**40), 200, 1e-30, 2**63, 0.1]
    values[5], values[8] = rounded(values[5], "bf16").item(), rounded(values[8], "fp32").item()
    address = library.ffi.cast("void *", out.address)
    library.require(library.c.custom_scalars_default(stream(library), address, *values))
    assert out.download(0, 96).view(np.float64).tolist() == [*values, 7]


def test_a_gluon_kernel(prepared):
    library, out = Library(prepared("own")), Matrix((1, 1000), "int32")
    address = library.ffi.cast("void *", out.address)
    library.require(library.c.own_count_up_default(stream(library), address, 1000))
    assert out.check([(out, Expectation(around(np.arange(1000.0)[None]), "int32"))]) is None


def test_a_kernel_from_the_newer_assembler(prepared):
    if call("cuDriverGetVersion") < 13000:
        pytest.skip("this needs a driver for CUDA 13")
    library, random = Library(prepared("own")), np.random.default_rng(0)
    a, w = random.integers(-9, 9, (2, 128, 4096)).astype(float)
    matrices = Matrix(a.shape, "int8").fill(a), Matrix(w.shape, "bf16").fill(w)
    d = Matrix((128, 128), "fp32")
    pointers = [library.ffi.cast("void *", each.address) for each in (*matrices, d)]
    library.require(library.c.own_int8_product_default(stream(library), *pointers, 4096))
    assert d.check([(d, Expectation(around(a @ w.T), "fp32"))]) is None
