#include "eligibility.h"

#include "graph.h"
#include "library.h"
#include "repack.h"

namespace ggml_aotgemm {
namespace {

// The library's helpers for experts take no more choices for each token than this.
constexpr int64_t MAX_TOP_K = 1024;

// Packing pads K to a multiple of 128, which can double a tensor with short rows. We leave a tensor
// alone if it would grow by more than half and by more than 1 MiB. Allocation asks this of every
// quantized tensor, so it also keeps a quantized KV cache with short rows from doubling.
bool padding_wastes_memory(const ggml_tensor *weights, const Format &format) {
    const size_t extra_bytes = repacked_bytes(weights, format) - ggml_nbytes(weights);
    return extra_bytes > (1 << 20) && extra_bytes > ggml_nbytes(weights) / 2;
}

// Each token has either one row of activations for all of its experts, or a row for each of them.
bool has_usual_layout_of_experts(const ggml_tensor *product) {
    const int64_t top_k = expert_ids_of(product)->ne[0];
    const int64_t rows_per_token = activations_of(product)->ne[1];
    return top_k <= MAX_TOP_K && (rows_per_token == 1 || rows_per_token == top_k);
}

} // namespace

std::string why_not_repackable(const ggml_tensor *weights) {
    const Format *format = find_format(weights->type);
    if (!format) {
        return std::string("there are no kernels for ") + ggml_type_name(weights->type);
    }
    const bool is_constant = weights->op == GGML_OP_NONE && !weights->view_src;
    if (!is_constant || ggml_is_empty(weights) || !ggml_is_contiguous(weights)
        || weights->ne[3] != 1) {
        return "they are not plain matrices or stacks of experts";
    }
    if (padding_wastes_memory(weights, *format)) {
        return "padding would make them much larger";
    }
    return "";
}

std::string why_not_servable(const ggml_tensor *node, const ggml_tensor *weights) {
    if (!is_product(node) || weights_of(node) != weights || weights->view_src) {
        return "other ops read them too";
    }
    if (activations_of(node)->type != GGML_TYPE_F32 || !is_contiguous_fp32(node)) {
        return "their activations or results are not fp32";
    }
    if (ggml_prec_get_src(node, /* the activations */ 1) == GGML_PREC_F32) {
        return "the model forbids rounding their activations";
    }
    if (node->op == GGML_OP_MUL_MAT && weights->ne[2] != 1) {
        return "they are batches of matrices";
    }
    if (node->op == GGML_OP_MUL_MAT_ID && !has_usual_layout_of_experts(node)) {
        return "their experts are routed in an unusual way";
    }
    return "";
}

} // namespace ggml_aotgemm
