/* Implements NAME_pack_sorted_DTYPE, which also packs checkpoints that use act-order.
 *
 * Such a checkpoint's g_idx says which group each column is in. The kernels need a group's columns
 * side by side, so the packer takes the columns sorted by group. The *order* lists them like that.
 * It is worked out on the host, where a wrong g_idx can be refused with a message.
 */

/* The host memory of one call. The first three arrays have room for the widest part. */
typedef struct {
    int32_t *g_idx;
    int32_t *filled; /* for each group, how many of its columns have been found */
    int32_t *sorted; /* all of one matrix's columns, sorted by group */
    int32_t *order;  /* the k columns to pack, which all matrices have to agree on */
    int order_part;  /* the part whose first expert gave `order`, or -1 before any has */
} aot_sorter;

/* Checks that the order has a place of its own, and returns the largest K of any part. It also
 * checks `packed`, which the launch would refuse only after the order had been overwritten. */
static aotgemm_status aot_check_order(aot_packer *packer, const aotgemm_checkpoint *parts,
                                      int count, int64_t *widest) {
    const char *name = packer->name;
    uintptr_t start = (uintptr_t)packer->order;
    uint64_t bytes = (uint64_t)packer->k * sizeof(int32_t);
    if (packer->packed_bytes && (!packer->packed || packer->packed % 16))
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, name,
                        "packed is null or not aligned to 16 bytes");
    if (!start)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, name, "order is null");
    if (start % sizeof(int32_t))
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, name, "order is not aligned to 4 bytes");
    if (!aot_fits_in_memory(start, bytes))
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, name, "order reaches past the end of memory");
    if (aot_ranges_overlap(start, bytes, packer->packed, packer->packed_bytes))
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, name, "order overlaps packed");
    for (packer->index = 0; packer->index < count; packer->index++) {
        const aotgemm_checkpoint *given = &parts[packer->index];
        aot_part part = {0};
        AOT_TRY(aot_check_part(packer, given, &part));
        AOT_TRY(aot_check_part_overlap(packer, given, &part, "order", start, bytes));
        if (part.k > *widest)
            *widest = part.k;
    }
    return AOTGEMM_OK;
}

/* Sorts one matrix's columns by `sorter->g_idx`, and keeps those of a group in their order. */
static aotgemm_status aot_sort_columns(const aot_packer *packer, const aot_part *part,
                                       int64_t expert, aot_sorter *sorter) {
    int64_t groups = aot_ceil_div(part->k, part->group_size);
    memset(sorter->filled, 0, (size_t)groups * sizeof(int32_t));
    for (int32_t col = 0; col < part->k; col++) {
        int32_t group = sorter->g_idx[col];
        if (group < 0 || group >= groups)
            return AOT_PART_INVALID(".g_idx[%d] of expert %d is %d, and there are %d groups", col,
                                    (int)expert, group, (int)groups);
        /* The groups have K places in all. So if none overflows, each of them ends up full. */
        int64_t in_group = sorter->filled[group]++;
        int64_t place = group * part->group_size + in_group;
        if (in_group == part->group_size || place == part->k)
            return AOT_PART_INVALID(".g_idx of expert %d puts more than %d columns into group %d",
                                    (int)expert, (int)in_group, group);
        sorter->sorted[place] = col;
    }
    return AOTGEMM_OK;
}

/* Fills in `sorter->sorted` for one expert of a part. */
static aotgemm_status aot_read_sorted_columns(const aot_packer *packer, void *stream,
                                              const aotgemm_checkpoint *given, const aot_part *part,
                                              int64_t expert, aot_sorter *sorter) {
    if (!given->g_idx) {
        for (int32_t col = 0; col < part->k; col++)
            sorter->sorted[col] = col;
        return AOTGEMM_OK;
    }
    size_t bytes = (size_t)part->k * sizeof(int32_t);
    uint64_t g_idx = (uintptr_t)given->g_idx + (uint64_t)expert * bytes;
    AOT_TRY(AOT_CUDA(cuMemcpyDtoHAsync_v2, sorter->g_idx, g_idx, bytes, stream));
    AOT_TRY(AOT_CUDA(cuStreamSynchronize, stream));
    return aot_sort_columns(packer, part, expert, sorter);
}

