/* Holds a call's operands in one form, and tests whether they have the alignment that a variant
 * needs. The planner applies the same test to dense operands, through templates/planner.c. */

/* One operand of a call. */
typedef struct {
    uintptr_t data; /* 0 when the operand is absent or has no elements */
    int64_t rows, cols, row_stride, col_stride, batch_stride;
    /* The extent from its first byte to its last. It is 0 if the host does not know which bytes the
     * operand has, as when a query describes memory that is not allocated yet. */
    int64_t bytes;
    int64_t integer;
    float scalar;
    bool by_pointers; /* `data` is an array of addresses, and `batch_stride` is their alignment */
} aot_value;

typedef struct {
    const aot_op *op;
    int64_t m, n, k, batch;
    uint32_t flags;
    uintptr_t workspace;
    size_t workspace_bytes;
    aot_value values[AOT_MAX_OPERANDS];
} aot_call;

/* An aligned address that stands for an allocation which does not exist yet. */
enum { AOT_ANY_ADDRESS = 256 };

/* If an operand has only one row or column, the stride along that axis is never used. This replaces
 * it with a stride that no fast variant refuses. A batch-invariant call has to be treated alike for
 * every M, so it sets `keeps_row_stride`. */
static void aot_normalize_unused_strides(aot_value *value, bool keeps_row_stride) {
    if (value->cols == 1)
        value->col_stride = 1;
    if (value->rows == 1 && !keeps_row_stride)
        value->row_stride = (value->cols + 15) & ~15;
}

/* A dense matrix at an aligned address: row-major, or column-major if it is `transposed`. */
static aot_value aot_dense(int64_t rows, int64_t cols, bool transposed) {
    aot_value value = {
        .data = AOT_ANY_ADDRESS,
        .rows = rows,
        .cols = cols,
        .row_stride = transposed ? 1 : cols,
        .col_stride = transposed ? rows : 1,
    };
    aot_normalize_unused_strides(&value, false);
    return value;
}

enum { AOT_ROW_MAJOR, AOT_COLUMN_MAJOR };

/* For each condition of aot_needs, the set of slots whose operands violate it. The arrays are
 * indexed by the layout in which a variant would read the operand. */
typedef struct {
    uint32_t unaligned[2]; /* these violate `aligned` */
    uint32_t ragged[2];    /* these violate `whole` */
    uint32_t scattered;    /* these violate `contiguous` */
} aot_violations;

static bool aot_is_aligned_stride(int64_t stride, int size) {
    return stride < (INT64_C(1) << 36) && stride * size % 16 == 0;
}

/* Adds one operand, whose elements have `size` bytes, to the set of each condition that it
 * violates. */
static void aot_add_violations(aot_violations *violations, int slot, const aot_value *value,
                               int size) {
    bool start_is_aligned = (value->by_pointers || value->data % 16 == 0)
                            && aot_is_aligned_stride(value->batch_stride, size);
    bool rows_are_aligned = value->col_stride == 1 && value->row_stride >= value->cols
                            && aot_is_aligned_stride(value->row_stride, size);
    bool columns_are_aligned = (value->row_stride == 1 || value->rows == 1)
                               && value->col_stride >= value->rows
                               && aot_is_aligned_stride(value->col_stride, size);
    bool fits_row_major = start_is_aligned && rows_are_aligned;
    bool fits_column_major = start_is_aligned && columns_are_aligned;
    violations->unaligned[AOT_ROW_MAJOR] |= (uint32_t)!fits_row_major << slot;
    violations->unaligned[AOT_COLUMN_MAJOR] |= (uint32_t)!fits_column_major << slot;
    violations->ragged[AOT_ROW_MAJOR] |= (uint32_t)(value->cols * size % 16 != 0) << slot;
    violations->ragged[AOT_COLUMN_MAJOR] |= (uint32_t)(value->rows * size % 16 != 0) << slot;
    violations->scattered |= (uint32_t)(value->col_stride != 1) << slot;
}

/* Merges a pair of sets, taking each slot's bit from the layout in which the variant reads it. */
static uint32_t aot_in_layout(const aot_needs *needs, const uint32_t slots[2]) {
    return (slots[AOT_ROW_MAJOR] & ~needs->transposed)
           | (slots[AOT_COLUMN_MAJOR] & needs->transposed);
}

/* The slots whose operands keep a variant with these needs from taking the call. */
static uint32_t aot_refused_slots(const aot_needs *needs, aot_violations violations) {
    return (needs->aligned & aot_in_layout(needs, violations.unaligned))
           | (needs->whole & aot_in_layout(needs, violations.ragged))
           | (needs->contiguous & violations.scattered);
}
