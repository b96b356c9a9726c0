/* The stand-in driver for the examples. It adds the functions that they call themselves, and prints
 * a line on stderr for each allocation and each launch. tests/support/traces.py reads those. */

/* The plain launch gets another name, so that the one below can call it. */
#define cuLaunchKernelEx launch_without_trace
#define cuMemAlloc_v2 allocate_without_trace
#include "standin_with_memory.c"
#undef cuLaunchKernelEx
#undef cuMemAlloc_v2

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **args,
                          void **extra) {
    ENTER;
    CUresult result = launch_without_trace(config, kernel, args, extra);
    if (result != CUDA_SUCCESS)
        return result;
    const standin_launch *launch = standin_recent_launch(0);
    fprintf(stderr, "launch %s %u", launch->symbol, launch->blocks);
    for (int arg = 0; arg < launch->arg_count; arg++) {
        fputc(' ', stderr);
        for (int byte = 0; byte < launch->arg_sizes[arg]; byte++)
            fprintf(stderr, "%02x", launch->args[arg][byte]);
    }
    fputc('\n', stderr);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes) {
    REQUIRE(bytes, INVALID_VALUE);
    CUresult result = allocate_without_trace(memory, bytes);
    if (result != CUDA_SUCCESS)
        return result;
    memset((void *)*memory, 0, bytes);
    fprintf(stderr, "allocation %llu %zu\n", *memory, bytes);
    return CUDA_SUCCESS;
}

/* The memory stays allocated, so that no address stands for two allocations in a trace. */
CUresult cuMemFree(CUdeviceptr memory) {
    ENTER;
    REQUIRE(memory, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr destination, const void *source, size_t bytes) {
    ENTER;
    NEEDS_CONTEXT;
    memcpy((void *)destination, source, bytes);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER;
    NEEDS_CONTEXT;
    (void)flags;
    *stream = standin_stream(standin_current());
    return CUDA_SUCCESS;
}

/* A graph holds nothing here. Its launches are in the trace once, from when they were captured. */
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER;
    (void)mode;
    stream->capturing = 1;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER;
    REQUIRE(stream->capturing, ILLEGAL_STATE);
    stream->capturing = 0;
    *graph = (CUgraph)stream;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
    ENTER;
    (void)flags;
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER;
    REQUIRE(executable && !stream->capturing, INVALID_VALUE);
    return CUDA_SUCCESS;
}
