/* Finds, packs and calls an op for each matrix in a list, which README.md describes.
 *
 * The program names none of the library's ops or dtypes. It reaches them all through the table that
 * aotgemm_table_any returns, so it is compiled once and serves any model.
 */
#include <stdlib.h>
#include <string.h>

#include "any_model.h"

/* A product whose op is found, and whose weights are ready. A runtime makes these at start-up. */
typedef struct {
    const aotgemm_function *op;
    matrix_shape shape;
    weights w, up;
} layer;

static bool is_gated(const product_lines *lines) {
    return lines->up.count > 0;
}

static bool has_field(const aotgemm_function *op, const char *name) {
    for (int i = 0; i < op->field_count; i++)
        if (strcmp(op->fields[i]->name, name) == 0)
            return true;
    return false;
}

/* `parts` are those of both the gate and the up matrix, as one op reads both. */
static const aotgemm_function *find_op(const line *source, const aotgemm_checkpoint *parts,
                                       int part_count) {
    aotgemm_request request = {
        .size = sizeof request,
        .parts = part_count ? parts : NULL,
        .part_count = part_count,
        .steps = text_or(source, "steps", ""),
        .batching = text_or(source, "experts", NULL) ? "grouped" : "none",
        .a_type = text_or(source, "a_type", "bf16"),
        .w_type = text_or(source, "w_type", NULL),
        .d_type = text_or(source, "d_type", "bf16"),
        .a_scaling = text_or(source, "a_scaling", NULL),
        .w_scaling = text_or(source, "w_scaling", NULL),
    };
    const aotgemm_function *op;
    check(aotgemm_table_any()->find_op(&request, &op));
    check(op->load());
    return op;
}

/* With act-order, the gate and the up matrix multiply the same reordered A. */
static void check_same_order(const layer *gated) {
    if (!gated->w.order && !gated->up.order)
        return;
    if (!gated->w.order || !gated->up.order)
        fail("only one of w and up has act-order");
    size_t bytes = (size_t)gated->shape.k * sizeof(int32_t);
    void *w_order = download(gated->w.order, bytes);
    void *up_order = download(gated->up.order, bytes);
    if (memcmp(w_order, up_order, bytes) != 0)
        fail("w and up have different orders of columns");
    free(w_order);
    free(up_order);
}

static layer prepare_quantized(const product_lines *lines, matrix_shape shape) {
    aotgemm_checkpoint parts[2 * MAX_PARTS];
    aotgemm_checkpoint *up_parts = parts + lines->w.count;
    load_parts(&lines->w, shape.k, parts);
    load_parts(&lines->up, shape.k, up_parts);

    layer result = {.shape = shape};
    result.op = find_op(lines->op, parts, lines->w.count + lines->up.count);
    result.w = pack_weights(result.op, parts, lines->w.count, shape);
    if (is_gated(lines)) {
        result.up = pack_weights(result.op, up_parts, lines->up.count, shape);
        check_same_order(&result);
    }
    return result;
}

static layer prepare_plain(const product_lines *lines, matrix_shape shape) {
    if (lines->w.count > 1 || lines->up.count > 1)
        fail("only quantized matrices can be joined");
    const char *scaling = text_or(lines->op, "w_scaling", "none");
    layer result = {.shape = shape};
    result.op = find_op(lines->op, NULL, 0);
    result.w = load_plain_weights(result.op, lines->w.lines[0], scaling, shape);
    if (is_gated(lines))
        result.up = load_plain_weights(result.op, lines->up.lines[0], scaling, shape);
    return result;
}

static int64_t rows_of(const matrix_lines *matrix) {
    int64_t rows = 0;
    for (int i = 0; i < matrix->count; i++)
        rows += size_of(matrix->lines[i], "n");
    return rows;
}

static layer prepare(const product_lines *lines) {
    matrix_shape shape = {
        .n = rows_of(&lines->w),
        .k = size_of(lines->op, "k"),
        .count = text_or(lines->op, "experts", NULL) ? size_of(lines->op, "experts") : 1,
    };
    if (is_gated(lines) && rows_of(&lines->up) != shape.n)
        fail("w and up need the same number of rows");
    bool is_quantized = text_or(lines->w.lines[0], "format", NULL) != NULL;
    return is_quantized ? prepare_quantized(lines, shape) : prepare_plain(lines, shape);
}

