#include "patterns.h"

#include "ggml-impl.h"
#include "registry.h"

#include <limits>

namespace ggml_aotgemm {
namespace {

// Stands at the last node of a fusion, while the functions below try to make the fusion longer.
// Each of them moves it on if it finds its pattern, and otherwise leaves it where it was.
struct Cursor {
    const Graph *graph;
    int index;

    const ggml_tensor *node() const {
        return graph->node(index);
    }

    // Returns a cursor at the next node that is computed, if that has this op and an fp32 result.
    std::optional<Cursor> next(ggml_op op) const {
        const std::optional<int> next_index = graph->next_computed_after(index);
        if (!next_index) {
            return std::nullopt;
        }
        const ggml_tensor *next_node = graph->node(*next_index);
        // A node that writes in place would store its result into an input that the fusion leaves
        // out.
        if (next_node->op != op || !is_contiguous_fp32(next_node) || writes_in_place(next_node)) {
            return std::nullopt;
        }
        return Cursor{graph, *next_index};
    }

    // Is like `next`, but the next node also has to be the only reader of this one.
    std::optional<Cursor> only_reader(ggml_op op) const {
        const std::optional<Cursor> reader = next(op);
        if (!reader || !graph->is_intermediate_with_reader_count(node(), 1)) {
            return std::nullopt;
        }
        const bool reads_it = reader->node()->src[0] == node() || reader->node()->src[1] == node();
        return reads_it && ggml_are_same_shape(reader->node(), node()) ? reader : std::nullopt;
    }
};

const ggml_tensor *other_input(const ggml_tensor *node, const ggml_tensor *known_input) {
    return node->src[0] == known_input ? node->src[1] : node->src[0];
}

bool is_fp32_matrix(const ggml_tensor *tensor, int64_t rows, int64_t cols) {
    return is_contiguous_fp32(tensor) && tensor->ne[0] == cols && tensor->ne[1] == rows
           && ggml_nrows(tensor) == rows;
}

// The cursor is at a product. A bias has to be one of the model's weights, since ggml may give the
// memory of any other tensor to the fusion's result. The GEMM would then overwrite the bias while
// it reads it.
const ggml_tensor *match_bias(Cursor &cursor) {
    const ggml_tensor *product = cursor.node();
    const ggml_tensor *ids = expert_ids_of(product);
    const std::optional<Cursor> sum = cursor.only_reader(ids ? GGML_OP_ADD_ID : GGML_OP_ADD);
    if (!sum) {
        return nullptr;
    }
    if (ids && (sum->node()->src[0] != product || sum->node()->src[2] != ids)) {
        return nullptr;
    }
    const ggml_tensor *bias = other_input(sum->node(), product);
    const int64_t experts = weights_of(product)->ne[2];
    if (!is_in_weights_buffer(bias) || !is_fp32_matrix(bias, experts, product->ne[0])) {
        return nullptr;
    }
    cursor = *sum;
    return bias;
}

Product match_product(Cursor &cursor) {
    Product product;
    product.node = cursor.node();
    product.bias = match_bias(cursor);
    return product;
}

// `also_read` is another input of the fusion, which the result must not overwrite. It may be null.
const ggml_tensor *match_residual(Cursor &cursor, const ggml_tensor *also_read) {
    const std::optional<Cursor> sum = cursor.only_reader(GGML_OP_ADD);
    if (!sum) {
        return nullptr;
    }
    const ggml_tensor *result = sum->node();
    const ggml_tensor *residual = other_input(result, cursor.node());
    if (!is_contiguous_fp32(residual) || !ggml_are_same_shape(residual, result)) {
        return nullptr;
    }
    // The library can add in place, but not if the two matrices overlap only in part.
    if (residual->data != result->data && share_memory(residual, result)) {
        return nullptr;
    }
    if (also_read && share_memory(also_read, result)) {
        return nullptr;
    }
    cursor = *sum;
    return residual;
}

std::optional<GluParams> params_of(const ggml_tensor *glu) {
    GluParams params = {};
    params.slope = 1;
    params.limit = std::numeric_limits<float>::infinity();
    switch (ggml_get_glu_op(glu)) {
    case GGML_GLU_OP_SWIGLU: return params;
    case GGML_GLU_OP_GEGLU:
        // GELU's tanh form is x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3)).
        params.slope = 1.5957691216f;
        params.cubic = 0.044715f * params.slope;
        return params;
    case GGML_GLU_OP_GEGLU_QUICK: params.slope = 1.702f; return params;
    case GGML_GLU_OP_SWIGLU_CLAMP: params.limit = ggml_get_op_params_f32(glu, 3); return params;
    case GGML_GLU_OP_SWIGLU_OAI:
        params.slope = ggml_get_op_params_f32(glu, 2);
        params.limit = ggml_get_op_params_f32(glu, 3);
        params.shift = 1;
        return params;
    default: return std::nullopt;
    }
}

bool can_be_gate_and_up(const Product &first, const Product &second) {
    const ggml_tensor *first_weights = weights_of(first.node);
    const ggml_tensor *second_weights = weights_of(second.node);
    return first_weights->type == second_weights->type
           && ggml_are_same_shape(first_weights, second_weights)
           && activations_of(first.node) == activations_of(second.node)
           && expert_ids_of(first.node) == expert_ids_of(second.node)
           && (first.bias == nullptr) == (second.bias == nullptr);
}

// The cursor is at the end of the fusion's first product. Looks for a second one, and for a GLU of
// both.
bool match_gate(Cursor &cursor, GemmFusion &fusion) {
    const Product first = fusion.product;
    const ggml_tensor *first_result = cursor.node();
    std::optional<Cursor> second_end = cursor.next(first.node->op);
    if (!second_end || !is_product_of_repacked_weights(second_end->node())) {
        return false;
    }
    const Product second = match_product(*second_end);
    const std::optional<Cursor> glu = second_end->only_reader(GGML_OP_GLU);
    if (!glu || other_input(glu->node(), second_end->node()) != first_result
        || !cursor.graph->is_intermediate_with_reader_count(first_result, 1)
        || !can_be_gate_and_up(first, second)) {
        return false;
    }
    const std::optional<GluParams> params = params_of(glu->node());
    if (!params) {
        return false;
    }
    const bool gate_comes_first = glu->node()->src[0] == first_result;
    fusion.product = gate_comes_first ? first : second;
    fusion.up = gate_comes_first ? second : first;
    fusion.glu = *params;
    cursor = *glu;
    return true;
}

// `results` has ne = {N, top_k, tokens}. Says whether `view` holds the result of every token's
// choice in this slot, and has no other use than to be added.
bool is_view_of_slot(const Graph &graph, const ggml_tensor *view, const ggml_tensor *results,
                     int64_t slot) {
    return view->op == GGML_OP_VIEW && view->src[0] == results
           && view->view_offs == slot * results->nb[1] && view->ne[0] == results->ne[0]
           && view->ne[1] == results->ne[2] && ggml_nrows(view) == results->ne[2]
           && view->nb[1] == results->nb[2] && graph.is_intermediate_with_reader_count(view, 1);
}

// llama.cpp multiplies the experts' results by the routing weights, takes a view for each slot, and
// adds those views one by one. Returns the routing weights.
const ggml_tensor *match_weighted_sum(Cursor &cursor) {
    const Graph &graph = *cursor.graph;
    const int64_t top_k = cursor.node()->ne[1];
    const int64_t tokens = cursor.node()->ne[2];
    std::optional<Cursor> end = cursor.only_reader(GGML_OP_MUL);
    if (!end || top_k < 2 || !graph.is_intermediate_with_reader_count(end->node(), top_k)) {
        return nullptr;
    }
    const ggml_tensor *weighted = end->node();
    const ggml_tensor *routing_weights = other_input(weighted, cursor.node());
    if (!is_contiguous_fp32(routing_weights) || routing_weights->ne[0] != 1
        || routing_weights->ne[1] != top_k || routing_weights->ne[2] != tokens) {
        return nullptr;
    }

    end = end->next(GGML_OP_ADD);
    if (!end || !is_view_of_slot(graph, end->node()->src[0], weighted, 0)
        || !is_view_of_slot(graph, end->node()->src[1], weighted, 1)) {
        return nullptr;
    }
    for (int64_t slot = 2; slot < top_k; slot++) {
        end = end->only_reader(GGML_OP_ADD);
        if (!end || !is_view_of_slot(graph, end->node()->src[1], weighted, slot)) {
            return nullptr;
        }
    }
    // ggml may have placed the sum where the routing weights are, as it expects them to be done
    // with after the MUL. Our kernel would overwrite them while it reads them, so then we do not
    // fuse.
    if (share_memory(routing_weights, end->node())) {
        return nullptr;
    }
    cursor = *end;
    return routing_weights;
}

} // namespace

bool is_product_of_repacked_weights(const ggml_tensor *node) {
    return is_product(node) && repacked_format_of(weights_of(node));
}

std::optional<GemmFusion> match_gemm(const Graph &graph, int index) {
    Cursor cursor = {&graph, index};
    if (!is_product_of_repacked_weights(cursor.node())) {
        return std::nullopt;
    }
    GemmFusion fusion;
    fusion.product = match_product(cursor);
    if (!match_gate(cursor, fusion)) {
        const bool has_experts = expert_ids_of(fusion.product.node);
        if (has_experts) {
            fusion.routing_weights = match_weighted_sum(cursor);
        }
        // With experts, it is the kernel of the weighted sum that adds the residual.
        if (!has_experts || fusion.routing_weights) {
            fusion.residual = match_residual(cursor, fusion.routing_weights);
        }
    }
    fusion.last_index = cursor.index;
    return fusion;
}

std::optional<NormFusion> match_norm(const Graph &graph, int index) {
    const Cursor cursor = {&graph, index};
    const ggml_tensor *norm = cursor.node();
    if (norm->op != GGML_OP_RMS_NORM) {
        return std::nullopt;
    }
    const ggml_tensor *x = norm->src[0];
    const std::optional<Cursor> scaled = cursor.only_reader(GGML_OP_MUL);
    if (!scaled || x->type != GGML_TYPE_F32 || !row_stride_of(x)) {
        return std::nullopt;
    }
    const ggml_tensor *weight = other_input(scaled->node(), norm);
    if (!is_fp32_matrix(weight, 1, norm->ne[0])) {
        return std::nullopt;
    }
    return NormFusion{x, weight, ggml_get_op_params_f32(norm, 0), scaled->index};
}

} // namespace ggml_aotgemm
