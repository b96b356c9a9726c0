// Finds and calls the library's functions through its table. So the program names no dtype of
// model.yaml, and one call serves whichever op was found for a checkpoint's weights.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <vector>

#include "model.h"

inline void check(aotgemm_status status) {
    if (status)
        throw std::runtime_error(model_last_error());
}

// Says what an op has to compute, in the words of model.yaml.
struct Product {
    const char *steps;
    const char *batching = "none";
};

// Finds the op for a matrix. `parts` are its quantized tensors, and a plain matrix has none.
// `w_type` may be null if the parts' format tells the type.
inline const aotgemm_function *find_op(const Product &product, const char *w_type,
                                       const std::vector<aotgemm_checkpoint> &parts = {}) {
    aotgemm_request request{};
    request.size = sizeof request;
    request.steps = product.steps;
    request.batching = product.batching;
    request.a_type = "bf16";
    request.w_type = w_type;
    request.d_type = "bf16";
    request.part_count = parts.size();
    request.parts = parts.empty() ? nullptr : parts.data();
    const aotgemm_function *op;
    check(aotgemm_table_model()->find_op(&request, &op));
    return op;
}

// A value for the field of this name. Nothing converts it, so it must have the field's C type.
struct Field {
    const char *name;
    std::string bytes;

    template <class T>
    Field(const char *name, const T &value)
        : name(name), bytes(reinterpret_cast<const char *>(&value), sizeof value) {}
};

// Enqueues an op or a helper. The fields that are not listed are 0 or null.
inline void call(const aotgemm_function *function, void *stream, const aotgemm_problem *problem,
                 std::initializer_list<Field> fields) {
    aotgemm_params params{};
    for (const Field &field : fields)
        check(aotgemm_table_model()->set_field(function, &params, field.name, field.bytes.data(),
                                               field.bytes.size()));
    check(function->call(stream, problem, &params, AOTGEMM_AUTO));
}

// A helper has no problem. Its sizes are among its fields.
inline void call_helper(const char *name, void *stream, std::initializer_list<Field> fields) {
    const aotgemm_function *helper;
    check(aotgemm_table_model()->find_function(name, &helper));
    call(helper, stream, nullptr, fields);
}
