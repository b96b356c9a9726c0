// Finds *fusions*, which are sequences of nodes that the library can compute together.
//
// The nodes of a fusion follow each other in the graph, apart from views. Only the last of them is
// read outside the fusion, so the others never have to be written to memory.
#pragma once

#include "graph.h"
#include "library.h"

namespace ggml_aotgemm {

// A product with repacked weights, and the bias that is added to it, if there is one.
struct Product {
    const ggml_tensor *node = nullptr;
    const ggml_tensor *bias = nullptr;
};

// One GEMM, and what is fused with it. It has one of these forms, in which brackets mark what is
// optional. Two products have either two biases or none.
//
//     MUL_MAT [bias] [residual]
//     MUL_MAT [bias] MUL_MAT [bias] GLU              an MLP's gate and up matrices
//     MUL_MAT_ID [bias] MUL_MAT_ID [bias] GLU        the experts' gate and up matrices
//     MUL_MAT_ID [bias] [weighted sum [residual]]    the experts' down matrices
struct GemmFusion {
    Product product; // In a gated fusion, it is the gate's product.
    std::optional<Product> up;
    GluParams glu = {};
    const ggml_tensor *routing_weights = nullptr;
    const ggml_tensor *residual = nullptr;
    int last_index = 0;
};

// RMS_NORM, and the MUL that applies its weight.
struct NormFusion {
    const ggml_tensor *x;
    const ggml_tensor *weight;
    float eps;
    int last_index;
};

bool is_product_of_repacked_weights(const ggml_tensor *node);

// Each returns the longest fusion that starts at this node, or nothing if none does.
std::optional<GemmFusion> match_gemm(const Graph &graph, int index);
std::optional<NormFusion> match_norm(const Graph &graph, int index);

} // namespace ggml_aotgemm
