/* Decides whether a variant can take a call, and explains why if it cannot. That includes the sizes
 * of the variant's grids and of its workspace. */

/* The number of a grid's tiles along M, over all matrices or groups. See aot_grid. */
static int64_t aot_tiles_m(const aot_call *call, const aot_grid *grid) {
    if (call->op->batching != AOT_GROUPED) {
        /* Only a helper that runs when it is empty gets here with a size of 0. */
        int64_t rows = call->m ? call->m : 1;
        int64_t batch = call->batch ? call->batch : 1;
        return aot_ceil_div(rows, grid->m) * (grid->over_batch ? batch : 1);
    }
    /* The groups' offsets are on the device, so this assumes the worst: each group has a tile with
     * only one row. */
    int64_t groups = call->batch < call->m ? call->batch : call->m;
    return groups + (call->m - groups) / grid->m;
}

static int64_t aot_tiles_n(const aot_call *call, const aot_grid *grid) {
    int64_t length = grid->across_k ? call->k : call->n;
    return grid->n && length ? aot_ceil_div(length, grid->n) : 1;
}

static int64_t aot_tiles(const aot_call *call, const aot_grid *grid) {
    return aot_tiles_m(call, grid) * aot_tiles_n(call, grid);
}

/* The size is rounded up to 256 bytes, so that the next region is aligned. */
static uint64_t aot_region_bytes(const aot_call *call, const aot_region *region) {
    if (region->only_with && !call->values[region->only_with].data)
        return 0;
    int64_t rows = call->m * (call->op->batching == AOT_GROUPED ? 1 : call->batch);
    uint64_t pieces = (uint64_t)(rows * aot_ceil_div(call->n, region->width));
    return (pieces * (uint64_t)region->piece_bytes + 255) & ~UINT64_C(255);
}

/* The workspace that the variant cannot do without. */
static size_t aot_required_workspace_bytes(const aot_call *call, const aot_variant *variant) {
    size_t bytes = 0;
    for (int i = 0; i < variant->region_count; i++)
        bytes += aot_region_bytes(call, &variant->regions[i]);
    return bytes;
}

/* That workspace, and after it the room for each SM to relay a tile. */
static size_t aot_workspace_bytes_to_relay(const aot_call *call, const aot_variant *variant,
                                           const aot_machine *gpu) {
    int ctas = aot_usable_sms(&variant->work, gpu);
    return aot_required_workspace_bytes(call, variant)
           + (size_t)ctas * (size_t)variant->work.relay_bytes;
}

static aot_shape_facts aot_facts_of(const aot_call *call, const aot_variant *variant,
                                    const aot_machine *gpu) {
    return (aot_shape_facts){
        .m = call->m,
        .n = call->n,
        .k = call->k,
        .batch = call->batch,
        .static_weights = call->flags & AOTGEMM_STATIC_WEIGHTS,
        .may_relay = variant->work.relay_bytes
                     && aot_workspace_bytes_to_relay(call, variant, gpu) <= call->workspace_bytes,
    };
}

static aot_tiling aot_tiling_of(const aot_call *call, const aot_variant *variant,
                                const aot_machine *gpu) {
    if (!variant->work.min_m && !variant->work.relay_bytes)
        return (aot_tiling){.rows = variant->work.m, .relays = false};
    aot_shape_facts shape = aot_facts_of(call, variant, gpu);
    return aot_choose_tiling(&variant->work, &shape, aot_usable_sms(&variant->work, gpu));
}

/* The required workspace, plus the room for relaying if this call relays. */
static size_t aot_used_workspace_bytes(const aot_call *call, const aot_variant *variant,
                                       const aot_machine *gpu) {
    if (aot_tiling_of(call, variant, gpu).relays)
        return aot_workspace_bytes_to_relay(call, variant, gpu);
    return aot_required_workspace_bytes(call, variant);
}

static aot_violations aot_find_violations(const aot_call *call) {
    aot_violations violations = {{0, 0}, {0, 0}, 0};
    for (int slot = 0; slot < call->op->operand_count; slot++)
        if (call->values[slot].data)
            aot_add_violations(&violations, slot, &call->values[slot],
                               call->op->operands[slot].size);
    /* The alignment of a column-major A would depend on M, so a batch-invariant call always counts
     * it as unaligned. A is in slot 0. */
    if ((call->flags & AOTGEMM_BATCH_INVARIANT) && call->values[0].data)
        violations.unaligned[AOT_COLUMN_MAJOR] |= 1;
    return violations;
}

/* Whether each of the variant's launches has at most AOT_MAX_SIZE CTAs. */
static bool aot_grids_fit(const aot_call *call, const aot_variant *variant) {
    /* No grid has as many as 16 CTAs for each element, so most calls can skip the divisions. */
    if (call->batch == 1) {
        int64_t columns = variant->launches[0].grid.across_k ? call->k + 1 : call->n;
        if (call->m * columns < INT32_MAX / 16)
            return true;
    }
    for (int i = 0; i < variant->launch_count; i++) {
        const aot_grid *grid = &variant->launches[i].grid;
        if (aot_tiles_m(call, grid) > AOT_MAX_SIZE / grid->ctas / aot_tiles_n(call, grid))
            return false;
    }
    return true;
}

static bool aot_takes_sizes(const aot_call *call, const aot_variant *variant) {
    const aot_needs *needs = &variant->needs;
    return (!needs->max_k || call->k <= needs->max_k) && (!needs->max_m || call->m <= needs->max_m);
}

static bool aot_fits(const aot_call *call, const aot_variant *variant, aot_violations violations) {
    return !aot_refused_slots(&variant->needs, violations) && aot_takes_sizes(call, variant)
           && aot_grids_fit(call, variant);
}

/* Fails with a message that says why aot_fits is false. */
static aotgemm_status aot_fail_fit(const aot_call *call, const aot_variant *variant,
                                   aot_violations violations) {
    const aot_op *op = call->op;
    const char *algo = op->algo_names[variant->algo];
    uint32_t slots = aot_refused_slots(&variant->needs, violations);
    if (!aot_takes_sizes(call, variant))
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name, "m or k is too large for %s", algo);
    if (!slots)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name, "m by n is too many tiles for %s", algo);
    int slot = __builtin_ctz(slots);
    if ((variant->needs.contiguous >> slot) & 1)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name,
                        "%s does not fit %s, which needs a col_stride of 1",
                        op->operands[slot].name, algo);
    /* The first index is `transposed`, and the second is `unaligned`. */
    static const char *const requirements[2][2] = {
        {"rows whose length is a multiple of 16 bytes",
         "a col_stride of 1, and data, row_stride and batch_stride aligned to 16 bytes"},
        {"columns whose length is a multiple of 16 bytes",
         "a row_stride of 1, and data, col_stride and batch_stride aligned to 16 bytes"},
    };
    bool transposed = (variant->needs.transposed >> slot) & 1;
    bool unaligned = (aot_in_layout(&variant->needs, violations.unaligned) >> slot) & 1;
    return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name, "%s does not fit %s, which needs %s",
                    op->operands[slot].name, algo, requirements[transposed][unaligned]);
}
