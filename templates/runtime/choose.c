/* Picks the variant for a call. That is one of the algo that the caller named. For AOTGEMM_AUTO, it
 * is the one in the tuning file, or else the one that the cost model expects to be the fastest. */

/* Where a batch-invariant call's choice must not depend on M, it is made as if for this M. */
enum { AOT_NOMINAL_M = 512 };

typedef struct {
    const aot_call *call;
    const aot_context *context;
    int arch; /* from aot_best_arch */
    aot_violations violations;
    int sum_order; /* the one that the filter AOT_SAME_ORDER asks for */
} aot_search;

/* A further condition on the variants that a search considers. */
typedef enum {
    AOT_ANY,
    AOT_FITS_WORKSPACE, /* the caller's workspace is large enough for it */
    AOT_UNSPLIT,        /* it does not split K */
    AOT_HAS_ORDER,      /* it has a sum_order */
    AOT_SAME_ORDER      /* it has the search's sum_order */
} aot_filter;

static bool aot_is_candidate(const aot_search *search, const aot_variant *variant,
                             aot_filter filter) {
    const aot_call *call = search->call;
    if (!aot_runs_on(variant, search->arch, search->context->device))
        return false;
    if (!aot_driver_supports(variant) || !aot_fits(call, variant, search->violations))
        return false;
    /* A green context's SMs may lie too far apart for a large cluster. */
    if (variant->launches[0].cluster > 2 && !aot_has_all_sms(search->context))
        return false;
    switch (filter) {
    case AOT_FITS_WORKSPACE:
        return aot_required_workspace_bytes(call, variant) <= call->workspace_bytes;
    case AOT_UNSPLIT: return variant->work.split_k == 1;
    case AOT_HAS_ORDER: return variant->sum_order;
    case AOT_SAME_ORDER: return variant->sum_order == search->sum_order;
    default: return true;
    }
}

/* The candidate with the lowest modelled time, or null if there is no candidate. If `nominal` is
 * set, the times are for one matrix of AOT_NOMINAL_M rows instead of the call's M and batch, and
 * without relaying, so that the choice does not depend on the workspace. */
static const aot_variant *aot_cheapest(const aot_search *search, aot_filter filter, bool nominal) {
    const aot_call *call = search->call;
    const aot_machine *gpu = &search->context->machine;
    const aot_variant *best = NULL;
    float best_cost = FLT_MAX;
    for (int i = 0; i < call->op->variant_count; i++) {
        const aot_variant *variant = &call->op->variants[i];
        if (!aot_is_candidate(search, variant, filter))
            continue;
        aot_shape_facts shape = aot_facts_of(call, variant, gpu);
        if (nominal) {
            shape.m = AOT_NOMINAL_M;
            shape.batch = 1;
            shape.may_relay = false;
        }
        float cost = aot_cost(&variant->work, gpu, &shape, best_cost);
        if (!best || cost < best_cost) {
            best = variant;
            best_cost = cost;
        }
    }
    return best;
}

/* Chooses for a batch-invariant call. The sum order is chosen without regard to M. The variants of
 * that order all give the same bits, so the choice among them can follow the call's M.
 *
 * If no candidate has a sum order, one algo has to serve every M. An algo that does not split K is
 * preferred, as it needs no more workspace when M grows. */
static const aot_variant *aot_choose_invariant(const aot_search *search) {
    const aot_variant *best = aot_cheapest(search, AOT_HAS_ORDER, true);
    if (best) {
        aot_search same_order = *search;
        same_order.sum_order = best->sum_order;
        return aot_cheapest(&same_order, AOT_SAME_ORDER, false);
    }
    best = aot_cheapest(search, AOT_UNSPLIT, true);
    return best ? best : aot_cheapest(search, AOT_ANY, true);
}

