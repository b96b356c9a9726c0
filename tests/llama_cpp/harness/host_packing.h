// Stands in for the packer's kernel. The real layout is private, so this has one of its own. It
// fills the whole packed size, and ggml gets garbage if it reads the result as GGUF blocks.
#pragma once

#include "ggml.h"
#include "llama_gemm.h"

#include <string>
#include <vector>

namespace harness {

// `op` is any function that has the packer.
void pack_on_host(const aotgemm_function &op, const aotgemm_checkpoint &weights, int64_t experts,
                  void *packed);

// Returns the GGUF blocks of one packed matrix. It fails if none was packed at this address.
std::string unpacked_blocks(const void *packed);

// Returns the weights as `op` reads them. It fails if they were packed for another dtype or shape.
std::vector<float> unpacked_weights(const aotgemm_function &op, const void *packed, int64_t n,
                                    int64_t k);

} // namespace harness
