// Builds graphs with two quantized matrices, of which one has to stay with llama.cpp.
#include "network.h"

namespace harness {
namespace {

// Returns the result of the matrix that can be taken.
ggml_tensor *taken_product(Network &net) {
    return net.expand(net.linear("taken", net.hidden_state(), HIDDEN));
}

// Adds a product that we could serve, and returns its weights. They have the name and the shape of
// those in the graph `one_product`.
ggml_tensor *add_servable_product(Network &net) {
    ggml_tensor *weights = net.matrix("matrix", HIDDEN, INNER);
    net.add_result(ggml_mul_mat(net.ctx, weights, taken_product(net)));
    return weights;
}

void tied_embedding(Network &net) {
    ggml_tensor *weights = add_servable_product(net);
    net.add_result(ggml_get_rows(net.ctx, weights, net.indexes(net.tokens, 1, INNER)));
}

void view_of_weights(Network &net) {
    ggml_tensor *weights = add_servable_product(net);
    ggml_tensor *rows = ggml_view_2d(net.ctx, weights, HIDDEN, 64, weights->nb[1], weights->nb[1]);
    net.add_result(ggml_mul_mat(net.ctx, rows, net.hidden_state()));
}

void copy_of_weights(Network &net) {
    net.add_result(ggml_cast(net.ctx, add_servable_product(net), GGML_TYPE_F32));
}

void reader_on_cpu(Network &net) {
    ggml_tensor *weights = add_servable_product(net);
    net.add_result(net.on_cpu(ggml_mul_mat(net.ctx, weights, net.hidden_state())));
}

void weights_as_output(Network &net) {
    ggml_set_output(add_servable_product(net));
}

void missing_type(Network &net) {
    ggml_tensor *weights = net.matrix("left", GGML_TYPE_Q2_K, {HIDDEN, 64, 1, 1});
    net.add_result(ggml_mul_mat(net.ctx, weights, taken_product(net)));
}

void batched_weights(Network &net) {
    net.add_result(taken_product(net));
    ggml_tensor *x = net.activations({HIDDEN, net.tokens, 4, 1});
    net.add_result(ggml_mul_mat(net.ctx, net.matrix("left", HIDDEN, 64, 2), x));
}

void weights_with_four_axes(Network &net) {
    net.add_result(taken_product(net));
    ggml_tensor *weights = net.matrix("left", GGML_TYPE_Q4_K, {HIDDEN, 64, 1, 2});
    net.add_result(ggml_mul_mat(net.ctx, weights, net.activations({HIDDEN, net.tokens, 1, 2})));
}

void exact_activations(Network &net) {
    ggml_tensor *product = net.linear("matrix", taken_product(net), INNER);
    ggml_prec_set_src(product, GGML_PREC_F32, /* the activations */ 1);
    net.add_result(product);
}

// ggml's CPU kernels cannot compute this product, so it is on a branch that is not taken.
void fp16_activations(Network &net) {
    ggml_tensor *x = taken_product(net);
    ggml_tensor *branches[] = {x, net.linear("left", ggml_cast(net.ctx, x, GGML_TYPE_F16), HIDDEN)};
    net.add_result(ggml_build_forward_select(net.graph, branches, /* count */ 2, /* chosen */ 0));
}

// Each of a token's two rows of activations serves two of its four choices.
void unusual_routing(Network &net) {
    net.add_result(taken_product(net));
    ggml_tensor *x = net.activations({HIDDEN, 2, net.tokens, 1});
    ggml_tensor *ids = net.indexes(4, net.tokens, 6);
    net.add_result(ggml_mul_mat_id(net.ctx, net.matrix("left", HIDDEN, 64, 6), x, ids));
}

void short_rows(Network &net) {
    net.add_result(taken_product(net));
    ggml_tensor *weights = net.matrix("left", GGML_TYPE_MXFP4, {32, 24576, 1, 1});
    net.add_result(ggml_mul_mat(net.ctx, weights, net.activations({32, 1, 1, 1})));
}

// An empty tensor takes no memory, so the next one has the same address.
void empty_weights(Network &net) {
    ggml_tensor *x = net.activations({INNER, net.tokens, 1, 1});
    net.expand(net.linear("empty", x, 0));
    net.add_result(net.linear("taken", x, HIDDEN));
}

} // namespace

GraphsByName left_graphs() {
    return {
        {"tied_embedding", tied_embedding},
        {"view_of_weights", view_of_weights},
        {"copy_of_weights", copy_of_weights},
        {"reader_on_cpu", reader_on_cpu},
        {"weights_as_output", weights_as_output},
        {"missing_type", missing_type},
        {"batched_weights", batched_weights},
        {"weights_with_four_axes", weights_with_four_axes},
        {"exact_activations", exact_activations},
        {"fp16_activations", fp16_activations},
        {"unusual_routing", unusual_routing},
        {"short_rows", short_rows},
        {"empty_weights", empty_weights},
    };
}

} // namespace harness
