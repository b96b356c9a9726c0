/* The part of the runtime that `aotgemm compile` puts in each launcher. It returns the driver's
 * CUresult in place of aotgemm's statuses, and it keeps no error messages. */
#include <cuda.h>

#include "base.h"

typedef CUresult aotgemm_status;
#define AOTGEMM_OK CUDA_SUCCESS
#define AOTGEMM_INVALID_ARGUMENT CUDA_ERROR_INVALID_VALUE
#define AOTGEMM_NOT_SUPPORTED CUDA_ERROR_NO_BINARY_FOR_GPU
#define AOTGEMM_NO_DRIVER CUDA_ERROR_NOT_INITIALIZED
#define AOT_NO_CONTEXT CUDA_ERROR_INVALID_CONTEXT

static inline void aot_drop_message(const char *name, ...) {
    (void)name;
}
#define AOT_FAIL(status, ...) (aot_drop_message(__VA_ARGS__), status)
#define AOT_CUDA_FAILED(status, name, result) (aot_drop_message(name), (CUresult)(result))

#include "process.c"
#include "driver.c"
#include "context.c"
#include "arch_table.c"
#include "arch.c"
#include "kernels.c"
#include "grid.c"
#include "user_kernel.c"
