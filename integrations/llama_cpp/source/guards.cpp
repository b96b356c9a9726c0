#include "guards.h"

#include "ggml-backend-impl.h"
#include "registry.h"

#include <mutex>

namespace ggml_aotgemm {
namespace {

// A function that a later llama.cpp adds to either table might reach a tensor without a guard.
static_assert(sizeof(ggml_backend_buffer_i) == 14 * sizeof(void *), "check for a missing guard");
static_assert(sizeof(ggml_backend_i) == 16 * sizeof(void *), "check for a missing guard");

// These are ggml-cuda's own functions, which are the same for all of its buffers and backends.
ggml_backend_buffer_i plain_buffer;
ggml_backend_i plain_backend;

void before_reading(const ggml_tensor *tensor) {
    if (repacked_format_of(tensor)) {
        refuse_access(tensor, "read them back or copy them");
    }
}

void before_writing(const ggml_tensor *tensor, bool writes_every_byte) {
    if (!repacked_format_of(tensor)) {
        return;
    }
    if (!writes_every_byte || tensor->view_src) {
        refuse_access(tensor, "change a part of them");
    }
    forget_tensor(tensor);
    // This zeroes the bytes after the blocks again, which ggml-cuda's kernels read as padding.
    plain_buffer.init_tensor(tensor->buffer, const_cast<ggml_tensor *>(tensor));
}

void before_writing_range(const ggml_tensor *tensor, size_t offset, size_t size) {
    before_writing(tensor, offset == 0 && size == ggml_nbytes(tensor));
}

void before_copying(const ggml_tensor *source, const ggml_tensor *destination) {
    before_reading(source);
    before_writing(destination, /* writes_every_byte */ true);
}

void memset_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor, uint8_t value, size_t offset,
                   size_t size) {
    before_writing_range(tensor, offset, size);
    plain_buffer.memset_tensor(buffer, tensor, value, offset, size);
}

void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor, const void *data, size_t offset,
                size_t size) {
    before_writing_range(tensor, offset, size);
    plain_buffer.set_tensor(buffer, tensor, data, offset, size);
}

void get_tensor(ggml_backend_buffer_t buffer, const ggml_tensor *tensor, void *data, size_t offset,
                size_t size) {
    before_reading(tensor);
    plain_buffer.get_tensor(buffer, tensor, data, offset, size);
}

void set_tensor_2d(ggml_backend_buffer_t buffer, ggml_tensor *tensor, const void *data,
                   size_t offset, size_t size, size_t rows, size_t tensor_stride,
                   size_t data_stride) {
    before_writing(tensor, /* writes_every_byte */ false);
    plain_buffer.set_tensor_2d(buffer, tensor, data, offset, size, rows, tensor_stride,
                               data_stride);
}

void get_tensor_2d(ggml_backend_buffer_t buffer, const ggml_tensor *tensor, void *data,
                   size_t offset, size_t size, size_t rows, size_t tensor_stride,
                   size_t data_stride) {
    before_reading(tensor);
    plain_buffer.get_tensor_2d(buffer, tensor, data, offset, size, rows, tensor_stride,
                               data_stride);
}

void set_tensor_n(ggml_backend_buffer_t buffer, ggml_tensor *const *tensors,
                  const void *const *data, const size_t *offsets, const size_t *sizes,
                  size_t count) {
    for (size_t i = 0; i < count; i++) {
        before_writing_range(tensors[i], offsets[i], sizes[i]);
    }
    plain_buffer.set_tensor_n(buffer, tensors, data, offsets, sizes, count);
}

void get_tensor_n(ggml_backend_buffer_t buffer, const ggml_tensor *const *tensors,
                  void *const *data, const size_t *offsets, const size_t *sizes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        before_reading(tensors[i]);
    }
    plain_buffer.get_tensor_n(buffer, tensors, data, offsets, sizes, count);
}

bool cpy_tensor(ggml_backend_buffer_t buffer, const ggml_tensor *source, ggml_tensor *destination) {
    before_copying(source, destination);
    return plain_buffer.cpy_tensor(buffer, source, destination);
}

bool cpy_tensor_n(ggml_backend_buffer_t buffer, const ggml_tensor *const *sources,
                  ggml_tensor *const *destinations, size_t count) {
    for (size_t i = 0; i < count; i++) {
        before_copying(sources[i], destinations[i]);
    }
    return plain_buffer.cpy_tensor_n(buffer, sources, destinations, count);
}

void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    forget_tensors_in(buffer);
    plain_buffer.clear(buffer, value);
}

void set_tensor_async(ggml_backend_t backend, ggml_tensor *tensor, const void *data, size_t offset,
                      size_t size) {
    before_writing_range(tensor, offset, size);
    plain_backend.set_tensor_async(backend, tensor, data, offset, size);
}

void get_tensor_async(ggml_backend_t backend, const ggml_tensor *tensor, void *data, size_t offset,
                      size_t size) {
    before_reading(tensor);
    plain_backend.get_tensor_async(backend, tensor, data, offset, size);
}

void set_tensor_2d_async(ggml_backend_t backend, ggml_tensor *tensor, const void *data,
                         size_t offset, size_t size, size_t rows, size_t tensor_stride,
                         size_t data_stride) {
    before_writing(tensor, /* writes_every_byte */ false);
    plain_backend.set_tensor_2d_async(backend, tensor, data, offset, size, rows, tensor_stride,
                                      data_stride);
}

void get_tensor_2d_async(ggml_backend_t backend, const ggml_tensor *tensor, void *data,
                         size_t offset, size_t size, size_t rows, size_t tensor_stride,
                         size_t data_stride) {
    before_reading(tensor);
    plain_backend.get_tensor_2d_async(backend, tensor, data, offset, size, rows, tensor_stride,
                                      data_stride);
}

bool cpy_tensor_async(ggml_backend_t source_backend, ggml_backend_t destination_backend,
                      const ggml_tensor *source, ggml_tensor *destination) {
    before_copying(source, destination);
    return plain_backend.cpy_tensor_async(source_backend, destination_backend, source, destination);
}

} // namespace

void add_guards(ggml_backend_buffer_t buffer) {
    ggml_backend_buffer_i &functions = buffer->iface;
    static std::once_flag once;
    std::call_once(once, [&] { plain_buffer = functions; });

    functions.memset_tensor = memset_tensor;
    functions.set_tensor = set_tensor;
    functions.get_tensor = get_tensor;
    functions.set_tensor_2d = set_tensor_2d;
    functions.get_tensor_2d = get_tensor_2d;
    functions.set_tensor_n = set_tensor_n;
    functions.get_tensor_n = get_tensor_n;
    functions.cpy_tensor = cpy_tensor;
    functions.cpy_tensor_n = cpy_tensor_n;
    functions.clear = clear;
}

void add_guards(ggml_backend_t backend) {
    ggml_backend_i &functions = backend->iface;
    static std::once_flag once;
    std::call_once(once, [&] { plain_backend = functions; });

    functions.set_tensor_async = set_tensor_async;
    functions.get_tensor_async = get_tensor_async;
    functions.set_tensor_2d_async = set_tensor_2d_async;
    functions.get_tensor_2d_async = get_tensor_2d_async;
    functions.cpy_tensor_async = cpy_tensor_async;
}

} // namespace ggml_aotgemm
