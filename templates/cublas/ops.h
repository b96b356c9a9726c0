/* A library's ops under fixed names. Only ops.c includes the library's header, and it declares
 * nothing that lacks the reserved prefix aotgemm_. So no name from a spec can collide with one of
 * the stand-in's. */

/* The arguments of any op that serves cuBLAS's calls. Each op takes the fields that it has. */
typedef struct {
    void *stream;
    aotgemm_problem problem;
    aotgemm_input c, bias, a_scale, w_scale, device_alpha, device_beta;
    float alpha, beta;
} aotgemm_blas_call;

typedef struct {
    /* If `plan` is not null, this queries the op instead of launching it. */
    aotgemm_status (*run)(const aotgemm_blas_call *call, aotgemm_plan *plan);
    const _Bool *is_fallback; /* for each algo, by its id */
} aotgemm_blas_op;

typedef aotgemm_status aotgemm_blas_solver_function(void *stream, int64_t m, int64_t n,
                                                    int64_t batch, const aotgemm_input *triangle,
                                                    int64_t upper, int64_t unit_diagonal,
                                                    float alpha, const aotgemm_input *device_alpha,
                                                    const aotgemm_output *x);

extern const aotgemm_blas_op aotgemm_blas_ops[];
/* This is null if the spec has no triangular_solve helper. */
extern aotgemm_blas_solver_function *const aotgemm_blas_solver;
const char *aotgemm_blas_last_error(void);
