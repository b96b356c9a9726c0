/* The stand-in driver, for a program that allocates a whole model's weights. Device memory is only
 * address space until something touches it, and kernels never do. When the program ends, this
 * reports on stderr what the driver saw. */
#include "standin.c"

#include <sys/mman.h>

enum { HEADER_BYTES = 256 }; /* before each allocation, where its size is kept */

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER;
    stack[depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes) {
    ENTER;
    NEEDS_CONTEXT;
    size_t *header = mmap(NULL, HEADER_BYTES + bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (header == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *header = HEADER_BYTES + bytes;
    *memory = (CUdeviceptr)header + HEADER_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr memory) {
    ENTER;
    size_t *header = (size_t *)(memory - HEADER_BYTES);
    return munmap(header, *header) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

__attribute__((destructor)) static void report(void) {
    fprintf(stderr, "stand-in driver: %d launches, %d violations\n",
            standin_calls("cuLaunchKernelEx"), standin_violations());
}
