/* Whether a variant can take a call, and why not. */

/* A cubin runs on later GPUs of its own generation; from sm_90 on, only on its own. */
static int aot_best_arch(const aot_op *op, const aot_device *device) {
    int best = 0;
    for (int i = 0; i < op->variant_count; i++) {
        int arch = op->variants[i].arch;
        if (arch == device->arch) return arch;
        if (arch < 90 && arch / 10 == device->arch / 10 && arch < device->arch && arch > best)
            best = arch;
    }
    return best;
}

static aotgemm_status aot_fail_arch(const char *name, const aot_device *device) {
    return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, name, "nothing was built that runs on %s (sm_%d)",
                    device->name, device->arch);
}

static bool aot_runs_on(const aot_variant *variant, int arch, const aot_device *device) {
    return variant->arch == arch
        && variant->launches[0].kernel->shared_bytes <= device->shared_bytes;
}

static int64_t aot_units(const aot_call *call, const aot_grid *grid) {
    return aot_ceil_div(call->m, grid->m) * (grid->n ? aot_ceil_div(call->n, grid->n) : 1);
}

static uint64_t aot_region_bytes(const aot_call *call, const aot_region *region) {
    if (region->only_with && !call->values[region->only_with].data) return 0;
    uint64_t pieces = (uint64_t)(call->m * aot_ceil_div(call->n, region->width));
    return (pieces * (uint64_t)region->piece_bytes + 255) & ~UINT64_C(255);
}

static size_t aot_workspace(const aot_call *call, const aot_variant *variant) {
    size_t bytes = 0;
    for (int i = 0; i < variant->region_count; i++)
        bytes += aot_region_bytes(call, &variant->regions[i]);
    return bytes;
}

/* The slots that fail each of a variant's two conditions. */
typedef struct { uint32_t unaligned, ragged; } aot_misfits;

static aot_misfits aot_find_misfits(const aot_call *call) {
    aot_misfits misfits = {0, 0};
    for (int slot = 0; slot < call->op->operand_count; slot++) {
        const aot_value *value = &call->values[slot];
        int size = call->op->operands[slot].size;
        if (!value->data) continue;
        if (value->data % 16 || value->col_stride != 1 || value->row_stride < value->cols
            || value->row_stride >= INT64_C(1) << 36 || value->row_stride * size % 16)
            misfits.unaligned |= 1u << slot;
        if (value->cols * size % 16) misfits.ragged |= 1u << slot;
    }
    return misfits;
}

static uint32_t aot_refused_slots(const aot_variant *variant, aot_misfits misfits) {
    return (variant->aligned & misfits.unaligned) | (variant->whole & misfits.ragged);
}

static bool aot_grids_fit(const aot_call *call, const aot_variant *variant) {
    if (call->m * call->n < INT32_MAX / 16) return true; /* no grid has 16 blocks an element */
    for (int i = 0; i < variant->launch_count; i++) {
        const aot_grid *grid = &variant->launches[i].grid;
        if (aot_units(call, grid) > AOT_MAX_SIZE / grid->blocks) return false;
    }
    return true;
}

static bool aot_fits(const aot_call *call, const aot_variant *variant, aot_misfits misfits) {
    return !aot_refused_slots(variant, misfits) && aot_grids_fit(call, variant);
}

static aotgemm_status aot_fail_fit(const aot_call *call, const aot_variant *variant,
                                   aot_misfits misfits) {
    const aot_op *op = call->op;
    const char *algo = op->algo_names[variant->algo];
    uint32_t slots = aot_refused_slots(variant, misfits);
    if (!slots)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name, "m by n is too many tiles for %s", algo);
    int slot = __builtin_ctz(slots);
    return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name, "%s does not fit %s, which needs %s",
                    op->operands[slot].name, algo,
                    misfits.unaligned >> slot & 1
                        ? "a col_stride of 1, and data and row_stride aligned to 16 bytes"
                        : "rows whose length is a multiple of 16 bytes");
}
