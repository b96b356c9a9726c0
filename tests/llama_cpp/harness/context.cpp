#include "context.h"

#include "fake_gpu.h"
#include "fake_memory.h"
#include "ggml-cpu.h"
#include "program.h"

#include <cmath>

namespace harness {
namespace {

void fill_inputs(const Network &net) {
    for (const Input &input : net.inputs) {
        // An input that no node reads has no memory.
        if (input.tensor->buffer) {
            ggml_backend_tensor_set(input.tensor, input.bytes.data(), 0, input.bytes.size());
        }
    }
}

std::vector<float> values_of(const ggml_tensor *tensor) {
    std::vector<float> values(ggml_nelements(tensor));
    ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
    return values;
}

// Returns the largest error of any element. A sum's rounding errors depend on its terms and not on
// its result, so each is relative to the element's size plus the root mean square of all elements.
double worst_error(const std::vector<float> &values, const std::vector<float> &expected) {
    double sum_of_squares = 0;
    for (const float value : expected) {
        sum_of_squares += value * value;
    }
    const double typical_size = std::sqrt(sum_of_squares / expected.size());
    double worst = 0;
    for (size_t i = 0; i < expected.size(); i++) {
        if (values[i] != expected[i]) {
            const double error =
                std::abs(values[i] - expected[i]) / (std::abs(expected[i]) + typical_size);
            worst = std::isnan(error) ? INFINITY : std::max(worst, error);
        }
    }
    return worst;
}

} // namespace

Context::Context(Model &model)
    : model(model), gpu(new_gpu_backend()), cpu(ggml_backend_cpu_init()) {
    ggml_backend_cpu_set_n_threads(cpu.get(), 1);
    ggml_backend_t backends[] = {gpu.get(), cpu.get()};
    scheduler.reset(ggml_backend_sched_new(backends, /* bufts */ nullptr, /* n_backends */ 2,
                                           GGML_DEFAULT_GRAPH_SIZE, /* parallel */ false,
                                           /* op_offload */ false));
    if (!text_option("watch").empty()) {
        ggml_backend_sched_set_eval_callback(scheduler.get(), watch_node, this);
    }
}

void Context::prepare(BuildGraph build, int64_t tokens) {
    ggml_backend_sched_reset(scheduler.get());
    build_graph = build;
    net = std::make_unique<Network>(model, tokens, /* is_reference */ false);
    build(*net);
    model.load();
    for (const Input &input : net->inputs) {
        ggml_backend_sched_set_tensor_backend(scheduler.get(), input.tensor, gpu.get());
    }
    for (int index = 0; index < ggml_graph_n_nodes(net->graph); index++) {
        ggml_tensor *node = ggml_graph_node(net->graph, index);
        if (!node->view_src) {
            ggml_backend_sched_set_tensor_backend(scheduler.get(), node, gpu.get());
        }
    }
    for (ggml_tensor *node : net->cpu_nodes) {
        ggml_backend_sched_set_tensor_backend(scheduler.get(), node, cpu.get());
    }
    require(ggml_backend_sched_alloc_graph(scheduler.get(), net->graph), "no memory for a graph");
}

void Context::compute() {
    // A value from an earlier evaluation must not pass for one that this evaluation failed to
    // write.
    for (const ggml_tensor *result : net->results) {
        ggml_backend_buffer_clear(result->buffer, POISON);
    }
    fill_inputs(*net);
    observations.clear();
    require(ggml_backend_sched_graph_compute(scheduler.get(), net->graph) == GGML_STATUS_SUCCESS,
            "the evaluation failed");
    for (const ggml_tensor *result : net->results) {
        observe(result);
    }
}

void Context::compare() {
    // Every tensor of the reference has memory of its own, so all of them keep their values.
    Network reference(model, net->tokens, /* is_reference */ true);
    build_graph(reference);
    const ggml_backend_buffer_ptr memory(ggml_backend_alloc_ctx_tensors(reference.ctx, cpu.get()));
    fill_inputs(reference);
    require(ggml_backend_graph_compute(cpu.get(), reference.graph) == GGML_STATUS_SUCCESS,
            "the reference failed");
    for (const Observation &seen : observations) {
        const ggml_tensor *expected = ggml_graph_node(reference.graph, seen.node_index);
        report("error", std::to_string(worst_error(seen.values, values_of(expected))));
    }
}

void Context::run(BuildGraph build, int64_t tokens) {
    prepare(build, tokens);
    compute();
    compare();
}

ggml_backend_t Context::backend() const {
    return gpu.get();
}

// With watch=nodes it reads every node, as llama-eval-callback does. With watch=activations it
// reads those of every product, as llama-imatrix does.
bool Context::watch_node(ggml_tensor *node, bool is_asking, void *context) {
    const bool reads_every_node = text_option("watch") == "nodes";
    if (is_asking) {
        return reads_every_node || node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
    }
    const ggml_tensor *watched = reads_every_node ? node : node->src[1];
    if (watched->type == GGML_TYPE_F32 && ggml_is_contiguous(watched)) {
        static_cast<Context *>(context)->observe(watched);
    }
    return true;
}

void Context::observe(const ggml_tensor *node) {
    for (int index = 0; index < ggml_graph_n_nodes(net->graph); index++) {
        if (ggml_graph_node(net->graph, index) == node) {
            observations.push_back({index, values_of(node)});
        }
    }
}

} // namespace harness
