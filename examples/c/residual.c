/* Computes y += x @ w^T in one kernel. The program needs CUDA only to allocate and copy memory. */
#include <cuda.h>
#include <stdio.h>

#include "decoder.h"

enum { M = 5, N = 96, K = 64 };
enum { HALF = 0x3f00, ONE = 0x3f80, THIRTY_THREE = 0x4204 }; /* in bf16 */

/* Allocates `count` bf16 elements on the GPU, all with this value. Returns NULL if that fails. */
static void *filled(size_t count, uint16_t value) {
    CUdeviceptr memory;
    if (cuMemAlloc(&memory, count * sizeof value) || cuMemsetD16(memory, value, count))
        return NULL;
    return (void *)memory;
}

int main(void) {
    /* A library that was rebuilt with other fields would misread this program's params. */
    if (aotgemm_check_header_decoder(AOTGEMM_INTERFACE_decoder)) {
        fprintf(stderr, "%s\n", decoder_last_error());
        return 1;
    }
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) {
        fputs("there is no GPU\n", stderr);
        return 1;
    }
    void *x = filled(M * K, ONE);
    void *w = filled(N * K, HALF);
    void *y = filled(M * N, ONE);

    /* Each matrix has its address, and then its row, column and batch strides. */
    aotgemm_problem problem = {.size = sizeof problem,
                               .m = M,
                               .n = N,
                               .k = K,
                               .a = {x, K, 1, 0},
                               .w = {w, K, 1, 0},
                               .d = {y, N, 1, 0}};
    decoder_down_bf16_params params = {.residual = {y, N, 1, 0}};
    /* Loading waits for the GPU, so a program does it once, at its start. */
    if (load_decoder() || decoder_down_bf16_default(NULL, &problem, &params)) {
        fprintf(stderr, "%s\n", decoder_last_error());
        return 1;
    }

    uint16_t result[M * N];
    int right = 0;
    if (cuMemcpyDtoH(result, (CUdeviceptr)y, sizeof result))
        return 1;
    for (int i = 0; i < M * N; i++)
        right += result[i] == THIRTY_THREE;
    printf("%d of %d elements are 33\n", right, M * N);
    return right != M * N;
}
