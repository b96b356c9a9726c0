// Declares all that ggml-cuda.cu calls. install.py inserts those calls, and hooks.py lists them.
//
// A *split* is the part of a model's graph that one backend computes in one go.
#pragma once

#include "ggml-backend.h"
#include "plan.h"

namespace ggml_aotgemm {

// Call this once for each GPU's buffer type, before it allocates anything. From then on, the type
// leaves room for the packed form of each quantized matrix, and its buffers have guards.
void on_new_buffer_type(ggml_backend_buffer_type_t buffer_type, bool is_hopper);

void on_new_backend(ggml_backend_t backend);
void on_free_buffer(ggml_backend_buffer_t buffer);

// Call this before each evaluation of a split, even if that only replays a CUDA graph. It repacks
// the weights that are new, which waits for the GPU. So the stream must not be capturing.
void before_compute(ggml_backend_t backend, void *stream, const ggml_cgraph *split);

// Lowers a split's n_nodes, and restores it when it goes out of scope.
class ScopedNodeLimit {
public:
    ScopedNodeLimit(ggml_cgraph *split, int node_count);
    ~ScopedNodeLimit();
    ScopedNodeLimit(const ScopedNodeLimit &) = delete;
    ScopedNodeLimit &operator=(const ScopedNodeLimit &) = delete;

private:
    ggml_cgraph *split;
    int true_node_count;
};

// Our share of one pass over a split's nodes. ggml-cuda goes through the nodes in order, and offers
// each to us first. The pass may be captured in a CUDA graph.
class Evaluation {
public:
    Evaluation(ggml_backend_buffer_type_t buffer_type, ggml_cgraph *split);

    // It is 0 if none of the nodes is ours.
    size_t scratch_bytes() const;

    // The memory has to stay ours until the end of the pass.
    void use_scratch(void *memory);

    // Returns whether the node is ours. If so, its work has now been enqueued.
    bool compute(int index, void *stream);

    // Ends the split just before our next node, for as long as the result lives. llama.cpp's own
    // fusions look at later nodes, and could otherwise take in a product of repacked weights.
    ScopedNodeLimit hide_our_nodes_after(int index);

private:
    ggml_cgraph *split;
    Plan plan;
    size_t scratch_size;
    int next_of_ours = 0;
};

} // namespace ggml_aotgemm
