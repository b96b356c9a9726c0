/* Checks the calls of the helpers that take a model's constants as arguments.
 *
 * Each such kind has a function here that takes the place of aot_check_operands. It checks the
 * constants first. They decide the extents of some operands, such as a list of m * top_k, which the
 * tables cannot express. So it fills those in on a copy of the helper's tables, and has the usual
 * checks run on that copy. aotgemm/formats/run_time_extents.py has the same extents for Python.
 *
 * The slots below follow `define` in each kind's file in aotgemm/kernels/helpers.
 */

enum { AOT_MAX_EXPERTS = 1024, AOT_MAX_TOP_K = 32, AOT_MAX_SETS = 64, AOT_MAX_HEAD_DIM = 1024 };

/* What a helper's table points to. It is a struct so that tables.h need not know these types. */
struct aot_helper_check {
    aotgemm_status (*run)(aot_call *call, const void *const *fields);
};

/* A copy of a helper's tables, whose operands can be given the extents of one call. */
typedef struct {
    aot_op op;
    aot_operand operands[AOT_MAX_OPERANDS];
} aot_sized_helper;

static void aot_copy_helper(const aot_op *helper, aot_sized_helper *copy) {
    copy->op = *helper;
    copy->op.operands = copy->operands;
    memcpy(copy->operands, helper->operands, (size_t)helper->operand_count * sizeof(aot_operand));
}

static aotgemm_status aot_check_sized_operands(aot_call *call, const aot_sized_helper *sized,
                                               const void *const *fields) {
    const aot_op *helper = call->op;
    call->op = &sized->op;
    aotgemm_status status = aot_check_operands(call, fields, false);
    call->op = helper;
    return status;
}

static aotgemm_status aot_check_range(const aot_call *call, const char *name, int64_t value,
                                      int64_t least, int64_t most) {
    if (value >= least && value <= most)
        return AOTGEMM_OK;
    return AOT_INVALID(call, "%s is %lld, and can be %lld to %lld", name, (long long)value,
                       (long long)least, (long long)most);
}

/* Reads the integer in a slot into `value`, and checks its range. */
static aotgemm_status aot_read_integer(const aot_call *call, const void *const *fields, int slot,
                                       int64_t least, int64_t most, int64_t *value) {
    memcpy(value, fields[slot], sizeof *value);
    return aot_check_range(call, call->op->operands[slot].name, *value, least, most);
}

static aotgemm_status aot_check_at_most(const aot_call *call, const void *const *fields, int slot,
                                        int64_t most) {
    int64_t value;
    return aot_read_integer(call, fields, slot, 0, most, &value);
}

/* Checks the operands of a helper that routes. A list with an entry for each token gets one for
 * each of the token's choices. So do the rows of a matrix that is read through an index. */
static aotgemm_status aot_check_choices(aot_call *call, const void *const *fields, int64_t top_k) {
    aot_sized_helper sized;
    aot_copy_helper(call->op, &sized);
    /* The kernels number the choices in 32 bits, even if every list is left out. */
    if (call->m > AOT_MAX_SIZE / top_k)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, call->op->name, "m times top_k can be at most %d",
                        AOT_MAX_SIZE);
    for (int slot = 0; slot < sized.op.operand_count; slot++) {
        aot_operand *operand = &sized.operands[slot];
        if (operand->passed_as == AOT_AS_ADDRESS && operand->cols.dim == AOT_DIM_M)
            operand->cols.times = (int)top_k;
        else if (operand->index)
            operand->rows.times = (int)top_k;
    }
    return aot_check_sized_operands(call, &sized, fields);
}

static inline aotgemm_status aot_check_dynamic_route(aot_call *call, const void *const *fields) {
    enum { TOP_K = 3, SIGMOID, RENORMALIZE, N_GROUP, TOPK_GROUP };
    int64_t experts = call->k;
    int64_t sets, best_sets, top_k;
    AOT_TRY(aot_check_range(call, "k, the number of experts,", experts, 1, AOT_MAX_EXPERTS));
    AOT_TRY(aot_check_at_most(call, fields, SIGMOID, 1));
    AOT_TRY(aot_check_at_most(call, fields, RENORMALIZE, 1));
    AOT_TRY(aot_read_integer(call, fields, N_GROUP, 1, AOT_MAX_SETS, &sets));
    if (experts % sets || (sets > 1 && experts / sets < 2))
        return AOT_INVALID(call, "n_group has to divide k, into sets of at least 2");
    AOT_TRY(aot_read_integer(call, fields, TOPK_GROUP, 1, sets, &best_sets));
    int64_t eligible = experts / sets * best_sets;
    int64_t most = eligible < AOT_MAX_TOP_K ? eligible : AOT_MAX_TOP_K;
    AOT_TRY(aot_read_integer(call, fields, TOP_K, 1, most, &top_k));
    return aot_check_choices(call, fields, top_k);
}

