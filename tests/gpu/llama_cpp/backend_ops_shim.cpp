// A library for LD_PRELOAD, which lets llama.cpp's unmodified test-backend-ops test our kernels.
//
// We take only matrices that are marked as weights, and test-backend-ops marks almost none. So this
// library marks them all. A case copies its inputs for the CPU reference before it computes, and
// no case of a product reads its matrices afterwards, so repacking them in place disturbs nothing.
//
// It also makes the cases quick enough to run them all, without changing their shapes or bounds.
//
// Two environment variables change what it does:
//   SHIM_LIST_CASES    Every case is reported as not supported, which lists the cases quickly.
//   SHIM_SWAP_NIBBLES  The GPU gets Q4_K matrices with swapped nibbles, and the reference does not.

#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <set>
#include <vector>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"

namespace {

// A block of Q4_K starts with its scales. The rest of it is codes, two to a byte.
constexpr size_t Q4_K_SCALE_BYTES = 16;

// A matrix with more blocks than this is put together from this many different ones.
constexpr int64_t DISTINCT_BLOCKS = 1024;

template <typename Function> Function *original(const char *name) {
    void *address = dlsym(RTLD_NEXT, name);
    if (!address) {
        GGML_ABORT("ggml has no function %s", name);
    }
    return reinterpret_cast<Function *>(address);
}

// Our log lines go to stderr, and the results to stdout. They can be matched to each other only if
// they arrive in the order in which they were written.
__attribute__((constructor)) void unbuffer_stdout() {
    setvbuf(stdout, nullptr, _IONBF, 0);
}

// Swaps two of the eight codes in each 32-bit word, and leaves the scales alone. Once we have
// repacked the matrix, it is what a packer with those two nibbles swapped would have written.
void swap_two_nibbles(ggml_tensor *matrix) {
    std::vector<uint8_t> bytes(ggml_nbytes(matrix));
    ggml_backend_tensor_get(matrix, bytes.data(), 0, bytes.size());
    const size_t block_bytes = ggml_type_size(GGML_TYPE_Q4_K);
    for (size_t block = 0; block < bytes.size(); block += block_bytes) {
        for (size_t word = Q4_K_SCALE_BYTES; word < block_bytes; word += sizeof(uint32_t)) {
            uint8_t &pair = bytes[block + word];
            pair = static_cast<uint8_t>(pair << 4 | pair >> 4);
        }
    }
    ggml_backend_tensor_set(matrix, bytes.data(), 0, bytes.size());
}

// A set, because swapping a matrix once for each of two readers would restore it.
std::set<ggml_tensor *> q4_k_matrices(ggml_cgraph *graph) {
    std::set<ggml_tensor *> matrices;
    for (int index = 0; index < ggml_graph_n_nodes(graph); index++) {
        ggml_tensor *source = ggml_graph_node(graph, index)->src[0];
        if (source && source->type == GGML_TYPE_Q4_K && !source->view_src) {
            matrices.insert(source);
        }
    }
    return matrices;
}

} // namespace

ggml_backend_buffer *ggml_backend_alloc_ctx_tensors(ggml_context *context, ggml_backend_t backend) {
    static auto *allocate = original<decltype(ggml_backend_alloc_ctx_tensors)>(__func__);
    ggml_backend_buffer *buffer = allocate(context, backend);
    if (buffer && !ggml_backend_is_cpu(backend)) {
        ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    }
    return buffer;
}

bool ggml_backend_supports_op(ggml_backend_t backend, const ggml_tensor *op) {
    static auto *supports = original<decltype(ggml_backend_supports_op)>(__func__);
    static const bool only_listing = getenv("SHIM_LIST_CASES") != nullptr;
    return !only_listing && supports(backend, op);
}

// Quantizing random matrices would take most of the run's time. test-backend-ops passes each block
// as a row, so this quantizes the first rows and fills the others with random picks from those. The
// reference gets the same bytes as the GPU.
size_t ggml_quantize_chunk(ggml_type type, const float *values, void *blocks, int64_t start,
                           int64_t rows, int64_t row_length, const float *importance) {
    static auto *quantize = original<decltype(ggml_quantize_chunk)>(__func__);
    if (!ggml_is_quantized(type) || start != 0 || rows <= DISTINCT_BLOCKS) {
        return quantize(type, values, blocks, start, rows, row_length, importance);
    }
    quantize(type, values, blocks, 0, DISTINCT_BLOCKS, row_length, importance);
    const size_t row_bytes = ggml_row_size(type, row_length);
    char *bytes = static_cast<char *>(blocks);
    std::mt19937 random(std::random_device{}());
    for (int64_t row = DISTINCT_BLOCKS; row < rows; row++) {
        memcpy(bytes + row * row_bytes, bytes + random() % DISTINCT_BLOCKS * row_bytes, row_bytes);
    }
    return rows * row_bytes;
}

// A case calls this to give the reference its inputs, just before it computes on both backends.
struct ggml_backend_graph_copy ggml_backend_graph_copy(ggml_backend_t reference,
                                                       ggml_cgraph *graph) {
    static auto *copy_graph = original<decltype(ggml_backend_graph_copy)>(__func__);
    const struct ggml_backend_graph_copy copy = copy_graph(reference, graph);
    // The tests run one process on each core, and ggml's threads spin while they wait.
    ggml_backend_cpu_set_n_threads(reference, 1);
    if (getenv("SHIM_SWAP_NIBBLES")) {
        for (ggml_tensor *matrix : q4_k_matrices(graph)) {
            swap_two_nibbles(matrix);
        }
    }
    return copy;
}
