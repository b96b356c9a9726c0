// Fakes ggml-cuda's buffers. They are in host memory, but ggml does not know that.
#pragma once

#include "ggml-backend.h"

#include <cstring>

namespace harness {

// Memory that is full of this byte reads as NaN in every float type.
constexpr uint8_t POISON = 0xff;

// Memory that starts out poisoned, and fails the program if something wrote just outside it. Like
// ggml's, it is aligned to 128 bytes but not to 256.
class DeviceMemory {
public:
    explicit DeviceMemory(size_t bytes);
    ~DeviceMemory();
    DeviceMemory(const DeviceMemory &) = delete;
    DeviceMemory &operator=(const DeviceMemory &) = delete;

    uint8_t *data() const;

private:
    size_t bytes;
    uint8_t *allocation;
};

// The option `context` chooses the stand-in driver's GPU, and `hopper` is what the hooks are told.
ggml_backend_buffer_type_t gpu_buffer_type();
int standin_context();

// From now on, the GPU has no memory for a buffer that is larger than this.
void limit_allocations_to(size_t bytes);

// ggml-cuda's kernels read on past the last row of a quantized matrix, and need zeros there.
bool has_zeros_in_padding(const ggml_tensor *tensor);

// These four do the copies for a buffer and for a backend. `Owner` is one of those two.

template <typename Owner>
void set_bytes(Owner, ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    std::memcpy(static_cast<char *>(tensor->data) + offset, data, size);
}

template <typename Owner>
void get_bytes(Owner, const ggml_tensor *tensor, void *data, size_t offset, size_t size) {
    std::memcpy(data, static_cast<const char *>(tensor->data) + offset, size);
}

template <typename Owner>
void set_rows(Owner owner, ggml_tensor *tensor, const void *data, size_t offset, size_t size,
              size_t rows, size_t tensor_stride, size_t data_stride) {
    for (size_t row = 0; row < rows; row++) {
        set_bytes(owner, tensor, static_cast<const char *>(data) + row * data_stride,
                  offset + row * tensor_stride, size);
    }
}

template <typename Owner>
void get_rows(Owner owner, const ggml_tensor *tensor, void *data, size_t offset, size_t size,
              size_t rows, size_t tensor_stride, size_t data_stride) {
    for (size_t row = 0; row < rows; row++) {
        get_bytes(owner, tensor, static_cast<char *>(data) + row * data_stride,
                  offset + row * tensor_stride, size);
    }
}

// Returns false, and copies nothing, unless both tensors are on the GPU.
bool copy_on_gpu(const ggml_tensor *source, ggml_tensor *destination);

} // namespace harness
