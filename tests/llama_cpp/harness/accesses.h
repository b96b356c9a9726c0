// Reads or writes a tensor through each of the functions that ggml has for that.
#pragma once

#include "ggml-backend.h"

#include <string>

namespace harness {

// Moves bytes between `weights` and a twin that starts out with other blocks, in the way that the
// option `read` or `write` names. Every way moves at least the second row, so this fails unless
// both tensors then have the same one. Returns the twin's bytes.
std::string access_weights(ggml_backend_t backend, ggml_tensor *weights);

} // namespace harness
