// Knows on which GPUs aotgemm is turned on. Each GPU has one buffer type, which stands for it here.
#pragma once

#include "ggml-backend.h"

namespace ggml_aotgemm {

struct Device {
    bool is_hopper;
    const char *why_off; // It is null if aotgemm is on.
};

// Reads the environment variable GGML_AOTGEMM, and decides for this GPU.
void add_device(ggml_backend_buffer_type_t buffer_type, bool is_hopper);

Device device_of(ggml_backend_buffer_type_t buffer_type);

} // namespace ggml_aotgemm
