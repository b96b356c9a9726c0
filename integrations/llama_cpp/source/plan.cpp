#include "plan.h"

#include "eligibility.h"
#include "patterns.h"
#include "registry.h"

#include <map>

namespace ggml_aotgemm {
namespace {

// The temporaries that hold a SortedChoices.
struct Routing {
    Temporary *offsets;
    Temporary *token_of_row;
    Temporary *choice_of_row;
    Temporary *row_of_choice;
};

// The bf16 copy of an activation. Its rows are contiguous.
struct Copy {
    Temporary *temporary;
    // It is true if the experts' gated GEMM wrote the rows, which are then in that GEMM's order.
    bool is_sorted_by_expert;
};

constexpr size_t BF16_BYTES = 2;

aotgemm_input input_of(const ggml_tensor *tensor, const void *first_row, int64_t row_stride) {
    const int64_t col_stride = tensor->nb[0] / ggml_element_size(tensor);
    return {first_row, row_stride, col_stride, /* batch_stride */ 0};
}

const void *data_or_null(const ggml_tensor *tensor) {
    return tensor ? tensor->data : nullptr;
}

// Converts a tensor with any strides. That takes one call, unless the tensor is a permuted view.
void convert_tensor(void *stream, const ggml_tensor *x, void *out) {
    const int64_t cols = x->ne[0];
    if (const std::optional<int64_t> stride = row_stride_of(x)) {
        convert_to_bf16(stream, ggml_nrows(x), cols, input_of(x, x->data, *stride),
                        contiguous_output(out, cols));
        return;
    }
    // Each call takes all the rows along the longer of the axes 1 and 2.
    const int long_axis = x->ne[1] >= x->ne[2] ? 1 : 2;
    const int short_axis = long_axis == 1 ? 2 : 1;
    const int64_t out_strides[] = {1, cols, cols * x->ne[1], cols * x->ne[1] * x->ne[2]};
    for (int64_t outer = 0; outer < x->ne[3]; outer++) {
        for (int64_t inner = 0; inner < x->ne[short_axis]; inner++) {
            const size_t x_offset = outer * x->nb[3] + inner * x->nb[short_axis];
            const int64_t out_offset = outer * out_strides[3] + inner * out_strides[short_axis];
            const aotgemm_input from = input_of(x, static_cast<const char *>(x->data) + x_offset,
                                                x->nb[long_axis] / sizeof(float));
            const aotgemm_output to = {static_cast<char *>(out) + out_offset * BF16_BYTES,
                                       /* row_stride */ out_strides[long_axis], /* col_stride */ 1,
                                       /* batch_stride */ 0};
            convert_to_bf16(stream, x->ne[long_axis], cols, from, to);
        }
    }
}

// A reshape that keeps the rows has the same bf16 copy as its input. So a shared expert and the
// routed experts, which read the same activations in different shapes, need one conversion.
const ggml_tensor *without_reshapes(const ggml_tensor *tensor) {
    while (tensor->op == GGML_OP_RESHAPE && tensor->src[0]->ne[0] == tensor->ne[0]) {
        tensor = tensor->src[0];
    }
    return tensor;
}

bool have_same_routing(const ggml_tensor *first_product, const ggml_tensor *second_product) {
    return expert_ids_of(first_product) == expert_ids_of(second_product)
           && weights_of(first_product)->ne[2] == weights_of(second_product)->ne[2];
}

// We took a matrix because its first graph only multiplied by it. A later graph could do more.
void check_inputs(const ggml_tensor *node) {
    for (const ggml_tensor *input : node->src) {
        if (input && repacked_format_of(input) && !why_not_servable(node, input).empty()) {
            refuse_access(input, std::string("use them in a kind of ") + ggml_op_name(node->op)
                                     + " that aotgemm does not serve");
        }
    }
}

class Planner {
public:
    Planner(const ggml_cgraph *split, size_t workspace_bytes, Plan &plan)
        : graph(split), workspace_bytes(workspace_bytes), plan(plan) {}

    void plan_all_nodes() {
        plan.nodes.resize(graph.size());
        find_our_readers();
        for (current = 0; current < graph.size(); current++) {
            const ggml_tensor *node = graph.node(current);
            if (!is_computed(node) || plan.nodes[current].is_ours) {
                continue;
            }
            if (const std::optional<GemmFusion> gemm = match_gemm(graph, current)) {
                plan_gemm(*gemm);
            } else if (const std::optional<NormFusion> norm = match_norm(graph, current)) {
                plan_norm(*norm);
            } else if (writes_in_place(node)) {
                forget_values_in(node->view_src);
            }
        }
    }

private:
    void find_our_readers() {
        for (int index = 0; index < graph.size(); index++) {
            const ggml_tensor *node = graph.node(index);
            if (!is_computed(node)) {
                continue;
            }
            check_inputs(node);
            // A program can ask to see nodes through the callback cb_eval, and ggml then ends a
            // split at each of them. llama-imatrix reads such a node's activations from ggml's
            // tensor. So we leave the last node out of the list, and its activations do get
            // written.
            const bool is_last = index == graph.size() - 1;
            if (is_product_of_repacked_weights(node) && !is_last) {
                our_readers[activations_of(node)].push_back(node);
            }
        }
    }

