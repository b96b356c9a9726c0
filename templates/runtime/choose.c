/* Picks the variant for a call: the one asked for, the tuned one, or the model's cheapest. */

/* A batch-invariant op that needs one algo for every M takes the best for this M. */
enum { AOT_NOMINAL_M = 512 };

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

static const aot_variant *aot_find_tuned(const aot_call *call, const aot_context *context) {
    if (context->machine.sms != context->device->machine.sms) return NULL;
    for (int i = 0; i < call->op->tuned_count; i++) {
        const aot_tuned *tuned = &call->op->tuned[i];
        if (tuned->m == call->m && tuned->n == call->n && tuned->k == call->k
            && tuned->static_weights == !!(call->flags & AOTGEMM_STATIC_WEIGHTS)
            && !strcmp(tuned->gpu, context->device->name))
            return tuned->variant;
    }
    return NULL;
}

typedef struct {
    const aot_call *call;
    const aot_context *context;
    int arch;
    aot_misfits misfits;
} aot_search;

typedef enum { AOT_ANY, AOT_FITS_WORKSPACE, AOT_UNSPLIT, AOT_UNSPLIT_TMA } aot_filter;

static bool aot_passes(const aot_search *search, const aot_variant *variant, aot_filter filter) {
    const aot_call *call = search->call;
    if (!aot_runs_on(variant, search->arch, search->context->device)) return false;
    if (!aot_fits(call, variant, search->misfits)) return false;
    switch (filter) {
    case AOT_FITS_WORKSPACE: return aot_workspace(call, variant) <= call->workspace_bytes;
    case AOT_UNSPLIT: return variant->work.split_k == 1;
    case AOT_UNSPLIT_TMA: return variant->work.split_k == 1 && variant->work.tma;
    default: return true;
    }
}

static const aot_variant *aot_cheapest(const aot_search *search, aot_filter filter, int64_t m) {
    const aot_call *call = search->call;
    aot_shape_facts shape = {m, call->n, call->k, call->flags & AOTGEMM_STATIC_WEIGHTS};
    const aot_variant *best = NULL;
    float least = 0;
    for (int i = 0; i < call->op->variant_count; i++) {
        const aot_variant *variant = &call->op->variants[i];
        if (!aot_passes(search, variant, filter)) continue;
        float cost = aot_cost(&variant->work, &search->context->machine, &shape);
        if (!best || cost < least) best = variant, least = cost;
    }
    return best;
}

/* Without split-K, all CuTe tiles add a row's products in one order and round its epilogue alike.
 * Triton's tiles, and row reductions, promise that only within one algo. */
static const aot_variant *aot_choose_invariant(const aot_search *search) {
    const aot_variant *best = NULL;
    if (!search->call->op->reduces) best = aot_cheapest(search, AOT_UNSPLIT_TMA, search->call->m);
    if (!best) best = aot_cheapest(search, AOT_UNSPLIT, AOT_NOMINAL_M);
    return best ? best : aot_cheapest(search, AOT_ANY, AOT_NOMINAL_M);
}

static const aot_variant *aot_choose_fastest(const aot_search *search) {
    const aot_variant *best = aot_find_tuned(search->call, search->context);
    if (best && aot_passes(search, best, AOT_FITS_WORKSPACE)) return best;
    best = aot_cheapest(search, AOT_FITS_WORKSPACE, search->call->m);
    return best ? best : aot_cheapest(search, AOT_ANY, search->call->m);
}

/* Sets `chosen` also when only the workspace is too small, so that a query can name its need. */
static aotgemm_status aot_choose(const aot_call *call, const aot_context *context, int algo_id,
                                 const aot_variant **chosen) {
    const aot_op *op = call->op;
    const aot_device *device = context->device;
    aot_search search = {call, context, aot_best_arch(op, device), aot_find_misfits(call)};
    const aot_variant *variant = NULL;
    if (algo_id == AOTGEMM_AUTO)
        variant = call->flags & AOTGEMM_BATCH_INVARIANT ? aot_choose_invariant(&search)
                                                        : aot_choose_fastest(&search);
    /* The algo asked for; or, when none fits, one to explain why. */
    for (int i = op->variant_count - 1; i >= 0 && !variant; i--)
        if (aot_runs_on(&op->variants[i], search.arch, device)
            && (algo_id == AOTGEMM_AUTO || algo_id == op->variants[i].algo))
            variant = &op->variants[i];
    if (!variant)
        return aot_fail_arch(algo_id == AOTGEMM_AUTO ? op->name : op->algo_names[algo_id], device);
    if (!aot_fits(call, variant, search.misfits))
        return aot_fail_fit(call, variant, search.misfits);
    *chosen = variant;
    size_t need = aot_workspace(call, variant);
    if (need > call->workspace_bytes)
        return AOT_FAIL(AOTGEMM_WORKSPACE_TOO_SMALL, op->name,
                        "%s needs a workspace of %zu bytes, and workspace_bytes is %zu",
                        op->algo_names[variant->algo], need, call->workspace_bytes);
    return AOTGEMM_OK;
}
