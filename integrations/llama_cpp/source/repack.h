// Replaces a matrix's GGUF blocks with the library's packed layout, in the tensor's own memory.
#pragma once

#include "ggml-backend.h"
#include "ggml-cpp.h"
#include "library.h"

#include <vector>

namespace ggml_aotgemm {

// Returns the bytes that a matrix, or a stack of experts, takes once it is packed.
size_t repacked_bytes(const ggml_tensor *weights, const Format &format);

// The packer cannot work in place. So a Repacker copies each matrix to one staging buffer on the
// GPU, and packs it from there back to where it was.
class Repacker {
public:
    // Allocates a staging buffer that suits all of `matrices`. `stream` is the backend's own.
    Repacker(ggml_backend_t backend, void *stream,
             const std::vector<const ggml_tensor *> &matrices);

    // Waits until all matrices are packed, and then frees the staging buffer.
    ~Repacker();

    // It is false if the GPU had too little memory for a staging buffer that holds this matrix.
    bool has_room_for(const ggml_tensor *weights) const;

    void repack(const ggml_tensor *weights, const Format &format);

private:
    void copy_to_staging(const ggml_tensor *weights, size_t offset, size_t bytes);

    ggml_backend_t backend;
    void *stream;
    ggml_backend_buffer_ptr staging;
};

} // namespace ggml_aotgemm
