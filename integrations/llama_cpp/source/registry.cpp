#include "registry.h"

#include "graph.h"

#include <atomic>
#include <mutex>
#include <unordered_map>

namespace ggml_aotgemm {
namespace {

struct Decision {
    ggml_backend_buffer_t buffer;
    const Format *format;
};

struct Registry {
    std::mutex mutex;
    std::unordered_map<const void *, Decision> by_address;
    std::atomic<uint64_t> forgotten_count{0};
};

// It is never destroyed, because a program may free its model in the destructor of a global.
Registry &registry() {
    static Registry *const instance = new Registry;
    return *instance;
}

} // namespace

void record_decision(const ggml_tensor *weights, const Format *format) {
    const std::lock_guard<std::mutex> lock(registry().mutex);
    registry().by_address[weights->data] = {weights->buffer, format};
}

bool is_decided(const ggml_tensor *weights) {
    const std::lock_guard<std::mutex> lock(registry().mutex);
    return registry().by_address.count(weights->data) > 0;
}

const Format *repacked_format_of(const ggml_tensor *tensor) {
    const ggml_tensor *owner = owner_of(tensor);
    // An empty tensor takes no memory, so it can have the same address as a repacked matrix.
    if (!ggml_is_quantized(owner->type) || ggml_is_empty(owner)) {
        return nullptr;
    }
    const std::lock_guard<std::mutex> lock(registry().mutex);
    const auto found = registry().by_address.find(owner->data);
    return found == registry().by_address.end() ? nullptr : found->second.format;
}

void forget_tensor(const ggml_tensor *weights) {
    const std::lock_guard<std::mutex> lock(registry().mutex);
    registry().forgotten_count += registry().by_address.erase(weights->data);
}

void forget_tensors_in(ggml_backend_buffer_t buffer) {
    const std::lock_guard<std::mutex> lock(registry().mutex);
    auto entry = registry().by_address.begin();
    while (entry != registry().by_address.end()) {
        if (entry->second.buffer == buffer) {
            entry = registry().by_address.erase(entry);
            registry().forgotten_count++;
        } else {
            ++entry;
        }
    }
}

uint64_t forgotten_count() {
    return registry().forgotten_count;
}

void refuse_access(const ggml_tensor *tensor, const std::string &attempt) {
    GGML_ABORT(
        "aotgemm has repacked the weights '%s', and llama.cpp tried to %s. Set GGML_AOTGEMM=0 to keep all weights as they are in the file.",
        owner_of(tensor)->name, attempt.c_str());
}

} // namespace ggml_aotgemm
