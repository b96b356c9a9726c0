/* Implements NAME_pack_DTYPE, which converts a checkpoint's quantized weights to a dtype's layout.
 *
 * The caller describes the matrix as a list of parts, whose rows follow each other in the result.
 * Each part is some rows of one of the checkpoint's matrices. This file passes every part through
 * the checks of part_checks.c, and then launches the pack helper once for each.
 */

/* The size of one packed matrix, or 0 if n or k is out of range. */
static inline size_t aot_packed_bytes(const aot_op *op, int64_t n, int64_t k) {
    aot_call call = {.n = n, .k = k};
    if (!aot_is_size(n) || !aot_is_size(k))
        return 0;
    return (size_t)(aot_length(&call, op->operands[0].rows)
                    * aot_length(&call, op->operands[0].cols));
}

/* Returns UINT64_MAX if the product overflows. */
static uint64_t aot_saturated_product(uint64_t x, uint64_t y) {
    uint64_t product;
    return __builtin_mul_overflow(x, y, &product) ? UINT64_MAX : product;
}

typedef struct {
    uint64_t codes, scales, zeros;
} aot_tensor_bytes;

/* The sizes of a checkpoint's tensors for one expert, as `tensor_bytes` in
 * aotgemm/binding/checkpoint.py gives them. As n and k are below 2^31, no product here overflows.
 */
static aot_tensor_bytes aot_measure_tensors(const aot_part *part) {
    const aot_format *format = &aot_formats[part->format];
    uint64_t n = (uint64_t)part->n;
    uint64_t k = (uint64_t)part->k;
    if (format->block_bytes) {
        uint64_t blocks = n * (k / (uint64_t)format->k_multiple);
        return (aot_tensor_bytes){.codes = blocks * (uint64_t)format->block_bytes};
    }

    uint64_t groups = (uint64_t)aot_ceil_div(part->k, part->group_size);
    /* MXFP4 and NVFP4 have two codes in a byte, and one byte for each scale. */
    if (format->group_size)
        return (aot_tensor_bytes){.codes = n * k / 2, .scales = n * groups};

    uint64_t scale_size = part->scale_type == AOTGEMM_FP32 ? 4 : 2;
    uint64_t scales = (uint64_t)aot_ceil_div(part->n, part->scale_rows) * groups * scale_size;
    if (part->format == AOTGEMM_PLAIN)
        return (aot_tensor_bytes){.codes = n * k, .scales = scales, .zeros = scales};

    /* The others put their codes and zero points into 32-bit words. */
    uint64_t words_along_n = (uint64_t)aot_ceil_div(part->n, 32 / part->bits);
    uint64_t words_along_k = (uint64_t)aot_ceil_div(part->k, 32 / part->bits);
    uint64_t words = part->format == AOTGEMM_AWQ ? words_along_n * k : n * words_along_k;
    return (aot_tensor_bytes){
        .codes = words * 4, .scales = scales, .zeros = words_along_n * groups * 4};
}

/* Neither range may reach past the end of memory. */
static bool aot_ranges_overlap(uintptr_t first, uint64_t first_bytes, uintptr_t second,
                               uint64_t second_bytes) {
    return first_bytes && second_bytes && first < second + second_bytes
           && second < first + first_bytes;
}

/* Checks that none of a part's tensors overlaps an output. The checks in aot_run_helper cannot do
 * this, as they see only one part at a time and do not know any tensor's length. */
static aotgemm_status aot_check_part_overlap(const aot_packer *packer,
                                             const aotgemm_checkpoint *given, const aot_part *part,
                                             const char *output_name, uintptr_t output,
                                             uint64_t output_bytes) {
    if (!part->rows || !output || !output_bytes)
        return AOTGEMM_OK;
    if (!aot_fits_in_memory(output, output_bytes))
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, packer->name, "%s reaches past the end of memory",
                        output_name);
    aot_tensor_bytes per_expert = aot_measure_tensors(part);
    const struct {
        const char *name;
        const void *data;
        uint64_t bytes;
    } tensors[] = {
        {"codes", given->codes, per_expert.codes}, {"scales", given->scales, per_expert.scales},
        {"zeros", given->zeros, per_expert.zeros}, {"g_idx", given->g_idx, (uint64_t)part->k * 4},
        {"global_scale", given->global_scale, 4},
    };
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++) {
        uintptr_t start = (uintptr_t)tensors[i].data;
        if (!start)
            continue;
        uint64_t bytes = aot_saturated_product(tensors[i].bytes, (uint64_t)packer->experts);
        /* The helper refuses a stray address even for an empty tensor, so this does as well. */
        if (!bytes)
            bytes = 1;
        if (!aot_fits_in_memory(start, bytes))
            return AOT_PART_INVALID(".%s reaches past the end of memory", tensors[i].name);
        if (aot_ranges_overlap(start, bytes, output, output_bytes))
            return AOT_PART_INVALID(".%s overlaps %s", tensors[i].name, output_name);
    }
    return AOTGEMM_OK;
}

