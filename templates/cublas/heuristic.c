/* cuBLASLt's preferences and heuristic. It offers one algo, which stands for AOTGEMM_AUTO. */

typedef struct {
    uint64_t foreign, workspace_bytes;
    uint32_t reductions, alignments[4]; /* an op takes any alignment */
} lt_preference;

typedef struct { uint64_t algo[8]; size_t workspace_bytes; int status; float waves; int reserved[4]; } lt_suggestion;

enum { LT_REDUCE_IN_COMPUTE_TYPE = 2, LT_ANY_REDUCTION = 7 };

static const lt_preference lt_new_preference = {.reductions = LT_ANY_REDUCTION, .alignments = {256, 256, 256, 256}};

static const lt_attribute lt_preference_attributes[] = {
    [0] = LT_FOREIGN(4, 0), /* the search mode */
    [1] = LT_OURS(lt_preference, workspace_bytes),
    [3] = LT_OURS(lt_preference, reductions),
    [5] = LT_OURS(lt_preference, alignments[0]),
    [6] = LT_OURS(lt_preference, alignments[1]),
    [7] = LT_OURS(lt_preference, alignments[2]),
    [8] = LT_OURS(lt_preference, alignments[3]),
    [9] = LT_FOREIGN(4, 0),   /* the most waves */
    [12] = LT_FOREIGN(8, -1), /* the instructions allowed */
};

BLAS_CREATES(cublasLtMatmulPreferenceCreate, (void **result), (result), lt_preference, lt_new_preference)
BLAS_DESTROYS(cublasLtMatmulPreferenceDestroy, BLAS_SUCCESS)
LT_SETS(cublasLtMatmulPreferenceSetAttribute, lt_preference_attributes)

/* It cannot know alpha and beta, and takes them to be 1 and 0. */
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   const lt_preference *preference, int wanted, lt_suggestion *results, int *count) {
    static const uint16_t half = 0x3c00;
    static const int32_t integer = 1, zero = 0;
    static const float single = 1;
    if (!handle) return BLAS_NOT_INITIALIZED;
    if (!operation || !preference || wanted <= 0 || !results || !count) return BLAS_INVALID_VALUE;
    *count = 0;
    if (preference->foreign || !(preference->reductions & LT_REDUCE_IN_COMPUTE_TYPE))
        return aotgemm_blas_refuse(BLAS_CALLER, "a preference that rules algos out");
    int type = ((lt_operation *)operation)->scale_type;
    const void *one = type == BLAS_FP16 ? (const void *)&half : type == BLAS_INT32 ? (const void *)&integer : &single;
    *results = (lt_suggestion){.waves = 1};
    blas_request r = {.caller = BLAS_CALLER, .workspace_bytes = preference->workspace_bytes,
                      .planned_bytes = &results->workspace_bytes};
    results->status = lt_serve(&r, &(lt_call){operation, {a, b, c, d}, {0}, one, &zero});
    *count = !results->status;
    return results->status;
}
