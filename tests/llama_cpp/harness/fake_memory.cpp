#include "fake_memory.h"

#include "fake_gpu.h"
#include "ggml-backend-impl.h"
#include "hooks.h"
#include "program.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace harness {
namespace {

constexpr size_t ALIGNMENT = 128;
constexpr size_t GUARD_BYTES = 33 * ALIGNMENT;
constexpr uint8_t GUARD = 0xfe;

// ggml-cuda pads a quantized tensor's last row to a multiple of this many elements.
constexpr int64_t ROW_PADDING = 512;

size_t largest_allocation = SIZE_MAX;

// Freed memory is used again for the same size, so that a second model gets the first one's
// addresses.
std::mutex freed_mutex;
std::multimap<size_t, uint8_t *> freed_by_size;

uint8_t *allocate(size_t bytes) {
    const std::lock_guard<std::mutex> lock(freed_mutex);
    if (const auto freed = freed_by_size.extract(bytes)) {
        return freed.mapped();
    }
    return static_cast<uint8_t *>(std::aligned_alloc(256, GGML_PAD(bytes, 256)));
}

bool is_full_of(uint8_t value, const uint8_t *start, size_t bytes) {
    return std::count(start, start + bytes, value) == static_cast<ptrdiff_t>(bytes);
}

size_t padded_size(ggml_backend_buffer_type_t, const ggml_tensor *tensor) {
    if (!ggml_is_quantized(tensor->type)) {
        return ggml_nbytes(tensor);
    }
    const int64_t padding = GGML_PAD(tensor->ne[0], ROW_PADDING) - tensor->ne[0];
    return ggml_nbytes(tensor) + ggml_row_size(tensor->type, padding);
}

void free_buffer(ggml_backend_buffer_t buffer) {
    ggml_aotgemm::on_free_buffer(buffer);
    delete static_cast<DeviceMemory *>(buffer->context);
}

void *base_of(ggml_backend_buffer_t buffer) {
    return static_cast<DeviceMemory *>(buffer->context)->data();
}

ggml_status init_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor) {
    if (ggml_is_quantized(tensor->type) && !tensor->view_src) {
        const size_t allocated = ggml_backend_buft_get_alloc_size(buffer->buft, tensor);
        const size_t used = ggml_nbytes(tensor);
        std::memset(static_cast<char *>(tensor->data) + used, 0, allocated - used);
    }
    return GGML_STATUS_SUCCESS;
}

void memset_tensor(ggml_backend_buffer_t, ggml_tensor *tensor, uint8_t value, size_t offset,
                   size_t size) {
    std::memset(static_cast<char *>(tensor->data) + offset, value, size);
}

void set_tensor_n(ggml_backend_buffer_t buffer, ggml_tensor *const *tensors,
                  const void *const *data, const size_t *offsets, const size_t *sizes,
                  size_t count) {
    for (size_t i = 0; i < count; i++) {
        set_bytes(buffer, tensors[i], data[i], offsets[i], sizes[i]);
    }
}

void get_tensor_n(ggml_backend_buffer_t buffer, const ggml_tensor *const *tensors,
                  void *const *data, const size_t *offsets, const size_t *sizes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        get_bytes(buffer, tensors[i], data[i], offsets[i], sizes[i]);
    }
}

bool cpy_tensor(ggml_backend_buffer_t, const ggml_tensor *source, ggml_tensor *destination) {
    return copy_on_gpu(source, destination);
}

bool cpy_tensor_n(ggml_backend_buffer_t, const ggml_tensor *const *sources,
                  ggml_tensor *const *destinations, size_t count) {
    for (size_t i = 0; i < count; i++) {
        require(copy_on_gpu(sources[i], destinations[i]), "a list of copies has to be on the GPU");
    }
    return true;
}

void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    std::memset(base_of(buffer), value, buffer->size);
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    // cudaMalloc makes the GPU's context current.
    standin_set_current(standin_context());
    if (size > largest_allocation) {
        return nullptr;
    }
    ggml_backend_buffer_i functions = {};
    functions.free_buffer = free_buffer;
    functions.get_base = base_of;
    functions.init_tensor = init_tensor;
    functions.memset_tensor = memset_tensor;
    functions.set_tensor = set_bytes;
    functions.get_tensor = get_bytes;
    functions.set_tensor_2d = set_rows;
    functions.get_tensor_2d = get_rows;
    functions.set_tensor_n = set_tensor_n;
    functions.get_tensor_n = get_tensor_n;
    functions.cpy_tensor = cpy_tensor;
    functions.cpy_tensor_n = cpy_tensor_n;
    functions.clear = clear;
    return ggml_backend_buffer_init(type, functions, new DeviceMemory(size), size);
}

ggml_backend_buffer_type_t new_buffer_type() {
    static ggml_backend_buffer_type type = {};
    type.iface.get_name = [](ggml_backend_buffer_type_t) { return GPU_NAME; };
    type.iface.alloc_buffer = alloc_buffer;
    type.iface.get_alignment = [](ggml_backend_buffer_type_t) { return ALIGNMENT; };
    type.iface.get_alloc_size = padded_size;
    type.device = gpu_device();
    ggml_aotgemm::on_new_buffer_type(&type, number_option("hopper", 1));
    return &type;
}

} // namespace

DeviceMemory::DeviceMemory(size_t bytes)
    : bytes(bytes), allocation(allocate(bytes + 2 * GUARD_BYTES)) {
    std::memset(allocation, GUARD, GUARD_BYTES);
    std::memset(data(), POISON, bytes);
    std::memset(data() + bytes, GUARD, GUARD_BYTES);
}

DeviceMemory::~DeviceMemory() {
    require(is_full_of(GUARD, allocation, GUARD_BYTES), "something wrote before an allocation");
    require(is_full_of(GUARD, data() + bytes, GUARD_BYTES), "something wrote past an allocation");
    const std::lock_guard<std::mutex> lock(freed_mutex);
    freed_by_size.emplace(bytes + 2 * GUARD_BYTES, allocation);
}

uint8_t *DeviceMemory::data() const {
    return allocation + GUARD_BYTES;
}

ggml_backend_buffer_type_t gpu_buffer_type() {
    static const ggml_backend_buffer_type_t type = new_buffer_type();
    return type;
}

int standin_context() {
    return number_option("context");
}

void limit_allocations_to(size_t bytes) {
    largest_allocation = bytes;
}

bool has_zeros_in_padding(const ggml_tensor *tensor) {
    const size_t used = ggml_nbytes(tensor);
    return is_full_of(0, static_cast<const uint8_t *>(tensor->data) + used,
                      padded_size(nullptr, tensor) - used);
}

bool copy_on_gpu(const ggml_tensor *source, ggml_tensor *destination) {
    if (source->buffer->buft != gpu_buffer_type()
        || destination->buffer->buft != gpu_buffer_type()) {
        return false;
    }
    std::memcpy(destination->data, source->data, ggml_nbytes(source));
    return true;
}

} // namespace harness
