/* Finds the library's helpers by their kinds and types, and calls them through the table. */
#include <string.h>

#include "any_model.h"

void check(aotgemm_status status) {
    if (status != AOTGEMM_OK)
        fail("%s", aotgemm_table_any()->last_error());
}

static size_t element_bytes(const char *type) {
    if (strcmp(type, "fp32") == 0)
        return 4;
    return strcmp(type, "bf16") == 0 || strcmp(type, "fp16") == 0 ? 2 : 1;
}

size_t matrix_bytes(int64_t count, int64_t rows, int64_t cols, const char *type) {
    size_t bytes = element_bytes(type);
    if (__builtin_mul_overflow(bytes, count, &bytes) || __builtin_mul_overflow(bytes, rows, &bytes)
        || __builtin_mul_overflow(bytes, cols, &bytes))
        fail("a tensor is too large");
    return bytes;
}

static bool has_typed_field(const aotgemm_function *function, const char *name, const char *type) {
    for (int i = 0; i < function->field_count; i++)
        if (strcmp(function->fields[i]->name, name) == 0)
            return strcmp(function->fields[i]->type, type) == 0;
    return false;
}

static const aotgemm_function *find_converter(const char *from, const char *to) {
    const aotgemm_table *table = aotgemm_table_any();
    for (int i = 0; i < table->function_count; i++) {
        const aotgemm_function *function = table->functions[i];
        if (strcmp(function->kind, "convert") == 0 && has_typed_field(function, "x", from)
            && has_typed_field(function, "out", to))
            return function;
    }
    fail("the library has no helper that converts %s to %s", from, to);
}

void convert(int64_t rows, int64_t cols, aotgemm_input x, const char *from, const int32_t *order,
             void *out, const char *to) {
    const aotgemm_function *helper = find_converter(from, to);
    aotgemm_output output = {.data = out, .row_stride = cols, .col_stride = 1};
    aotgemm_params params = {{0}};
    SET_FIELD(helper, &params, "m", rows);
    SET_FIELD(helper, &params, "n", cols);
    SET_FIELD(helper, &params, "k", cols);
    SET_FIELD(helper, &params, "x", x);
    SET_FIELD(helper, &params, "order", order);
    SET_FIELD(helper, &params, "out", output);
    check(helper->call(NULL, NULL, &params, AOTGEMM_AUTO));
}

aotgemm_input quantize(const aotgemm_function *op, int64_t m, int64_t k, aotgemm_input x,
                       aotgemm_input *scales) {
    int64_t scales_in_row = strcmp(op->a_scaling, "block") == 0 ? (k + 127) / 128 : 1;
    aotgemm_output a = {
        .data = allocate(matrix_bytes(1, m, k, op->a_type)),
        .row_stride = k,
        .col_stride = 1,
    };
    aotgemm_output a_scale = {
        .data = allocate(matrix_bytes(1, m, scales_in_row, "fp32")),
        .row_stride = scales_in_row,
        .col_stride = 1,
    };
    const aotgemm_function *helper = op->quantizer;
    aotgemm_params params = {{0}};
    SET_FIELD(helper, &params, "m", m);
    SET_FIELD(helper, &params, "k", k);
    SET_FIELD(helper, &params, "x", x);
    SET_FIELD(helper, &params, "a", a);
    SET_FIELD(helper, &params, "a_scale", a_scale);
    check(helper->call(NULL, NULL, &params, AOTGEMM_AUTO));

    *scales = (aotgemm_input){.data = a_scale.data, .row_stride = scales_in_row, .col_stride = 1};
    return (aotgemm_input){.data = a.data, .row_stride = k, .col_stride = 1};
}
