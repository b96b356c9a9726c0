#include "graph.h"

#include "ggml-backend.h"
#include "ggml-impl.h"

namespace ggml_aotgemm {

bool is_product(const ggml_tensor *node) {
    return node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
}

const ggml_tensor *weights_of(const ggml_tensor *product) {
    return product->src[0];
}

const ggml_tensor *activations_of(const ggml_tensor *product) {
    return product->src[1];
}

const ggml_tensor *expert_ids_of(const ggml_tensor *product) {
    return product->op == GGML_OP_MUL_MAT_ID ? product->src[2] : nullptr;
}

const ggml_tensor *owner_of(const ggml_tensor *tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

bool is_in_weights_buffer(const ggml_tensor *tensor) {
    const ggml_backend_buffer_t buffer = owner_of(tensor)->buffer;
    return buffer && ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

bool is_contiguous_fp32(const ggml_tensor *tensor) {
    return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor);
}

bool share_memory(const ggml_tensor *first, const ggml_tensor *second) {
    const uintptr_t first_start = reinterpret_cast<uintptr_t>(first->data);
    const uintptr_t second_start = reinterpret_cast<uintptr_t>(second->data);
    return first_start < second_start + ggml_nbytes(second)
           && second_start < first_start + ggml_nbytes(first);
}

std::optional<int64_t> row_stride_of(const ggml_tensor *tensor) {
    std::optional<size_t> row_bytes;
    int64_t rows_so_far = 1;
    for (int axis = 1; axis < GGML_MAX_DIMS; axis++) {
        // An axis of length 1 may have any stride.
        if (tensor->ne[axis] == 1) {
            continue;
        }
        if (!row_bytes) {
            row_bytes = tensor->nb[axis];
        }
        if (tensor->nb[axis] != *row_bytes * rows_so_far) {
            return std::nullopt;
        }
        rows_so_far *= tensor->ne[axis];
    }
    return row_bytes.value_or(tensor->ne[0] * tensor->nb[0]) / ggml_element_size(tensor);
}

bool is_computed(const ggml_tensor *node) {
    return !ggml_op_is_empty(node->op) && !ggml_is_empty(node)
           && (node->flags & GGML_TENSOR_FLAG_COMPUTE);
}

bool writes_in_place(const ggml_tensor *node) {
    return node->view_src && !ggml_op_is_empty(node->op);
}

int Graph::size() const {
    return split->n_nodes;
}

const ggml_tensor *Graph::node(int index) const {
    return split->nodes[index];
}

std::optional<int> Graph::next_computed_after(int index) const {
    for (int next = index + 1; next < size(); next++) {
        if (is_computed(node(next))) {
            return next;
        }
    }
    return std::nullopt;
}

std::vector<const ggml_tensor *> Graph::all_tensors() const {
    const ggml_hash_set &set = split->visited_hash_set;
    std::vector<const ggml_tensor *> tensors;
    for (size_t slot = 0; slot < set.size; slot++) {
        if (ggml_bitset_get(set.used, slot)) {
            tensors.push_back(set.keys[slot]);
        }
    }
    return tensors;
}

int Graph::reader_count(const ggml_tensor *tensor) const {
    const ggml_hash_set &set = split->visited_hash_set;
    const size_t slot = ggml_hash_find(&set, tensor);
    const bool is_in_graph = slot != GGML_HASHSET_FULL && ggml_bitset_get(set.used, slot);
    return is_in_graph ? split->use_counts[slot] : 0;
}

bool Graph::is_intermediate_with_reader_count(const ggml_tensor *tensor, int count) const {
    // The program reads a graph's outputs, which are marked as such or have no reader at all.
    const bool is_output = (tensor->flags & GGML_TENSOR_FLAG_OUTPUT) || reader_count(tensor) == 0;
    return !is_output && !writes_in_place(tensor) && reader_count(tensor) == count;
}

} // namespace ggml_aotgemm
