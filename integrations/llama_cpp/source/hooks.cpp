#include "hooks.h"

#include "devices.h"
#include "eligibility.h"
#include "ggml-backend-impl.h"
#include "ggml-impl.h"
#include "guards.h"
#include "registry.h"
#include "repack.h"
#include "weights.h"

#include <algorithm>

namespace ggml_aotgemm {
namespace {

// Hopper's kernels need no workspace, though without one they cannot relay their last tiles. Those
// for other GPUs are slow in decode without one.
constexpr size_t WORKSPACE_BYTES_OFF_HOPPER = 32 << 20;

// These are ggml-cuda's own functions, which are the same for all of its buffer types.
ggml_backend_buffer_type_i plain_buffer_type;

ggml_backend_buffer_t alloc_guarded_buffer(ggml_backend_buffer_type_t buffer_type, size_t size) {
    const ggml_backend_buffer_t buffer = plain_buffer_type.alloc_buffer(buffer_type, size);
    if (buffer) {
        add_guards(buffer);
    }
    return buffer;
}

// No graph exists yet when a model is loaded, so every matrix that we might take gets the room.
size_t alloc_size_with_room_to_repack(ggml_backend_buffer_type_t buffer_type,
                                      const ggml_tensor *tensor) {
    const size_t plain_size = plain_buffer_type.get_alloc_size(buffer_type, tensor);
    if (!ggml_is_quantized(tensor->type) || !why_not_repackable(tensor).empty()) {
        return plain_size;
    }
    return std::max(plain_size, repacked_bytes(tensor, *find_format(tensor->type)));
}

} // namespace

void on_new_buffer_type(ggml_backend_buffer_type_t buffer_type, bool is_hopper) {
    add_device(buffer_type, is_hopper);
    plain_buffer_type = buffer_type->iface;
    buffer_type->iface.alloc_buffer = alloc_guarded_buffer;
    if (!device_of(buffer_type).why_off) {
        buffer_type->iface.get_alloc_size = alloc_size_with_room_to_repack;
    }
}

void on_new_backend(ggml_backend_t backend) {
    add_guards(backend);
}

void on_free_buffer(ggml_backend_buffer_t buffer) {
    // The next model may get the same addresses.
    forget_tensors_in(buffer);
}

void before_compute(ggml_backend_t backend, void *stream, const ggml_cgraph *split) {
    // In decode, llama.cpp evaluates one split again and again, and gives it the same uid each
    // time. The GPU is idle while we look through its nodes, so we do that only if something has
    // changed.
    thread_local uint64_t last_uid = 0;
    thread_local uint64_t last_forgotten_count = 0;
    if (split->uid != 0 && split->uid == last_uid && forgotten_count() == last_forgotten_count) {
        return;
    }
    last_uid = split->uid;
    last_forgotten_count = forgotten_count();
    take_new_weights(backend, stream, split);
}

ScopedNodeLimit::ScopedNodeLimit(ggml_cgraph *split, int node_count)
    : split(split), true_node_count(split->n_nodes) {
    split->n_nodes = node_count;
}

ScopedNodeLimit::~ScopedNodeLimit() {
    split->n_nodes = true_node_count;
}

Evaluation::Evaluation(ggml_backend_buffer_type_t buffer_type, ggml_cgraph *split) : split(split) {
    make_plan(split, device_of(buffer_type).is_hopper ? 0 : WORKSPACE_BYTES_OFF_HOPPER, plan);
    scratch_size = plan.scratch.lay_out();
}

size_t Evaluation::scratch_bytes() const {
    return scratch_size;
}

void Evaluation::use_scratch(void *memory) {
    plan.scratch.place_at(memory);
}

bool Evaluation::compute(int index, void *stream) {
    for (const Launch &launch : plan.nodes[index].launches) {
        launch(stream);
    }
    return plan.nodes[index].is_ours;
}

ScopedNodeLimit Evaluation::hide_our_nodes_after(int index) {
    next_of_ours = std::max(next_of_ours, index);
    while (next_of_ours < split->n_nodes && !plan.nodes[next_of_ours].is_ours) {
        next_of_ours++;
    }
    return ScopedNodeLimit(split, next_of_ours);
}

} // namespace ggml_aotgemm
