// Builds a random graph from the pieces that we fuse. Any piece may read what an earlier one left
// half-way, so the allocator reuses memory in ways that no model's graph shows.
#include "network.h"
#include "program.h"

namespace harness {
namespace {

constexpr int PIECES = 12;
constexpr int64_t EXPERTS = 3;
constexpr int64_t TOP_K = 2;

class RandomGraph {
public:
    explicit RandomGraph(Network &net)
        : net(net), ctx(net.ctx), random("seed " + text_option("seed")), uses_cpu(one_in(2)),
          values{net.hidden_state(), net.hidden_state()} {}

    void build() {
        for (int piece = 0; piece < PIECES; piece++) {
            keep(random_piece());
        }
        for (ggml_tensor *value : values) {
            if (value == values.back() || one_in(6)) {
                // The copy lets the value's own memory be reused.
                net.add_result(value->view_src || one_in(2) ? ggml_cont(ctx, value) : value);
            }
        }
    }

private:
    bool one_in(uint32_t count) {
        return random.below(count) == 0;
    }

    // Makes a tensor of ne = {HIDDEN, tokens} available to later pieces.
    ggml_tensor *keep(ggml_tensor *value) {
        values.push_back(net.expand(value));
        return value;
    }

    ggml_tensor *sometimes_keep(ggml_tensor *value) {
        return one_in(4) ? keep(value) : value;
    }

    ggml_tensor *pick() {
        return one_in(2) ? values.back() : values[random.below(values.size())];
    }

    // The graph has only a few matrices, so most of them have several readers.
    std::string any_name(const std::string &prefix) {
        return prefix + std::to_string(random.below(3));
    }

    ggml_tensor *add_in_any_order(ggml_tensor *first, ggml_tensor *second) {
        return one_in(2) ? ggml_add(ctx, first, second) : ggml_add(ctx, second, first);
    }

    ggml_tensor *product(ggml_tensor *x, bool has_bias) {
        ggml_tensor *result = sometimes_keep(net.linear(any_name("matrix"), x, HIDDEN));
        if (!has_bias) {
            return result;
        }
        return sometimes_keep(ggml_add(ctx, result, net.fp32_weights(any_name("bias"), HIDDEN)));
    }

    // The limit keeps the values, and so their errors, from growing from piece to piece.
    ggml_tensor *glu(ggml_tensor *gate, ggml_tensor *up) {
        return ggml_swiglu_clamp(ctx, gate, up, /* limit */ 3);
    }

    ggml_tensor *gated() {
        ggml_tensor *x = pick();
        const bool has_bias = one_in(2);
        ggml_tensor *gate = product(x, has_bias);
        return glu(gate, product(x, has_bias));
    }

    ggml_tensor *mixture() {
        ggml_tensor *ids = net.indexes(TOP_K, net.tokens, EXPERTS);
        ggml_tensor *weights = net.activations({1, TOP_K, net.tokens, 1});
        const auto experts = [&](ggml_tensor *x) {
            return ggml_mul_mat_id(ctx, net.matrix(any_name("experts"), HIDDEN, HIDDEN, EXPERTS), x,
                                   ids);
        };
        ggml_tensor *x = ggml_reshape_3d(ctx, pick(), HIDDEN, 1, net.tokens);
        if (one_in(2)) {
            ggml_tensor *gate = experts(x);
            x = glu(gate, experts(x));
        }
        return sometimes_keep(weighted_sum(net, experts(x), weights));
    }

    // The scheduler copies a tensor to another backend only once, and misses a later change. So a
    // graph has nodes on the CPU or nodes that work in place, but not both.
    ggml_tensor *node_of_ggml() {
        return uses_cpu ? net.on_cpu(ggml_neg(ctx, pick())) : ggml_neg_inplace(ctx, pick());
    }

    ggml_tensor *with_residual(ggml_tensor *value) {
        return add_in_any_order(value, pick());
    }

    ggml_tensor *random_piece() {
        ggml_tensor *x = pick();
        switch (random.below(9)) {
        case 0: return product(x, one_in(2));
        case 1: return with_residual(product(x, one_in(2)));
        case 2: return product(sometimes_keep(net.norm(any_name("norm"), x)), one_in(2));
        case 3: return net.norm(any_name("norm"), x);
        case 4: return gated();
        case 5: return mixture();
        case 6: return with_residual(mixture());
        case 7: return ggml_reshape_2d(ctx, x, HIDDEN, net.tokens);
        default: return node_of_ggml();
        }
    }

    Network &net;
    ggml_context *const ctx;
    Random random;
    const bool uses_cpu;
    std::vector<ggml_tensor *> values;
};

} // namespace

void random_graph(Network &net) {
    RandomGraph(net).build();
}

} // namespace harness
