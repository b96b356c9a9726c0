/* A cuBLAS handle, and the functions that change one. */

typedef struct {
    void *stream, *workspace;
    size_t workspace_bytes;
    int pointer_mode, math_mode;
    int atomics_mode, sm_count_target; /* a permission and a hint, which no op needs */
} blas_handle;

/* As in cuBLAS, a new stream drops the workspace. */
static int blas_set_stream(blas_handle *handle, void *stream) {
    if (!handle) return BLAS_NOT_INITIALIZED;
    handle->stream = stream, handle->workspace = NULL, handle->workspace_bytes = 0;
    return BLAS_SUCCESS;
}

static int blas_set_workspace(blas_handle *handle, void *workspace, size_t bytes) {
    if (!handle) return BLAS_NOT_INITIALIZED;
    if ((uintptr_t)workspace % 256) return BLAS_INVALID_VALUE;
    handle->workspace = workspace, handle->workspace_bytes = bytes;
    return BLAS_SUCCESS;
}

static int blas_set_mode(blas_handle *handle, size_t offset, int mode, bool known) {
    if (!handle) return BLAS_NOT_INITIALIZED;
    if (!known) return BLAS_INVALID_VALUE;
    memcpy((char *)handle + offset, &mode, sizeof mode);
    return BLAS_SUCCESS;
}

/* 4 and 8 allow emulation of fp32 and fp64, alone or together. */
static bool blas_is_math_mode(int mode) {
    mode &= ~BLAS_MATH_FLAG;
    return (mode >= 0 && mode <= 4) || mode == 8 || mode == 12;
}

#define BLAS_SETS_MODE(name, member, known)                   \
    BLAS_SETS(name, (void *object, int mode), (object, mode), \
              blas_set_mode(blas_own(object), offsetof(blas_handle, member), mode, known))

BLAS_CREATES(cublasCreate_v2, (void **result), (result), blas_handle, (blas_handle){0})
BLAS_DESTROYS(cublasDestroy_v2, BLAS_NOT_INITIALIZED)
BLAS_SETS(cublasSetStream_v2, (void *object, void *stream), (object, stream), blas_set_stream(blas_own(object), stream))
BLAS_SETS(cublasSetWorkspace_v2, (void *object, void *workspace, size_t bytes), (object, workspace, bytes),
          blas_set_workspace(blas_own(object), workspace, bytes))
BLAS_SETS_MODE(cublasSetPointerMode_v2, pointer_mode, mode == BLAS_ON_HOST || mode == BLAS_ON_DEVICE)
BLAS_SETS_MODE(cublasSetMathMode, math_mode, blas_is_math_mode(mode))
