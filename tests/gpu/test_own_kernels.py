"""Runs users' own kernels, built from a spec or with `compile` and `link`."""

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
    library = Library(prepared("custom"))
    random = np.random.default_rng(0)
    shape = (37, 1000)
    # x is so small that eps counts as much as its mean square.
    x = rounded(random.standard_normal(shape) * 0.1, "bf16")
    weight = rounded(random.standard_normal((1, shape[1])), "bf16")
    matrices = [Matrix(array.shape, "bf16").fill(array) for array in (x, weight)]
    y = Matrix(shape, "bf16")
    pointers = [library.ffi.cast("void *", matrix.address) for matrix in (*matrices, y)]
    library.raise_on_error(library.c.custom_norm(stream(library), *pointers, *shape, 0.01, algo))
    expected = x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 0.01) * weight
    assert y.check([(y, Expectation(around(expected, np.abs(expected) * 1e-5), "bf16"))]) is None


def test_scalars_of_every_width(prepared):
    library = Library(prepared("custom"))
    out = Memory(12 * 8)
    as_bf16 = rounded(-2.5e10, "bf16").item()
    as_fp32 = rounded(1e-30, "fp32").item()
    # These have the types of the kernel's signature in custom.yaml.
    values = [1, -5, 0.333251953125, -30000, 1, as_bf16, -(2**40), 200, as_fp32, 2**63, 0.1]
    address = library.ffi.cast("void *", out.address)
    library.raise_on_error(library.c.custom_scalars_default(stream(library), address, *values))
    assert out.download(0, 96).view(np.float64).tolist() == [*values, 7]


def test_a_gluon_kernel(prepared):
    library = Library(prepared("own"))
    out = Matrix((1, 1000), "int32")
    address = library.ffi.cast("void *", out.address)
    library.raise_on_error(library.c.own_count_up_default(stream(library), address, 1000))
    assert out.check([(out, Expectation(around(np.arange(1000.0)[None]), "int32"))]) is None


def test_a_kernel_from_the_newer_assembler(prepared):
    if call("cuDriverGetVersion") < 13000:
        pytest.skip("this needs a driver for CUDA 13")
    library = Library(prepared("own"))
    random = np.random.default_rng(0)
    a, w = random.integers(-9, 9, (2, 128, 4096)).astype(float)
    matrices = Matrix(a.shape, "int8").fill(a), Matrix(w.shape, "bf16").fill(w)
    d = Matrix((128, 128), "fp32")
    pointers = [library.ffi.cast("void *", matrix.address) for matrix in (*matrices, d)]
    library.raise_on_error(library.c.own_int8_product_default(stream(library), *pointers, 4096))
    assert d.check([(d, Expectation(around(a @ w.T), "fp32"))]) is None
