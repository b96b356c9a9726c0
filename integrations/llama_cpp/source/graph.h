// Answers questions about ggml's graphs and tensors. This file knows nothing of aotgemm.
//
// ggml lists a tensor's sizes in `ne`, innermost first, and its strides in `nb`, in bytes. So a
// matrix of weights has ne = {K, N}, and a stack of experts has ne = {K, N, experts}. A graph's
// nodes are tensors too. Each has an `op`, and has its inputs in `src`.
#pragma once

#include "ggml.h"

#include <optional>
#include <vector>

namespace ggml_aotgemm {

// A *product* is a node whose op is MUL_MAT or MUL_MAT_ID.
bool is_product(const ggml_tensor *node);
const ggml_tensor *weights_of(const ggml_tensor *product);
const ggml_tensor *activations_of(const ggml_tensor *product);

// Returns each token's experts, with ne = {top_k, tokens}. A MUL_MAT has none, and gives null.
const ggml_tensor *expert_ids_of(const ggml_tensor *product);

// Returns the tensor that a view looks into, or the tensor itself if it is not a view.
const ggml_tensor *owner_of(const ggml_tensor *tensor);

bool is_in_weights_buffer(const ggml_tensor *tensor);
bool is_contiguous_fp32(const ggml_tensor *tensor);
bool share_memory(const ggml_tensor *first, const ggml_tensor *second);

// Returns the number of elements from each row of a tensor to the next, if all are equally far
// apart.
std::optional<int64_t> row_stride_of(const ggml_tensor *tensor);

// Says whether a backend launches anything for this node. It does not for a view, for a node with
// no elements, or for a node on a branch that this evaluation does not take.
bool is_computed(const ggml_tensor *node);

// Says whether a node stores its result into another tensor, which is then the node's owner.
bool writes_in_place(const ggml_tensor *node);

// A backend is often given only a *split* of a model's graph, such as the layers on one GPU. Every
// split still has the whole graph's set of tensors and their counts of readers.
class Graph {
public:
    explicit Graph(const ggml_cgraph *split) : split(split) {}

    // These three are about the nodes of the split.
    int size() const;
    const ggml_tensor *node(int index) const;
    std::optional<int> next_computed_after(int index) const;

    // Returns the nodes and the leaves of the whole graph, in no particular order.
    std::vector<const ggml_tensor *> all_tensors() const;

    // Counts the readers of a tensor in the whole graph. A view of the tensor counts as a reader.
    int reader_count(const ggml_tensor *tensor) const;

    // An *intermediate* is a tensor that only other nodes read. It is not an output of the graph,
    // and is not computed in place. If all of its readers are ours, it need not be written at all.
    bool is_intermediate_with_reader_count(const ggml_tensor *tensor, int count) const;

private:
    const ggml_cgraph *split;
};

} // namespace ggml_aotgemm
