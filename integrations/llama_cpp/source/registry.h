// Remembers what was decided for each quantized matrix of weights: we repacked it, or we left it.
//
// The registry knows a matrix by its address, so all contexts of a model share it. Any thread may
// call these functions.
#pragma once

#include "ggml-backend.h"
#include "library.h"

namespace ggml_aotgemm {

// `format` is null for a matrix that stays with llama.cpp.
void record_decision(const ggml_tensor *weights, const Format *format);
bool is_decided(const ggml_tensor *weights);

// Returns the format of a repacked matrix, also if `tensor` is a view of one. Otherwise returns
// null.
const Format *repacked_format_of(const ggml_tensor *tensor);

void forget_tensor(const ggml_tensor *weights);
void forget_tensors_in(ggml_backend_buffer_t buffer);

// This number grows whenever a decision is forgotten.
uint64_t forgotten_count();

// Ends the program, as something wants the GGUF blocks of a matrix that has been repacked.
// `attempt` completes the sentence "llama.cpp tried to ...".
[[noreturn]] void refuse_access(const ggml_tensor *tensor, const std::string &attempt);

} // namespace ggml_aotgemm
