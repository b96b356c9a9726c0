// Holds a model's weights on the fake GPU, and remembers the bytes that its file would have.
#pragma once

#include "ggml-cpp.h"

#include <array>
#include <map>
#include <string>
#include <vector>

namespace harness {

using Shape = std::array<int64_t, GGML_MAX_DIMS>;

// A generator of random numbers. The same seed gives the same numbers on every machine.
class Random {
public:
    explicit Random(const std::string &seed);
    uint32_t below(uint32_t limit);

    // These are about normal, with a deviation of 1. They are exact in bf16.
    std::vector<float> values(size_t count);

private:
    uint64_t state = 0;
};

// Returns random contents for a tensor. A product with quantized weights keeps the size of its
// activations if K is 256.
std::string random_bytes(const ggml_tensor *tensor, const std::string &seed);

ggml_context_ptr new_tensor_context();

class Model {
public:
    explicit Model(const std::string &seed = "");

    // Returns the tensor of this name, and adds it if the model has none yet.
    ggml_tensor *tensor(const std::string &name, ggml_type type, const Shape &shape);
    ggml_tensor *tensor(const std::string &name) const;

    // Allocates and fills the tensors that are new.
    void load();
    size_t allocated_bytes() const;

    // This is what a tensor should hold. Whoever overwrites the tensor has to change it too.
    std::string &file_bytes(const std::string &name);

private:
    std::string seed;
    ggml_context_ptr tensors;
    std::vector<ggml_backend_buffer_ptr> buffers;
    std::map<std::string, std::string> bytes_by_name;
};

} // namespace harness
