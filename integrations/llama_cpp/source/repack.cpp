#include "repack.h"

#include <algorithm>
#include <set>

namespace ggml_aotgemm {
namespace {

// A stack of experts can take gigabytes, so it goes through the staging buffer in parts. Parts of
// this size need few launches.
constexpr size_t PART_BYTES = 64 << 20;

size_t bytes_of_one_matrix(const ggml_tensor *weights) {
    return ggml_row_size(weights->type, weights->ne[0]) * weights->ne[1];
}

ggml_backend_buffer_t allocate_staging(ggml_backend_t backend,
                                       const std::vector<const ggml_tensor *> &matrices) {
    std::set<size_t, std::greater<size_t>> useful_sizes;
    for (const ggml_tensor *weights : matrices) {
        const size_t part_bytes = std::min(ggml_nbytes(weights), PART_BYTES);
        useful_sizes.insert(std::max(part_bytes, bytes_of_one_matrix(weights)));
    }
    // A GPU that is nearly full may have no room for the head's matrix, but enough for all others.
    for (const size_t bytes : useful_sizes) {
        if (const ggml_backend_buffer_t buffer = ggml_backend_alloc_buffer(backend, bytes)) {
            return buffer;
        }
    }
    return nullptr;
}

// ggml copies only whole tensors, so this describes a range of a buffer as a tensor of bytes.
ggml_tensor byte_range(ggml_backend_buffer_t buffer, void *start, size_t bytes) {
    ggml_tensor range = {};
    range.type = GGML_TYPE_I8;
    range.buffer = buffer;
    range.data = start;
    range.ne[0] = bytes;
    range.nb[0] = 1;
    for (int axis = 1; axis < GGML_MAX_DIMS; axis++) {
        range.ne[axis] = 1;
        range.nb[axis] = bytes;
    }
    return range;
}

} // namespace

size_t repacked_bytes(const ggml_tensor *weights, const Format &format) {
    return packed_bytes(format, weights->ne[1], weights->ne[0]) * weights->ne[2];
}

Repacker::Repacker(ggml_backend_t backend, void *stream,
                   const std::vector<const ggml_tensor *> &matrices)
    : backend(backend), stream(stream), staging(allocate_staging(backend, matrices)) {}

Repacker::~Repacker() {
    ggml_backend_synchronize(backend);
}

bool Repacker::has_room_for(const ggml_tensor *weights) const {
    return staging && bytes_of_one_matrix(weights) <= ggml_backend_buffer_get_size(staging.get());
}

void Repacker::repack(const ggml_tensor *weights, const Format &format) {
    const int64_t k = weights->ne[0];
    const int64_t n = weights->ne[1];
    const size_t expert_bytes_before = bytes_of_one_matrix(weights);
    const size_t expert_bytes_after = packed_bytes(format, n, k);
    const int64_t experts_at_once =
        ggml_backend_buffer_get_size(staging.get()) / expert_bytes_before;

    // Packing never makes an expert smaller, so each one moves towards the tensor's end. If we
    // start with the last experts, none is overwritten before it has been copied.
    GGML_ASSERT(expert_bytes_after >= expert_bytes_before);
    for (int64_t end = weights->ne[2]; end > 0; end -= experts_at_once) {
        const int64_t count = std::min(end, experts_at_once);
        const int64_t first = end - count;
        copy_to_staging(weights, first * expert_bytes_before, count * expert_bytes_before);
        void *destination = static_cast<char *>(weights->data) + first * expert_bytes_after;
        pack(stream, format, ggml_backend_buffer_get_base(staging.get()), n, k, count, destination);
    }
}

void Repacker::copy_to_staging(const ggml_tensor *weights, size_t offset, size_t bytes) {
    ggml_tensor from =
        byte_range(weights->buffer, static_cast<char *>(weights->data) + offset, bytes);
    ggml_tensor to = byte_range(staging.get(), ggml_backend_buffer_get_base(staging.get()), bytes);
    // The copy goes into the backend's stream, so it runs in order with the packing.
    ggml_backend_tensor_copy_async(backend, backend, &from, &to);
}

} // namespace ggml_aotgemm