    bool is_read_only_by_us(const ggml_tensor *tensor) {
        return graph.is_intermediate_with_reader_count(tensor, our_readers[tensor].size());
    }

    // A node that works in place changes `owner`, so what we derived from that is out of date.
    void forget_values_in(const ggml_tensor *owner) {
        for (auto copy = copies.begin(); copy != copies.end();) {
            copy = owner_of(copy->first) == owner ? copies.erase(copy) : std::next(copy);
        }
        for (auto routing = routings.begin(); routing != routings.end();) {
            const ggml_tensor *ids = routing->first.first;
            routing = owner_of(ids) == owner ? routings.erase(routing) : std::next(routing);
        }
    }

    void claim_nodes_up_to(int last_index) {
        for (int index = current; index <= last_index; index++) {
            plan.nodes[index].is_ours = true;
        }
    }

    void add_launch(Launch launch) {
        plan.nodes[current].launches.push_back(std::move(launch));
    }

    Temporary *add_temporary(size_t bytes) {
        return plan.scratch.add_temporary(bytes, current);
    }

    // Returns the bf16 copy of a product's activations, and plans to make it if there is none yet.
    Copy copy_for(const ggml_tensor *product) {
        const ggml_tensor *x = without_reshapes(activations_of(product));
        if (!copies.count(x)) {
            Temporary *temporary = add_temporary(ggml_nelements(x) * BF16_BYTES);
            add_launch([=](void *stream) { convert_tensor(stream, x, temporary->data); });
            copies[x] = {temporary, /* is_sorted_by_expert */ false};
        }
        copies[x].temporary->last_node = current;
        return copies[x];
    }

    // Returns the sorted choices of a MUL_MAT_ID, and plans to sort them if that is not done yet.
    Routing routing_for(const ggml_tensor *product) {
        const ggml_tensor *ids = expert_ids_of(product);
        const int64_t experts = weights_of(product)->ne[2];
        if (!routings.count({ids, experts})) {
            const size_t list_bytes = ggml_nelements(ids) * sizeof(int32_t);
            const Routing routing = {add_temporary((experts + 1) * sizeof(int32_t)),
                                     add_temporary(list_bytes), add_temporary(list_bytes),
                                     add_temporary(list_bytes)};
            add_launch([=](void *stream) {
                const SortedChoices lists = {routing.offsets->data, routing.token_of_row->data,
                                             routing.choice_of_row->data,
                                             routing.row_of_choice->data};
                sort_experts(stream, /* tokens */ ids->ne[1], /* top_k */ ids->ne[0], experts,
                             input_of(ids, ids->data, ids->nb[1] / sizeof(int32_t)), lists);
            });
            routings[{ids, experts}] = routing;
        }
        const Routing routing = routings[{ids, experts}];
        for (Temporary *temporary : {routing.offsets, routing.token_of_row, routing.choice_of_row,
                                     routing.row_of_choice}) {
            temporary->last_node = current;
        }
        return routing;
    }

    // Our norm writes only bf16. So we leave a norm to llama.cpp if any reader needs its result in
    // fp32, as a router does.
    void plan_norm(const NormFusion &fusion) {
        const ggml_tensor *result = graph.node(fusion.last_index);
        if (!is_read_only_by_us(result)) {
            return;
        }
        claim_nodes_up_to(fusion.last_index);
        Temporary *temporary = add_temporary(ggml_nelements(result) * BF16_BYTES);
        add_launch([=](void *stream) {
            const aotgemm_input x = input_of(fusion.x, fusion.x->data, *row_stride_of(fusion.x));
            normalize_to_bf16(stream, ggml_nrows(result), result->ne[0], x, fusion.weight->data,
                              fusion.eps, temporary->data);
        });
        copies[result] = {temporary, /* is_sorted_by_expert */ false};
    }

    void plan_gemm(const GemmFusion &fusion) {
        claim_nodes_up_to(fusion.last_index);
        const ggml_tensor *product = fusion.product.node;
        if (fusion.up) {
            Temporary *d = add_temporary(ggml_nelements(product) * BF16_BYTES);
            add_gemm_launch(fusion, d);
            keep_gated_result(fusion, d);
        } else if (expert_ids_of(product)) {
            Temporary *d = add_temporary(ggml_nelements(product) * sizeof(float));
            add_gemm_launch(fusion, d);
            add_combine_launch(fusion, d);
        } else {
            add_gemm_launch(fusion, nullptr);
        }
    }

