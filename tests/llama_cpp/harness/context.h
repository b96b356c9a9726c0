// Runs graphs on a model through ggml's scheduler, as one of llama.cpp's contexts does.
#pragma once

#include "network.h"

#include <memory>

namespace harness {

class Context {
public:
    explicit Context(Model &model);

    // Builds a graph, loads the weights that it adds to the model, and allocates it.
    void prepare(BuildGraph build, int64_t tokens);

    // Evaluates the graph that was prepared. It may be called again and again.
    void compute();

    // Reports how far the results are from the reference's, and also all that a callback has seen.
    void compare();

    void run(BuildGraph build, int64_t tokens);

    ggml_backend_t backend() const;

private:
    // The values that a node had. The reference's graph has the same node at the same index.
    struct Observation {
        int node_index;
        std::vector<float> values;
    };

    static bool watch_node(ggml_tensor *node, bool is_asking, void *context);
    void observe(const ggml_tensor *node);

    Model &model;
    ggml_backend_ptr gpu;
    ggml_backend_ptr cpu;
    ggml_backend_sched_ptr scheduler;
    BuildGraph build_graph = nullptr;
    std::unique_ptr<Network> net;
    std::vector<Observation> observations;
};

} // namespace harness
