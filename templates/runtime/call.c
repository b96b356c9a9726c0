/* Checks a call's arguments, and fills in an aot_call from them. None of this needs the driver.
 *
 * `query` is set for NAME_query, whose caller may not have allocated its operands yet. A `field` is
 * the address of the caller's value for one operand. It is null if a query has no params.
 */

/* This limit leaves room to round a size up to whole tiles in 32 bits. */
#define AOT_MAX_SIZE (INT32_MAX - 65535)

static bool aot_is_empty(const aot_call *call) {
    return !call->m || !call->n || !call->batch;
}

/* `sizes` are m, n, k and batch. */
static aotgemm_status aot_set_sizes(aot_call *call, const int64_t sizes[4]) {
    static const char *const names[] = {"m", "n", "k", "batch"};
    call->m = sizes[0];
    call->n = sizes[1];
    call->k = sizes[2];
    call->batch = sizes[3];
    for (int i = 0; i < 4; i++)
        if (sizes[i] < 0)
            return AOT_INVALID(call, "%s is negative", names[i]);
    return AOTGEMM_OK;
}

static aotgemm_status aot_check_problem(const aotgemm_problem *problem, int algo_id, bool query,
                                        aot_call *call) {
    if (!problem)
        return AOT_INVALID(call, "problem is null");
    if (problem->size != sizeof *problem)
        return AOT_INVALID(call, "size is %u, but sizeof(aotgemm_problem) is %zu", problem->size,
                           sizeof *problem);
    const uint32_t known_flags = AOTGEMM_STATIC_WEIGHTS | AOTGEMM_BATCH_INVARIANT
                                 | AOTGEMM_NO_OVERLAP | AOTGEMM_STATIC_OFFSETS;
    if (problem->flags & ~known_flags)
        return AOT_INVALID(call, "flags 0x%x has an unknown bit", problem->flags);
    int64_t batch = call->op->batching == AOT_NONE ? 1 : problem->batch;
    const int64_t sizes[] = {problem->m, problem->n, problem->k, batch};
    AOT_TRY(aot_set_sizes(call, sizes));
    if (algo_id < AOTGEMM_AUTO || algo_id >= call->op->algo_count)
        return AOT_INVALID(call, "algo_id is %d, and there are %d algos", algo_id,
                           call->op->algo_count);
    call->flags = problem->flags;
    call->workspace = (uintptr_t)problem->workspace;
    call->workspace_bytes = (problem->workspace || query) ? problem->workspace_bytes : 0;
    if (call->workspace % 256 && call->workspace_bytes && !aot_is_empty(call))
        return AOT_INVALID(call, "workspace is not 256-byte aligned");
    return AOTGEMM_OK;
}

static int64_t aot_length(const aot_call *call, aot_axis axis) {
    const int64_t sizes[] = {call->m, call->n, call->k, call->batch, 1};
    int64_t size = sizes[axis.dim];
    if (axis.per != 1)
        size = (size + axis.per - 1) / axis.per;
    return size * axis.times + axis.plus;
}

/* Whether aot_length is above 0. Unlike that function, this is safe for sizes that are out of
 * range. */
static bool aot_has_length(const aot_call *call, aot_axis axis) {
    const int64_t sizes[] = {call->m, call->n, call->k, call->batch, 1};
    return sizes[axis.dim] || axis.plus;
}

/* Sets the value's `bytes`. Returns false if the operand reaches past the last address. */
static bool aot_set_extent(const aot_call *call, int size, aot_value *value) {
    const int64_t counts[] = {value->rows, value->cols, call->batch};
    const int64_t strides[] = {value->row_stride, value->col_stride, value->batch_stride};
    int64_t bytes = size;
    for (int axis = 0; axis < 3; axis++) {
        int64_t bytes_along_axis;
        if (__builtin_mul_overflow((counts[axis] - 1) * size, strides[axis], &bytes_along_axis)
            || __builtin_add_overflow(bytes, bytes_along_axis, &bytes))
            return false;
    }
    value->bytes = bytes;
    return aot_fits_in_memory(value->data, (uint64_t)bytes);
}

/* Checks the address and the strides of an operand whose value is filled in, and sets its
 * `bytes`. */
