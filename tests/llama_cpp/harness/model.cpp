#include "model.h"

#include "fake_memory.h"
#include "program.h"

namespace harness {
namespace {

constexpr size_t MAX_TENSORS = 1024;

// Quantizing is slow without the compiler's optimizations. So a tensor's blocks are drawn from a
// few, which hold this many weights together.
constexpr int64_t DISTINCT_WEIGHTS = 61 * 256;

const std::string &distinct_blocks(ggml_type type) {
    static std::map<ggml_type, std::string> blocks_by_type;
    std::string &blocks = blocks_by_type[type];
    if (blocks.empty()) {
        std::vector<float> weights = Random("blocks").values(DISTINCT_WEIGHTS);
        for (float &weight : weights) {
            weight /= 16;
        }
        blocks.resize(ggml_row_size(type, DISTINCT_WEIGHTS));
        ggml_quantize_chunk(type, weights.data(), blocks.data(), /* start */ 0, /* nrows */ 1,
                            DISTINCT_WEIGHTS, /* imatrix */ nullptr);
    }
    return blocks;
}

} // namespace

Random::Random(const std::string &seed) {
    for (const char letter : seed) {
        state += letter;
        below(1);
    }
}

uint32_t Random::below(uint32_t limit) {
    // This is Knuth's linear congruential generator, whose high bits are the good ones.
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

std::vector<float> Random::values(size_t count) {
    std::vector<float> values(count);
    for (float &value : values) {
        const int sum = below(65) + below(65) + below(65);
        value = (sum - 96) / 32.0f;
    }
    return values;
}

std::string random_bytes(const ggml_tensor *tensor, const std::string &seed) {
    Random random(seed);
    if (tensor->type == GGML_TYPE_F32) {
        const std::vector<float> values = random.values(ggml_nelements(tensor));
        return std::string(reinterpret_cast<const char *>(values.data()), ggml_nbytes(tensor));
    }
    const std::string &blocks = distinct_blocks(tensor->type);
    const size_t block_bytes = ggml_type_size(tensor->type);
    const size_t total_bytes = ggml_nbytes(tensor);
    std::string bytes;
    bytes.reserve(total_bytes);
    while (bytes.size() < total_bytes) {
        bytes.append(blocks, random.below(blocks.size() / block_bytes) * block_bytes, block_bytes);
    }
    return bytes;
}

ggml_context_ptr new_tensor_context() {
    const size_t bytes = MAX_TENSORS * ggml_tensor_overhead() + ggml_graph_overhead();
    return ggml_context_ptr(ggml_init({bytes, /* mem_buffer */ nullptr, /* no_alloc */ true}));
}

Model::Model(const std::string &seed) : seed(seed), tensors(new_tensor_context()) {}

ggml_tensor *Model::tensor(const std::string &name, ggml_type type, const Shape &shape) {
    if (!tensor(name)) {
        ggml_tensor *added = ggml_new_tensor(tensors.get(), type, GGML_MAX_DIMS, shape.data());
        ggml_set_name(added, name.c_str());
        bytes_by_name[name] = random_bytes(added, seed + name);
    }
    return tensor(name);
}

ggml_tensor *Model::tensor(const std::string &name) const {
    return ggml_get_tensor(tensors.get(), name.c_str());
}

void Model::load() {
    const ggml_backend_buffer_t buffer =
        ggml_backend_alloc_ctx_tensors_from_buft(tensors.get(), gpu_buffer_type());
    if (!buffer) {
        return;
    }
    buffers.emplace_back(buffer);
    if (number_option("marked_as_weights", 1)) {
        ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    }
    for (const auto &[name, bytes] : bytes_by_name) {
        if (tensor(name)->buffer == buffer) {
            // llama.cpp uploads a large tensor in pieces.
            const size_t half = bytes.size() / 2;
            ggml_backend_tensor_set(tensor(name), bytes.data(), 0, half);
            ggml_backend_tensor_set(tensor(name), bytes.data() + half, half, bytes.size() - half);
        }
    }
}

size_t Model::allocated_bytes() const {
    size_t bytes = 0;
    for (const ggml_backend_buffer_ptr &buffer : buffers) {
        bytes += ggml_backend_buffer_get_size(buffer.get());
    }
    return bytes;
}

std::string &Model::file_bytes(const std::string &name) {
    return bytes_by_name.at(name);
}

} // namespace harness
