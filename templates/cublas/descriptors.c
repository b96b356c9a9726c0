/* cuBLASLt's descriptors, and the functions that change one.
 *
 * Each starts with a bit for each attribute that we do not implement, set while that has another value
 * than its default. A product with such a descriptor is refused.
 */

typedef struct {
    uint64_t foreign;
    int32_t compute, scale_type, pointer_mode, transa, transb, epilogue, bias_type, a_scale_mode, b_scale_mode;
    int8_t fast_accum;
    const void *bias, *a_scale, *b_scale;
    int64_t bias_stride;
} lt_operation;

typedef struct {
    uint64_t foreign;
    int32_t type, order, batch, batch_mode;
    int64_t rows, cols, ld, stride;
} lt_layout;

/* An attribute's size is 0 if there is none of that number, and its offset is 0 if we lack it. */
typedef struct { uint8_t size, offset; int8_t usual; } lt_attribute;
typedef struct { const lt_attribute *each; size_t count; } lt_attributes;

#define LT_OURS(type, member) {sizeof((type *)0)->member, offsetof(type, member), 0}
#define LT_FOREIGN(size, usual) {size, 0, usual}
#define LT_ALL(table) ((lt_attributes){table, BLAS_COUNT(table)})

static const lt_attribute lt_operation_attributes[] = {
    [0] = LT_OURS(lt_operation, compute),
    [1] = LT_OURS(lt_operation, scale_type),
    [2] = LT_OURS(lt_operation, pointer_mode),
    [3] = LT_OURS(lt_operation, transa),
    [4] = LT_OURS(lt_operation, transb),
    [5] = LT_FOREIGN(4, BLAS_OP_N), /* C's transpose */
    [6] = LT_FOREIGN(4, 2),         /* the fill mode */
    [7] = LT_OURS(lt_operation, epilogue),
    [8] = LT_OURS(lt_operation, bias),
    [10] = LT_OURS(lt_operation, bias_stride),
    [11 ... 14] = LT_FOREIGN(8, 0), /* the auxiliary matrix, and vectors of alpha */
    [15] = LT_FOREIGN(4, 0),        /* the SMs to use */
    [17] = LT_OURS(lt_operation, a_scale),
    [18] = LT_OURS(lt_operation, b_scale),
    [19 ... 21] = LT_FOREIGN(8, 0), /* C's and D's scales, and D's largest value */
    [22] = LT_FOREIGN(4, BLAS_NO_TYPE), /* the auxiliary matrix's type, scale and largest value */
    [23 ... 24] = LT_FOREIGN(8, 0),
    [25] = LT_OURS(lt_operation, fast_accum),
    [26] = LT_OURS(lt_operation, bias_type),
    [31] = LT_OURS(lt_operation, a_scale_mode),
    [32] = LT_OURS(lt_operation, b_scale_mode),
    [33 ... 35] = LT_FOREIGN(4, 0), /* the other scales' modes */
    [36] = LT_FOREIGN(8, 0),        /* block scales of D, and their mode */
    [37] = LT_FOREIGN(4, 0),
    [38] = LT_FOREIGN(8, 0),        /* emulation */
};

static const lt_attribute lt_layout_attributes[] = {
    LT_OURS(lt_layout, type), LT_OURS(lt_layout, order), LT_OURS(lt_layout, rows), LT_OURS(lt_layout, cols),
    LT_OURS(lt_layout, ld), LT_OURS(lt_layout, batch), LT_OURS(lt_layout, stride),
    LT_FOREIGN(8, 0), /* complex numbers in planes */
    LT_OURS(lt_layout, batch_mode),
};

static const lt_attribute *lt_find(lt_attributes all, int number) {
    return (size_t)number < all.count && all.each[number].size ? &all.each[number] : NULL;
}

static int lt_set(void *descriptor, lt_attributes all, int number, const void *value, size_t size) {
    const lt_attribute *attribute = lt_find(all, number);
    if (!descriptor || !attribute || !value || size != attribute->size) return BLAS_INVALID_VALUE;
    if (attribute->offset) {
        memcpy((char *)descriptor + attribute->offset, value, size);
        return BLAS_SUCCESS;
    }
    uint64_t *foreign = descriptor, bit = UINT64_C(1) << number;
    *foreign = memcmp(value, &(int64_t){attribute->usual}, size) ? *foreign | bit : *foreign & ~bit;
    return BLAS_SUCCESS;
}

enum { LT_PLAIN = 1, LT_RELU = 2, LT_BIAS = 4, LT_GELU = 32 }; /* epilogues */

static lt_operation lt_new_operation(int compute, int scale_type) {
    return (lt_operation){.compute = compute, .scale_type = scale_type, .epilogue = LT_PLAIN, .bias_type = BLAS_NO_TYPE};
}

static lt_layout lt_new_layout(int type, int64_t rows, int64_t cols, int64_t ld) {
    return (lt_layout){.type = type, .batch = 1, .rows = rows, .cols = cols, .ld = ld};
}

#define LT_SETS(name, table)                                                                                  \
    BLAS_SETS(name, (void *object, int number, const void *value, size_t size), (object, number, value, size), \
              lt_set(blas_own(object), LT_ALL(table), number, value, size))

BLAS_CREATES(cublasLtMatmulDescCreate, (void **result, int compute, int scale_type), (result, compute, scale_type),
             lt_operation, lt_new_operation(compute, scale_type))
BLAS_DESTROYS(cublasLtMatmulDescDestroy, BLAS_SUCCESS)
LT_SETS(cublasLtMatmulDescSetAttribute, lt_operation_attributes)

BLAS_CREATES(cublasLtMatrixLayoutCreate, (void **result, int type, int64_t rows, int64_t cols, int64_t ld),
             (result, type, rows, cols, ld), lt_layout, lt_new_layout(type, rows, cols, ld))
BLAS_DESTROYS(cublasLtMatrixLayoutDestroy, BLAS_SUCCESS)
LT_SETS(cublasLtMatrixLayoutSetAttribute, lt_layout_attributes)
