/* Checks a call, with no driver, and brings its operands into one form. */

/* Leaves room to round a size up to whole tiles in 32 bits. */
#define AOT_MAX_SIZE (INT32_MAX - 65535)

/* Above any GPU's addresses, and low enough that sums of them do not overflow. */
#define AOT_LAST_ADDRESS (INT64_C(1) << 62)

static bool aot_is_empty(const aot_call *call) { return !call->m || !call->n || !call->batch; }

static aotgemm_status aot_check_problem(const aotgemm_problem *problem, int algo_id, bool query,
                                        aot_call *call) {
    if (!problem) return AOT_INVALID(call, "problem is null");
    if (problem->size != sizeof *problem)
        return AOT_INVALID(call, "size is %u, but sizeof(aotgemm_problem) is %zu", problem->size,
                           sizeof *problem);
    if (problem->flags & ~(uint32_t)(AOTGEMM_STATIC_WEIGHTS | AOTGEMM_BATCH_INVARIANT | AOTGEMM_NO_OVERLAP))
        return AOT_INVALID(call, "flags 0x%x has an unknown bit", problem->flags);
    call->m = problem->m, call->n = problem->n, call->k = problem->k;
    call->batch = call->op->batching ? problem->batch : 1;
    if (call->m < 0 || call->n < 0 || call->k < 0 || call->batch < 0)
        return AOT_INVALID(call, "%s is negative",
                           call->m < 0 ? "m" : call->n < 0 ? "n" : call->k < 0 ? "k" : "batch");
    if (algo_id < AOTGEMM_AUTO || algo_id >= call->op->algo_count)
        return AOT_INVALID(call, "algo_id is %d, and there are %d algos", algo_id,
                           call->op->algo_count);
    call->flags = problem->flags;
    call->workspace = (uintptr_t)problem->workspace;
    call->workspace_bytes = problem->workspace || query ? problem->workspace_bytes : 0;
    if (call->workspace % 256 && call->workspace_bytes && !aot_is_empty(call))
        return AOT_INVALID(call, "workspace is not 256-byte aligned");
    return AOTGEMM_OK;
}

static void aot_shape(const aot_call *call, aot_kind kind, aot_value *value) {
    int64_t n_blocks = (call->n + AOT_SCALE_BLOCK - 1) / AOT_SCALE_BLOCK;
    int64_t k_blocks = (call->k + AOT_SCALE_BLOCK - 1) / AOT_SCALE_BLOCK;
    value->rows = value->cols = 1;
    switch (kind) {
    case AOT_ACTIVATION: value->rows = call->m, value->cols = call->k; break;
    case AOT_WEIGHT: value->rows = call->n, value->cols = call->k; break;
    case AOT_MATRIX: value->rows = call->m, value->cols = call->n; break;
    case AOT_PER_ROW: value->rows = call->m; break;
    case AOT_PER_COL: value->cols = call->n; break;
    case AOT_A_BLOCKS: value->rows = call->m, value->cols = k_blocks; break;
    case AOT_W_BLOCKS: value->rows = n_blocks, value->cols = k_blocks; break;
    case AOT_OFFSETS: value->cols = call->batch + 1; break;
    default: break;
    }
}

/* Sets `bytes`. False if the operand reaches past the last address. */
static bool aot_measure(const aot_call *call, int size, aot_value *value) {
    const int64_t counts[] = {value->rows, value->cols, call->batch};
    const int64_t strides[] = {value->row_stride, value->col_stride, value->batch_stride};
    int64_t bytes = size, along;
    for (int axis = 0; axis < 3; axis++)
        if (__builtin_mul_overflow((counts[axis] - 1) * size, strides[axis], &along)
            || __builtin_add_overflow(bytes, along, &bytes))
            return false;
    value->bytes = bytes;
    return bytes <= AOT_LAST_ADDRESS && value->data <= (uintptr_t)(AOT_LAST_ADDRESS - bytes);
}

