"""Checks single calls of cuBLAS against float64. Each needs a process with one cuBLAS.

    python cublas_checks.py CHECK FOLDER

FOLDER has libcublas.so.13 and libcublasLt.so.13. A preloaded library comes before them.
"""

import sys
from ctypes import byref, c_float, c_int64, c_void_p

import cublas_calls
import numpy as np

from aotgemm.check.gpu import Memory, gpu

ONE, ZERO = byref(c_float(1)), byref(c_float(0))
# These are values of cuBLAS's enums.
FP32, FP16 = 0, 2
OP_N, OP_T = 0, 1
COMPUTE_32F = 68
TF32_MATH = 3
GEMM_DEFAULT = -1
RANDOM = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def address(memory):
    return c_void_p(memory.address)


def read(memory, dtype=np.float32):
    return memory.download(0, memory.size).view(dtype)


def relative_error(got, a, b, c=0.0):
    """cuBLAS's T, N product of column-major matrices is b @ a^T of NumPy's row-major ones."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    scale = np.abs(b) @ np.abs(a).swapaxes(-1, -2) + np.abs(c)
    return np.max(np.abs(got - (b @ a.swapaxes(-1, -2) + c)) / scale)


def unaligned_batch(blas, _lt):
    """Each matrix has 64 columns of 64, an ld of 128, and starts one float past an alignment."""
    batch = 3
    ld = 128
    matrix_bytes = 64 * ld * 4
    operands = [normal(batch, 64, ld) for _ in "abc"]
    buffers = [Memory.holding(np.roll(operand, 1)) for operand in operands]
    offsets = 4 + matrix_bytes * np.arange(batch, dtype=np.uint64)
    a, b, c = (Memory.holding(offsets + np.uint64(buffer.address)) for buffer in buffers)
    factors = [address(a), ld, address(b), ld]
    arguments = [OP_T, OP_N, 64, 64, 64, ONE, *factors, ZERO, address(c), ld, batch]
    assert blas.cublasSgemmBatched(blas.handle, *arguments) == 0
    got = np.roll(read(buffers[2]), -1).reshape(batch, 64, ld)
    assert relative_error(got[..., :64], operands[0][..., :64], operands[1][..., :64]) < 1e-6
    assert np.array_equal(got[..., 64:], operands[2][..., 64:]), "it wrote outside C"


def tf32_error(blas, _lt):
    """Prints the error of a product whose handle allows tf32."""
    a, b = normal(512, 256), normal(512, 256)
    a_memory, b_memory = Memory.holding(a), Memory.holding(b)
    c = Memory(512 * 512 * 4)
    assert blas.cublasSetMathMode(blas.handle, TF32_MATH) == 0
    factors = [address(a_memory), 256, address(b_memory), 256]
    arguments = [OP_T, OP_N, 512, 512, 256, ONE, *factors, ZERO, address(c), 512]
    assert blas.cublasSgemm_v2(blas.handle, *arguments) == 0
    print(relative_error(read(c).reshape(512, 512), a, b))


def broadcast_and_missing_c(_blas, lt):
    """C is first one column with an ld of 0, and then a null pointer with a beta of 0."""

    def layout(rows, cols, ld):
        result = c_void_p()
        sizes = map(c_int64, (rows, cols, ld))
        assert lt.cublasLtMatrixLayoutCreate(byref(result), FP32, *sizes) == 0
        return result

    a, b, column = normal(96, 64), normal(48, 64), normal(96)
    a_memory, b_memory, c_memory = map(Memory.holding, (a, b, column))
    d = Memory(48 * 96 * 4)
    operation = c_void_p()
    assert lt.cublasLtMatmulDescCreate(byref(operation), COMPUTE_32F, FP32) == 0
    cublas_calls.set_attributes(lt, "MatmulDesc", operation, {cublas_calls.DESC_TRANSA: OP_T})
    factors = [address(a_memory), layout(64, 96, 64), address(b_memory), layout(64, 48, 64)]
    result = [address(d), layout(96, 48, 96), None, None, c_int64(0), c_void_p(gpu().stream)]
    cases = [([ONE, address(c_memory), layout(96, 48, 0)], column), ([ZERO, None, None], 0.0)]
    for beta_and_c, added in cases:
        assert lt.cublasLtMatmul(lt.handle, operation, ONE, *factors, *beta_and_c, *result) == 0
        assert relative_error(read(d).reshape(48, 96), a, b, added) < 1e-6


def batch_invariance(blas, _lt):
    """The first token's result has the same bits, however many tokens follow it."""
    weights, tokens = normal(1024, 4096, dtype=np.float16), normal(512, 4096, dtype=np.float16)
    a, b = Memory.holding(weights), Memory.holding(tokens)
    c = Memory(512 * 1024 * 2)
    factors = [address(a), FP16, 4096, address(b), FP16, 4096]
    results = set()
    for count in (1, 3, 16, 100, 512):
        c.fill(0xFF)
        arguments = [OP_T, OP_N, 1024, count, 4096, ONE, *factors, ZERO, address(c), FP16, 1024]
        assert blas.cublasGemmEx(blas.handle, *arguments, COMPUTE_32F, GEMM_DEFAULT) == 0
        first = read(c, np.float16)[:1024]
        assert relative_error(first, weights, tokens[:1]) < 1e-4
        results.add(first.tobytes())
    assert len(results) == 1


if __name__ == "__main__":
    stream = c_void_p(gpu().stream)
    blas, lt = cublas_calls.linked(sys.argv[2])
    assert blas.cublasSetStream_v2(blas.handle, stream) == 0
    globals()[sys.argv[1]](blas, lt)
