/* Measures the time to the first result and the host time of a call, for libllm or for cuBLASLt.
 *
 *   cc -O2 -Ibuild/llm/include benchmarks/host_time.c -o build/host_time
 *   build/host_time build/llm/lib/libllm.so 1       # the second argument is M
 *   build/host_time libcublasLt.so.13 1
 *
 * N = K = 4096 in bf16. The clock starts before dlopen, with the context already there. For libllm,
 * a second line compares a call by name with one through the table, in rounds that take turns.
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

static void fail(const char *problem, const char *subject) {
    fprintf(stderr, "%s %s\n", problem, subject);
    exit(1);
}

static function find_function(void *handle, const char *name) {
    void *symbol = handle ? dlsym(handle, name) : NULL;
    if (!symbol)
        fail("cannot find", name);
    return (function)symbol;
}

#define CHECK(call)                 \
    do {                            \
        if (call)                   \
            fail("failed:", #call); \
    } while (0)
#define CALL(handle, name, ...) CHECK(find_function(handle, #name)(__VA_ARGS__))

static double now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static aotgemm_problem our_problem(void) {
    return (aotgemm_problem){
        .size = sizeof(aotgemm_problem),
        .m = m,
        .n = N,
        .k = K,
        .a = {a, K, 1, 0},
        .w = {w, K, 1, 0},
        .d = {d, N, 1, 0},
        .workspace = workspace,
        .workspace_bytes = WORKSPACE,
    };
}

static void ours(void) {
    static function run;
    if (!run)
        run = find_function(library, "llm_linear_bf16_default");
    aotgemm_problem problem = our_problem();
    CHECK(run(stream, &problem, NULL));
}

/* The op is found once. The params are cleared for each call, as a simple caller would do. */
static void ours_through_table(void) {
    static const aotgemm_function *op;
    if (!op) {
        const aotgemm_table *(*get_table)(void) = dlsym(library, "aotgemm_table_llm");
        CHECK(!get_table);
        CHECK(get_table()->find_function("linear_bf16", &op));
    }
    aotgemm_problem problem = our_problem();
    aotgemm_params params = {{0}};
    CHECK(op->call(stream, &problem, &params, AOTGEMM_AUTO));
}

/* cuBLASLt's descriptors and its choice of algorithm are made once, and stay out of the host time.
 */
static void theirs(void) {
    enum { BF16 = 14, COMPUTE_FP32 = 68, TRANSPOSE_A = 3 };
    static function run;
    static void *handle, *product, *preference, *w_layout, *a_layout, *d_layout;
    static uint64_t choice[12]; /* room for a cublasLtMatmulHeuristicResult_t */
    static float one = 1, zero = 0;
    if (!run) {
        run = find_function(library, "cublasLtMatmul");
        CALL(library, cublasLtCreate, &handle);
        CALL(library, cublasLtMatmulDescCreate, &product, COMPUTE_FP32, 0);
        CALL(library, cublasLtMatmulDescSetAttribute, product, TRANSPOSE_A, &(int){1}, sizeof(int));
        CALL(library, cublasLtMatrixLayoutCreate, &w_layout, BF16, (int64_t)K, (int64_t)N,
             (int64_t)K);
        CALL(library, cublasLtMatrixLayoutCreate, &a_layout, BF16, (int64_t)K, m, (int64_t)K);
        CALL(library, cublasLtMatrixLayoutCreate, &d_layout, BF16, (int64_t)N, m, (int64_t)N);
        CALL(library, cublasLtMatmulPreferenceCreate, &preference);
        CALL(library, cublasLtMatmulAlgoGetHeuristic, handle, product, w_layout, a_layout, d_layout,
             d_layout, preference, 1, choice, &(int){0});
    }
    CHECK(run(handle, product, &one, w, w_layout, a, a_layout, &zero, d, d_layout, d, d_layout,
              choice, workspace, (size_t)WORKSPACE, stream));
}

static int compare_doubles(const void *x, const void *y) {
    return *(double *)x < *(double *)y ? -1 : 1;
}

static double median(double values[ROUNDS]) {
    qsort(values, ROUNDS, sizeof *values, compare_doubles);
    return values[ROUNDS / 2];
}

/* Returns the host time of one call, as the mean of a round of them. */
static double time_round(void (*call)(void)) {
    double start = now_us();
    for (int i = 0; i < CALLS; i++)
        call();
    double call_us = (now_us() - start) / CALLS;
    CALL(cuda, cuStreamSynchronize, stream);
    return call_us;
}

static void compare_with_table(void) {
    double by_name_us[ROUNDS];
    double through_table_us[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        by_name_us[round] = time_round(ours);
        through_table_us[round] = time_round(ours_through_table);
    }
    double through_table = median(through_table_us);
    printf("through the table: %.2f us a call, which is %.2f us more\n", through_table,
           through_table - median(by_name_us));
}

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

    double call_us[ROUNDS];
    double start = now_us();
    library = dlopen(argv[1], RTLD_NOW);
    call();
    CALL(cuda, cuStreamSynchronize, stream);
    double first_result_us = now_us() - start;
    for (int round = 0; round < ROUNDS; round++)
        call_us[round] = time_round(call);
    printf("%s, M = %d: first result %.2f ms, host time %.2f us a call\n", argv[1], (int)m,
           first_result_us / 1e3, median(call_us));
    if (call == ours)
        compare_with_table();
    return 0;
}
