/* Gives a request to the first op that can serve it. */

static bool blas_offers(const blas_service *service, const blas_features *needs) {
    const blas_features *has = &service->offers;
    return has->a == needs->a && has->w == needs->w && has->d == needs->d && has->sums >= needs->sums
        && (has->batching == needs->batching || (has->batching == BLAS_STRIDED && needs->batching == BLAS_SINGLE))
        && has->device_scalars == needs->device_scalars && has->alpha >= needs->alpha
        && (has->c == needs->c || needs->c == BLAS_NO_TYPE)
        && (has->bias == needs->bias || (service->bias_is_optional && needs->bias == BLAS_NO_TYPE))
        && has->activation == needs->activation
        && has->a_scaling == needs->a_scaling && has->w_scaling == needs->w_scaling;
}

static bool blas_is_aligned(const blas_operand *x, int type, int64_t rows, int64_t cols) {
    int64_t lengths = x->col_stride == 1 ? x->row_stride | cols : x->col_stride | rows;
    return ((uintptr_t)x->data | (uint64_t)(lengths | x->batch_stride) * blas_bytes(type)) % 16 == 0;
}

/* Whether the op has a better algo than its fallback. Asking takes time, so the usual case does not. */
static bool blas_is_fast(const blas_service *service, const blas_request *r, const aotgemm_problem *problem) {
    if (!(service->layouts >> r->layout & 1)) return false;
    if (r->needs.batching != BLAS_POINTERS && blas_is_aligned(&r->a, r->needs.a, r->m, r->k)
        && blas_is_aligned(&r->w, r->needs.w, r->n, r->k) && blas_is_aligned(&r->d, r->needs.d, r->m, r->n)
        && blas_is_aligned(&r->c, r->needs.c, r->m, r->c.data ? r->n : 0))
        return true;
    aotgemm_plan plan;
    return !service->call(r, problem, &plan) && !strstr(service->algo_name(plan.algo_id), "fallback");
}

/* AOTGEMM_NOT_SUPPORTED if no op takes it. */
static aotgemm_status blas_try_services(const blas_request *r, bool only_fast, bool *asked) {
    aotgemm_problem problem = {.size = sizeof problem, .m = r->m, .n = r->n, .k = r->k, .batch = r->batch,
                               .a = BLAS_PASS(r->a), .w = BLAS_PASS(r->w), .d = BLAS_PASS(r->d),
                               .workspace = r->workspace, .workspace_bytes = r->workspace_bytes};
    for (const blas_service *service = blas_services; service->call; service++) {
        if (!blas_offers(service, &r->needs) || (only_fast && !blas_is_fast(service, r, &problem))) continue;
        aotgemm_plan plan = {0};
        aotgemm_status status = service->call(r, &problem, r->planned_bytes ? &plan : NULL);
        *asked = true;
        if (r->planned_bytes) *r->planned_bytes = plan.workspace_bytes;
        if (status != AOTGEMM_NOT_SUPPORTED) return status;
    }
    return AOTGEMM_NOT_SUPPORTED;
}

static int blas_status_of(blas_caller caller, aotgemm_status status) {
    if (status == AOTGEMM_OK) return BLAS_SUCCESS;
    blas_complain(caller, blas_last_error(), "");
    switch (status) {
    case AOTGEMM_INVALID_ARGUMENT: return BLAS_INVALID_VALUE;
    case AOTGEMM_NO_DRIVER: return BLAS_NOT_INITIALIZED;
    case AOTGEMM_CUDA_ERROR: return BLAS_EXECUTION_FAILED;
    default: return BLAS_NOT_SUPPORTED;
    }
}

/* Any of the real library's kernels beats a fallback. */
int aotgemm_blas_serve(const blas_request *r) {
    bool asked = false;
    char description[BLAS_LINE_BYTES];
    aotgemm_status status = blas_try_services(r, true, &asked);
    if (status == AOTGEMM_NOT_SUPPORTED && !r->caller.in_front) status = blas_try_services(r, false, &asked);
    if (blas_is_logging() && (status || !r->planned_bytes)) {
        blas_describe(r, true, description);
        blas_record(r->caller, !status, description);
    }
    if (asked || r->caller.in_front) return blas_status_of(r->caller, status);
    blas_describe(r, false, description);
    blas_complain(r->caller, "no op serves this call; the spec needs one with", description + 1);
    return BLAS_NOT_SUPPORTED;
}

static int blas_run_solver(const blas_system *s) {
#ifdef BLAS_SOLVER
    aotgemm_input triangle = BLAS_PASS(s->triangle), device_alpha = BLAS_PASS(s->device_alpha);
    aotgemm_output x = BLAS_PASS(s->x);
    return blas_status_of(s->caller, BLAS_SOLVER(s->stream, s->m, s->n, s->batch, &triangle, s->upper,
                                                 s->unit_diagonal, s->alpha, &device_alpha, &x));
#else
    blas_complain(s->caller, "the spec needs ", "helpers: {solve: triangular_solve}");
    return BLAS_NOT_SUPPORTED;
#endif
}

/* The helper is a plain kernel, so in front of the real library the call is only logged. */
int aotgemm_blas_solve(const blas_system *s) {
    int status = s->caller.in_front ? BLAS_NOT_SUPPORTED : blas_run_solver(s);
    blas_record(s->caller, !status, ", \"helper\": \"triangular_solve\"");
    return status;
}