static const aot_variant *aot_find_tuned(const aot_search *search) {
    const aot_call *call = search->call;
    if (!aot_has_all_sms(search->context))
        return NULL;
    for (int i = aot_first_tuned(call); i < call->op->tuned_count; i++) {
        const aot_tuned *tuned = &call->op->tuned[i];
        if (aot_compare_shape(tuned, call) != 0)
            break;
        if (tuned->relays && !aot_tiling_of(call, tuned->variant, &search->context->machine).relays)
            continue;
        bool static_weights = call->flags & AOTGEMM_STATIC_WEIGHTS;
        if (tuned->static_weights == static_weights
            && strcmp(tuned->gpu, search->context->device->name) == 0
            && aot_is_candidate(search, tuned->variant, AOT_FITS_WORKSPACE)
            && aot_tuning_tried_all_candidates(tuned, call, search->violations))
            return tuned->variant;
    }
    return NULL;
}

/* Only if the workspace is too small for every candidate does this return one that needs more. */
static const aot_variant *aot_choose_fastest(const aot_search *search) {
    const aot_variant *best = aot_find_tuned(search);
    if (!best)
        best = aot_cheapest(search, AOT_FITS_WORKSPACE, false);
    return best ? best : aot_cheapest(search, AOT_ANY, false);
}

static const aot_variant *aot_choose_auto(const aot_search *search) {
    const aot_call *call = search->call;
    uint64_t key = aot_choice_key(call, search->context, search->violations);
    const aot_variant *variant = aot_cached_choice(call->op, key);
    if (variant && aot_is_candidate(search, variant, AOT_FITS_WORKSPACE))
        return variant;
    if (call->flags & AOTGEMM_BATCH_INVARIANT)
        variant = aot_choose_invariant(search);
    else
        variant = aot_choose_fastest(search);
    if (variant)
        aot_cache_choice(call->op, key, variant);
    return variant;
}

/* The algo's first variant that fits the call. If none does, this returns the one that refuses the
 * fewest operands, for the error message. It returns null if none of them runs on the device. */
static const aot_variant *aot_first_fit(const aot_search *search, int algo_id) {
    const aot_op *op = search->call->op;
    const aot_variant *closest = NULL;
    int fewest_refused = 0;
    const aot_variant *end = op->variants + op->variant_count;
    for (const aot_variant *variant = op->variants; variant < end; variant++) {
        if (algo_id != AOTGEMM_AUTO && algo_id != variant->algo)
            continue;
        if (!aot_runs_on(variant, search->arch, search->context->device))
            continue;
        if (aot_fits(search->call, variant, search->violations))
            return variant;
        int refused = __builtin_popcount(aot_refused_slots(&variant->needs, search->violations));
        if (!closest || refused < fewest_refused) {
            closest = variant;
            fewest_refused = refused;
        }
    }
    return closest;
}

/* This sets `chosen` even if it then fails because of the workspace, so that a query can report how
 * large a workspace is needed. */
static aotgemm_status aot_choose(const aot_call *call, const aot_context *context, int algo_id,
                                 const aot_variant **chosen) {
    const aot_op *op = call->op;
    const aot_device *device = context->device;
    aot_search search = {
        .call = call,
        .context = context,
        .arch = aot_best_arch(op, device),
        .violations = aot_find_violations(call),
    };
    const aot_variant *variant = NULL;
    if (algo_id == AOTGEMM_AUTO && op->choices)
        variant = aot_choose_auto(&search);
    if (!variant)
        variant = aot_first_fit(&search, algo_id);
    if (!variant)
        return aot_fail_arch(algo_id == AOTGEMM_AUTO ? op->name : op->algo_names[algo_id], device);
    if (!aot_fits(call, variant, search.violations))
        return aot_fail_fit(call, variant, search.violations);
    AOT_TRY(aot_check_driver(op, variant));
    *chosen = variant;
    size_t used_bytes = aot_used_workspace_bytes(call, variant, &context->machine);
    if (used_bytes > call->workspace_bytes)
        return AOT_FAIL(AOTGEMM_WORKSPACE_TOO_SMALL, op->name,
                        "%s needs a workspace of %zu bytes, and workspace_bytes is %zu",
                        op->algo_names[variant->algo], used_bytes, call->workspace_bytes);
    return aot_check_workspace(call, used_bytes);
}