static inline aotgemm_status aot_check_sort_experts(aot_call *call, const void *const *fields) {
    AOT_TRY(aot_check_range(call, "k, which is top_k,", call->k, 1, AOT_MAX_EXPERTS));
    return aot_check_choices(call, fields, call->k);
}

static inline aotgemm_status aot_check_dynamic_combine(aot_call *call, const void *const *fields) {
    enum { TOP_K = 0 };
    int64_t top_k;
    AOT_TRY(aot_read_integer(call, fields, TOP_K, 1, AOT_MAX_EXPERTS, &top_k));
    return aot_check_choices(call, fields, top_k);
}

static inline aotgemm_status aot_check_activation(aot_call *call, const void *const *fields) {
    enum { FUNCTION = 0, LAST_FUNCTION = 4 };
    AOT_TRY(aot_check_at_most(call, fields, FUNCTION, LAST_FUNCTION));
    return aot_check_operands(call, fields, false);
}

enum {
    AOT_ROPE_Q_HEADS = 2,
    AOT_ROPE_KV_HEADS,
    AOT_ROPE_Q_GAP,
    AOT_ROPE_Q_NORM,
    AOT_ROPE_K_NORM,
    AOT_ROPE_EPS,
    AOT_ROPE_PLUS_ONE,
    AOT_ROPE_NORM_DIM,
    AOT_ROPE_ACROSS_HEADS,
    AOT_ROPE_V_MODE,
    AOT_ROPE_POSITIONS,
    AOT_ROPE_TABLE_ROWS,
    AOT_ROPE_COS,
    AOT_ROPE_SIN,
    AOT_ROPE_ROTARY_DIM,
    AOT_ROPE_ROTARY_START,
    AOT_ROPE_INTERLEAVED,
    AOT_ROPE_K_CACHE,
    AOT_ROPE_V_CACHE,
    AOT_ROPE_SLOT_MAPPING
};
enum { AOT_V_FROM_K = 2 }; /* a value of v_mode */

/* The integers of a call of `rope` that its other checks depend on. */
typedef struct {
    int64_t q_heads, kv_heads, q_gap, norm_dim, across_heads, v_mode, rotary_dim;
    bool has_v_columns;
} aot_rope_settings;

static aotgemm_status aot_read_rope_settings(const aot_call *call, const void *const *fields,
                                             aot_rope_settings *rope) {
    int64_t head_dim = call->k;
    AOT_TRY(aot_check_range(call, "k, the size of a head,", head_dim, 2, AOT_MAX_HEAD_DIM));
    AOT_TRY(aot_read_integer(call, fields, AOT_ROPE_ROTARY_DIM, 0, head_dim, &rope->rotary_dim));
    if (head_dim % 2 || rope->rotary_dim % 2)
        return AOT_INVALID(call, "k and rotary_dim have to be even");
    AOT_TRY(aot_check_at_most(call, fields, AOT_ROPE_ROTARY_START, head_dim - rope->rotary_dim));
    AOT_TRY(aot_check_at_most(call, fields, AOT_ROPE_INTERLEAVED, 1));
    AOT_TRY(aot_check_at_most(call, fields, AOT_ROPE_PLUS_ONE, 1));
    AOT_TRY(aot_read_integer(call, fields, AOT_ROPE_NORM_DIM, 0, head_dim, &rope->norm_dim));
    AOT_TRY(aot_read_integer(call, fields, AOT_ROPE_ACROSS_HEADS, 0, 1, &rope->across_heads));
    AOT_TRY(aot_read_integer(call, fields, AOT_ROPE_V_MODE, 0, AOT_V_FROM_K, &rope->v_mode));
    AOT_TRY(aot_read_integer(call, fields, AOT_ROPE_Q_HEADS, 0, AOT_MAX_SIZE, &rope->q_heads));
    AOT_TRY(aot_read_integer(call, fields, AOT_ROPE_KV_HEADS, 0, AOT_MAX_SIZE, &rope->kv_heads));
    AOT_TRY(aot_read_integer(call, fields, AOT_ROPE_Q_GAP, 0, AOT_MAX_SIZE, &rope->q_gap));
    if (rope->across_heads && (rope->norm_dim || rope->q_gap))
        return AOT_INVALID(call, "with norm_across_heads, norm_dim and q_gap have to be 0");

    int64_t k_columns = rope->kv_heads * head_dim;
    int64_t v_columns = call->n - rope->q_heads * (head_dim + rope->q_gap) - k_columns;
    if (v_columns && v_columns != k_columns)
        return AOT_INVALID(call, "n is not q_heads * (k + q_gap) + 2 * kv_heads * k, or without v "
                                 "q_heads * (k + q_gap) + kv_heads * k");
    rope->has_v_columns = v_columns > 0;
    if (rope->has_v_columns && rope->v_mode == AOT_V_FROM_K)
        return AOT_INVALID(call, "v_mode is 2, so n cannot have columns for v");
    return AOTGEMM_OK;
}