static aotgemm_status aot_check_layout(aot_call *call, int slot) {
    const aot_operand *operand = &call->op->operands[slot];
    aot_value *value = &call->values[slot];
    bool lone = operand->kind == AOT_DEVICE_SCALAR || operand->kind == AOT_OFFSETS;
    bool has_rows = operand->by_row_stride || (operand->kind != AOT_PER_COL && !lone);
    bool has_cols = operand->kind != AOT_PER_ROW && !lone;
    if (value->data % (unsigned)operand->size)
        return AOT_INVALID(call, "%s.data is not aligned to its %d-byte elements", operand->name,
                           operand->size);
    if (has_rows && value->row_stride < 0)
        return AOT_INVALID(call, "%s.row_stride is negative", operand->name);
    if (has_cols && value->col_stride < 0)
        return AOT_INVALID(call, "%s.col_stride is negative", operand->name);
    if (value->batch_stride < 0)
        return AOT_INVALID(call, "%s.batch_stride is negative", operand->name);
    if (operand->output && operand->steps && call->batch > 1 && !value->batch_stride)
        return AOT_INVALID(call, "%s.batch_stride is 0, so its matrices overlap", operand->name);
    aot_ignore_lone_strides(value, call->flags & AOTGEMM_BATCH_INVARIANT && has_rows && has_cols);
    if (!aot_measure(call, operand->size, value))
        return AOT_INVALID(call, "%s's strides reach past the end of memory", operand->name);
    if (operand->output && aot_overlaps_itself(call, slot))
        return AOT_INVALID(call, "%s.row_stride%s make its elements overlap", operand->name,
                           value->batch_stride ? ", col_stride and batch_stride" : " and col_stride");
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

    aotgemm_input given = {.col_stride = operand->kind == AOT_OFFSETS};
    if (field) memcpy(&given, field, operand->kind == AOT_OFFSETS ? sizeof given.data : sizeof given);
    value->data = (uintptr_t)given.data;
    value->row_stride = given.row_stride;
    value->col_stride = operand->by_row_stride ? given.row_stride : given.col_stride;
    bool steps = operand->steps && call->batch > 1;
    if (!given.data) {
        /* A query takes what may yet be allocated to be there: packed, if it has no strides. */
        bool described = given.row_stride || given.col_stride;
        bool left_out = operand->optional && field && slot >= AOT_FIRST_FIELD && !described;
        if (query ? left_out : operand->optional) return AOTGEMM_OK;
        if (!query) return AOT_INVALID(call, "%s.data is null", operand->name);
        value->data = AOT_ANY_ADDRESS;
        if (!described) value->row_stride = value->cols, value->col_stride = 1;
        if (!described) given.batch_stride = value->rows * value->cols;
    }
    if (steps) value->batch_stride = given.batch_stride;
    AOT_TRY(aot_check_layout(call, slot));
    if (!given.data) value->bytes = 0;
    return AOTGEMM_OK;
}

static aotgemm_status aot_check(const aot_op *op, const aotgemm_problem *problem,
                                const void *params, int algo_id, bool query, aot_call *call) {
    call->op = op;
    AOT_TRY(aot_check_problem(problem, algo_id, query, call));
    if (aot_is_empty(call)) return AOTGEMM_OK;
    if (call->m > AOT_MAX_SIZE || call->n > AOT_MAX_SIZE || call->k > AOT_MAX_SIZE
        || call->batch > AOT_MAX_SIZE)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name, "m, n, k and batch can be at most %d",
                        AOT_MAX_SIZE);
    if (!params && !query && op->operand_count > AOT_FIRST_FIELD)
        return AOT_INVALID(call, "params is null");
    for (int slot = 0; slot < op->operand_count; slot++) {
        const char *holder = slot < AOT_FIRST_FIELD ? (const void *)problem : params;
        const char *field = holder ? holder + op->operands[slot].offset : NULL;
        AOT_TRY(aot_check_operand(call, slot, field, query));
    }
    for (int slot = 0; slot < op->operand_count; slot++)
        if (op->operands[slot].output && call->values[slot].bytes) AOT_TRY(aot_check_output(call, slot));
    return AOTGEMM_OK;
}
