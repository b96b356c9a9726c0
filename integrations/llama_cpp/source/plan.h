// Turns a split of a graph into calls of the library.
//
// The library's GEMMs read bf16, and ggml's activations are fp32. So the plan keeps a bf16 copy of
// each activation in scratch memory, and makes it once for all the products that read it. If our
// own norm or gated GEMM computes an activation, and only our products read it, then the bf16 copy
// is all there is, and ggml's tensor is never written.
#pragma once

#include "scratch.h"

#include <functional>
#include <vector>

struct ggml_cgraph;

namespace ggml_aotgemm {

// Enqueues one call of the library. It reads the addresses of its temporaries only when it runs.
using Launch = std::function<void(void *stream)>;

struct PlannedNode {
    bool is_ours = false;
    // patterns.h groups our nodes into fusions. The first node of a fusion has all of the fusion's
    // launches, and the other nodes have none.
    std::vector<Launch> launches;
};

struct Plan {
    std::vector<PlannedNode> nodes; // one for each node of the split
    Scratch scratch;
};

// Fills an empty plan. `workspace_bytes` is how much workspace each GEMM gets.
void make_plan(const ggml_cgraph *split, size_t workspace_bytes, Plan &plan);

} // namespace ggml_aotgemm
