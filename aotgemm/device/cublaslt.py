"""cuBLASLt, opened at run time as the peer of `aotgemm bench`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from cffi import FFI
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from aotgemm.device.cuda import Memory, gpu
from aotgemm.device.library import Shape
from aotgemm.dtypes import Dtype
from aotgemm.errors import AotgemmError

WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper
SUGGESTIONS = 8

_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14}
_COMPUTE_FP32, _TRANSPOSE_A, _MAX_WORKSPACE = 68, 3, 1

ffi = FFI()
ffi.cdef("""
    typedef struct { uint64_t algo[8], rest[4]; } suggestion;
    size_t cublasLtGetVersion(void);
    int cublasLtCreate(void **);
    int cublasLtMatmulDescCreate(void **, int, int);
    int cublasLtMatmulDescSetAttribute(void *, int, const void *, size_t);
    int cublasLtMatrixLayoutCreate(void **, int, uint64_t, uint64_t, int64_t);
    int cublasLtMatmulPreferenceCreate(void **);
    int cublasLtMatmulPreferenceSetAttribute(void *, int, const void *, size_t);
    int cublasLtMatmulAlgoGetHeuristic(void *, void *, void *, void *, void *, void *, void *, int,
                                       suggestion *, int *);
    int cublasLtMatmul(void *, void *, const float *, uint64_t, void *, uint64_t, void *,
                       const float *, uint64_t, void *, uint64_t, void *, const suggestion *,
                       uint64_t, size_t, void *);
""")

Matmul = Callable[[int, int, int], None]  # the addresses of A, W and D


class CublasLt:
    def __init__(self) -> None:
        self.workspace = Memory(WORKSPACE_BYTES)
        try:
            self.c = ffi.dlopen(load_nvidia_dynamic_lib("cublasLt").abs_path)
        except DynamicLibNotFoundError:
            raise AotgemmError("cuBLASLt was not found; `pip install nvidia-cublas`") from None
        self.version = int(self.c.cublasLtGetVersion())
        self.handle = self._new("Create")
        self.preference = self._new("MatmulPreferenceCreate")
        size = ffi.new("uint64_t *", WORKSPACE_BYTES)
        self._call("MatmulPreferenceSetAttribute", self.preference, _MAX_WORKSPACE, size, 8)
        self.product = self._new("MatmulDescCreate", _COMPUTE_FP32, _TYPES["fp32"])
        self._call("MatmulDescSetAttribute", self.product, _TRANSPOSE_A, ffi.new("int *", 1), 4)
        self.one, self.zero = ffi.new("float *", 1), ffi.new("float *", 0)

    def _call(self, function: str, *args: Any) -> None:
        if status := getattr(self.c, f"cublasLt{function}")(*args):
            raise AotgemmError(f"cublasLt{function} failed with status {status}")

    def _new(self, function: str, *args: Any) -> Any:
        result = ffi.new("void **")
        self._call(function, result, *args)
        return result[0]

    def suggest(self, shape: Shape, inputs: Dtype, output: Dtype) -> list[Matmul]:
        """Its algorithms for packed operands, its first choice first."""
        m, n, k = shape
        # It is column-major, so it computes D's transpose from W and A.
        w, a, d = (
            self._new("MatrixLayoutCreate", _TYPES[dtype], rows, cols, rows)
            for dtype, rows, cols in ((inputs, k, n), (inputs, k, m), (output, n, m))
        )
        found, count = ffi.new("suggestion[]", SUGGESTIONS), ffi.new("int *")
        problem = (self.handle, self.product, w, a, d, d)
        self._call("MatmulAlgoGetHeuristic", *problem, self.preference, SUGGESTIONS, found, count)

        def matmul(index: int, at_a: int, at_w: int, at_d: int) -> None:
            self._call(
                *("Matmul", self.handle, self.product, self.one, at_w, w, at_a, a),
                *(self.zero, at_d, d, at_d, d, found + index),
                *(self.workspace.address, WORKSPACE_BYTES, gpu().stream),
            )

        return [partial(matmul, index) for index in range(count[0])]


@cache
def cublaslt() -> CublasLt:
    return CublasLt()
