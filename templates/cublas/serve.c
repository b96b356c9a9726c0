/* Gives a request to the first op that can serve it. */

/* Warns of a call that fails. The preload stays silent, because it passes the call on. */
static void blas_complain(blas_caller caller, const char *first, const char *second) {
    if (!caller.is_preload)
        blas_warn("%s: %s%s", caller.function, first, second);
}

int aotgemm_blas_refuse(blas_caller caller, const char *what) {
    blas_log_call(caller, false, "");
    blas_complain(caller, what,
                  " is not supported, and no spec can add it; preload lib" BLAS_LIBRARY
                  "_preload.so in front of the real library instead");
    return BLAS_NOT_SUPPORTED;
}

int aotgemm_blas_reject(blas_caller caller, const char *parameter) {
    blas_complain(caller, parameter, " has an illegal value");
    return BLAS_INVALID_VALUE;
}

static aotgemm_input blas_input(blas_operand operand) {
    return (aotgemm_input){operand.data, operand.row_stride, operand.col_stride,
                           operand.batch_stride};
}

static aotgemm_output blas_output(blas_operand operand) {
    return (aotgemm_output){(void *)operand.data, operand.row_stride, operand.col_stride,
                            operand.batch_stride};
}

static aotgemm_blas_call blas_call_for(const blas_request *request) {
    return (aotgemm_blas_call){
        .stream = request->stream,
        .problem =
            {
                .size = sizeof(aotgemm_problem),
                .flags = request->batch_invariant ? AOTGEMM_BATCH_INVARIANT : 0,
                .m = request->m,
                .n = request->n,
                .k = request->k,
                .batch = request->batch,
                .a = blas_input(request->a),
                .w = blas_input(request->w),
                .d = blas_output(request->d),
                .workspace = request->workspace,
                .workspace_bytes = request->workspace_bytes,
            },
        .c = blas_input(request->c),
        .bias = blas_input(request->bias),
        .a_scale = blas_input(request->a_scale),
        .w_scale = blas_input(request->w_scale),
        .device_alpha = blas_input(request->device_alpha),
        .device_beta = blas_input(request->device_beta),
        .alpha = request->alpha,
        .beta = request->beta,
    };
}

/* Whether an op has every feature that a call needs. It may have more: a strided op can run a
 * single product, and an op can be given an alpha of 1, a beta of 0, or no bias if that is
 * optional. */
static bool blas_offers(const blas_service *service, const blas_features *needs) {
    const blas_features *offers = &service->offers;
    if (offers->a != needs->a || offers->w != needs->w || offers->d != needs->d)
        return false;
    if (offers->sums < needs->sums)
        return false;
    if (offers->batching != needs->batching
        && !(offers->batching == BLAS_STRIDED && needs->batching == BLAS_SINGLE))
        return false;
    if (offers->device_scalars != needs->device_scalars)
        return false;
    if (needs->alpha && !offers->alpha)
        return false;
    if (offers->c != needs->c && needs->c != BLAS_NO_TYPE)
        return false;
    if (offers->bias != needs->bias && !(service->bias_is_optional && needs->bias == BLAS_NO_TYPE))
        return false;
    if (offers->activation != needs->activation)
        return false;
    return offers->a_scaling == needs->a_scaling && offers->w_scaling == needs->w_scaling;
}

/* Whether each row starts and ends at a multiple of 16 bytes; or each column, if it is
 * column-major. A bitwise or of numbers is a multiple of a power of two only if each of the numbers
 * is. */
static bool blas_is_aligned(const blas_operand *operand, int type, int64_t rows, int64_t cols) {
    int64_t lengths =
        operand->col_stride == 1 ? (operand->row_stride | cols) : (operand->col_stride | rows);
    bool is_broadcast = !operand->row_stride || !operand->col_stride;
    if (is_broadcast)
        return false;
    uint64_t bytes = (uint64_t)(lengths | operand->batch_stride) * blas_bytes(type);
    return ((uintptr_t)operand->data | bytes) % 16 == 0;
}

/* Whether the op has a faster algo for this call than its fallback. Querying the op takes time, so
 * this skips the query in the usual case, in which every matrix is aligned. */
static bool blas_is_fast(const blas_service *service, const blas_request *request,
                         const aotgemm_blas_call *call) {
    if (!((service->layouts >> request->layout) & 1))
        return false;
    /* Alignment can depend on m, and a batch-invariant call needs the same op for every m. */
    if (request->batch_invariant)
        return true;
    if (request->needs.batching != BLAS_POINTERS
        && blas_is_aligned(&request->a, request->needs.a, request->m, request->k)
        && blas_is_aligned(&request->w, request->needs.w, request->n, request->k)
        && blas_is_aligned(&request->d, request->needs.d, request->m, request->n)
        && (!request->c.data
            || blas_is_aligned(&request->c, request->needs.c, request->m, request->n)))
        return true;
    aotgemm_plan plan;
    if (service->op->run(call, &plan) != AOTGEMM_OK)
        return false;
    return !service->op->is_fallback[plan.algo_id];
}

