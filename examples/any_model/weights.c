/* Makes a matrix ready for its op: it packs a quantized one, and converts a plain one if need be.
 */
#include <string.h>

#include "any_model.h"

enum { SCALE_BLOCK = 128 };

typedef struct {
    const char *name;
    int32_t value;
} constant;

// clang-format off
#define FORMAT(name) {#name, AOTGEMM_##name}
static const constant formats[] = {
    FORMAT(PLAIN), FORMAT(GPTQ), FORMAT(GPTQ_V2), FORMAT(AWQ), FORMAT(COMPRESSED_TENSORS),
    FORMAT(MXFP4), FORMAT(NVFP4), FORMAT(NVFP4_DIVIDED),
    FORMAT(GGUF_Q3_K), FORMAT(GGUF_Q4_0), FORMAT(GGUF_Q4_1), FORMAT(GGUF_Q4_K), FORMAT(GGUF_Q5_0),
    FORMAT(GGUF_Q5_1), FORMAT(GGUF_Q5_K), FORMAT(GGUF_Q6_K), FORMAT(GGUF_Q8_0),
    FORMAT(GGUF_IQ4_NL), FORMAT(GGUF_IQ4_XS), FORMAT(GGUF_MXFP4),
    {NULL, 0},
};
static const constant scale_types[] = {
    {"fp16", AOTGEMM_FP16}, {"bf16", AOTGEMM_BF16}, {"fp32", AOTGEMM_FP32}, {NULL, 0},
};
// clang-format on

static int32_t value_of(const constant *constants, const char *name) {
    for (const constant *next = constants; next->name; next++)
        if (strcmp(next->name, name) == 0)
            return next->value;
    fail("%s is no format or type that this program knows", name);
}

void load_parts(const matrix_lines *lines, int64_t k, aotgemm_checkpoint *parts) {
    for (int i = 0; i < lines->count; i++) {
        const line *source = lines->lines[i];
        parts[i] = (aotgemm_checkpoint){
            .size = sizeof parts[i],
            .format = value_of(formats, text_of(source, "format")),
            .scale_type = value_of(scale_types, text_or(source, "scale_type", "fp16")),
            .bits = (int32_t)number_or(source, "bits", 0),
            .n = size_of(source, "n"),
            .k = k,
            .group_size = number_or(source, "group_size", 0),
            .scale_rows = number_or(source, "scale_rows", 0),
            .codes = load_tensor(source, "codes", 0),
            .scales = load_tensor(source, "scales", 0),
            .zeros = load_tensor(source, "zeros", 0),
            .g_idx = load_tensor(source, "g_idx", 0),
            .global_scale = load_tensor(source, "global_scale", 0),
            .act_order = number_or(source, "act_order", 0) != 0,
        };
    }
}

weights pack_weights(const aotgemm_function *op, const aotgemm_checkpoint *parts, int part_count,
                     matrix_shape shape) {
    const aotgemm_packer *packer = op->packer;
    size_t expert_bytes = packer->packed_bytes(shape.n, shape.k);
    void *packed = allocate(expert_bytes * (size_t)shape.count);
    weights result = {.matrix = {.data = packed, .batch_stride = (int64_t)expert_bytes}};
    if (parts[0].act_order) {
        int32_t *order = allocate((size_t)shape.k * sizeof *order);
        check(packer->pack_sorted(NULL, parts, part_count, shape.n, shape.k, shape.count, packed,
                                  order));
        result.order = order;
    } else {
        check(packer->pack(NULL, parts, part_count, shape.n, shape.k, shape.count, packed));
    }
    return result;
}

/* The strides of a single scale are 0, so they also suit an op that has a scale for each row. */
static aotgemm_input load_scales(const line *source, const char *scaling, matrix_shape shape) {
    int64_t rows = 1;
    int64_t cols = 1;
    aotgemm_input scales = {0};
    if (strcmp(scaling, "row") == 0) {
        rows = shape.n;
        scales.row_stride = 1;
    } else if (strcmp(scaling, "block") == 0) {
        rows = (shape.n + SCALE_BLOCK - 1) / SCALE_BLOCK;
        cols = (shape.k + SCALE_BLOCK - 1) / SCALE_BLOCK;
        scales.row_stride = cols;
        scales.col_stride = 1;
    }
    scales.batch_stride = rows * cols;
    scales.data = load_tensor(source, "scales", matrix_bytes(shape.count, rows, cols, "fp32"));
    return scales;
}

/* Returns a row-major copy of each expert's matrix, in the op's type. */
static aotgemm_input converted(aotgemm_input stored, const char *from, const char *to,
                               matrix_shape shape) {
    char *copy = allocate(matrix_bytes(shape.count, shape.n, shape.k, to));
    for (int64_t expert = 0; expert < shape.count; expert++) {
        aotgemm_input x = stored;
        x.data = (const char *)stored.data + matrix_bytes(expert, shape.n, shape.k, from);
        void *out = copy + matrix_bytes(expert, shape.n, shape.k, to);
        convert(shape.n, shape.k, x, from, NULL, out, to);
    }
    return (aotgemm_input){
        .data = copy, .row_stride = shape.k, .col_stride = 1, .batch_stride = shape.n * shape.k};
}

weights load_plain_weights(const aotgemm_function *op, const line *source, const char *scaling,
                           matrix_shape shape) {
    const char *type = text_or(source, "type", op->w_type);
    bool is_transposed = number_or(source, "transposed", 0) != 0;
    weights result = {
        .matrix =
            {
                .data =
                    load_tensor(source, "codes", matrix_bytes(shape.count, shape.n, shape.k, type)),
                .row_stride = is_transposed ? 1 : shape.k,
                .col_stride = is_transposed ? shape.n : 1,
                .batch_stride = shape.n * shape.k,
            },
    };
    /* An op also reads a transposed matrix, but slowly. FP8 has no helper that could copy it. */
    bool has_scales = strcmp(scaling, "none") != 0;
    if (strcmp(type, op->w_type) != 0 || (is_transposed && !has_scales))
        result.matrix = converted(result.matrix, type, op->w_type, shape);
    if (has_scales)
        result.scales = load_scales(source, scaling, shape);
    return result;
}
