#include "fake_gpu.h"

#include "fake_memory.h"
#include "ggml-backend-impl.h"
#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "hooks.h"
#include "program.h"

#include <atomic>

namespace harness {
namespace {

std::atomic<int> split_count{0};

bool is_skipped(const ggml_tensor *node) {
    return ggml_is_empty(node) || ggml_op_is_empty(node->op)
           || !(node->flags & GGML_TENSOR_FLAG_COMPUTE);
}

// ggml-cuda fuses a node with some of those that follow it in the split. This takes all of them, so
// only our limit on the nodes keeps it from our nodes. Returns the index of the last node that it
// took.
int compute_rest_of_split(ggml_cgraph *split, int first) {
    ggml_cgraph rest = ggml_graph_view(split, first, split->n_nodes);
    std::string ops;
    for (int index = 0; index < rest.n_nodes; index++) {
        const ggml_tensor *node = rest.nodes[index];
        if (is_skipped(node)) {
            continue;
        }
        ops += std::string(ops.empty() ? "" : " ") + ggml_op_name(node->op);
        if (node->op == GGML_OP_MUL_MAT && !node->src[0]->view_src) {
            require(has_zeros_in_padding(node->src[0]), "ggml-cuda would read garbage as padding");
        }
    }
    report("step", ops);

    ggml_cplan plan = ggml_graph_plan(&rest, /* n_threads */ 1, nullptr);
    const DeviceMemory work(plan.work_size);
    plan.work_data = work.data();
    require(ggml_graph_compute(&rest, &plan) == GGML_STATUS_SUCCESS, "ggml's kernels failed");
    return split->n_nodes - 1;
}

ggml_status graph_compute(ggml_backend_t backend, ggml_cgraph *split) {
    void *stream = standin_stream(standin_context());
    split_count++;
    ggml_aotgemm::before_compute(backend, stream, split);

    ggml_aotgemm::Evaluation aotgemm(gpu_buffer_type(), split);
    const DeviceMemory scratch(aotgemm.scratch_bytes());
    report("scratch", std::to_string(aotgemm.scratch_bytes()));
    if (aotgemm.scratch_bytes() > 0) {
        aotgemm.use_scratch(scratch.data());
    }
    for (int index = 0; index < split->n_nodes; index++) {
        if (is_skipped(split->nodes[index]) || aotgemm.compute(index, stream)) {
            continue;
        }
        const ggml_aotgemm::ScopedNodeLimit limit = aotgemm.hide_our_nodes_after(index);
        index = compute_rest_of_split(split, index);
    }
    return GGML_STATUS_SUCCESS;
}

bool cpy_tensor_async(ggml_backend_t, ggml_backend_t, const ggml_tensor *source,
                      ggml_tensor *destination) {
    return copy_on_gpu(source, destination);
}

ggml_backend_device describe_device() {
    ggml_backend_device device = {};
    device.iface.get_name = [](ggml_backend_dev_t) { return GPU_NAME; };
    device.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    device.iface.get_buffer_type = [](ggml_backend_dev_t) { return gpu_buffer_type(); };
    device.iface.supports_op = [](ggml_backend_dev_t, const ggml_tensor *) { return true; };
    device.iface.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
        return type == gpu_buffer_type();
    };
    return device;
}

} // namespace

ggml_backend_dev_t gpu_device() {
    static ggml_backend_device device = describe_device();
    return &device;
}

ggml_backend_ptr new_gpu_backend() {
    static ggml_guid guid = {};
    ggml_backend_ptr backend(new ggml_backend{&guid, {}, gpu_device(), nullptr});
    backend->iface.get_name = [](ggml_backend_t) { return GPU_NAME; };
    backend->iface.free = [](ggml_backend_t freed) { delete freed; };
    backend->iface.set_tensor_async = set_bytes;
    backend->iface.get_tensor_async = get_bytes;
    backend->iface.set_tensor_2d_async = set_rows;
    backend->iface.get_tensor_2d_async = get_rows;
    backend->iface.cpy_tensor_async = cpy_tensor_async;
    backend->iface.graph_compute = graph_compute;
    ggml_aotgemm::on_new_backend(backend.get());
    return backend;
}

int started_splits() {
    return split_count;
}

} // namespace harness
