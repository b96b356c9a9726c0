"""cuBLASLt, opened at run time as the peer of `aotgemm bench`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from cffi import FFI
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from aotgemm.check.bounds import stored
from aotgemm.check.gpu import Memory, gpu
from aotgemm.errors import AotgemmError
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import A, D, Program, W

WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper
SUGGESTIONS = 8

_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14, "int8": 3, "int32": 10, "e4m3": 28, "e5m2": 29}
_COMPUTE = {"fp16": 64, "fp32": 68, "int32": 72, "tf32": 77}
_TRANSPOSE, _SCALE_POINTER, _SCALE_MODE = 3, 17, 31  # for its A; the next one is for its B
_FAST_ACCUM, _MAX_WORKSPACE, _BATCH_COUNT, _BATCH_STRIDE = 25, 1, 5, 6

ffi = FFI()
ffi.cdef("""
    typedef struct { uint64_t algo[8], rest[4]; } suggestion;
    size_t cublasLtGetVersion(void);
    int cublasLtCreate(void **);
    int cublasLtMatmulDescCreate(void **, int, int);
    int cublasLtMatmulDescSetAttribute(void *, int, const void *, size_t);
    int cublasLtMatrixLayoutCreate(void **, int, uint64_t, uint64_t, int64_t);
    int cublasLtMatrixLayoutSetAttribute(void *, int, const void *, size_t);
    int cublasLtMatmulPreferenceCreate(void **);
    int cublasLtMatmulPreferenceSetAttribute(void *, int, const void *, size_t);
    int cublasLtMatmulAlgoGetHeuristic(void *, void *, void *, void *, void *, void *, void *, int,
                                       suggestion *, int *);
    int cublasLtMatmul(void *, void *, const void *, uint64_t, void *, uint64_t, void *,
                       const void *, uint64_t, void *, uint64_t, void *, const suggestion *,
                       uint64_t, size_t, uint64_t);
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
        self._set("MatmulPreference", self.preference, _MAX_WORKSPACE, WORKSPACE_BYTES, "uint64_t")

    def _call(self, function: str, *args: Any) -> None:
        if status := getattr(self.c, f"cublasLt{function}")(*args):
            raise AotgemmError(f"cublasLt{function} failed with status {status}")

    def _new(self, function: str, *args: Any) -> Any:
        result = ffi.new("void **")
        self._call(function, result, *args)
        return result[0]

    def _set(self, kind: str, target: Any, attribute: int, value: int, c_type: str = "int") -> None:
        given = ffi.new(f"{c_type} *", value)
        self._call(f"{kind}SetAttribute", target, attribute, given, ffi.sizeof(c_type))

    def _describe(self, program: Program, scales: int) -> Any:
        """It is column-major, so it computes D's transpose: its A is our W, and its B our A."""
        product = program.product
        compute = _COMPUTE["tf32" if product.precision == "tf32" else product.acc]
        description = self._new("MatmulDescCreate", compute, _TYPES[product.acc])
        self._set("MatmulDesc", description, _TRANSPOSE, not program.transposed(W))
        self._set("MatmulDesc", description, _TRANSPOSE + 1, program.transposed(A))
        self._set("MatmulDesc", description, _FAST_ACCUM, product.fast_accum, "int8_t")
        for side, scaling in enumerate((product.w_scaling, product.a_scaling)):
            if program.fp8 and scaling != "none":
                mode = {"tensor": 0, "row": 3, "block": 5 - side}[scaling]
                self._set("MatmulDesc", description, _SCALE_MODE + side, mode)
                self._set("MatmulDesc", description, _SCALE_POINTER + side, scales, "uint64_t")
        return description

    def _matrix(self, program: Program, slot: int, rows: int, cols: int, batch: int) -> Any:
        sizes = (rows, cols) if program.transposed(slot) else (cols, rows)
        matrix = self._new(
            "MatrixLayoutCreate", _TYPES[program.operands[slot].dtype], *sizes, sizes[0]
        )
        if batch > 1:
            self._set("MatrixLayout", matrix, _BATCH_COUNT, batch)
            self._set("MatrixLayout", matrix, _BATCH_STRIDE, rows * cols, "int64_t")
        return matrix

    def suggest(self, shape: Shape, program: Program, scales: int) -> list[Matmul]:
        """Its algorithms for packed operands, its first choice first; none if it has none."""
        m, n, k, batch = shape
        description = self._describe(program, scales)
        a, w, d = (
            self._matrix(program, *sizes, batch) for sizes in ((A, m, k), (W, n, k), (D, m, n))
        )
        one, zero = (ffi.from_buffer(stored([x], program.product.acc)) for x in (1, 0))
        found, count = ffi.new("suggestion[]", SUGGESTIONS), ffi.new("int *")
        problem = (self.handle, description, w, a, d, d)
        if self.c.cublasLtMatmulAlgoGetHeuristic(
            *problem, self.preference, SUGGESTIONS, found, count
        ):
            return []

        def matmul(index: int, at_a: int, at_w: int, at_d: int) -> None:
            self._call(
                *("Matmul", self.handle, description, one, at_w, w, at_a, a),
                *(zero, at_d, d, at_d, d, found + index),
                *(self.workspace.address, WORKSPACE_BYTES, gpu().stream),
            )

        return [partial(matmul, index) for index in range(count[0])]


@cache
def cublaslt() -> CublasLt:
    return CublasLt()