static aotgemm_status aot_check_layout(aot_call *call, int slot) {
    const aot_operand *operand = &call->op->operands[slot];
    aot_value *value = &call->values[slot];
    bool has_rows = operand->rows.dim != AOT_DIM_ONE || operand->by_row_stride;
    bool has_cols = operand->cols.dim != AOT_DIM_ONE || operand->cols.times > 1;
    if (value->data % (unsigned)operand->size)
        return AOT_INVALID(call, "%s.data is not aligned to its %d-byte elements", operand->name,
                           operand->size);
    if (has_rows && value->row_stride < 0)
        return AOT_INVALID(call, "%s.row_stride is negative", operand->name);
    if (has_cols && value->col_stride < 0)
        return AOT_INVALID(call, "%s.col_stride is negative", operand->name);
    if (value->batch_stride < 0)
        return AOT_INVALID(call, "%s.batch_stride is negative", operand->name);
    if (operand->output && operand->batched && !operand->by_pointers && call->batch > 1
        && !value->batch_stride)
        return AOT_INVALID(call, "%s.batch_stride is 0, so its matrices overlap", operand->name);
    bool keeps_row_stride = (call->flags & AOTGEMM_BATCH_INVARIANT) && has_rows && has_cols;
    aot_normalize_unused_strides(value, keeps_row_stride);
    if (!aot_set_extent(call, operand->size, value))
        return AOT_INVALID(call, "%s's strides reach past the end of memory", operand->name);
    if (operand->output && aot_overlaps_itself(call, slot))
        return AOT_INVALID(call, "%s.row_stride%s make its elements overlap", operand->name,
                           value->batch_stride ? ", col_stride and batch_stride"
                                               : " and col_stride");
    return AOTGEMM_OK;
}

static aotgemm_status aot_check_integer(aot_call *call, int slot, const void *field) {
    aot_value *value = &call->values[slot];
    *value = (aot_value){0};
    if (field)
        memcpy(&value->integer, field, sizeof value->integer);
    if (value->integer >= 0 && value->integer <= AOT_MAX_SIZE)
        return AOTGEMM_OK;
    return AOT_INVALID(call, "%s can be 0 to %d", call->op->operands[slot].name, AOT_MAX_SIZE);
}

/* Checks that N is the heads of q and k, or those of q, k and v. A query may leave both counts
 * 0. */
static aotgemm_status aot_check_heads(const aot_call *call, bool query) {
    int64_t head_dim = call->op->head_dim;
    int64_t q_heads = aot_q_heads(call);
    int64_t kv_heads = aot_kv_heads(call);
    if (call->n % head_dim)
        return AOT_INVALID(call, "n is no multiple of the head_dim of %d", (int)head_dim);
    if (call->n == (q_heads + kv_heads) * head_dim
        || call->n == (q_heads + 2 * kv_heads) * head_dim)
        return AOTGEMM_OK;
    if (query && !q_heads && !kv_heads)
        return AOTGEMM_OK;
    return AOT_INVALID(
        call, "n has %lld heads, and not q_heads + 2 * kv_heads, or without v q_heads + kv_heads",
        (long long)(call->n / head_dim));
}

static void aot_set_dense_strides(aot_value *value) {
    value->row_stride = value->cols;
    value->col_stride = 1;
}

/* Checks an operand that is an array of addresses. `alignment` is the caller's batch_stride, which
 * promises that each address is a multiple of that many elements. Only the device knows where the
 * matrices are. So their `bytes` are 0, which leaves them out of the checks in overlap.c. */
static aotgemm_status aot_check_pointers(aot_call *call, int slot, int64_t alignment) {
    const aot_operand *operand = &call->op->operands[slot];
    aot_value *value = &call->values[slot];
    if (value->data % 8)
        return AOT_INVALID(call, "%s.data is not aligned to its 8-byte pointers", operand->name);
    if (alignment < 0)
        return AOT_INVALID(call, "%s.batch_stride is negative", operand->name);
    if (operand->passed_as == AOT_AS_PACKED) {
        aot_set_dense_strides(value);
        if (!alignment || alignment % 16)
            return AOT_INVALID(call, "%s is packed, so its batch_stride has to promise 16 bytes",
                               operand->name);
    }
    AOT_TRY(aot_check_layout(call, slot));
    value->by_pointers = true;
    value->batch_stride = alignment ? alignment : 1;
    value->bytes = 0;
    return AOTGEMM_OK;
}

/* Reads and checks the address and the strides of an operand whose rows and columns are set. */
static aotgemm_status aot_check_tensor(aot_call *call, int slot, const void *field, bool query) {
    const aot_operand *operand = &call->op->operands[slot];
    aot_value *value = &call->values[slot];
    bool only_address = operand->passed_as == AOT_AS_ADDRESS;
    aotgemm_input given = {.col_stride = only_address ? 1 : 0};
    if (field)
        memcpy(&given, field, only_address ? sizeof given.data : sizeof given);
    value->data = (uintptr_t)given.data;
    value->row_stride = given.row_stride;
    value->col_stride = operand->by_row_stride ? given.row_stride : given.col_stride;
    bool batched = operand->batched && call->batch > 1;

    if (!given.data && !query) {
        if (operand->optional)
            return AOTGEMM_OK;
        return AOT_INVALID(call, "%s.data is null", operand->name);
    }
    if (!given.data) {
        /* In a query, a null operand is taken to be one that is not allocated yet, and to be dense
         * if it has no strides. It is left out only if it is optional, and the caller's params give
         * it no strides either. */
        bool has_strides = given.row_stride || given.col_stride;
        bool left_out = operand->optional && field && slot >= AOT_FIRST_FIELD && !has_strides;
        if (left_out)
            return AOTGEMM_OK;
        value->data = AOT_ANY_ADDRESS;
        if (!has_strides) {
            aot_set_dense_strides(value);
            given.batch_stride = value->rows * value->cols;
        }
    }

    if (operand->by_pointers)
        return aot_check_pointers(call, slot, given.batch_stride);
    if (batched)
        value->batch_stride = given.batch_stride;
    if (operand->passed_as == AOT_AS_PACKED) {
        aot_set_dense_strides(value);
        if (value->data % 16 || value->batch_stride % 16)
            return AOT_INVALID(call,
                               "%s is packed, so its data and batch_stride have to be "
                               "multiples of 16 bytes",
                               operand->name);
    }
    AOT_TRY(aot_check_layout(call, slot));
    if (!given.data)
        value->bytes = 0; /* a made-up address must not overlap anything */
    return AOTGEMM_OK;
}

