#include "host_packing.h"

#include "fake_memory.h"
#include "program.h"

#include <map>
#include <mutex>

namespace harness {
namespace {

// Packing moves this many bytes from the front of the blocks to their end. Poison fills the rest.
constexpr size_t ROTATION = 7;

struct PackedMatrix {
    ggml_type type;
    int64_t n;
    int64_t k;
    std::string w_type;
    size_t packed_bytes;
};

std::mutex matrices_mutex;
std::map<const void *, PackedMatrix> matrices_by_address;

ggml_type type_of(int32_t checkpoint_format) {
    switch (checkpoint_format) {
    case AOTGEMM_GGUF_IQ4_NL: return GGML_TYPE_IQ4_NL;
    case AOTGEMM_GGUF_IQ4_XS: return GGML_TYPE_IQ4_XS;
    case AOTGEMM_GGUF_MXFP4: return GGML_TYPE_MXFP4;
    case AOTGEMM_GGUF_Q3_K: return GGML_TYPE_Q3_K;
    case AOTGEMM_GGUF_Q4_0: return GGML_TYPE_Q4_0;
    case AOTGEMM_GGUF_Q4_1: return GGML_TYPE_Q4_1;
    case AOTGEMM_GGUF_Q4_K: return GGML_TYPE_Q4_K;
    case AOTGEMM_GGUF_Q5_0: return GGML_TYPE_Q5_0;
    case AOTGEMM_GGUF_Q5_1: return GGML_TYPE_Q5_1;
    case AOTGEMM_GGUF_Q5_K: return GGML_TYPE_Q5_K;
    case AOTGEMM_GGUF_Q6_K: return GGML_TYPE_Q6_K;
    case AOTGEMM_GGUF_Q8_0: return GGML_TYPE_Q8_0;
    default: fail("the packer got a format that is not GGUF's");
    }
}

size_t bytes_of_blocks(const PackedMatrix &matrix) {
    return ggml_row_size(matrix.type, matrix.k) * matrix.n;
}

PackedMatrix matrix_at(const void *packed) {
    const std::lock_guard<std::mutex> lock(matrices_mutex);
    const auto found = matrices_by_address.find(packed);
    require(found != matrices_by_address.end(), "no matrix was packed at this address");
    return found->second;
}

} // namespace

void pack_on_host(const aotgemm_function &op, const aotgemm_checkpoint &weights, int64_t experts,
                  void *packed) {
    const PackedMatrix matrix = {type_of(weights.format), weights.n, weights.k, op.w_type,
                                 op.packer->packed_bytes(weights.n, weights.k)};
    const size_t block_bytes = bytes_of_blocks(matrix);
    for (int64_t expert = 0; expert < experts; expert++) {
        const char *from = static_cast<const char *>(weights.codes) + expert * block_bytes;
        char *to = static_cast<char *>(packed) + expert * matrix.packed_bytes;
        std::memcpy(to, from + ROTATION, block_bytes - ROTATION);
        std::memcpy(to + block_bytes - ROTATION, from, ROTATION);
        std::memset(to + block_bytes, POISON, matrix.packed_bytes - block_bytes);

        const std::lock_guard<std::mutex> lock(matrices_mutex);
        matrices_by_address[to] = matrix;
    }
}

std::string unpacked_blocks(const void *packed) {
    const PackedMatrix matrix = matrix_at(packed);
    const size_t block_bytes = bytes_of_blocks(matrix);
    const std::string bytes(static_cast<const char *>(packed), matrix.packed_bytes);
    const std::string filler(matrix.packed_bytes - block_bytes, static_cast<char>(POISON));
    require(bytes.substr(block_bytes) == filler, "the end of a packed matrix was overwritten");
    return bytes.substr(block_bytes - ROTATION, ROTATION) + bytes.substr(0, block_bytes - ROTATION);
}

std::vector<float> unpacked_weights(const aotgemm_function &op, const void *packed, int64_t n,
                                    int64_t k) {
    const PackedMatrix matrix = matrix_at(packed);
    require(matrix.n == n && matrix.k == k, "the weights were packed with another shape");
    require(matrix.w_type == op.w_type && matrix.packed_bytes == op.packer->packed_bytes(n, k),
            "the weights were packed for another dtype");
    std::vector<float> weights(n * k);
    ggml_get_type_traits(matrix.type)
        ->to_float(unpacked_blocks(packed).data(), weights.data(), n * k);
    return weights;
}

} // namespace harness
