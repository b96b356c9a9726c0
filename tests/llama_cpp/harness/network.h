// Is what a function builds a graph with. Each function runs twice: once for the fake GPU, and once
// for the reference, which has the same weights in fp32 and runs on ggml's CPU backend alone.
#pragma once

#include "model.h"

namespace harness {

// Q4_K needs a multiple of 256 for K.
constexpr int64_t HIDDEN = 256;
constexpr int64_t INNER = 512;

// A tensor that has to be filled before each evaluation.
struct Input {
    ggml_tensor *tensor;
    std::string bytes;
};

class Network {
public:
    Network(Model &model, int64_t tokens, bool is_reference);

    // Its type is the option `type`, unless one is given.
    ggml_tensor *matrix(const std::string &name, int64_t k, int64_t n, int64_t experts = 1);
    ggml_tensor *matrix(const std::string &name, ggml_type type, const Shape &shape);
    ggml_tensor *fp32_weights(const std::string &name, int64_t cols, int64_t rows = 1);

    ggml_tensor *activations(const Shape &shape);
    ggml_tensor *hidden_state();

    // Returns int32 values below `limit`. Those of one row differ from each other.
    ggml_tensor *indexes(int64_t cols, int64_t rows, int32_t limit);

    // These are llama.cpp's steps. `linear` adds a bias if the option `biases` is 1.
    ggml_tensor *linear(const std::string &name, ggml_tensor *x, int64_t n);
    ggml_tensor *norm(const std::string &name, ggml_tensor *x);

    // The allocator gives a sum the memory of its first input. With the option `residual_first`,
    // that is the residual.
    ggml_tensor *add_residual(ggml_tensor *x, ggml_tensor *residual);

    // Adds a node to the graph now, with all that it needs. That decides the order of the nodes.
    ggml_tensor *expand(ggml_tensor *node);
    ggml_tensor *on_cpu(ggml_tensor *node);
    void add_result(ggml_tensor *node);

    const int64_t tokens;
    const ggml_context_ptr owned_ctx;
    ggml_context *const ctx;
    ggml_cgraph *const graph;
    std::vector<Input> inputs;
    std::vector<ggml_tensor *> cpu_nodes;
    std::vector<ggml_tensor *> results;

private:
    ggml_tensor *add_input(ggml_tensor *tensor, const std::string &bytes);

    Model &model;
    const bool is_reference;
    int input_count = 0; // It leaves out the reference's weights, so that both graphs count alike.
};

using BuildGraph = void (*)(Network &net);
using GraphsByName = std::map<std::string, BuildGraph>;

GraphsByName dense_graphs();
GraphsByName expert_graphs();
GraphsByName left_graphs();
void random_graph(Network &net);

// `choices` has ne = {N, top_k, tokens}, and `weights` has ne = {1, top_k, tokens}.
ggml_tensor *weighted_sum(Network &net, ggml_tensor *choices, ggml_tensor *weights);

} // namespace harness