static aot_axis aot_fixed_axis(int64_t length) {
    return (aot_axis){.dim = AOT_DIM_ONE, .per = 1, .times = (int)length};
}

/* Gives the norms' weights and the tables their extents in this call. An operand that gets no
 * columns is not looked at, and the kernel gets a null pointer for it. */
static void aot_size_rope_operands(const aot_call *call, const aot_rope_settings *rope,
                                   aot_operand *operands) {
    int64_t norm_dim = rope->norm_dim ? rope->norm_dim : call->k;
    int64_t q_weights = rope->across_heads ? rope->q_heads * call->k : norm_dim;
    int64_t k_weights = rope->across_heads ? rope->kv_heads * call->k : norm_dim;
    operands[AOT_ROPE_Q_NORM].cols = aot_fixed_axis(q_weights);
    operands[AOT_ROPE_K_NORM].cols = aot_fixed_axis(k_weights);

    bool has_rope = rope->rotary_dim > 0;
    operands[AOT_ROPE_POSITIONS].optional = !has_rope;
    for (int slot = AOT_ROPE_COS; slot <= AOT_ROPE_SIN; slot++) {
        operands[slot].rows.dim = AOT_DIM_M; /* which row_count then replaces */
        operands[slot].row_count = has_rope ? AOT_ROPE_TABLE_ROWS : 0;
        operands[slot].cols = aot_fixed_axis(rope->rotary_dim / 2);
        operands[slot].optional = false;
    }

    /* The usual checks have to skip the caches, which aot_check_rope_caches reads instead. Unlike
     * those of the step kv_cache, they may be null, and need not be aligned to 16 bytes. */
    for (int slot = AOT_ROPE_K_CACHE; slot <= AOT_ROPE_V_CACHE; slot++) {
        operands[slot].passed_as = AOT_AS_ADDRESS;
        operands[slot].cols = aot_fixed_axis(0);
    }
}

/* Fills in the value of a cache, unless it is left out. */
static aotgemm_status aot_read_rope_cache(aot_call *call, int slot, const aotgemm_cache *cache) {
    const aot_operand *operand = &call->op->operands[slot];
    if (!cache || !cache->data)
        return AOTGEMM_OK;
    if (!call->values[AOT_ROPE_SLOT_MAPPING].data)
        return AOT_INVALID(call, "%s needs a slot_mapping", operand->name);
    if (cache->token_stride < 0 || cache->head_stride < 0 || cache->block_stride < 0)
        return AOT_INVALID(call, "%s has a negative stride", operand->name);
    if ((uintptr_t)cache->data % (unsigned)operand->size)
        return AOT_INVALID(call, "%s.data is not aligned to its %d-byte elements", operand->name,
                           operand->size);
    call->values[slot] = (aot_value){
        .data = (uintptr_t)cache->data,
        .row_stride = cache->token_stride,
        .col_stride = cache->head_stride,
        .batch_stride = cache->block_stride,
    };
    return AOTGEMM_OK;
}

static aotgemm_status aot_check_rope_caches(aot_call *call, const aot_rope_settings *rope,
                                            const void *const *fields) {
    AOT_TRY(aot_read_rope_cache(call, AOT_ROPE_K_CACHE, fields[AOT_ROPE_K_CACHE]));
    if (rope->has_v_columns || rope->v_mode == AOT_V_FROM_K)
        AOT_TRY(aot_read_rope_cache(call, AOT_ROPE_V_CACHE, fields[AOT_ROPE_V_CACHE]));

    /* The layout checks of the step kv_cache apply. They expect an op whose N is the heads of q, k
     * and v with no gaps, so the call poses as one while they run. */
    const aot_op *helper = call->op;
    int64_t n = call->n;
    aot_op with_heads = *helper;
    with_heads.head_dim = (int)call->k;
    with_heads.head_counts = AOT_ROPE_Q_HEADS;
    with_heads.key_cache = AOT_ROPE_K_CACHE;
    call->op = &with_heads;
    call->n = (rope->q_heads + 2 * rope->kv_heads) * call->k;
    aotgemm_status status = aot_check_cache_layouts(call);
    call->op = helper;
    call->n = n;
    return status;
}

static inline aotgemm_status aot_check_rope(aot_call *call, const void *const *fields) {
    aot_rope_settings rope;
    aot_sized_helper sized;
    AOT_TRY(aot_read_rope_settings(call, fields, &rope));
    aot_copy_helper(call->op, &sized);
    aot_size_rope_operands(call, &rope, sized.operands);
    AOT_TRY(aot_check_sized_operands(call, &sized, fields));
    if (rope.v_mode == AOT_V_FROM_K && !call->values[AOT_ROPE_K_NORM].data)
        return AOT_INVALID(call, "v_mode is 2, which needs a k_norm");
    return aot_check_rope_caches(call, &rope, fields);
}
