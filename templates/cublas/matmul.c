/* cublasLtMatmul. */

enum { LT_BY_COLUMN, LT_BY_ROW };                              /* orders */
enum { LT_STRIDED, LT_POINTERS };                              /* batch modes */
enum { LT_SCALAR = 0, LT_VECTOR = 3, LT_1_BY_128, LT_128_BY_128 }; /* scale modes */

/* A matrix as it enters the product. */
typedef struct { blas_operand operand; int type; int64_t rows, cols; bool by_row; } lt_matrix;

typedef struct {
    const lt_operation *operation;
    const lt_layout *layouts[4]; /* of A, B, C and D */
    const void *data[4], *alpha, *beta;
} lt_call;

static lt_matrix lt_transposed(lt_matrix x) {
    return (lt_matrix){blas_transposed(x.operand), x.type, x.cols, x.rows, !x.by_row};
}

static lt_matrix lt_matrix_of(const lt_call *call, int which, bool transposed) {
    const lt_layout *x = call->layouts[which];
    blas_operand operand = {call->data[which], x->order ? x->ld : 1, x->order ? 1 : x->ld, x->stride};
    lt_matrix stored = {operand, x->type, x->rows, x->cols, x->order == LT_BY_ROW};
    return transposed ? lt_transposed(stored) : stored;
}

static const char *lt_illegal(const lt_call *call) {
    static const char *const names[] = {"Adesc", "Bdesc", "Cdesc", "Ddesc"};
    const lt_operation *operation = call->operation;
    if (!operation || (unsigned)operation->transa > BLAS_OP_C || (unsigned)operation->transb > BLAS_OP_C)
        return "computeDesc";
    for (int i = 0; i < 4; i++) {
        const lt_layout *x = call->layouts[i];
        if (!x || x->rows < 0 || x->cols < 0 || x->batch < 0 || x->batch != call->layouts[0]->batch) return names[i];
        if ((unsigned)x->order <= LT_BY_ROW && x->ld < (x->order ? x->cols : x->rows)) return names[i];
    }
    lt_matrix a = lt_matrix_of(call, 0, operation->transa), b = lt_matrix_of(call, 1, operation->transb);
    if (b.rows != a.cols) return names[1];
    for (int i = 2; i < 4; i++)
        if (call->layouts[i]->rows != a.rows || call->layouts[i]->cols != b.cols) return names[i];
    return NULL;
}

static bool lt_has_types(const lt_call *call) {
    int a = call->layouts[0]->type, b = call->layouts[1]->type, c = call->layouts[2]->type, d = call->layouts[3]->type;
    int compute = call->operation->compute, sums = blas_sum_type(compute), scale = call->operation->scale_type;
    if (blas_is_fp8(a) && blas_is_fp8(b))
        return sums == BLAS_FP32 && scale == sums && (c == BLAS_FP32 || c == BLAS_FP16 || c == BLAS_BF16)
            && (d == c || blas_is_fp8(d));
    if (sums == BLAS_INT32 && scale == BLAS_FP32) return a == BLAS_INT8 && b == a && c == a && d == a;
    return scale == sums && c == d && blas_has_types(compute, a, b, d);
}

/* What no op can do in this call, if anything. */
static const char *lt_lacking(const lt_call *call, char *text, size_t size) {
    const lt_operation *operation = call->operation;
    int activation = operation->epilogue & ~LT_BIAS;
    if (operation->foreign) {
        snprintf(text, size, "the matmul descriptor's attribute %d", __builtin_ctzll(operation->foreign));
        return text;
    }
    for (int i = 0; i < 4; i++) {
        const lt_layout *x = call->layouts[i];
        if (x->foreign || (unsigned)x->order > LT_BY_ROW) return "a layout in planes or tiles";
        if ((unsigned)x->batch_mode > LT_POINTERS || x->batch_mode != call->layouts[0]->batch_mode) return "this batch mode";
    }
    if (!lt_has_types(call)) return "this combination of types";
    if ((unsigned)operation->pointer_mode > BLAS_ON_DEVICE) return "a vector of alpha";
    if (operation->epilogue != LT_PLAIN && operation->epilogue != LT_BIAS && activation != LT_RELU && activation != LT_GELU)
        return "an epilogue with an auxiliary matrix or a gradient";
    if (!(operation->epilogue & LT_BIAS)) return NULL;
    if (operation->bias_type != BLAS_NO_TYPE && !blas_type_name(operation->bias_type)) return "this type of bias";
    return call->layouts[3]->order == LT_BY_ROW || call->layouts[3]->batch_mode ? "a bias for a row-major D or for pointer arrays" : NULL;
}

