/* The library to preload in front of the real cuBLAS. */
#include "api.h"
#include "request.h"
#include "in_front.h"
#include "arithmetic.c"
#include "handle.c"
#include "gemm.c"
#include "trsm.c"
#include "descriptors.c"
#include "matmul.c"

/* A descriptor in the caller's memory gets no shadow, as nothing would tell us of its end. */
BLAS_FORGETS(cublasLtMatmulDescInit_internal, (void *object, size_t size, int compute, int scale_type),
             (object, size, compute, scale_type))
BLAS_FORGETS(cublasLtMatrixLayoutInit_internal, (void *object, size_t size, int type, int64_t rows, int64_t cols, int64_t ld),
             (object, size, type, rows, cols, ld))
