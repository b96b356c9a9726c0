// Makes all calls of the aotgemm library, through its table of functions. Start here if you are
// joining aotgemm to another runtime: it uses nothing of ggml but its names for the types and its
// macro for aborting.
//
// Pointers are to device memory, and strides count elements. A call that fails ends the program
// with the library's message, as a failed CUDA call does in ggml.
#pragma once

#include "ggml.h"
#include "llama_gemm.h"

#include <string>

namespace ggml_aotgemm {

// A *format* is one of GGUF's types of weights, together with the library's ops that can multiply
// by it. spec.yaml defines those under the same names. Two types can share their ops, as Q4_K and
// Q4_1 do.
struct Format {
    int32_t checkpoint_format; // the library's name for the type, such as AOTGEMM_GGUF_Q4_K
    const aotgemm_function *linear;
    const aotgemm_function *linear_add;
    const aotgemm_function *gated;
    const aotgemm_function *experts;
    const aotgemm_function *experts_sorted;
    const aotgemm_function *experts_gated;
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

// These are the numbers in the formula by which a gated GEMM joins the results of its gate matrix
// and its up matrix:
//
//     g = min(gate, limit)
//     g * sigmoid(g * (slope + cubic * gate^2)) * (clamp(up, -limit, limit) + shift)
struct GluParams {
    float slope;
    float cubic;
    float limit;
    float shift;
};

// Describes d[m, n] = a[m, k] * weights[n, k]^T + bias + residual. All matrices are contiguous. A
// GEMM may be gated, may have experts, or both. Only one that is neither can have a residual.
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
    GluParams glu = {};

    // If `offsets` is not null, each expert has weights and a bias of its own, and the rows of d
    // are sorted by expert. `offsets` is that of a SortedChoices. Row i of d is made from row
    // a_index[i] of a, which has a_rows rows. In a GEMM that is not gated, a_index may be null if
    // the rows of a are already sorted.
    const void *offsets = nullptr;
    int64_t experts = 1;
    const void *a_index = nullptr;
    int64_t a_rows = 0;

    void *workspace = nullptr;
    size_t workspace_bytes = 0;
};

void multiply(void *stream, const Format &format, const Gemm &gemm);

aotgemm_input contiguous_input(const void *data, int64_t cols);
aotgemm_output contiguous_output(void *data, int64_t cols);

void convert_to_bf16(void *stream, int64_t rows, int64_t cols, aotgemm_input x, aotgemm_output out);
void convert_to_fp32(void *stream, int64_t rows, int64_t cols, aotgemm_input x, aotgemm_output out);

// Applies RMSNorm to x, which is fp32, and stores the result to `out` in bf16.
void normalize_to_bf16(void *stream, int64_t rows, int64_t cols, aotgemm_input x,
                       const void *weight, float eps, void *out);

// Each token has top_k *slots*, and a *choice* is the expert in one of them. Choices are numbered
// token * top_k + slot. The experts' GEMMs have a row for each choice, and those rows are sorted by
// expert. These four lists of int32 describe that order. If token 0 chooses the experts 2 and 0,
// and token 1 chooses 0 and 1, then they are {0, 2, 3, 4}, {0, 1, 1, 0}, {1, 2, 3, 0} and {3, 0, 1,
// 2}.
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

// Moves each of the experts' sorted fp32 rows to the row of `out` that has its choice's number.
void unsort_rows(void *stream, int64_t rows, int64_t cols, const void *sorted_rows,
                 const void *row_of_choice, void *out);

} // namespace ggml_aotgemm