/* What an op has to offer. A batch-invariant call takes a strided op if there is one, so that a
 * batch of 1 gets the same op as a larger batch. */
static blas_features blas_wanted_features(const blas_request *request) {
    if (!request->batch_invariant || request->needs.batching != BLAS_SINGLE)
        return request->needs;
    blas_features strided = request->needs;
    strided.batching = BLAS_STRIDED;
    for (const blas_service *service = blas_services; service->op; service++)
        if (blas_offers(service, &strided))
            return strided;
    return request->needs;
}

/* Returns AOTGEMM_NOT_SUPPORTED if no op takes the request. `called_an_op` is set once an op has
 * been called; after that, a failure has a message from the op. */
static aotgemm_status blas_try_services(const blas_request *request, bool only_fast,
                                        bool *called_an_op) {
    aotgemm_blas_call call = blas_call_for(request);
    blas_features wanted = blas_wanted_features(request);
    for (const blas_service *service = blas_services; service->op; service++) {
        if (!blas_offers(service, &wanted) || (only_fast && !blas_is_fast(service, request, &call)))
            continue;
        aotgemm_plan plan = {0};
        aotgemm_status status = service->op->run(&call, request->planned_bytes ? &plan : NULL);
        *called_an_op = true;
        if (request->planned_bytes)
            *request->planned_bytes = plan.workspace_bytes;
        if (status != AOTGEMM_NOT_SUPPORTED)
            return status;
    }
    return AOTGEMM_NOT_SUPPORTED;
}

static int blas_status_of(blas_caller caller, aotgemm_status status) {
    if (status == AOTGEMM_OK)
        return BLAS_SUCCESS;
    blas_complain(caller, aotgemm_blas_last_error(), "");
    switch (status) {
    case AOTGEMM_INVALID_ARGUMENT: return BLAS_INVALID_VALUE;
    case AOTGEMM_NO_DRIVER: return BLAS_NOT_INITIALIZED;
    case AOTGEMM_CUDA_ERROR: return BLAS_EXECUTION_FAILED;
    default: return BLAS_NOT_SUPPORTED;
    }
}

/* The preload serves a call only with a fast algo, as any of the real library's kernels beats a
 * fallback. It passes on a call with an SM count, which only the real library can keep to. It also
 * passes on every batch-invariant call, since a row's bits would change if some sizes were ours and
 * others were not. */
static int blas_serve_in_preload(const blas_request *request) {
    bool called_an_op = false;
    bool may_serve = !request->batch_invariant && !request->sm_count_target;
    bool served = may_serve && blas_try_services(request, true, &called_an_op) == AOTGEMM_OK;
    blas_log_request(request, served);
    return served ? BLAS_SUCCESS : BLAS_NOT_SUPPORTED;
}

/* Tries the ops that have a fast algo for the call, and then those that have only a fallback. */
static int blas_serve_in_stand_in(const blas_request *request) {
    bool called_an_op = false;
    aotgemm_status status = blas_try_services(request, true, &called_an_op);
    if (status == AOTGEMM_NOT_SUPPORTED)
        status = blas_try_services(request, false, &called_an_op);
    if (status || !request->planned_bytes)
        blas_log_request(request, !status);
    if (called_an_op)
        return blas_status_of(request->caller, status);

    char description[BLAS_LINE_BYTES];
    blas_describe(request, false, description);
    /* The description starts with a comma, which the message skips. */
    blas_complain(request->caller, "no op serves this call; the spec needs one with",
                  description + 1);
    return BLAS_NOT_SUPPORTED;
}

int aotgemm_blas_serve(const blas_request *request) {
    return request->caller.is_preload ? blas_serve_in_preload(request)
                                      : blas_serve_in_stand_in(request);
}

static int blas_run_solver(const blas_system *system) {
    if (!aotgemm_blas_solver) {
        blas_complain(system->caller, "the spec needs ", "helpers: {solve: triangular_solve}");
        return BLAS_NOT_SUPPORTED;
    }
    aotgemm_input triangle = blas_input(system->triangle);
    aotgemm_input device_alpha = blas_input(system->device_alpha);
    aotgemm_output x = blas_output(system->x);
    return blas_status_of(system->caller,
                          aotgemm_blas_solver(system->stream, system->m, system->n, system->batch,
                                              &triangle, system->upper, system->unit_diagonal,
                                              system->alpha, &device_alpha, &x));
}

/* The helper is a simple kernel, so the preload only logs the call and leaves it to the real
 * library. */
int aotgemm_blas_solve(const blas_system *system) {
    int status = system->caller.is_preload ? BLAS_NOT_SUPPORTED : blas_run_solver(system);
    blas_log_call(system->caller, !status, ", \"helper\": \"triangular_solve\"");
    return status;
}
