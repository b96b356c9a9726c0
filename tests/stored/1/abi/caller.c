/* A program written against release 1's header. It calls each function of the library. */
#include "first.h"
#include "show.h"

static void *at(uintptr_t number) { return (void *)(number << 24); }

static void explain(aotgemm_status status) { printf("%d: %.15s\n", status, first_last_error()); }

int main(void) {
    aotgemm_problem problem = {sizeof problem, AOTGEMM_STATIC_WEIGHTS | AOTGEMM_BATCH_INVARIANT,
                               40, 64, 96, 2, {at(1), 96, 1, 0}, {at(2), 112, 1, 8192},
                               {at(3), 80, 1, 0}, NULL, SIZE_MAX};
    first_gated_fp8_params params = {at(4), {at(5), 1, 0, 0}, {at(6), 1, 0, 64}, {at(7), 1, 0, 64},
                                     0.5f, {at(8), 0, 1, 64}, {at(9), 0, 1, 64},
                                     {at(10), 112, 1, 8192}, {at(11), 1, 0, 0}};
    aotgemm_input x = {at(12), 96, 1, 0};
    aotgemm_output a = {at(1), 96, 1, 0}, a_scale = {at(5), 1, 0, 0};
    aotgemm_plan plan;
    void *stream = standin_stream(0);
    standin_set_current(0);
    int failed = load_first() || load_first_gated_fp8() || load_first_add()
        || first_gated_fp8_query(stream, &problem, &params, AOTGEMM_AUTO, &plan);
    if (failed) return puts(first_last_error());
    explain(first_gated_fp8_default(stream, &problem, &params));
    problem.workspace = at(13), problem.workspace_bytes = plan.workspace_bytes;
    printf("%d\n", first_gated_fp8(stream, &problem, &params, plan.algo_id));
    params.row_sumsq.data = NULL;
    explain(first_gated_fp8_default(stream, &problem, &params));
    printf("%d\n", first_quantize_fp8(stream, 40, 96, &x, &a, &a_scale));
    show(first_add(stream, at(1), at(2), at(3), 1000, 2, 0));
    show(first_add_default(stream, at(1), at(2), at(3), 10, 1));
    printf("%d %s, %d %s, %c\n", first_gated_fp8_get_num_algos(), first_gated_fp8_get_algo_name(0),
           first_add_get_num_algos(), first_add_get_algo_name(0), first_manifest()[0]);
    return unload_first_add() || unload_first_gated_fp8() || unload_first() || standin_live_libraries();
}
