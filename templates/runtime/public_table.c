/* The parts of aotgemm_table_NAME that all libraries share, except for find_op.c.
 *
 * templates/public_table.j2 writes the table's entries. Those functions that a library may not
 * need are `inline`, so that the compiler does not warn of them.
 */

/* A function of the table, with what only the runtime knows about it. */
typedef struct {
    const aotgemm_function *function;
    bool reads_packed; /* whether it is an op with packed weights */
    /* Such an op's packer. These are null if the op was linked without it. */
    const aot_op *packer;
    const aot_packing *packing;
} aot_entry;

typedef struct {
    const char *name;
    int entry_count;
    const aot_entry *entries;
} aot_library;

static aotgemm_status aot_find_function(const aot_library *library, const char *name,
                                        const aotgemm_function **function) {
    if (!function)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, library->name, "function is null");
    *function = NULL;
    if (!name)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, library->name, "name is null");
    /* One function's short name can be another's full name, and then the full name wins. */
    size_t prefix_length = strlen(library->name) + 1;
    for (int i = 0; i < library->entry_count; i++) {
        const aotgemm_function *candidate = library->entries[i].function;
        if (strcmp(candidate->name, name) == 0) {
            *function = candidate;
            return AOTGEMM_OK;
        }
        if (strlen(candidate->name) > prefix_length
            && strcmp(candidate->name + prefix_length, name) == 0)
            *function = candidate;
    }
    if (*function)
        return AOTGEMM_OK;
    return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, library->name, "there is no function \"%.250s\"", name);
}

static const struct {
    const char *c_type;
    size_t bytes;
} aot_field_kinds[] = {
    [AOTGEMM_FIELD_INPUT] = {"an aotgemm_input", sizeof(aotgemm_input)},
    [AOTGEMM_FIELD_OUTPUT] = {"an aotgemm_output", sizeof(aotgemm_output)},
    [AOTGEMM_FIELD_POINTER] = {"a pointer", sizeof(void *)},
    [AOTGEMM_FIELD_FLOAT] = {"a float", sizeof(float)},
    [AOTGEMM_FIELD_INTEGER] = {"an int64_t", sizeof(int64_t)},
    [AOTGEMM_FIELD_CACHE] = {"an aotgemm_cache", sizeof(aotgemm_cache)},
};

/* A helper's params are the largest, as they have the four sizes besides the operands. */
_Static_assert(sizeof(aotgemm_params)
                   >= AOT_MAX_OPERANDS * sizeof(aotgemm_input) + 4 * sizeof(int64_t),
               "aotgemm_params has to hold any function's fields");

static aotgemm_status aot_set_field(const aotgemm_function *function, aotgemm_params *params,
                                    const char *name, const void *value, size_t value_bytes) {
    if (!function || !params || !name || !value)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, "set_field",
                        "function, params, name and value cannot be null");
    for (int i = 0; i < function->field_count; i++) {
        const aotgemm_field *field = function->fields[i];
        if (field->name[0] != name[0] || strcmp(field->name, name) != 0)
            continue;
        if (value_bytes != aot_field_kinds[field->kind].bytes)
            return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, function->name,
                            "%s is %s, and the value has %zu bytes", name,
                            aot_field_kinds[field->kind].c_type, value_bytes);
        memcpy((char *)params + field->offset, value, value_bytes);
        return AOTGEMM_OK;
    }
    return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, function->name, "it has no field \"%.100s\"", name);
}

/* Where a helper's parameters are in its params. */
typedef struct {
    int sizes[4];        /* the offsets of m, n, k and batch, or -1 for one that the helper lacks */
    const int *operands; /* the offset of each slot */
} aot_helper_offsets;

static inline aotgemm_status aot_call_helper(const aot_op *helper,
                                             const aot_helper_offsets *offsets, void *stream,
                                             const aotgemm_problem *problem, const void *params,
                                             int algo_id) {
    if (problem || algo_id != AOTGEMM_AUTO)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, helper->name,
                        "a helper takes a null problem and AOTGEMM_AUTO; its sizes are in params");
    if (!params)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, helper->name, "params is null");
    const char *base = params;
    int64_t sizes[4] = {1, 1, 1, 1};
    for (int i = 0; i < 4; i++)
        if (offsets->sizes[i] >= 0)
            memcpy(&sizes[i], base + offsets->sizes[i], sizeof sizes[i]);
    const void *fields[AOT_MAX_OPERANDS];
    for (int slot = 0; slot < helper->operand_count; slot++)
        fields[slot] = base + offsets->operands[slot];
    return aot_run_helper(helper, stream, sizes, fields);
}

/* An entry's `call` and `query` are never null. These two stand where a function has none. */

static inline aotgemm_status aot_refuse_call(void *stream, const aotgemm_problem *problem,
                                             const void *params, int algo_id) {
    (void)stream;
    (void)problem;
    (void)params;
    (void)algo_id;
    return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, "call",
                    "call a packer through its entry's `packer`, and a kernel by its C name");
}

static inline aotgemm_status aot_refuse_query(void *stream, const aotgemm_problem *problem,
                                              const void *params, int algo_id, aotgemm_plan *plan) {
    (void)stream;
    (void)problem;
    (void)params;
    (void)algo_id;
    (void)plan;
    return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, "query", "only an op can be queried");
}
