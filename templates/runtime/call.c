/* Checks a call, with no driver, and brings its operands into one form. */

/* Leaves room to round a size up to whole tiles in 32 bits. */
#define AOT_MAX_SIZE (INT32_MAX - 65535)

typedef struct {
    uintptr_t data; /* 0 when the operand is absent or has no elements */
    int64_t rows, cols, row_stride, col_stride;
    float scalar;
} aot_value;

typedef struct {
    const aot_op *op;
    int64_t m, n, k;
    uint32_t flags;
    uintptr_t workspace;
    size_t workspace_bytes;
    aot_value values[AOT_MAX_OPERANDS];
} aot_call;

#define AOT_INVALID(call, ...) AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, (call)->op->name, __VA_ARGS__)

static bool aot_is_empty(const aot_call *call) { return call->m == 0 || call->n == 0; }

static aotgemm_status aot_check_problem(const aotgemm_problem *problem, int algo_id, bool query,
                                        aot_call *call) {
    if (!problem) return AOT_INVALID(call, "problem is null");
    if (problem->size != sizeof *problem)
        return AOT_INVALID(call, "size is %u, but sizeof(aotgemm_problem) is %zu", problem->size,
                           sizeof *problem);
    if (problem->flags & ~(uint32_t)(AOTGEMM_STATIC_WEIGHTS | AOTGEMM_BATCH_INVARIANT))
        return AOT_INVALID(call, "flags 0x%x has an unknown bit", problem->flags);
    if (problem->m < 0 || problem->n < 0 || problem->k < 0)
        return AOT_INVALID(call, "%s is negative",
                           problem->m < 0 ? "m" : problem->n < 0 ? "n" : "k");
    if (algo_id < AOTGEMM_AUTO || algo_id >= call->op->algo_count)
        return AOT_INVALID(call, "algo_id is %d, and there are %d algos", algo_id,
                           call->op->algo_count);
    call->m = problem->m, call->n = problem->n, call->k = problem->k;
    call->flags = problem->flags;
    call->workspace = (uintptr_t)problem->workspace;
    call->workspace_bytes = problem->workspace || query ? problem->workspace_bytes : 0;
    if (call->workspace % 256 && call->workspace_bytes && !aot_is_empty(call))
        return AOT_INVALID(call, "workspace is not 256-byte aligned");
    return AOTGEMM_OK;
}

static void aot_shape(const aot_call *call, aot_kind kind, aot_value *value) {
    bool over_m = kind == AOT_ACTIVATION || kind == AOT_MATRIX || kind == AOT_PER_ROW;
    value->rows = over_m ? call->m : kind == AOT_WEIGHT ? call->n : 1;
    value->cols = kind == AOT_ACTIVATION || kind == AOT_WEIGHT ? call->k
                : kind == AOT_MATRIX || kind == AOT_PER_COL    ? call->n : 1;
}

/* Catches the usual slips: a stride of 0, and contiguous rows or columns that are too close. */
static bool aot_overlaps_itself(const aot_value *value) {
    if (value->rows == 1) return value->col_stride == 0;
    return value->row_stride == 0 || value->col_stride == 0
        || (value->col_stride == 1 && value->row_stride < value->cols)
        || (value->row_stride == 1 && value->cols > 1 && value->col_stride < value->rows);
}

static aotgemm_status aot_check_layout(const aot_call *call, const aot_operand *operand,
                                       aot_value *value) {
    bool has_rows = operand->kind != AOT_PER_COL && operand->kind != AOT_DEVICE_SCALAR;
    bool has_cols = operand->kind != AOT_PER_ROW && operand->kind != AOT_DEVICE_SCALAR;
    if (value->data % (unsigned)operand->size)
        return AOT_INVALID(call, "%s.data is not aligned to its %d-byte elements", operand->name,
                           operand->size);
    if (has_rows && value->row_stride < 0)
        return AOT_INVALID(call, "%s.row_stride is negative", operand->name);
    if (has_cols && value->col_stride < 0)
        return AOT_INVALID(call, "%s.col_stride is negative", operand->name);
    /* The stride of a lone row or column says nothing, and must not keep a fast variant away.
     * But a batch-invariant call has to be treated alike for every M. */
    bool any_m = call->flags & AOTGEMM_BATCH_INVARIANT && has_rows && has_cols;
    if (value->cols == 1) value->col_stride = 1;
    if (value->rows == 1 && !any_m) value->row_stride = (value->cols + 15) & ~15;
    if (operand->output && aot_overlaps_itself(value))
        return AOT_INVALID(call, "%s.row_stride and col_stride make its elements overlap",
                           operand->name);
    return AOTGEMM_OK;
}

/* `field` is null when a query has no params yet. */
static aotgemm_status aot_check_operand(aot_call *call, int slot, const char *field, bool query) {
    const aot_operand *operand = &call->op->operands[slot];
    aot_value *value = &call->values[slot];
    *value = (aot_value){.scalar = 1};
    if (operand->kind == AOT_SCALAR) {
        if (field) memcpy(&value->scalar, field, sizeof value->scalar);
        return AOTGEMM_OK;
    }
    aot_shape(call, operand->kind, value);
    if (value->cols == 0) return AOTGEMM_OK;
    if (operand->unread_if_zero && call->values[operand->unread_if_zero].scalar == 0)
        return AOTGEMM_OK;

    aotgemm_input given = {0};
    if (field) memcpy(&given, field, sizeof given);
    value->data = (uintptr_t)given.data;
    value->row_stride = given.row_stride, value->col_stride = given.col_stride;
    if (!given.data) {
        /* A query takes what may yet be allocated to be there: packed, if it has no strides. */
        bool described = given.row_stride || given.col_stride;
        bool left_out = operand->optional && field && slot >= AOT_FIRST_FIELD && !described;
        if (query ? left_out : operand->optional) return AOTGEMM_OK;
        if (!query) return AOT_INVALID(call, "%s.data is null", operand->name);
        value->data = 256;
        if (!described) value->row_stride = value->cols, value->col_stride = 1;
    }
    return aot_check_layout(call, operand, value);
}

static aotgemm_status aot_check(const aot_op *op, const aotgemm_problem *problem,
                                const void *params, int algo_id, bool query, aot_call *call) {
    call->op = op;
    AOT_TRY(aot_check_problem(problem, algo_id, query, call));
    if (aot_is_empty(call)) return AOTGEMM_OK;
    if (call->m > AOT_MAX_SIZE || call->n > AOT_MAX_SIZE || call->k > AOT_MAX_SIZE)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name, "m, n and k can be at most %d",
                        AOT_MAX_SIZE);
    if (!params && !query && op->operand_count > AOT_FIRST_FIELD)
        return AOT_INVALID(call, "params is null");
    for (int slot = 0; slot < op->operand_count; slot++) {
        const char *holder = slot < AOT_FIRST_FIELD ? (const void *)problem : params;
        const char *field = holder ? holder + op->operands[slot].offset : NULL;
        AOT_TRY(aot_check_operand(call, slot, field, query));
    }
    return AOTGEMM_OK;
}
