/* An op that can serve calls. */
typedef struct {
    blas_features offers;
    bool bias_is_optional;
    unsigned layouts; /* a bit for each that has fast algos */
    /* Runs the op; or, given a plan, only asks it. */
    aotgemm_status (*call)(const blas_request *request, const aotgemm_problem *problem, aotgemm_plan *plan);
    const char *(*algo_name)(int algo_id);
} blas_service;

#define BLAS_PASS(operand) {(void *)(operand).data, (operand).row_stride, (operand).col_stride, (operand).batch_stride}
