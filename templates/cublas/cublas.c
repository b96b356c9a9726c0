/* libcublas, alone. */
#include "api.h"
#include "request.h"
#include "alone.h"
#include "identity.c"
#include "arithmetic.c"
#include "handle.c"
#include "gemm.c"
#include "trsm.c"

BLAS_IDENTITY(cublas)
BLAS_SETS_MODE(cublasSetAtomicsMode, atomics_mode, mode == 0 || mode == 1)
BLAS_SETS_MODE(cublasSetSmCountTarget, sm_count_target, mode >= 0)

#define BLAS_GETS(name, type, member)                 \
    int name(const blas_handle *handle, type *value) { \
        if (!handle) return BLAS_NOT_INITIALIZED;     \
        if (!value) return BLAS_INVALID_VALUE;        \
        *value = handle->member;                      \
        return BLAS_SUCCESS;                          \
    }

BLAS_GETS(cublasGetStream_v2, void *, stream)
BLAS_GETS(cublasGetPointerMode_v2, int, pointer_mode)
BLAS_GETS(cublasGetMathMode, int, math_mode)
BLAS_GETS(cublasGetAtomicsMode, int, atomics_mode)
BLAS_GETS(cublasGetSmCountTarget, int, sm_count_target)

int cublasGetVersion_v2(__attribute__((unused)) void *handle, int *version) {
    if (!version) return BLAS_INVALID_VALUE;
    *version = BLAS_VERSION;
    return BLAS_SUCCESS;
}