/* Fills in the value of any operand but an integer. An operand that the call does not read keeps a
 * null address, and its field is not checked. */
static aotgemm_status aot_check_operand(aot_call *call, int slot, const void *field, bool query) {
    const aot_operand *operand = &call->op->operands[slot];
    aot_value *value = &call->values[slot];
    *value = (aot_value){.scalar = 1};
    if (operand->passed_as == AOT_AS_FLOAT) {
        if (field)
            memcpy(&value->scalar, field, sizeof value->scalar);
        return AOTGEMM_OK;
    }
    if (operand->passed_as == AOT_AS_CACHE)
        return aot_check_cache(call, slot, field, query);

    value->rows = aot_length(call, operand->rows);
    value->cols = aot_length(call, operand->cols);
    if (operand->row_count) {
        int64_t count = call->values[operand->row_count].integer;
        if (!count && !query)
            return AOT_INVALID(call, "%s is 0", call->op->operands[operand->row_count].name);
        if (count)
            value->rows = count;
    }
    if (value->rows == 0 || value->cols == 0)
        return AOTGEMM_OK;
    if (operand->passed_as == AOT_AS_ADDRESS && operand->cols.times > 1
        && value->cols > AOT_MAX_SIZE)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, call->op->name, "%s can have at most %d elements",
                        operand->name, AOT_MAX_SIZE);
    if (operand->unread_if_zero && call->values[operand->unread_if_zero].scalar == 0)
        return AOTGEMM_OK;
    return aot_check_tensor(call, slot, field, query);
}

/* Checks the operands of a call whose sizes are set. `fields` has the field of each slot. */
static aotgemm_status aot_check_operands(aot_call *call, const void *const *fields, bool query) {
    const aot_op *op = call->op;
    if (call->m > AOT_MAX_SIZE || call->n > AOT_MAX_SIZE || call->k > AOT_MAX_SIZE
        || call->batch > AOT_MAX_SIZE)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name, "m, n, k and batch can be at most %d",
                        AOT_MAX_SIZE);

    /* The integers come first, because some of them give another operand's number of rows. */
    for (int slot = 0; slot < op->operand_count; slot++)
        if (op->operands[slot].passed_as == AOT_AS_INTEGER)
            AOT_TRY(aot_check_integer(call, slot, fields[slot]));
    if (op->head_dim)
        AOT_TRY(aot_check_heads(call, query));
    for (int slot = 0; slot < op->operand_count; slot++)
        if (op->operands[slot].passed_as != AOT_AS_INTEGER)
            AOT_TRY(aot_check_operand(call, slot, fields[slot], query));

    /* Overlaps can be checked only now that every operand is known. */
    if (op->key_cache)
        AOT_TRY(aot_check_cache_layouts(call));
    for (int slot = 0; slot < op->operand_count; slot++)
        if (op->operands[slot].output && call->values[slot].bytes)
            AOT_TRY(aot_check_output(call, slot));
    return AOTGEMM_OK;
}

/* Checks a call of an op, and fills in `call`. An empty call's operands are not looked at. */
static aotgemm_status aot_check(const aot_op *op, const aotgemm_problem *problem,
                                const void *params, int algo_id, bool query, aot_call *call) {
    const void *fields[AOT_MAX_OPERANDS];
    call->op = op;
    AOT_TRY(aot_check_problem(problem, algo_id, query, call));
    if (aot_is_empty(call))
        return AOTGEMM_OK;
    if (!params && !query && op->operand_count > AOT_FIRST_FIELD)
        return AOT_INVALID(call, "params is null");
    for (int slot = 0; slot < op->operand_count; slot++) {
        const char *base = slot < AOT_FIRST_FIELD ? (const void *)problem : params;
        fields[slot] = base ? base + op->operands[slot].offset : NULL;
    }
    return aot_check_operands(call, fields, query);
}
