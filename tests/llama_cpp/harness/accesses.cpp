#include "accesses.h"

#include "fake_memory.h"
#include "model.h"
#include "program.h"

namespace harness {
namespace {

// The twin's memory is host memory even if the twin is on the fake GPU. So it also serves as the
// program's side of a read or a write.
struct Twins {
    ggml_backend_t backend;
    ggml_context *ctx;
    ggml_tensor *weights;
    ggml_tensor *twin;
    size_t row_bytes;

    ggml_tensor *second_row_of(ggml_tensor *tensor) const {
        ggml_tensor *view = ggml_view_1d(ctx, tensor, tensor->ne[0], row_bytes);
        ggml_backend_view_init(view);
        return view;
    }

    char *twin_bytes(size_t offset = 0) const {
        return static_cast<char *>(twin->data) + offset;
    }
};

bool copy(const std::string &how, ggml_backend_t backend, ggml_tensor *from, ggml_tensor *to) {
    if (how == "copy" || how == "copy_with_cpu") {
        ggml_backend_tensor_copy(from, to);
    } else if (how == "copy_n") {
        ggml_backend_tensor_copy_n(&from, &to, 1);
    } else if (how == "copy_async") {
        ggml_backend_tensor_copy_async(backend, backend, from, to);
    } else {
        return false;
    }
    return true;
}

void read(const std::string &how, const Twins &twins) {
    const ggml_tensor *weights = twins.weights;
    const size_t row = twins.row_bytes;
    const size_t offset = 0;
    const size_t size = ggml_nbytes(weights);
    if (how == "plain") {
        ggml_backend_tensor_get(weights, twins.twin_bytes(), offset, size);
    } else if (how == "async") {
        ggml_backend_tensor_get_async(twins.backend, weights, twins.twin_bytes(), offset, size);
    } else if (how == "n") {
        ggml_backend_tensor_get_n(&weights, twins.twin_bytes(), &offset, &size, &offset, 1);
    } else if (how == "2d") {
        ggml_backend_tensor_get_2d(weights, twins.twin_bytes(), offset, row, 2, row, row);
    } else if (how == "2d_async") {
        ggml_backend_tensor_get_2d_async(twins.backend, weights, twins.twin_bytes(), offset, row, 2,
                                         row, row);
    } else if (how == "view") {
        ggml_backend_tensor_get(twins.second_row_of(twins.weights), twins.twin_bytes(row), 0, row);
    } else if (!copy(how, twins.backend, twins.weights, twins.twin)) {
        fail("there is no read called " + how);
    }
}

// With the option `skip_first` or `skip_last`, a write of one range leaves out so many bytes.
void write(const std::string &how, const Twins &twins) {
    ggml_tensor *weights = twins.weights;
    const size_t row = twins.row_bytes;
    const size_t offset = number_option("skip_first");
    const size_t size = ggml_nbytes(weights) - offset - number_option("skip_last");
    if (how == "plain") {
        ggml_backend_tensor_set(weights, twins.twin_bytes(offset), offset, size);
    } else if (how == "async") {
        ggml_backend_tensor_set_async(twins.backend, weights, twins.twin_bytes(offset), offset,
                                      size);
    } else if (how == "n") {
        ggml_backend_tensor_set_n(&weights, twins.twin_bytes(), &offset, &size, &offset, 1);
    } else if (how == "memset") {
        std::memset(twins.twin_bytes(), 0, ggml_nbytes(weights));
        ggml_backend_tensor_memset(weights, 0, offset, size);
    } else if (how == "clear") {
        std::memset(twins.twin_bytes(), 0, ggml_nbytes(weights));
        ggml_backend_buffer_clear(weights->buffer, 0);
    } else if (how == "2d") {
        ggml_backend_tensor_set_2d(weights, twins.twin_bytes(), 0, row, 2, row, row);
    } else if (how == "2d_async") {
        ggml_backend_tensor_set_2d_async(twins.backend, weights, twins.twin_bytes(), 0, row, 2, row,
                                         row);
    } else if (how == "view") {
        ggml_backend_tensor_set(twins.second_row_of(weights), twins.twin_bytes(row), 0, row);
    } else if (how == "copy_to_view") {
        ggml_backend_tensor_copy(twins.second_row_of(twins.twin), twins.second_row_of(weights));
    } else if (!copy(how, twins.backend, twins.twin, weights)) {
        fail("there is no write called " + how);
    }
}

} // namespace

std::string access_weights(ggml_backend_t backend, ggml_tensor *weights) {
    const bool is_write = !text_option("write").empty();
    const std::string how = text_option(is_write ? "write" : "read");

    const ggml_context_ptr ctx = new_tensor_context();
    ggml_tensor *twin = ggml_dup_tensor(ctx.get(), weights);
    const ggml_backend_buffer_ptr memory(ggml_backend_alloc_ctx_tensors_from_buft(
        ctx.get(), how == "copy_with_cpu" ? ggml_backend_cpu_buffer_type() : gpu_buffer_type()));
    ggml_backend_tensor_set(twin, random_bytes(twin, "twin").data(), 0, ggml_nbytes(twin));

    const size_t row = weights->nb[1];
    const Twins twins = {backend, ctx.get(), weights, twin, row};
    if (is_write) {
        write(how, twins);
    } else {
        read(how, twins);
    }
    require(std::memcmp(static_cast<char *>(weights->data) + row, twins.twin_bytes(row), row) == 0,
            "the bytes did not arrive");
    return std::string(twins.twin_bytes(), ggml_nbytes(twin));
}

} // namespace harness