/* The scales of a, or of w. False if no op can take them. */
static bool lt_set_scales(blas_request *r, bool of_w, int mode, const void *data) {
    blas_scaling *scaling = of_w ? &r->needs.w_scaling : &r->needs.a_scaling;
    blas_operand *scales = of_w ? &r->w_scale : &r->a_scale;
    *scales = (blas_operand){data, 1, 1, 0};
    if (mode == LT_SCALAR) {
        *scaling = data ? BLAS_BY_TENSOR : BLAS_UNSCALED;
        return !data || blas_is_fp8(r->needs.a);
    }
    *scaling = mode == LT_VECTOR ? BLAS_BY_ROW : BLAS_BY_BLOCK;
    if (mode == LT_1_BY_128) scales->col_stride = r->m;
    if (mode == LT_128_BY_128) scales->row_stride = (r->k + 511) / 512 * 4;
    bool whole = mode == LT_VECTOR || (mode == (of_w ? LT_128_BY_128 : LT_1_BY_128) && r->m % 4 == 0);
    return whole && r->batch == 1 && blas_is_fp8(r->needs.a);
}

static int lt_bias_type(const lt_operation *operation, const blas_features *needs) {
    if (operation->bias_type != BLAS_NO_TYPE) return operation->bias_type;
    if (needs->d == BLAS_INT8 || needs->d == BLAS_INT32) return operation->scale_type;
    return blas_is_fp8(needs->a) && needs->d != BLAS_FP16 && needs->c != BLAS_FP16 ? BLAS_BF16 : needs->d;
}

static void lt_set_epilogue(blas_request *r, const lt_operation *operation) {
    int epilogue = operation->epilogue;
    bool biased = epilogue & LT_BIAS && (operation->bias || r->planned_bytes);
    r->needs.activation = epilogue & LT_RELU ? BLAS_RELU : epilogue & LT_GELU ? BLAS_GELU_TANH : BLAS_NO_ACTIVATION;
    r->needs.bias = biased ? lt_bias_type(operation, &r->needs) : BLAS_NO_TYPE;
    if (biased) r->bias = (blas_operand){operation->bias, 0, 1, operation->bias_stride};
}

/* Fills in the rest of a request that has its caller, stream and workspace. */
static int lt_serve(blas_request *r, const lt_call *call) {
    char text[64];
    const char *fault = lt_illegal(call);
    if (fault) return aotgemm_blas_reject(r->caller, fault);
    if ((fault = lt_lacking(call, text, sizeof text))) return aotgemm_blas_refuse(r->caller, fault);
    /* The ops want a row-major D. For a column-major one they compute the transpose, from B and A. */
    const lt_operation *operation = call->operation;
    bool flips = call->layouts[3]->order == LT_BY_COLUMN;
    lt_matrix left = lt_matrix_of(call, 0, operation->transa), right = lt_matrix_of(call, 1, !operation->transb);
    lt_matrix a = flips ? right : left, w = flips ? left : right;
    lt_matrix c = lt_matrix_of(call, 2, flips), d = lt_matrix_of(call, 3, flips);
    r->m = a.rows, r->n = w.rows, r->k = a.cols, r->batch = call->layouts[3]->batch;
    r->a = a.operand, r->w = w.operand, r->c = c.operand, r->d = d.operand;
    r->layout = (a.by_row ? BLAS_MK_NK : BLAS_KM_NK) + !w.by_row;
    r->needs = (blas_features){
        .a = a.type, .w = w.type, .c = c.type, .d = d.type,
        .sums = operation->fast_accum && blas_is_fp8(a.type) ? BLAS_SHORT_SUMS : blas_sums_for(operation->compute, a.type),
        .batching = call->layouts[3]->batch_mode ? BLAS_POINTERS : r->batch > 1 ? BLAS_STRIDED : BLAS_SINGLE,
    };
    if (r->needs.batching == BLAS_POINTERS) blas_promise_alignment(r);
    if (!lt_set_scales(r, flips, operation->a_scale_mode, operation->a_scale)
        || !lt_set_scales(r, !flips, operation->b_scale_mode, operation->b_scale))
        return aotgemm_blas_refuse(r->caller, "this kind of scale");
    lt_set_epilogue(r, operation);
    if (!r->m || !r->n || !r->batch) return BLAS_SUCCESS;
    int status = blas_set_scalars(r, operation->pointer_mode, operation->scale_type, call->alpha, call->beta);
    return status ? status : aotgemm_blas_serve(r);
}

static int lt_matmul(blas_caller caller, void *handle, const lt_call *call, void *workspace, size_t bytes, void *stream) {
    bool usable = (uintptr_t)workspace % 256 == 0;
    blas_request r = {.caller = caller, .stream = stream, .workspace = usable ? workspace : NULL, .workspace_bytes = bytes};
    return handle ? lt_serve(&r, call) : BLAS_NOT_INITIALIZED;
}

/* The op chooses its own algo. */
BLAS_COMPUTES(cublasLtMatmul,
              (void *handle, void *operation, const void *alpha, const void *a, void *a_layout, const void *b, void *b_layout,
               const void *beta, const void *c, void *c_layout, void *d, void *d_layout,
               __attribute__((unused)) const void *algo, void *workspace, size_t bytes, void *stream),
              (handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, algo, workspace, bytes, stream),
              lt_matmul(BLAS_CALLER, handle, &(lt_call){
                  blas_own(operation), {blas_own(a_layout), blas_own(b_layout), blas_own(c_layout), blas_own(d_layout)},
                  {a, b, c, d}, alpha, beta}, workspace, bytes, stream))