/* Fills in `sorter->order`, and refuses any part or expert that needs another. */
static aotgemm_status aot_find_order(aot_packer *packer, void *stream,
                                     const aotgemm_checkpoint *parts, int count,
                                     aot_sorter *sorter) {
    size_t bytes = (size_t)packer->k * sizeof(int32_t);
    for (int32_t col = 0; col < packer->k; col++) /* for a call that has no rows or no experts */
        sorter->order[col] = col;
    for (packer->index = 0; packer->index < count; packer->index++) {
        const aotgemm_checkpoint *given = &parts[packer->index];
        aot_part part = {0};
        AOT_TRY(aot_check_part(packer, given, &part));
        for (int64_t expert = 0; part.rows && expert < packer->experts; expert++) {
            AOT_TRY(aot_read_sorted_columns(packer, stream, given, &part, expert, sorter));
            const int32_t *order = sorter->sorted + part.first_col;
            if (sorter->order_part < 0) {
                memcpy(sorter->order, order, bytes);
                sorter->order_part = packer->index;
            } else if (memcmp(sorter->order, order, bytes) != 0) {
                return AOT_PART_REFUSED(
                    ", expert %d, has another order of columns than parts[%d], expert 0, so they "
                    "cannot share one A",
                    (int)expert, sorter->order_part);
            }
        }
    }
    return AOTGEMM_OK;
}

/* The stream's context has to be current. */
static aotgemm_status aot_write_order(aot_packer *packer, void *stream,
                                      const aotgemm_checkpoint *parts, int count,
                                      aot_sorter *sorter) {
    int is_capturing;
    AOT_TRY(AOT_CUDA(cuStreamIsCapturing, stream, &is_capturing));
    if (is_capturing)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, packer->name,
                        "it waits for the stream, so it cannot be captured in a graph");
    AOT_TRY(aot_find_order(packer, stream, parts, count, sorter));
    AOT_TRY(AOT_CUDA(cuMemcpyHtoDAsync_v2, (uintptr_t)packer->order, sorter->order,
                     (size_t)packer->k * sizeof(int32_t), stream));
    return AOT_CUDA(cuStreamSynchronize, stream); /* the caller frees the copy's source next */
}

static aotgemm_status aot_sort(aot_packer *packer, void *stream, const aotgemm_checkpoint *parts,
                               int count) {
    int64_t widest = packer->k;
    AOT_TRY(aot_check_order(packer, parts, count, &widest));
    int32_t *memory = malloc(4 * (size_t)widest * sizeof(int32_t));
    if (!memory)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, packer->name,
                        "the host has no memory to sort %lld columns", (long long)widest);
    aot_sorter sorter = {
        .g_idx = memory,
        .filled = memory + widest,
        .sorted = memory + 2 * widest,
        .order = memory + 3 * widest,
        .order_part = -1,
    };
    aot_context context;
    aotgemm_status status = aot_enter(stream, &context);
    if (!status)
        status = aot_leave(&context, aot_write_order(packer, stream, parts, count, &sorter));
    free(memory);
    return status;
}

static inline aotgemm_status aot_pack_sorted(const aot_op *op, const aot_packing *packing,
                                             void *stream, const aotgemm_checkpoint *parts,
                                             int count, int64_t n, int64_t k, int64_t experts,
                                             void *packed, int32_t *order) {
    aot_packer packer = {
        .name = packing->sorted_name,
        .op = op,
        .packing = packing,
        .n = n,
        .k = k,
        .experts = experts,
        .packed = (uintptr_t)packed,
        .sorts = true,
        .order = order,
    };
    AOT_TRY(aot_check_parts(&packer, parts, count));
    if (k)
        AOT_TRY(aot_sort(&packer, stream, parts, count));
    return aot_pack_parts(&packer, stream, parts, count);
}
