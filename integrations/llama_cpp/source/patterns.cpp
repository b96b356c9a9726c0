#include "patterns.h"

#include "ggml-impl.h"
#include "registry.h"

#include <limits>

namespace ggml_aotgemm {
namespace {

// Stands at the last node of a run, while the functions below try to make the run longer. Each of
// them moves it on if it finds its pattern, and otherwise leaves it where it was.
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
        // A node that works in place is a view of one of its inputs, which we may never write.
        if (next_node->op != op || !is_contiguous_fp32(next_node) || next_node->view_src) {
            return std::nullopt;
        }
        return Cursor{graph, *next_index};
    }

    // Is like `next`, but the next node also has to be the only reader of this one.
    std::optional<Cursor> only_reader(ggml_op op) const {
        const std::optional<Cursor> reader = next(op);
        if (!reader || !graph->is_needed_only_by(node(), 1)) {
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
// memory of any other tensor to the run's result.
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

// `also_read` is another input of the run, which the result must not overwrite. It may be null.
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

std::optional<Gate> gate_of(const ggml_tensor *glu) {
    Gate gate = {};
    gate.slope = 1;
    gate.limit = std::numeric_limits<float>::infinity();
    switch (ggml_get_glu_op(glu)) {
    case GGML_GLU_OP_SWIGLU: return gate;
    case GGML_GLU_OP_GEGLU:
        // GELU's tanh form is x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3)).
        gate.slope = 1.5957691216f;
        gate.cubic = 0.044715f * gate.slope;
        return gate;
    case GGML_GLU_OP_GEGLU_QUICK: gate.slope = 1.702f; return gate;
    case GGML_GLU_OP_SWIGLU_CLAMP: gate.limit = ggml_get_op_params_f32(glu, 3); return gate;
    case GGML_GLU_OP_SWIGLU_OAI:
        gate.slope = ggml_get_op_params_f32(glu, 2);
        gate.limit = ggml_get_op_params_f32(glu, 3);
        gate.shift = 1;
        return gate;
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

// The cursor is at the end of the run's first product. Looks for a second one, and for a GLU of
// both.
bool match_gate(Cursor &cursor, GemmRun &run) {
    const Product first = run.product;
    const ggml_tensor *first_result = cursor.node();
    std::optional<Cursor> second_end = cursor.next(first.node->op);
    if (!second_end || !is_product_of_repacked_weights(second_end->node())) {
        return false;
    }
    const Product second = match_product(*second_end);
    const std::optional<Cursor> glu = second_end->only_reader(GGML_OP_GLU);
    if (!glu || other_input(glu->node(), second_end->node()) != first_result
        || !cursor.graph->is_needed_only_by(first_result, 1)
        || !can_be_gate_and_up(first, second)) {
        return false;
    }
    const std::optional<Gate> gate = gate_of(glu->node());
    if (!gate) {
        return false;
    }
    const bool gate_comes_first = glu->node()->src[0] == first_result;
    run.product = gate_comes_first ? first : second;
    run.up = gate_comes_first ? second : first;
    run.gate = *gate;
    cursor = *glu;
    return true;
}

// `results` has ne = {N, top_k, tokens}. Says whether `view` holds every token's result of this
// rank, and has no other use than to be added.
bool is_view_of_rank(const Graph &graph, const ggml_tensor *view, const ggml_tensor *results,
                     int64_t rank) {
    return view->op == GGML_OP_VIEW && view->src[0] == results
           && view->view_offs == rank * results->nb[1] && view->ne[0] == results->ne[0]
           && view->ne[1] == results->ne[2] && ggml_nrows(view) == results->ne[2]
           && view->nb[1] == results->nb[2] && graph.is_needed_only_by(view, 1);
}

// llama.cpp multiplies the experts' results by the routing weights, takes a view for each rank, and
// adds those views one by one. Returns the routing weights.
const ggml_tensor *match_weighted_sum(Cursor &cursor) {
    const Graph &graph = *cursor.graph;
    const int64_t top_k = cursor.node()->ne[1];
    const int64_t tokens = cursor.node()->ne[2];
    std::optional<Cursor> end = cursor.only_reader(GGML_OP_MUL);
    if (!end || top_k < 2 || !graph.is_needed_only_by(end->node(), top_k)) {
        return nullptr;
    }
    const ggml_tensor *weighted = end->node();
    const ggml_tensor *routing_weights = other_input(weighted, cursor.node());
    if (!is_contiguous_fp32(routing_weights) || routing_weights->ne[0] != 1
        || routing_weights->ne[1] != top_k || routing_weights->ne[2] != tokens) {
        return nullptr;
    }

    end = end->next(GGML_OP_ADD);
    if (!end || !is_view_of_rank(graph, end->node()->src[0], weighted, 0)
        || !is_view_of_rank(graph, end->node()->src[1], weighted, 1)) {
        return nullptr;
    }
    for (int64_t rank = 2; rank < top_k; rank++) {
        end = end->only_reader(GGML_OP_ADD);
        if (!end || !is_view_of_rank(graph, end->node()->src[1], weighted, rank)) {
            return nullptr;
        }
    }
    // Unfused, the routing weights are not needed after the MUL, so the sum may have their memory.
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

std::optional<GemmRun> match_gemm(const Graph &graph, int index) {
    Cursor cursor = {&graph, index};
    if (!is_product_of_repacked_weights(cursor.node())) {
        return std::nullopt;
    }
    GemmRun run;
    run.product = match_product(cursor);
    if (!match_gate(cursor, run)) {
        const bool has_experts = expert_ids_of(run.product.node);
        if (has_experts) {
            run.routing_weights = match_weighted_sum(cursor);
        }
        // With experts, it is the kernel of the weighted sum that adds the residual.
        if (!has_experts || run.routing_weights) {
            run.residual = match_residual(cursor, run.routing_weights);
        }
    }
    run.last_index = cursor.index;
    return run;
}

std::optional<NormRun> match_norm(const Graph &graph, int index) {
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
    return NormRun{x, weight, ggml_get_op_params_f32(norm, 0), scaled->index};
}

} // namespace ggml_aotgemm
