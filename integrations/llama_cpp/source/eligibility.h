// Holds the rules for which matrices and products we can serve.
//
// Each function returns the reason why not, in words for the user, or an empty string if we can.
#pragma once

#include "ggml.h"

#include <string>

namespace ggml_aotgemm {

// Looks only at a tensor's type and shape, so it can be asked before the tensor has any memory.
std::string why_not_repackable(const ggml_tensor *weights);

// Asks whether `node` could still read `weights` if they were repacked. The answer does not depend
// on the number of tokens, because a matrix that is repacked has to be served in every later graph.
std::string why_not_servable(const ggml_tensor *node, const ggml_tensor *weights);

} // namespace ggml_aotgemm
