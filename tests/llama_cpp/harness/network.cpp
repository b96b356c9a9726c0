#include "network.h"

#include "program.h"

#include <numeric>

namespace harness {
namespace {

// This is far larger than a model's, so that a norm which got another one would be wrong.
constexpr float NORM_EPS = 0.25f;

ggml_type type_named(const std::string &name) {
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        const char *type_name = ggml_type_name(static_cast<ggml_type>(type));
        if (type_name && name == type_name) {
            return static_cast<ggml_type>(type);
        }
    }
    fail("ggml has no type " + name);
}

std::string dequantized(const ggml_tensor *tensor, const std::string &bytes) {
    if (tensor->type == GGML_TYPE_F32) {
        return bytes;
    }
    std::string values(ggml_nelements(tensor) * sizeof(float), 0);
    ggml_get_type_traits(tensor->type)
        ->to_float(bytes.data(), reinterpret_cast<float *>(values.data()), ggml_nelements(tensor));
    return values;
}

} // namespace

Network::Network(Model &model, int64_t tokens, bool is_reference)
    : tokens(tokens), owned_ctx(new_tensor_context()), ctx(owned_ctx.get()),
      graph(ggml_new_graph(ctx)), model(model), is_reference(is_reference) {}

ggml_tensor *Network::matrix(const std::string &name, int64_t k, int64_t n, int64_t experts) {
    return matrix(name, type_named(text_option("type", "q4_K")), {k, n, experts, 1});
}

ggml_tensor *Network::matrix(const std::string &name, ggml_type type, const Shape &shape) {
    ggml_tensor *weights = model.tensor(name, type, shape);
    if (!is_reference) {
        return weights;
    }
    ggml_tensor *in_fp32 = ggml_new_tensor(ctx, GGML_TYPE_F32, GGML_MAX_DIMS, weights->ne);
    inputs.push_back({in_fp32, dequantized(weights, model.file_bytes(name))});
    return in_fp32;
}

ggml_tensor *Network::fp32_weights(const std::string &name, int64_t cols, int64_t rows) {
    return matrix(name, GGML_TYPE_F32, {cols, rows, 1, 1});
}

ggml_tensor *Network::activations(const Shape &shape) {
    ggml_tensor *x = ggml_new_tensor(ctx, GGML_TYPE_F32, GGML_MAX_DIMS, shape.data());
    return add_input(x, random_bytes(x, "input " + std::to_string(input_count)));
}

ggml_tensor *Network::hidden_state() {
    return activations({HIDDEN, tokens, 1, 1});
}

ggml_tensor *Network::indexes(int64_t cols, int64_t rows, int32_t limit) {
    Random random("input " + std::to_string(input_count));
    std::vector<int32_t> shuffled(limit);
    std::iota(shuffled.begin(), shuffled.end(), 0);
    std::string bytes;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t col = 0; col < cols; col++) {
            std::swap(shuffled[col], shuffled[col + random.below(limit - col)]);
        }
        bytes.append(reinterpret_cast<const char *>(shuffled.data()), cols * sizeof(int32_t));
    }
    return add_input(ggml_new_tensor_2d(ctx, GGML_TYPE_I32, cols, rows), bytes);
}

ggml_tensor *Network::linear(const std::string &name, ggml_tensor *x, int64_t n) {
    ggml_tensor *product = ggml_mul_mat(ctx, matrix(name, x->ne[0], n), x);
    return number_option("biases") ? ggml_add(ctx, product, fp32_weights(name + ".bias", n))
                                   : product;
}

ggml_tensor *Network::norm(const std::string &name, ggml_tensor *x) {
    return ggml_mul(ctx, ggml_rms_norm(ctx, x, NORM_EPS), fp32_weights(name, x->ne[0]));
}

ggml_tensor *Network::add_residual(ggml_tensor *x, ggml_tensor *residual) {
    return number_option("residual_first") ? ggml_add(ctx, residual, x)
                                           : ggml_add(ctx, x, residual);
}

ggml_tensor *Network::expand(ggml_tensor *node) {
    ggml_build_forward_expand(graph, node);
    return node;
}

ggml_tensor *Network::on_cpu(ggml_tensor *node) {
    cpu_nodes.push_back(node);
    return node;
}

void Network::add_result(ggml_tensor *node) {
    ggml_set_output(node);
    results.push_back(expand(node));
}

ggml_tensor *Network::add_input(ggml_tensor *tensor, const std::string &bytes) {
    ggml_set_input(tensor);
    inputs.push_back({tensor, bytes});
    input_count++;
    return tensor;
}

} // namespace harness