/* Returns the op's A, which is x unless that has to be reordered or quantized. */
static aotgemm_input make_a(const layer *ready, const line *source, int64_t m,
                            aotgemm_params *params) {
    const aotgemm_function *op = ready->op;
    int64_t k = ready->shape.k;
    const char *x_type = op->quantizer ? op->d_type : op->a_type;
    size_t bytes = matrix_bytes(1, m, k, x_type);
    aotgemm_input a = {.data = load_tensor(source, "x", bytes), .row_stride = k, .col_stride = 1};
    if (ready->w.order) {
        void *reordered = allocate(bytes);
        convert(m, k, a, x_type, ready->w.order, reordered, x_type);
        a.data = reordered;
    }
    if (op->quantizer) {
        aotgemm_input a_scale;
        a = quantize(op, m, k, a, &a_scale);
        SET_FIELD(op, params, "a_scale", a_scale);
    }
    return a;
}

/* Sets the fields for the scales and for the up matrix. W itself is in the problem. */
static void set_weights(const layer *ready, aotgemm_params *params) {
    if (ready->w.scales.data)
        SET_FIELD(ready->op, params, "w_scale", ready->w.scales);
    if (ready->up.matrix.data)
        SET_FIELD(ready->op, params, "up", ready->up.matrix);
    if (ready->up.scales.data)
        SET_FIELD(ready->op, params, "up_w_scale", ready->up.scales);
}

/* The op may have optional steps that the list does not ask for. Their fields stay null. */
static void set_step_operands(const layer *ready, const line *source, int64_t m,
                              aotgemm_params *params) {
    const aotgemm_function *op = ready->op;
    int64_t n = ready->shape.n;
    const char *const biases[] = {"bias", "up_bias"};
    for (int i = 0; i < 2; i++) {
        size_t bytes = matrix_bytes(ready->shape.count, 1, n, op->d_type);
        aotgemm_input bias = {.col_stride = 1, .batch_stride = n};
        bias.data = load_tensor(source, biases[i], bytes);
        if (bias.data)
            SET_FIELD(op, params, biases[i], bias);
    }
    aotgemm_input residual = {.row_stride = n, .col_stride = 1};
    residual.data = load_tensor(source, "residual", matrix_bytes(1, m, n, op->d_type));
    if (residual.data)
        SET_FIELD(op, params, "residual", residual);
}

/* A runtime gets these lists from the helper `route`. Here the experts share the rows evenly. */
static void set_routing(const layer *ready, int64_t m, aotgemm_params *params) {
    int64_t experts = ready->shape.count;
    int32_t *list = calloc((size_t)(experts + 1 + m), sizeof *list);
    if (!list)
        fail("there is not enough memory");
    for (int64_t expert = 0; expert <= experts; expert++)
        list[expert] = (int32_t)(expert * m / experts);
    const int32_t *offsets = upload(list, (size_t)(experts + 1) * sizeof *list);
    SET_FIELD(ready->op, params, "offsets", offsets);

    if (has_field(ready->op, "a_index")) {
        for (int64_t row = 0; row < m; row++)
            list[row] = (int32_t)(m - 1 - row);
        const int32_t *a_index = upload(list, (size_t)m * sizeof *list);
        SET_FIELD(ready->op, params, "a_index", a_index);
        SET_FIELD(ready->op, params, "a_rows", m);
    }
    free(list);
}

static void run(const layer *ready, const line *source) {
    const aotgemm_function *op = ready->op;
    int64_t m = size_of(source, "m");
    int64_t n = ready->shape.n;
    aotgemm_params params = {{0}};
    set_weights(ready, &params);
    set_step_operands(ready, source, m, &params);
    if (has_field(op, "offsets"))
        set_routing(ready, m, &params);

    void *y = load_tensor(source, "y", matrix_bytes(1, m, n, op->d_type));
    aotgemm_problem problem = {
        .size = sizeof problem,
        .m = m,
        .n = n,
        .k = ready->shape.k,
        .batch = ready->shape.count,
        .a = make_a(ready, source, m, &params),
        .w = ready->w.matrix,
        .d = {.data = y, .row_stride = n, .col_stride = 1},
        .workspace_bytes = SIZE_MAX, /* so that the query tells what the best algo needs */
    };
    aotgemm_plan plan;
    check(op->query(NULL, &problem, &params, AOTGEMM_AUTO, &plan));
    problem.workspace = allocate(plan.workspace_bytes);
    problem.workspace_bytes = plan.workspace_bytes;
    check(op->call(NULL, &problem, &params, plan.algo_id));

    save_tensor(source, "y", y);
    printf("%s: %s, %s\n", text_of(source, "name"), op->name, op->algo_names[plan.algo_id]);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: any_model LIST\n", stderr);
        return 2;
    }
    open_list(argv[1]);
    open_gpu();
    product_lines lines;
    while (read_product(&lines)) {
        layer ready = prepare(&lines);
        run(&ready, lines.op);
        free_allocations();
    }
    return 0;
}
