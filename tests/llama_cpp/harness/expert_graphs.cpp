// Builds graphs with MUL_MAT_ID. Their nodes have the order that llama.cpp's models give them.
#include "network.h"
#include "program.h"

namespace harness {
namespace {

constexpr int64_t EXPERTS = 6;

struct Routing {
    ggml_tensor *ids;     // ne = {top_k, tokens}, and a view of wider rows
    ggml_tensor *weights; // ne = {1, top_k, tokens}
};

int64_t top_k() {
    return number_option("top_k", 3);
}

// The router is fp32, and none of our kernels comes before it. So the reference chooses the same
// experts.
Routing route(Network &net, ggml_tensor *x) {
    ggml_context *ctx = net.ctx;
    ggml_tensor *logits = ggml_mul_mat(ctx, net.fp32_weights("router", x->ne[0], EXPERTS), x);
    ggml_tensor *scores =
        ggml_soft_max_ext(ctx, logits, /* mask */ nullptr, /* scale */ 0.05f, /* max_bias */ 0);
    ggml_tensor *ids = ggml_argsort_top_k(ctx, scores, top_k());
    ggml_tensor *weights =
        ggml_get_rows(ctx, ggml_reshape_3d(ctx, scores, 1, EXPERTS, net.tokens), ids);
    weights = ggml_reshape_2d(ctx, weights, top_k(), net.tokens);
    weights = ggml_div(ctx, weights, ggml_sum_rows(ctx, weights));
    return {ids, net.expand(ggml_reshape_3d(ctx, weights, 1, top_k(), net.tokens))};
}

ggml_tensor *linear_of_experts(Network &net, const std::string &name, ggml_tensor *x,
                               ggml_tensor *ids, int64_t n) {
    ggml_tensor *product = ggml_mul_mat_id(net.ctx, net.matrix(name, x->ne[0], n, EXPERTS), x, ids);
    if (!number_option("biases")) {
        return product;
    }
    return ggml_add_id(net.ctx, product, net.fp32_weights(name + ".bias", n, EXPERTS), ids);
}

ggml_tensor *gated_experts(Network &net, ggml_tensor *x, ggml_tensor *ids) {
    ggml_context *ctx = net.ctx;
    const int64_t inner = number_option("inner", INNER);
    x = ggml_reshape_3d(ctx, x, x->ne[0], 1, net.tokens);
    if (number_option("merged")) {
        ggml_tensor *both = linear_of_experts(net, "gate_up", x, ids, 2 * inner);
        const auto half = [&](int64_t first_col) {
            return ggml_view_3d(ctx, both, inner, both->ne[1], both->ne[2], both->nb[1],
                                both->nb[2], first_col * sizeof(float));
        };
        return ggml_swiglu_split(ctx, half(0), half(inner));
    }
    ggml_tensor *up = linear_of_experts(net, "up", x, ids, inner);
    ggml_tensor *gate = linear_of_experts(net, "gate", x, ids, inner);
    // gpt-oss is the model whose experts have biases.
    return number_option("biases") ? ggml_swiglu_oai(ctx, gate, up, 1.702f, /* limit */ 2)
                                   : ggml_swiglu_split(ctx, gate, up);
}

// A layer's mixture of experts. Without options it is Qwen3's.
void mixture(Network &net) {
    ggml_context *ctx = net.ctx;
    const int64_t width = number_option("width", HIDDEN);
    ggml_tensor *hidden = net.activations({width, net.tokens, 1, 1});
    ggml_tensor *x = net.norm("norm", hidden);
    const Routing routing = route(net, x);
    ggml_tensor *gated = net.expand(gated_experts(net, x, routing.ids));

    // ggml-cuda moves a shared expert's gate and up to this place.
    ggml_tensor *shared = nullptr;
    if (number_option("shared")) {
        ggml_tensor *gate = net.linear("shared_gate", x, INNER);
        shared = net.expand(ggml_swiglu_split(ctx, gate, net.linear("shared_up", x, INNER)));
    }

    ggml_tensor *choices = linear_of_experts(net, "down", gated, routing.ids, width);
    ggml_tensor *sum = weighted_sum(net, choices, routing.weights);
    if (shared) {
        sum = ggml_add(ctx, sum, net.linear("shared_down", shared, width));
    }
    net.add_result(net.add_residual(sum, hidden));

    const std::map<std::string, ggml_tensor *> candidates = {{"glu", gated}, {"down", choices}};
    if (const std::string name = text_option("read_again"); !name.empty()) {
        net.add_result(ggml_scale(ctx, candidates.at(name), 2));
    }
}

void lone_experts(Network &net) {
    const int64_t rows_per_token = number_option("row_for_each_choice") ? top_k() : 1;
    ggml_tensor *x = net.activations({HIDDEN, rows_per_token, net.tokens, 1});
    ggml_tensor *ids = nullptr;
    if (number_option("strided_ids")) {
        ggml_tensor *all = net.indexes(EXPERTS, net.tokens, EXPERTS);
        ids = ggml_view_2d(net.ctx, all, top_k(), net.tokens, all->nb[1], sizeof(int32_t));
    } else {
        ids = net.indexes(top_k(), net.tokens, EXPERTS);
    }
    net.add_result(linear_of_experts(net, "experts", x, ids, 64));
}

// The down matrices are chosen by other ids than the gate and up matrices.
void two_routings(Network &net) {
    ggml_tensor *gated =
        gated_experts(net, net.hidden_state(), net.indexes(top_k(), net.tokens, EXPERTS));
    ggml_tensor *other_ids = net.indexes(top_k(), net.tokens, EXPERTS);
    net.add_result(ggml_neg(net.ctx, linear_of_experts(net, "down", gated, other_ids, 64)));
}

// Both products read the same tensor of ids, but a node between them has changed it.
void change_ids_in_place(Network &net) {
    ggml_tensor *x = net.activations({HIDDEN, 1, net.tokens, 1});
    ggml_tensor *ids = net.indexes(top_k(), net.tokens, EXPERTS);
    net.add_result(linear_of_experts(net, "first", x, ids, 64));
    net.expand(ggml_cpy(net.ctx, net.indexes(top_k(), net.tokens, EXPERTS), ids));
    net.add_result(linear_of_experts(net, "second", x, ids, 64));
}

} // namespace

ggml_tensor *weighted_sum(Network &net, ggml_tensor *choices, ggml_tensor *weights) {
    ggml_tensor *weighted = net.expand(ggml_mul(net.ctx, choices, weights));
    std::vector<ggml_tensor *> ranks;
    for (int64_t rank = 0; rank < weighted->ne[1]; rank++) {
        ranks.push_back(net.expand(ggml_view_2d(net.ctx, weighted, weighted->ne[0], net.tokens,
                                                weighted->nb[2], rank * weighted->nb[1])));
    }
    ggml_tensor *sum = ranks[0];
    for (size_t rank = 1; rank < ranks.size(); rank++) {
        sum = net.expand(ggml_add(net.ctx, sum, ranks[rank]));
    }
    return ranks.size() == 1 ? ggml_cont(net.ctx, sum) : sum;
}

GraphsByName expert_graphs() {
    return {
        {"mixture", mixture},
        {"lone_experts", lone_experts},
        {"two_routings", two_routings},
        {"change_ids_in_place", change_ids_in_place},
    };
}

} // namespace harness
