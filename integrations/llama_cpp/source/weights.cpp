#include "weights.h"

#include "devices.h"
#include "eligibility.h"
#include "ggml-impl.h"
#include "graph.h"
#include "registry.h"
#include "repack.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace ggml_aotgemm {
namespace {

// A *candidate* is a quantized tensor among a model's weights on this GPU.
struct Candidate {
    std::vector<const ggml_tensor *> readers;
    std::string reason_to_leave; // It is empty as long as we mean to take the matrix.
};

using Candidates = std::map<const ggml_tensor *, Candidate>;

bool is_new_candidate(const ggml_tensor *tensor, ggml_backend_buffer_type_t buffer_type) {
    return ggml_is_quantized(tensor->type) && !ggml_is_empty(tensor) && is_in_weights_buffer(tensor)
           && ggml_backend_buffer_get_type(tensor->buffer) == buffer_type && !is_decided(tensor);
}

Candidates candidates_read_by(const std::vector<const ggml_tensor *> &nodes,
                              ggml_backend_buffer_type_t buffer_type) {
    Candidates candidates;
    for (const ggml_tensor *node : nodes) {
        for (const ggml_tensor *input : node->src) {
            if (input && is_new_candidate(owner_of(input), buffer_type)) {
                candidates[owner_of(input)].readers.push_back(node);
            }
        }
    }
    return candidates;
}

bool reads_new_candidates(const ggml_cgraph *split, ggml_backend_buffer_type_t buffer_type) {
    const std::vector<const ggml_tensor *> nodes(split->nodes, split->nodes + split->n_nodes);
    return !candidates_read_by(nodes, buffer_type).empty();
}

std::string find_reason_to_leave(const Graph &graph, const ggml_tensor *weights,
                                 const Candidate &candidate) {
    if (const char *reason = device_of(ggml_backend_buffer_get_type(weights->buffer)).why_off) {
        return reason;
    }
    if (std::string reason = why_not_repackable(weights); !reason.empty()) {
        return reason;
    }
    for (const ggml_tensor *reader : candidate.readers) {
        if (std::string reason = why_not_servable(reader, weights); !reason.empty()) {
            return reason;
        }
    }
    // A node on another backend reads a copy, so it is counted by the graph but is not in our list.
    if (graph.reader_count(weights) != static_cast<int>(candidate.readers.size())) {
        return "they are copied to another device";
    }
    if (weights->flags
        & (GGML_TENSOR_FLAG_INPUT | GGML_TENSOR_FLAG_OUTPUT | GGML_TENSOR_FLAG_PARAM)) {
        return "the program reads or writes them";
    }
    return "";
}

// Repacks the candidates that have no reason to be left, or gives them one.
void repack_candidates(ggml_backend_t backend, void *stream, Candidates &candidates) {
    std::vector<const ggml_tensor *> matrices;
    for (const auto &[weights, candidate] : candidates) {
        if (candidate.reason_to_leave.empty()) {
            matrices.push_back(weights);
        }
    }
    if (matrices.empty()) {
        return;
    }

    // The Repacker has to come before load_kernels. It allocates a buffer, and that makes the GPU's
    // context current on this thread.
    Repacker repacker(backend, stream, matrices);
    for (const ggml_tensor *weights : matrices) {
        const Format *format = find_format(weights->type);
        std::string &reason = candidates[weights].reason_to_leave;
        reason = repacker.has_room_for(weights) ? load_kernels(*format)
                                                : "there is no memory to repack them";
        if (reason.empty()) {
            // Recording comes first, so that no other thread can read a half-packed matrix back.
            record_decision(weights, format);
            repacker.repack(weights, *format);
        }
    }
}

// With tensor parallelism, llama.cpp builds many small graphs for each GPU, and leaves the weights
// out of their counts of readers. We cannot tell there whether a matrix has other readers.
bool counts_readers_of_weights(const Graph &graph, const Candidates &candidates) {
    return std::any_of(candidates.begin(), candidates.end(),
                       [&](const auto &entry) { return graph.reader_count(entry.first) > 0; });
}

void leave_for_tensor_parallelism(const Candidates &candidates) {
    for (const auto &[weights, candidate] : candidates) {
        record_decision(weights, nullptr);
    }
    static std::once_flag once;
    std::call_once(
        once, [] { GGML_LOG_INFO("aotgemm: took no matrices, as they are split among GPUs\n"); });
}

void report(ggml_backend_t backend, const Candidates &candidates) {
    size_t taken = 0;
    std::map<std::string, int> left_by_reason;
    for (const auto &[weights, candidate] : candidates) {
        if (candidate.reason_to_leave.empty()) {
            taken++;
        } else {
            left_by_reason[candidate.reason_to_leave]++;
        }
    }
    std::string left;
    for (const auto &[reason, count] : left_by_reason) {
        left += "; left " + std::to_string(count) + " (" + reason + ")";
    }
    GGML_LOG_INFO("aotgemm: took %zu of %zu quantized matrices on %s%s\n", taken, candidates.size(),
                  ggml_backend_name(backend), left.c_str());
}

} // namespace

void take_new_weights(ggml_backend_t backend, void *stream, const ggml_cgraph *split) {
    // If two contexts of one model start at once, the second waits here until the first has packed.
    static std::mutex mutex;
    const std::lock_guard<std::mutex> lock(mutex);

    const ggml_backend_buffer_type_t buffer_type = ggml_backend_get_default_buffer_type(backend);
    if (!reads_new_candidates(split, buffer_type)) {
        return;
    }

    // A matrix's other readers may be in any split, so we decide for the whole graph at once.
    const Graph graph(split);
    Candidates candidates = candidates_read_by(graph.all_tensors(), buffer_type);
    if (!counts_readers_of_weights(graph, candidates)) {
        leave_for_tensor_parallelism(candidates);
        return;
    }
    for (auto &[weights, candidate] : candidates) {
        candidate.reason_to_leave = find_reason_to_leave(graph, weights, candidate);
    }
    repack_candidates(backend, stream, candidates);
    for (const auto &[weights, candidate] : candidates) {
        if (!candidate.reason_to_leave.empty()) {
            record_decision(weights, nullptr);
        }
    }
    report(backend, candidates);
}

} // namespace ggml_aotgemm
