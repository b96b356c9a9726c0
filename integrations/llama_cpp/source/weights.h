// Decides which of a model's quantized matrices we take, has those repacked, and tells the user.
#pragma once

#include "ggml-backend.h"

namespace ggml_aotgemm {

// Decides for every matrix on this backend's GPU that the graph reads, unless that is done already.
// When it returns, the matrices that it took are packed.
void take_new_weights(ggml_backend_t backend, void *stream, const ggml_cgraph *split);

} // namespace ggml_aotgemm
