/* Picks the variant for a call: the one asked for, the tuned one, or the model's cheapest. */

/* A batch-invariant op that needs one algo for every M takes the best for this M. */
enum { AOT_NOMINAL_M = 512 };

typedef struct {
    const aot_call *call;
    const aot_context *context;
    int arch;
    aot_misfits misfits;
    int sum_order; /* for AOT_SAME_ORDER */
} aot_search;

typedef enum { AOT_ANY, AOT_FITS_WORKSPACE, AOT_UNSPLIT, AOT_HAS_ORDER, AOT_SAME_ORDER } aot_filter;

static bool aot_passes(const aot_search *search, const aot_variant *variant, aot_filter filter) {
    const aot_call *call = search->call;
    if (!aot_runs_on(variant, search->arch, search->context->device)) return false;
    if (!aot_driver_takes(variant) || !aot_fits(call, variant, search->misfits)) return false;
    /* A green context's SMs may lie too far apart for a large cluster. */
    if (variant->launches[0].cluster > 2 && !aot_has_all_sms(search->context)) return false;
    switch (filter) {
    case AOT_FITS_WORKSPACE: return aot_workspace(call, variant) <= call->workspace_bytes;
    case AOT_UNSPLIT: return variant->work.split_k == 1;
    case AOT_HAS_ORDER: return variant->sum_order;
    case AOT_SAME_ORDER: return variant->sum_order == search->sum_order;
    default: return true;
    }
}

static const aot_variant *aot_cheapest(const aot_search *search, aot_filter filter, bool nominal) {
    const aot_call *call = search->call;
    aot_shape_facts shape = {nominal ? AOT_NOMINAL_M : call->m, call->n, call->k,
                             nominal ? 1 : call->batch, call->flags & AOTGEMM_STATIC_WEIGHTS};
    const aot_variant *best = NULL;
    float least = FLT_MAX;
    for (int i = 0; i < call->op->variant_count; i++) {
        const aot_variant *variant = &call->op->variants[i];
        if (!aot_passes(search, variant, filter)) continue;
        float cost = aot_cost(&variant->work, &search->context->machine, &shape, least);
        if (!best || cost < least) best = variant, least = cost;
    }
    return best;
}

/* The sum order is chosen without regard to M, and within it the tile may follow M. Failing that,
 * one algo serves every M; an unsplit one if possible, as it needs no more workspace as M grows. */
static const aot_variant *aot_choose_invariant(const aot_search *search) {
    const aot_variant *best = aot_cheapest(search, AOT_HAS_ORDER, true);
    if (best) {
        aot_search within = *search;
        within.sum_order = best->sum_order;
        return aot_cheapest(&within, AOT_SAME_ORDER, false);
    }
    best = aot_cheapest(search, AOT_UNSPLIT, true);
    return best ? best : aot_cheapest(search, AOT_ANY, true);
}

static const aot_variant *aot_find_tuned(const aot_search *search) {
    const aot_call *call = search->call;
    if (!aot_has_all_sms(search->context)) return NULL;
    for (int i = aot_first_tuned(call); i < call->op->tuned_count; i++) {
        const aot_tuned *tuned = &call->op->tuned[i];
        if (aot_compare_shape(tuned, call)) break;
        if (tuned->static_weights == !!(call->flags & AOTGEMM_STATIC_WEIGHTS)
            && !strcmp(tuned->gpu, search->context->device->name)
            && aot_passes(search, tuned->variant, AOT_FITS_WORKSPACE)
            && aot_had_all_rivals(tuned, call, search->misfits))
            return tuned->variant;
    }
    return NULL;
}

static const aot_variant *aot_choose_fastest(const aot_search *search) {
    const aot_variant *best = aot_find_tuned(search);
    if (!best) best = aot_cheapest(search, AOT_FITS_WORKSPACE, false);
    return best ? best : aot_cheapest(search, AOT_ANY, false);
}

static const aot_variant *aot_choose_auto(const aot_search *search) {
    const aot_call *call = search->call;
    uint64_t key = aot_choice_key(call, search->context, search->misfits);
    const aot_variant *variant = aot_recall(call->op, key);
    if (variant && aot_passes(search, variant, AOT_FITS_WORKSPACE)) return variant;
    variant = call->flags & AOTGEMM_BATCH_INVARIANT ? aot_choose_invariant(search)
                                                    : aot_choose_fastest(search);
    if (variant) aot_remember(call->op, key, variant);
    return variant;
}

/* The algo's first variant that fits; or, when none does, the one that comes closest. */
static const aot_variant *aot_first_fit(const aot_search *search, int algo_id) {
    const aot_op *op = search->call->op;
    const aot_variant *closest = NULL;
    int fewest = 0;
    for (const aot_variant *each = op->variants; each < op->variants + op->variant_count; each++) {
        if (algo_id != AOTGEMM_AUTO && algo_id != each->algo) continue;
        if (!aot_runs_on(each, search->arch, search->context->device)) continue;
        if (aot_fits(search->call, each, search->misfits)) return each;
        int refused = __builtin_popcount(aot_refused_slots(&each->needs, search->misfits));
        if (!closest || refused < fewest) closest = each, fewest = refused;
    }
    return closest;
}

/* Sets `chosen` also when only the workspace is too small, so that a query can name its need. */
static aotgemm_status aot_choose(const aot_call *call, const aot_context *context, int algo_id,
                                 const aot_variant **chosen) {
    const aot_op *op = call->op;
    const aot_device *device = context->device;
    aot_search search = {call, context, aot_best_arch(op, device), aot_find_misfits(call), 0};
    const aot_variant *variant = NULL;
    if (algo_id == AOTGEMM_AUTO && op->choices) variant = aot_choose_auto(&search);
    if (!variant) variant = aot_first_fit(&search, algo_id);
    if (!variant)
        return aot_fail_arch(algo_id == AOTGEMM_AUTO ? op->name : op->algo_names[algo_id], device);
    if (!aot_fits(call, variant, search.misfits))
        return aot_fail_fit(call, variant, search.misfits);
    AOT_TRY(aot_check_driver(op, variant));
    *chosen = variant;
    size_t need = aot_workspace(call, variant);
    if (need > call->workspace_bytes)
        return AOT_FAIL(AOTGEMM_WORKSPACE_TOO_SMALL, op->name,
                        "%s needs a workspace of %zu bytes, and workspace_bytes is %zu",
                        op->algo_names[variant->algo], need, call->workspace_bytes);
    return aot_check_workspace(call, need);
}
