// Holds the scenarios. Each is the life of one program that uses llama.cpp, so a test starts the
// harness anew for each. program.h describes the command line.
#include "accesses.h"
#include "context.h"
#include "fake_gpu.h"
#include "fake_memory.h"
#include "host_packing.h"
#include "program.h"

#include <chrono>
#include <thread>

namespace harness {
namespace {

BuildGraph graph_in_option(const std::string &option, const std::string &otherwise) {
    GraphsByName graphs = {{"random", random_graph}};
    graphs.merge(dense_graphs());
    graphs.merge(expert_graphs());
    graphs.merge(left_graphs());
    const std::string name = text_option(option, otherwise);
    if (!graphs.count(name)) {
        fail("there is no graph called " + name);
    }
    return graphs[name];
}

BuildGraph chosen_graph() {
    return graph_in_option("graph", "one_product");
}

int chosen_tokens() {
    return number_option("tokens", 5);
}

void evaluate_once() {
    Model model;
    Context context(model);
    context.prepare(chosen_graph(), chosen_tokens());
    if (const int bytes = number_option("free_bytes")) {
        limit_allocations_to(bytes);
    }
    context.compute();
    context.compare();
    report("weights_bytes", std::to_string(model.allocated_bytes()));
}

// A prompt, and then three steps of decode on one graph.
void generate() {
    Model model;
    Context context(model);
    context.run(chosen_graph(), chosen_tokens());
    context.prepare(chosen_graph(), /* tokens */ 1);
    for (int step = 0; step < 3; step++) {
        context.compute();
        context.compare();
    }
}

void two_graphs() {
    Model model;
    Context context(model);
    context.run(chosen_graph(), chosen_tokens());
    context.run(graph_in_option("then", ""), chosen_tokens());
}

// Reads or writes the weights after a first evaluation.
void access_after_evaluating() {
    Model model;
    Context context(model);
    context.run(chosen_graph(), chosen_tokens());
    access_weights(context.backend(), model.tensor("matrix"));
}

// Evaluates again after writing all of the weights. Without the option `then` it keeps the graph,
// so only the write can tell our part that something has changed.
void overwrite() {
    Model model;
    Context context(model);
    context.run(chosen_graph(), chosen_tokens());
    model.file_bytes("matrix") = access_weights(context.backend(), model.tensor("matrix"));
    if (!text_option("then").empty()) {
        context.prepare(graph_in_option("then", ""), chosen_tokens());
    }
    context.compute();
    context.compare();
}

void two_models_in_turn() {
    std::vector<const void *> addresses;
    for (const char *seed : {"first", "second"}) {
        Model model(seed);
        Context context(model);
        context.run(chosen_graph(), chosen_tokens());
        addresses.push_back(model.tensor("matrix")->data);
    }
    require(addresses[0] == addresses[1], "the second model did not get the first one's memory");
}

// The second context starts while the first is in the middle of packing a matrix.
void two_threads() {
    Model model;
    Context first(model);
    Context second(model);
    first.prepare(chosen_graph(), chosen_tokens());
    second.prepare(chosen_graph(), /* tokens */ 1);

    std::thread first_thread([&] {
        standin_stall_in("cuLaunchKernelEx");
        first.compute();
    });
    standin_await_stall();
    std::thread second_thread([&] { second.compute(); });
    while (started_splits() < 2) {
        std::this_thread::yield();
    }
    // This gives the second thread time to overtake the first, which it must not do.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    standin_resume();
    first_thread.join();
    second_thread.join();
    first.compare();
    second.compare();
}

// The stack has 136 MB, and lies between two other tensors.
void large_stack_graph(Network &net) {
    constexpr int64_t SIZE = 1024;
    constexpr int64_t EXPERTS = 230;
    ggml_tensor *x = net.norm("before", net.activations({SIZE, 1, 1, 1}));
    x = ggml_mul_mat_id(net.ctx, net.matrix("stack", SIZE, SIZE, EXPERTS), x,
                        net.indexes(1, 1, EXPERTS));
    net.add_result(net.norm("after", x));
}

// In fp32 the stack would be too large for a reference, so this compares the weights themselves.
void large_stack() {
    Model model;
    Context context(model);
    context.prepare(large_stack_graph, /* tokens */ 1);
    context.compute();

    const ggml_tensor *stack = model.tensor("stack");
    const size_t stride = ggml_backend_buffer_get_alloc_size(stack->buffer, stack) / stack->ne[2];
    for (int64_t expert = 0; expert < stack->ne[2]; expert++) {
        const std::string blocks =
            unpacked_blocks(static_cast<char *>(stack->data) + expert * stride);
        require(model.file_bytes("stack").compare(expert * stack->nb[2], stack->nb[2], blocks) == 0,
                "an expert has the wrong weights");
    }
    for (const char *name : {"before", "after"}) {
        const std::string &bytes = model.file_bytes(name);
        require(std::memcmp(model.tensor(name)->data, bytes.data(), bytes.size()) == 0,
                "a neighbour of the stack was overwritten");
    }
}

void report_log(ggml_log_level level, const char *text, void *) {
    if (level == GGML_LOG_LEVEL_INFO || level == GGML_LOG_LEVEL_WARN) {
        std::string line = text;
        require(line.back() == '\n', "a line of the log has no end");
        line.pop_back();
        report(level == GGML_LOG_LEVEL_INFO ? "info" : "warning", line);
    }
}

} // namespace
} // namespace harness

int main(int count, char **arguments) {
    using namespace harness;
    const std::map<std::string, void (*)()> scenarios = {
        {"evaluate_once", evaluate_once}, {"generate", generate},
        {"two_graphs", two_graphs},       {"access", access_after_evaluating},
        {"overwrite", overwrite},         {"two_models_in_turn", two_models_in_turn},
        {"two_threads", two_threads},     {"large_stack", large_stack},
    };
    require(count >= 2 && scenarios.count(arguments[1]), "the first argument names no scenario");
    read_options(count - 2, arguments + 2);
    ggml_log_set(report_log, nullptr);
    scenarios.at(arguments[1])();
    require_all_options_used();
    require(standin_violations() == 0, "a call broke a rule of the driver");
    return 0;
}
