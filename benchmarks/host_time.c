/* Time to the first result, and host time for each call, of libllm or of cuBLASLt.
 *
 *   cc -O2 -Ibuild/llm/include benchmarks/host_time.c -o build/host_time
 *   build/host_time build/llm/lib/libllm.so 1       # the second argument is M
 *   build/host_time libcublasLt.so.13 1
 *
 * N = K = 4096 in bf16. The clock starts before dlopen, with the context already there.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "llm.h"

enum { N = 4096, K = 4096, WORKSPACE = 32 << 20, ROUNDS = 51, CALLS = 200 };

typedef int (*function)();

static void *cuda, *library, *stream, *a, *w, *d, *workspace;
static int64_t m;

static function bind(void *handle, const char *name) {
    void *symbol = handle ? dlsym(handle, name) : NULL;
    if (!symbol) exit(fprintf(stderr, "cannot find %s\n", name) > 0);
    return (function)symbol;
}

#define CHECK(call) do { if (call) exit(fprintf(stderr, "failed: %s\n", #call) > 0); } while (0)
#define CALL(handle, name, ...) CHECK(bind(handle, #name)(__VA_ARGS__))

static double now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static void ours(void) {
    static function run;
    if (!run) run = bind(library, "llm_linear_bf16_default");
    aotgemm_problem problem = {sizeof problem, 0, m, N, K, 0,
                               {a, K, 1, 0}, {w, K, 1, 0}, {d, N, 1, 0}, workspace, WORKSPACE};
    CHECK(run(stream, &problem, NULL));
}

/* Its descriptors and its choice of algorithm are made once, and stay out of the host time. */
static void theirs(void) {
    enum { BF16 = 14, COMPUTE_FP32 = 68, TRANSPOSE_A = 3 };
    static function run;
    static void *handle, *product, *preference, *in_w, *in_a, *out;
    static uint64_t choice[12];
    static float one = 1, zero;
    if (!run) {
        run = bind(library, "cublasLtMatmul");
        CALL(library, cublasLtCreate, &handle);
        CALL(library, cublasLtMatmulDescCreate, &product, COMPUTE_FP32, 0);
        CALL(library, cublasLtMatmulDescSetAttribute, product, TRANSPOSE_A, &(int){1}, sizeof(int));
        CALL(library, cublasLtMatrixLayoutCreate, &in_w, BF16, (int64_t)K, (int64_t)N, (int64_t)K);
        CALL(library, cublasLtMatrixLayoutCreate, &in_a, BF16, (int64_t)K, m, (int64_t)K);
        CALL(library, cublasLtMatrixLayoutCreate, &out, BF16, (int64_t)N, m, (int64_t)N);
        CALL(library, cublasLtMatmulPreferenceCreate, &preference);
        CALL(library, cublasLtMatmulAlgoGetHeuristic, handle, product, in_w, in_a, out, out,
             preference, 1, choice, &(int){0});
    }
    CHECK(run(handle, product, &one, w, in_w, a, in_a, &zero, d, out, d, out, choice, workspace,
              (size_t)WORKSPACE, stream));
}

static int by_size(const void *x, const void *y) { return *(double *)x < *(double *)y ? -1 : 1; }

int main(int argc, char **argv) {
    void *context;
    CHECK(argc != 3 || (m = atoi(argv[2])) < 1);
    cuda = dlopen("libcuda.so.1", RTLD_NOW);
    CALL(cuda, cuInit, 0);
    CALL(cuda, cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuda, cuCtxSetCurrent, context);
    CALL(cuda, cuStreamCreate, &stream, 1);
    CALL(cuda, cuMemAlloc_v2, &a, m * K * 2);
    CALL(cuda, cuMemAlloc_v2, &w, (size_t)N * K * 2);
    CALL(cuda, cuMemAlloc_v2, &d, m * N * 2);
    CALL(cuda, cuMemAlloc_v2, &workspace, (size_t)WORKSPACE);
    void (*call)(void) = strstr(argv[1], "cublasLt") ? theirs : ours;

    double start = now_us(), each[ROUNDS];
    library = dlopen(argv[1], RTLD_NOW);
    call();
    CALL(cuda, cuStreamSynchronize, stream);
    double first = now_us() - start;
    for (int round = 0; round < ROUNDS; round++) {
        start = now_us();
        for (int i = 0; i < CALLS; i++) call();
        each[round] = (now_us() - start) / CALLS;
        CALL(cuda, cuStreamSynchronize, stream);
    }
    qsort(each, ROUNDS, sizeof *each, by_size);
    printf("%s, M = %d: first result %.2f ms, host time %.2f us a call\n", argv[1], (int)m,
           first / 1e3, each[ROUNDS / 2]);
    return 0;
}