/* Launches the helper for one part. The helper's M counts the strips of the result that the part
 * touches. A strip is 16 rows, which is what one warp holds. */
static aotgemm_status aot_pack_part(const aot_packer *packer, void *stream,
                                    const aotgemm_checkpoint *given, const aot_part *part) {
    const aotgemm_output output = {
        .data = (void *)packer->packed,
        .batch_stride = (int64_t)aot_packed_bytes(packer->op, packer->n, packer->k),
    };
    /* The kernel would find an act-order g_idx out of order. The sort has checked it already. */
    const void *g_idx = packer->sorts ? NULL : given->g_idx;
    /* An older release's helper has no operand for the last field, and never looks at it. */
    const void *fields[] = {
        &output,           &given->codes,    &given->scales,
        &given->zeros,     &g_idx,           &given->global_scale,
        &part->format,     &part->bits,      &part->scale_type,
        &part->n,          &part->k,         &part->group_size,
        &part->scale_rows, &part->first_row, &part->row_step,
        &part->rows,       &part->first_col, &part->to_row,
        &packer->order,
    };
    int64_t first_strip = part->to_row / 16;
    int64_t end_strip = (part->to_row + part->rows + 15) / 16;
    int64_t strips = (part->rows && packer->k) ? end_strip - first_strip : 0;
    const int64_t sizes[] = {strips, packer->n, packer->k, packer->experts};
    return aot_run_helper(packer->op, stream, sizes, fields);
}

/* Checks the sizes and every part, so that nothing is written unless all are valid. It also sets
 * the packer's `packed_bytes`. */
static aotgemm_status aot_check_parts(aot_packer *packer, const aotgemm_checkpoint *parts,
                                      int count) {
    if (!aot_is_size(packer->n) || !aot_is_size(packer->k) || !aot_is_size(packer->experts))
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, packer->name, "n, k and experts can be 0 to %d",
                        AOT_MAX_SIZE);
    if (!parts || count < 1)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, packer->name, "there are no parts");
    size_t expert_bytes = aot_packed_bytes(packer->op, packer->n, packer->k);
    packer->packed_bytes = aot_saturated_product(expert_bytes, (uint64_t)packer->experts);

    int64_t rows = 0;
    for (packer->index = 0; packer->index < count; packer->index++) {
        const aotgemm_checkpoint *given = &parts[packer->index];
        aot_part part = {0};
        AOT_TRY(aot_check_part(packer, given, &part));
        AOT_TRY(aot_check_part_overlap(packer, given, &part, "packed", packer->packed,
                                       packer->packed_bytes));
        rows += part.rows;
    }
    if (rows != packer->n)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, packer->name,
                        "the parts have %lld rows, and n is %lld", (long long)rows,
                        (long long)packer->n);
    return AOTGEMM_OK;
}

/* Launches the helper for each of the parts, which have passed aot_check_parts. */
static aotgemm_status aot_pack_parts(aot_packer *packer, void *stream,
                                     const aotgemm_checkpoint *parts, int count) {
    int64_t to_row = 0;
    for (packer->index = 0; packer->index < count; packer->index++) {
        const aotgemm_checkpoint *given = &parts[packer->index];
        aot_part part = {0};
        AOT_TRY(aot_check_part(packer, given, &part)); /* which fills in the defaults */
        part.to_row = to_row;
        to_row += part.rows;
        AOT_TRY(aot_pack_part(packer, stream, given, &part));
    }
    return AOTGEMM_OK;
}

static inline aotgemm_status aot_pack(const aot_op *op, const aot_packing *packing, void *stream,
                                      const aotgemm_checkpoint *parts, int count, int64_t n,
                                      int64_t k, int64_t experts, void *packed) {
    aot_packer packer = {
        .name = op->name,
        .op = op,
        .packing = packing,
        .n = n,
        .k = k,
        .experts = experts,
        .packed = (uintptr_t)packed,
    };
    AOT_TRY(aot_check_parts(&packer, parts, count));
    return aot_pack_parts(&packer, stream, parts, count);
}
