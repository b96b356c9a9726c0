// Stands between llama.cpp and the bytes of a repacked matrix, which are not GGUF blocks any more.
//
// ggml reads and writes a tensor through the tables of functions of its buffer and of its backend.
// We put a guard in front of each of those functions. A guard ends the program with a message if
// something reads a repacked matrix, or writes a part of it. Writing all of it is allowed, and
// turns it back into an ordinary tensor.
#pragma once

#include "ggml-backend.h"

namespace ggml_aotgemm {

// Even a buffer with no weights needs guards, because ggml copies through the destination's
// functions.
void add_guards(ggml_backend_buffer_t buffer);
void add_guards(ggml_backend_t backend);

} // namespace ggml_aotgemm
