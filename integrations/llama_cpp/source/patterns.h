// Finds the runs of nodes that the library can compute together.
//
// The nodes of a run follow each other in the graph, apart from views. Only the last of them is
// read outside the run, so the others never have to be written to memory.
#pragma once

#include "graph.h"
#include "library.h"

namespace ggml_aotgemm {

// A product with repacked weights, and the bias that is added to it, if there is one.
struct Product {
    const ggml_tensor *node = nullptr;
    const ggml_tensor *bias = nullptr;
};

// One GEMM, and what is fused with it. In llama.cpp's models, these are the runs that occur:
//
//     MUL_MAT, bias, residual
//     MUL_MAT, bias, MUL_MAT, bias, GLU                    an MLP's gate and up
//     MUL_MAT_ID, bias, MUL_MAT_ID, bias, GLU              the experts' gate and up
//     MUL_MAT_ID, bias, weighted sum of experts, residual  the experts' down
//
// Everything after the first product is optional.
struct GemmRun {
    Product product; // In a gated run, it is the gate's product.
    std::optional<Product> up;
    Gate gate = {};
    const ggml_tensor *routing_weights = nullptr;
    const ggml_tensor *residual = nullptr;
    int last_index = 0;
};

// RMS_NORM, and the MUL that applies its weight.
struct NormRun {
    const ggml_tensor *x;
    const ggml_tensor *weight;
    float eps;
    int last_index;
};

bool is_product_of_repacked_weights(const ggml_tensor *node);

// Each returns the longest run that starts at this node, or nothing if none does.
std::optional<GemmRun> match_gemm(const Graph &graph, int index);
std::optional<NormRun> match_norm(const Graph &graph, int index);

} // namespace ggml_aotgemm
