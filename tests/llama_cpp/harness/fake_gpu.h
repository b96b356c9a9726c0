// Fakes ggml-cuda's backend. It calls our hooks where ggml-cuda does, and has ggml's CPU kernels
// compute the nodes that are not ours.
#pragma once

#include "ggml-cpp.h"

namespace harness {

constexpr const char *GPU_NAME = "CUDA0";

ggml_backend_dev_t gpu_device();
ggml_backend_ptr new_gpu_backend();

// Counts the splits that any thread has begun to compute.
int started_splits();

} // namespace harness