    // The GEMM writes to the temporary `d`, or to the fusion's own result if `d` is null.
    void add_gemm_launch(const GemmFusion &fusion, Temporary *d) {
        const ggml_tensor *product = fusion.product.node;
        const ggml_tensor *weights = weights_of(product);
        const ggml_tensor *result = graph.node(fusion.last_index);
        const Copy a = copy_for(product);

        Gemm gemm;
        gemm.m = ggml_nrows(product);
        gemm.n = weights->ne[1];
        gemm.k = weights->ne[0];
        gemm.weights = weights->data;
        gemm.bias = data_or_null(fusion.product.bias);
        if (fusion.up) {
            gemm.up = weights_of(fusion.up->node)->data;
            gemm.up_bias = data_or_null(fusion.up->bias);
            gemm.glu = fusion.glu;
        }
        if (!expert_ids_of(product)) {
            gemm.residual = data_or_null(fusion.residual);
        }

        Temporary *offsets = nullptr;
        Temporary *a_index = nullptr;
        if (expert_ids_of(product)) {
            const Routing routing = routing_for(product);
            offsets = routing.offsets;
            gemm.experts = weights->ne[2];
            gemm.a_rows = ggml_nrows(activations_of(product));
            if (!a.is_sorted_by_expert) {
                const bool has_one_row_per_token = activations_of(product)->ne[1] == 1;
                a_index = has_one_row_per_token ? routing.token_of_row : routing.choice_of_row;
            }
        }
        gemm.workspace_bytes = workspace_bytes;
        Temporary *workspace = workspace_bytes > 0 ? add_temporary(workspace_bytes) : nullptr;

        const Format *format = repacked_format_of(weights);
        // The temporaries get their addresses only after the whole plan has been made.
        add_launch([=](void *stream) mutable {
            gemm.a = a.temporary->data;
            gemm.d = d ? d->data : result->data;
            gemm.offsets = offsets ? offsets->data : nullptr;
            gemm.a_index = a_index ? a_index->data : nullptr;
            gemm.workspace = workspace ? workspace->data : nullptr;
            multiply(stream, *format, gemm);
        });
    }

    // Says whether the result of gated experts is read only by the down matrix of the same experts.
    // We require a single reader, since two could fuse into another gated GEMM, which cannot read
    // sorted rows.
    bool can_stay_sorted(const GemmFusion &fusion) {
        const ggml_tensor *result = graph.node(fusion.last_index);
        const std::vector<const ggml_tensor *> &readers = our_readers[result];
        return readers.size() == 1 && is_read_only_by_us(result)
               && have_same_routing(readers[0], fusion.product.node);
    }

    // A gated GEMM writes bf16, which is what the down matrix reads. Other readers need fp32.
    void keep_gated_result(const GemmFusion &fusion, Temporary *d) {
        const ggml_tensor *result = graph.node(fusion.last_index);
        const int64_t rows = ggml_nrows(result);
        const int64_t cols = result->ne[0];
        if (!expert_ids_of(fusion.product.node)) {
            copies[result] = {d, /* is_sorted_by_expert */ false};
            if (!is_read_only_by_us(result)) {
                add_launch([=](void *stream) {
                    convert_to_fp32(stream, rows, cols, contiguous_input(d->data, cols),
                                    contiguous_output(result->data, cols));
                });
            }
        } else if (can_stay_sorted(fusion)) {
            copies[result] = {d, /* is_sorted_by_expert */ true};
        } else {
            Temporary *wide = add_temporary(rows * cols * sizeof(float));
            add_launch([=](void *stream) {
                convert_to_fp32(stream, rows, cols, contiguous_input(d->data, cols),
                                contiguous_output(wide->data, cols));
            });
            add_combine_launch(fusion, wide);
        }
    }

    // Brings the experts' fp32 rows out of their sorted order, and into the fusion's result.
    void add_combine_launch(const GemmFusion &fusion, Temporary *sorted_rows) {
        const ggml_tensor *result = graph.node(fusion.last_index);
        const Routing routing = routing_for(fusion.product.node);

        if (!fusion.routing_weights) {
            add_launch([=](void *stream) {
                unsort_rows(stream, ggml_nrows(result), result->ne[0], sorted_rows->data,
                            routing.row_of_choice->data, result->data);
            });
            return;
        }
        Combination combination;
        combination.tokens = ggml_nrows(result);
        combination.top_k = fusion.routing_weights->ne[1];
        combination.cols = result->ne[0];
        combination.routing_weights = fusion.routing_weights->data;
        combination.residual = data_or_null(fusion.residual);
        combination.out = result->data;
        add_launch([=](void *stream) mutable {
            combination.sorted_rows = sorted_rows->data;
            combination.row_of_choice = routing.row_of_choice->data;
            combine(stream, combination);
        });
    }

    const Graph graph;
    const size_t workspace_bytes;
    Plan &plan;
    int current = 0; // the index of the node that is being planned

    // For each activation, these are our products that need no more of it than a bf16 copy.
    std::map<const ggml_tensor *, std::vector<const ggml_tensor *>> our_readers;
    std::map<const ggml_tensor *, Copy> copies;
    // The key has the tensor of ids, and the number of experts.
    std::map<std::pair<const ggml_tensor *, int64_t>, Routing> routings;
};

} // namespace

void make_plan(const ggml_cgraph *split, size_t workspace_bytes, Plan &plan) {
    Planner(split, workspace_bytes, plan).plan_all_nodes();
}

} // namespace ggml_aotgemm
