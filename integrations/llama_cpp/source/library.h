// Makes all calls of the aotgemm library, through its table of functions. Start here if you are
// joining aotgemm to another runtime: apart from ggml's names for the types, none of this is
// ggml's.
//
// Pointers are to device memory, and strides count elements. A call that fails ends the program
// with the library's message, as a failed CUDA call does in ggml.
#pragma once

#include "ggml.h"
#include "llama_gemm.h"

#include <string>

namespace ggml_aotgemm {

// A *format* is one of GGUF's types of weights, together with the ops that can multiply by it.
struct Format {
    int32_t checkpoint_format; // such as AOTGEMM_GGUF_Q4_K
    const aotgemm_function *linear;
    const aotgemm_function *linear_with_residual;
    const aotgemm_function *gated;
    const aotgemm_function *experts;
    const aotgemm_function *experts_of_sorted_rows;
    const aotgemm_function *gated_experts;
};

// Returns null if the library lacks any of the ops for this type. It needs no GPU.
const Format *find_format(ggml_type type);

// Loads the kernels of a format and of the helpers onto the current GPU. Returns the library's
// message if that fails, and otherwise an empty string.
std::string load_kernels(const Format &format);

size_t packed_bytes(const Format &format, int64_t n, int64_t k);

// Packs `experts` matrices that lie one after the other in `blocks`, as a GGUF file has them.
void pack(void *stream, const Format &format, const void *blocks, int64_t n, int64_t k,
          int64_t experts, void *packed);

// These are the numbers in the formula by which a gated op joins its two products:
//
//     g = min(gate, limit)
//     g * sigmoid(g * (slope + cubic * gate^2)) * (clamp(up, -limit, limit) + shift)
struct Gate {
    float slope;
    float cubic;
    float limit;
    float shift;
};

// Describes d[m, n] = a[m, k] * weights[n, k]^T + bias + residual. All matrices are contiguous.
struct Gemm {
    int64_t m = 0;
    int64_t n = 0;
    int64_t k = 0;
    const void *a = nullptr;        // bf16
    const void *weights = nullptr;  // packed
    const void *bias = nullptr;     // fp32, or null
    const void *residual = nullptr; // fp32, or null. It may be the same matrix as d.
    void *d = nullptr;              // fp32, or bf16 in a gated GEMM

    // If `up` is not null, the GEMM is gated, and `weights` and `bias` are those of the gate.
    const void *up = nullptr;
    const void *up_bias = nullptr;
    Gate gate = {};

    // If `offsets` is not null, each expert has weights and a bias of its own, and the rows of d
    // are sorted by expert. Row i of d is made from row a_index[i] of a. If a_index is null, the
    // rows of a are already sorted.
    const void *offsets = nullptr;
    int64_t experts = 1;
    const void *a_index = nullptr;
    int64_t a_rows = 0;

    void *workspace = nullptr;
    size_t workspace_bytes = 0;
};

void multiply(void *stream, const Format &format, const Gemm &gemm);

void convert_to_bf16(void *stream, int64_t rows, int64_t cols, aotgemm_input x, aotgemm_output out);
void convert_to_fp32(void *stream, int64_t rows, int64_t cols, aotgemm_input x, aotgemm_output out);

// Applies RMSNorm to x, which is fp32, and stores the result to `out` in bf16.
void normalize_to_bf16(void *stream, int64_t rows, int64_t cols, aotgemm_input x,
                       const void *weight, float eps, void *out);

// A *choice* is one of a token's top_k experts. Its number is token * top_k + rank. Sorting the
// choices by expert gives the rows of the experts' GEMMs, and these lists of int32.
struct SortedChoices {
    void *offsets;       // for each expert, its first row; then the number of rows
    void *token_of_row;  // for each row, its token
    void *choice_of_row; // for each row, its choice
    void *row_of_choice; // for each choice, its row
};

void sort_experts(void *stream, int64_t tokens, int64_t top_k, int64_t experts, aotgemm_input ids,
                  const SortedChoices &lists);

// Describes out[token] = residual[token] + the weighted sum of the rows of the token's choices. All
// values are fp32, and all matrices are contiguous.
struct Combination {
    int64_t tokens = 0;
    int64_t top_k = 0;
    int64_t cols = 0;
    const void *sorted_rows = nullptr;
    const void *row_of_choice = nullptr;
    const void *routing_weights = nullptr; // one for each choice, or null if all are 1
    const void *residual = nullptr;        // It may be null, or the same matrix as `out`.
    void *out = nullptr;
};

void combine(void *stream, const Combination &combination);

} // namespace ggml_aotgemm
