/* libcublasLt, alone. */
#include "api.h"
#include "request.h"
#include "alone.h"
#include "identity.c"
#include "arithmetic.c"
#include "descriptors.c"
#include "matmul.c"
#include "heuristic.c"

BLAS_IDENTITY(cublasLt)
size_t cublasLtGetVersion(void) { return BLAS_VERSION; }

/* A handle holds nothing, so one of cuBLAS's serves as well. */
BLAS_CREATES(cublasLtCreate, (void **result), (result), char, 0)
BLAS_DESTROYS(cublasLtDestroy, BLAS_NOT_INITIALIZED)

/* A size of 0 asks for the size. */
static int lt_get(const void *descriptor, lt_attributes all, int number, void *value, size_t size, size_t *written) {
    const lt_attribute *attribute = lt_find(all, number);
    if (!descriptor || !attribute || (size ? !value || size != attribute->size : !written)) return BLAS_INVALID_VALUE;
    if (size && *(const uint64_t *)descriptor >> number & 1) return BLAS_NOT_SUPPORTED; /* we did not keep its value */
    const int64_t usual = attribute->usual;
    if (size) memcpy(value, attribute->offset ? (const char *)descriptor + attribute->offset : (const char *)&usual, size);
    if (written) *written = attribute->size;
    return BLAS_SUCCESS;
}

#define LT_GETS(name, table)                                                          \
    int name(void *descriptor, int number, void *value, size_t size, size_t *written) { \
        return lt_get(descriptor, LT_ALL(table), number, value, size, written);       \
    }

LT_GETS(cublasLtMatmulDescGetAttribute, lt_operation_attributes)
LT_GETS(cublasLtMatrixLayoutGetAttribute, lt_layout_attributes)
LT_GETS(cublasLtMatmulPreferenceGetAttribute, lt_preference_attributes)

/* These make a descriptor in the caller's memory. */
#define LT_INITS(name, parameters, type, start)         \
    int name parameters {                               \
        if (!object) return BLAS_INVALID_VALUE;         \
        if (size < sizeof(type)) return BLAS_ALLOC_FAILED; \
        *(type *)object = start;                        \
        return BLAS_SUCCESS;                            \
    }

LT_INITS(cublasLtMatmulDescInit_internal, (void *object, size_t size, int compute, int scale_type), lt_operation,
         lt_new_operation(compute, scale_type))
LT_INITS(cublasLtMatrixLayoutInit_internal, (void *object, size_t size, int type, int64_t rows, int64_t cols, int64_t ld),
         lt_layout, lt_new_layout(type, rows, cols, ld))
LT_INITS(cublasLtMatmulPreferenceInit_internal, (void *object, size_t size), lt_preference, lt_new_preference)
