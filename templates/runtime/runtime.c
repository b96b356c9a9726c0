/* The runtime of a library. It interprets the library's dispatch tables: it checks a call, chooses
 * a variant, loads that variant's kernels and launches them.
 *
 * The runtime is one translation unit, and each file below uses only those before it. The generated
 * entry points call its functions. Those that a library may not need are `inline`, so
 * that the compiler does not warn of them.
 */
#include "base.h"

#include "error.c"
#include "process.c"
#include "driver.c"
#include "context.c"
#include "arch_table.c"
#include "arch.c"
#include "operands.c"
#include "overlap.c"
#include "kv_cache.c"
#include "call.c"
#include "helper_checks.c"
#include "rates.c"
#include "cost.c"
#include "fit.c"
#include "choice_cache.c"
#include "tuned.c"
#include "choose.c"
#include "kernels.c"
#include "maps.c"
#include "launch.c"
#include "grid.c"
#include "user_kernel.c"
#include "interface.c"

/* Chooses a variant for a call that has passed its checks, and launches it. */
static aotgemm_status aot_run_checked(const aot_call *call, void *stream, int algo_id) {
    aot_context context;
    const aot_variant *variant;
    AOT_TRY(aot_enter(stream, &context));
    aotgemm_status status = aot_choose(call, &context, algo_id, &variant);
    if (!status)
        status = aot_launch_variant(call, &context, variant, stream);
    return aot_leave(&context, status);
}

static inline aotgemm_status aot_run(const aot_op *op, void *stream, const aotgemm_problem *problem,
                                     const void *params, int algo_id) {
    aot_call call;
    AOT_TRY(aot_check(op, problem, params, algo_id, false, &call));
    if (aot_is_empty(&call))
        return AOTGEMM_OK;
    return aot_run_checked(&call, stream, algo_id);
}

static inline aotgemm_status aot_query(const aot_op *op, void *stream,
                                       const aotgemm_problem *problem, const void *params,
                                       int algo_id, aotgemm_plan *plan) {
    aot_call call;
    aot_context context;
    const aot_variant *variant = NULL;
    AOT_TRY(aot_check(op, problem, params, algo_id, true, &call));
    if (!plan)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, op->name, "plan is null");
    if (aot_is_empty(&call)) {
        *plan = (aotgemm_plan){.algo_id = algo_id == AOTGEMM_AUTO ? 0 : algo_id};
        return AOTGEMM_OK;
    }
    AOT_TRY(aot_enter(stream, &context));
    aotgemm_status status = aot_choose(&call, &context, algo_id, &variant);
    if (variant)
        *plan = (aotgemm_plan){.algo_id = variant->algo,
                               .workspace_bytes =
                                   aot_used_workspace_bytes(&call, variant, &context.machine)};
    return aot_leave(&context, status);
}

/* Whether the caller gave an address for each operand that has elements and cannot be left out. */
static bool aot_has_required_operands(const aot_call *call, const void *const *fields) {
    for (int slot = 0; slot < call->op->operand_count; slot++) {
        const aot_operand *operand = &call->op->operands[slot];
        bool by_value = operand->passed_as == AOT_AS_FLOAT || operand->passed_as == AOT_AS_INTEGER;
        bool has_elements =
            aot_has_length(call, operand->rows) && aot_has_length(call, operand->cols);
        if (by_value || operand->optional || !has_elements)
            continue;
        const void *data = NULL; /* every kind of field starts with its address */
        if (fields[slot])
            memcpy(&data, fields[slot], sizeof data);
        if (!data)
            return false;
    }
    return true;
}

/* Some helpers run even when a size is 0. But any empty call may pass null pointers, and then such
 * a helper has nothing to read or nowhere to write. */
static bool aot_helper_has_work(const aot_call *call, const void *const *fields) {
    if (!aot_is_empty(call))
        return true;
    return call->op->runs_when_empty && aot_has_required_operands(call, fields);
}

/* `sizes` are m, n, k and batch, with 1 for those that the helper lacks. `fields` has the address
 * of the caller's value for each slot. */
static inline aotgemm_status aot_run_helper(const aot_op *helper, void *stream,
                                            const int64_t sizes[4], const void *const *fields) {
    aot_call call = {.op = helper};
    AOT_TRY(aot_set_sizes(&call, sizes));
    if (!aot_helper_has_work(&call, fields))
        return AOTGEMM_OK;
    if (helper->check)
        AOT_TRY(helper->check->run(&call, fields));
    else
        AOT_TRY(aot_check_operands(&call, fields, false));
    return aot_run_checked(&call, stream, AOTGEMM_AUTO);
}

#include "part_checks.c"
#include "pack.c"
#include "pack_sorted.c"
#include "steps.c"
#include "public_table.c"
#include "find_op.c"

static inline const char *aot_algo_name(const aot_op *op, int algo_id) {
    return algo_id >= 0 && algo_id < op->algo_count ? op->algo_names[algo_id] : NULL;
}
