// Builds graphs with MUL_MAT. Their nodes have the order that llama.cpp's models give them.
#include "network.h"
#include "program.h"

namespace harness {
namespace {

constexpr int64_t HEAD_SIZE = 32;
constexpr int64_t KV_HEADS = 2;
constexpr int64_t VOCABULARY = 99;

ggml_tensor *project_to_heads(Network &net, const std::string &name, ggml_tensor *x,
                              int64_t heads) {
    ggml_tensor *projected = net.linear(name, x, heads * HEAD_SIZE);
    return net.expand(ggml_reshape_3d(net.ctx, projected, HEAD_SIZE, heads, net.tokens));
}

ggml_tensor *attention(Network &net, const std::string &layer, ggml_tensor *x) {
    ggml_context *ctx = net.ctx;
    ggml_tensor *q = project_to_heads(net, layer + "q", x, HIDDEN / HEAD_SIZE);
    ggml_tensor *k = project_to_heads(net, layer + "k", x, KV_HEADS);
    ggml_tensor *v = project_to_heads(net, layer + "v", x, KV_HEADS);

    ggml_tensor *scores =
        ggml_mul_mat(ctx, ggml_permute(ctx, k, 0, 2, 1, 3), ggml_permute(ctx, q, 0, 2, 1, 3));
    scores = ggml_soft_max_ext(ctx, scores, /* mask */ nullptr, /* scale */ 0.1f, /* max_bias */ 0);
    ggml_tensor *heads =
        ggml_mul_mat(ctx, ggml_cont(ctx, ggml_permute(ctx, v, 1, 2, 0, 3)), scores);
    heads = ggml_cont_2d(ctx, ggml_permute(ctx, heads, 0, 2, 1, 3), HIDDEN, net.tokens);
    return net.linear(layer + "output", heads, HIDDEN);
}

ggml_tensor *mlp(Network &net, const std::string &layer, ggml_tensor *x) {
    ggml_tensor *up = net.linear(layer + "up", x, INNER);
    ggml_tensor *gate = net.linear(layer + "gate", x, INNER);
    return net.linear(layer + "down", ggml_swiglu_split(net.ctx, gate, up), HIDDEN);
}

// With the option `outputs`, the last layer goes on with only so many of the tokens. There are none
// in the first parts of a long prompt.
void llama(Network &net) {
    const int layers = number_option("layers", 1);
    const int outputs = number_option("outputs", -1);
    ggml_tensor *hidden = net.hidden_state();
    for (int index = 0; index < layers; index++) {
        const std::string layer = std::to_string(index) + ".";
        ggml_tensor *attended = attention(net, layer, net.norm(layer + "attention_norm", hidden));
        if (outputs >= 0 && index == layers - 1) {
            ggml_tensor *rows = net.indexes(outputs, 1, net.tokens);
            attended = ggml_get_rows(net.ctx, attended, rows);
            hidden = ggml_get_rows(net.ctx, hidden, rows);
        }
        hidden = net.add_residual(attended, hidden);
        hidden = net.add_residual(mlp(net, layer, net.norm(layer + "mlp_norm", hidden)), hidden);
    }
    ggml_tensor *head = net.matrix("head", HIDDEN, VOCABULARY);
    net.add_result(ggml_mul_mat(net.ctx, head, net.norm("head_norm", hidden)));
}

void one_product(Network &net) {
    net.add_result(net.linear("matrix", net.hidden_state(), INNER));
}

// The limits are low, so that many elements reach them.
ggml_tensor *glu_named(const std::string &kind, ggml_context *ctx, ggml_tensor *gate,
                       ggml_tensor *up) {
    if (kind == "SWIGLU_OAI") {
        return ggml_swiglu_oai(ctx, gate, up, /* alpha */ 1.3f, /* limit */ 0.9f);
    }
    if (kind == "SWIGLU_CLAMP") {
        return ggml_swiglu_clamp(ctx, gate, up, /* limit */ 0.9f);
    }
    for (int op = 0; op < GGML_GLU_OP_COUNT; op++) {
        if (kind == ggml_glu_op_name(static_cast<ggml_glu_op>(op))) {
            return ggml_glu_split(ctx, gate, up, static_cast<ggml_glu_op>(op));
        }
    }
    fail("ggml has no GLU " + kind);
}

void glu(Network &net) {
    ggml_tensor *x = net.hidden_state();
    ggml_tensor *gate = net.linear("gate", x, INNER);
    ggml_tensor *up = net.linear("up", x, INNER);
    if (number_option("up_first")) {
        net.expand(up);
    }
    net.add_result(glu_named(text_option("kind"), net.ctx, gate, up));
}

// An MLP that differs from the usual one by the option `oddity`.
void odd_mlp(Network &net) {
    ggml_context *ctx = net.ctx;
    const std::string oddity = text_option("oddity");
    ggml_tensor *x = net.hidden_state();
    const ggml_type up_type = oddity == "two_types" ? GGML_TYPE_MXFP4 : GGML_TYPE_Q4_K;
    ggml_tensor *up = ggml_mul_mat(ctx, net.matrix("up", up_type, {HIDDEN, INNER, 1, 1}),
                                   oddity == "two_inputs" ? net.hidden_state() : x);
    ggml_tensor *gate = net.linear("gate", x, INNER);
    if (oddity == "one_bias") {
        gate = ggml_add(ctx, gate, net.fp32_weights("bias", INNER));
    }
    ggml_tensor *gated = ggml_swiglu_split(ctx, gate, up);
    net.add_result(net.linear("down", gated, HIDDEN));

    const std::map<std::string, ggml_tensor *> read_again = {
        {"gate_is_read_again", gate}, {"up_is_read_again", up}, {"glu_is_read_again", gated}};
    if (read_again.count(oddity)) {
        net.add_result(ggml_scale(ctx, read_again.at(oddity), 2));
    }
}

// A product and a sum, which differ from a layer's residual by the option `oddity`.
void odd_sum(Network &net) {
    ggml_context *ctx = net.ctx;
    const std::string oddity = text_option("oddity");
    ggml_tensor *x = net.hidden_state();
    ggml_tensor *product = net.linear("matrix", x, HIDDEN);
    if (oddity == "input_comes_first") {
        // The allocator gives the sum the memory of x, which the product still has to read.
        net.add_result(ggml_add(ctx, x, product));
    } else if (oddity == "product_is_a_result") {
        net.add_result(product);
        net.add_result(ggml_add(ctx, product, x));
    } else if (oddity == "sum_is_in_place") {
        net.add_result(ggml_scale(ctx, ggml_add_inplace(ctx, product, x), 2));
    } else if (oddity == "residual_is_strided") {
        ggml_tensor *wide = net.activations({2 * HIDDEN, net.tokens, 1, 1});
        ggml_tensor *half = ggml_view_2d(ctx, wide, HIDDEN, net.tokens, wide->nb[1], 0);
        net.add_result(ggml_add(ctx, product, half));
    } else if (oddity == "bias_is_not_a_weight") {
        net.add_result(ggml_add(ctx, product, net.activations({HIDDEN, 1, 1, 1})));
    }
}

// The norm's result has a reader besides our two products, which the option `reader` chooses.
void shared_norm(Network &net) {
    const std::string reader = text_option("reader");
    ggml_tensor *x = net.norm("norm", net.hidden_state());
    ggml_tensor *first = net.expand(net.linear("first", x, HIDDEN));
    net.add_result(ggml_sub(net.ctx, first, net.linear("second", x, HIDDEN)));
    if (reader == "program") {
        net.add_result(x);
    } else {
        ggml_tensor *scaled = ggml_scale(net.ctx, x, 2);
        net.add_result(reader == "cpu" ? net.on_cpu(scaled) : scaled);
    }
}

void lora(Network &net) {
    ggml_context *ctx = net.ctx;
    constexpr int64_t RANK = 8;
    ggml_tensor *hidden = net.hidden_state();
    ggml_tensor *x = net.norm("norm", hidden);
    ggml_tensor *narrow = ggml_mul_mat(ctx, net.fp32_weights("lora_a", HIDDEN, RANK), x);
    ggml_tensor *change = ggml_mul_mat(ctx, net.fp32_weights("lora_b", RANK, HIDDEN), narrow);
    ggml_tensor *sum =
        ggml_add(ctx, net.linear("matrix", x, HIDDEN), ggml_scale(ctx, change, 0.02f));
    net.add_result(ggml_add(ctx, sum, hidden));
}

// One matrix multiplies activations that have four axes, in the option's `layout`.
void batched_activations(Network &net) {
    ggml_context *ctx = net.ctx;
    const std::string layout = text_option("layout");
    ggml_tensor *x = net.activations({layout == "padded" ? INNER : HIDDEN, net.tokens, 3, 2});
    if (layout == "padded") {
        x = ggml_view_4d(ctx, x, HIDDEN, net.tokens, 3, 2, x->nb[1], x->nb[2], x->nb[3],
                         /* offset */ 64 * sizeof(float));
    } else if (layout == "permuted") {
        x = ggml_permute(ctx, x, 0, 2, 1, 3);
    } else if (layout == "reversed") {
        x = ggml_permute(ctx, x, 0, 3, 2, 1);
    }
    net.add_result(net.linear("matrix", x, 64));
}

// The second product reads the same tensor as the first, but a node between them has changed it.
void change_in_place(Network &net) {
    ggml_tensor *x = ggml_scale(net.ctx, net.hidden_state(), 2);
    net.add_result(net.linear("first", x, HIDDEN));
    ggml_tensor *half = ggml_view_2d(net.ctx, x, HIDDEN / 2, net.tokens, x->nb[1], 0);
    net.expand(ggml_neg_inplace(net.ctx, half));
    net.add_result(net.linear("second", x, HIDDEN));
}

// A node on the CPU cuts the graph between the two readers of a norm.
void three_splits(Network &net) {
    ggml_tensor *x = net.norm("norm", net.hidden_state());
    ggml_tensor *from_cpu =
        net.expand(net.on_cpu(ggml_neg(net.ctx, net.linear("first", x, HIDDEN))));
    ggml_tensor *sum = ggml_add(net.ctx, net.linear("second", x, HIDDEN), from_cpu);
    net.add_result(mlp(net, "", sum));
}

// llama.cpp puts both ways to get its input into a graph, and computes only one of them.
void branch_not_taken(Network &net) {
    ggml_tensor *x = net.hidden_state();
    ggml_tensor *branches[] = {net.linear("unused", x, HIDDEN), net.linear("used", x, HIDDEN)};
    net.add_result(ggml_build_forward_select(net.graph, branches, /* count */ 2, /* chosen */ 1));
}

} // namespace

GraphsByName dense_graphs() {
    return {
        {"llama", llama},
        {"one_product", one_product},
        {"glu", glu},
        {"odd_mlp", odd_mlp},
        {"odd_sum", odd_sum},
        {"shared_norm", shared_norm},
        {"lora", lora},
        {"batched_activations", batched_activations},
        {"change_in_place", change_in_place},
        {"three_splits", three_splits},
        {"branch_not_taken", branch_not_taken},
    };
}

} // namespace harness
