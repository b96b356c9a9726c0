/* A call's operands in one form, and whether they have the alignment that a variant needs. The
 * planner asks the same of packed operands, through templates/planner.c. */

typedef struct {
    uintptr_t data; /* 0 when the operand is absent or has no elements */
    int64_t rows, cols, row_stride, col_stride, batch_stride;
    int64_t bytes; /* from its first to its last; 0 also if a query has not allocated it yet */
    int64_t integer;
    float scalar;
    bool by_pointers; /* `data` is an array of addresses, and `batch_stride` their alignment */
} aot_value;

typedef struct {
    const aot_op *op;
    int64_t m, n, k, batch;
    uint32_t flags;
    uintptr_t workspace;
    size_t workspace_bytes;
    aot_value values[AOT_MAX_OPERANDS];
} aot_call;

enum { AOT_ANY_ADDRESS = 256 }; /* stands for an allocation that does not exist yet */

/* The stride of a lone row or column says nothing, and must not keep a fast variant away. But a
 * batch-invariant call has to be treated alike for every M, so it `keeps_row_stride`. */
static void aot_ignore_lone_strides(aot_value *value, bool keeps_row_stride) {
    if (value->cols == 1) value->col_stride = 1;
    if (value->rows == 1 && !keeps_row_stride) value->row_stride = (value->cols + 15) & ~15;
}

static aot_value aot_packed(int64_t rows, int64_t cols, bool transposed) {
    aot_value value = {.data = AOT_ANY_ADDRESS, .rows = rows, .cols = cols,
                       .row_stride = transposed ? 1 : cols, .col_stride = transposed ? rows : 1};
    aot_ignore_lone_strides(&value, false);
    return value;
}

/* The slots that fail each of a variant's conditions. Two are taken by rows, and by columns. */
typedef struct { uint32_t unaligned[2], ragged[2], scattered; } aot_misfits;

static bool aot_is_aligned_stride(int64_t stride, int size) {
    return stride < INT64_C(1) << 36 && stride * size % 16 == 0;
}

static void aot_add_misfits(aot_misfits *misfits, int slot, const aot_value *v, int size) {
    bool starts = (v->by_pointers || v->data % 16 == 0) && aot_is_aligned_stride(v->batch_stride, size);
    bool rows = v->col_stride == 1 && v->row_stride >= v->cols
             && aot_is_aligned_stride(v->row_stride, size);
    bool columns = (v->row_stride == 1 || v->rows == 1) && v->col_stride >= v->rows
                && aot_is_aligned_stride(v->col_stride, size);
    misfits->unaligned[0] |= (uint32_t)!(starts && rows) << slot;
    misfits->unaligned[1] |= (uint32_t)!(starts && columns) << slot;
    misfits->ragged[0] |= (uint32_t)(v->cols * size % 16 != 0) << slot;
    misfits->ragged[1] |= (uint32_t)(v->rows * size % 16 != 0) << slot;
    misfits->scattered |= (uint32_t)(v->col_stride != 1) << slot;
}

static uint32_t aot_in_layout(const aot_needs *needs, const uint32_t slots[2]) {
    return (slots[0] & ~needs->transposed) | (slots[1] & needs->transposed);
}

static uint32_t aot_refused_slots(const aot_needs *needs, aot_misfits misfits) {
    return (needs->aligned & aot_in_layout(needs, misfits.unaligned))
         | (needs->whole & aot_in_layout(needs, misfits.ragged))
         | (needs->contiguous & misfits.scattered);
}
