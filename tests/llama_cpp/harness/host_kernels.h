// Computes on the host what a call of the library computes on a GPU, as the manual defines it.
#pragma once

#include "llama_gemm.h"

#include <cstring>
#include <string>

namespace harness {

// Reads a call's params by the names of their fields.
struct Params {
    const aotgemm_function &function;
    const void *bytes;

    // Returns null if the function has no such field.
    const aotgemm_field *find(const std::string &name) const;

    // A field that the function lacks reads as zero, as one that is left out does.
    template <typename Value> Value get(const std::string &name) const {
        Value value = {};
        if (const aotgemm_field *field = find(name)) {
            std::memcpy(&value, static_cast<const char *>(bytes) + field->offset, sizeof value);
        }
        return value;
    }

    // Says whether a matrix or a list is given. Either starts with its pointer.
    bool has(const std::string &name) const;
};

// `problem` is null for a helper.
void compute_on_host(const aotgemm_problem *problem, const Params &params);

} // namespace harness
