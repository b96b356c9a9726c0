/* Implements the table's find_op, which chooses the op for a matrix that a program meets at run
 * time.
 *
 * A *candidate* is an op that has the request's steps, batching, types and scaling. If the request
 * has a checkpoint, part_checks.c then decides which candidates hold it, and the one that
 * takes the fewest bytes wins. None of this needs the driver, or reads device memory.
 */

#define AOT_BAD_REQUEST(...) AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, "find_op", __VA_ARGS__)

static const char *aot_or_none(const char *word) {
    return word ? word : "none";
}

/* When packing, a part may leave some facts to the dtype. Here the dtype is what is being chosen,
 * so a wrong guess would give wrong weights. */
static aotgemm_status aot_check_described(const aotgemm_request *request, int index) {
    const aotgemm_checkpoint *given = &request->parts[index];
    AOT_TRY(aot_check_size_and_format(&(aot_packer){.name = "find_op", .index = index}, given));
    const aot_format *format = &aot_formats[given->format];
    if (!format->group_size && !given->group_size)
        return AOT_BAD_REQUEST("parts[%d].group_size is 0; give the checkpoint's, or -1 for a row",
                               index);
    if (aot_has_4_or_8_bits(given->format) && given->bits != 4 && given->bits != 8)
        return AOT_BAD_REQUEST("parts[%d].bits is %d, and %s needs 4 or 8 here", index, given->bits,
                               format->name);
    if (given->format == AOTGEMM_PLAIN && !request->w_type)
        return AOT_BAD_REQUEST("w_type is null, and parts[%d] is AOTGEMM_PLAIN, which needs it",
                               index);
    return AOTGEMM_OK;
}

/* The columns that the caller will pack. If the first part is wrong, part_checks.c says so. */
static int64_t aot_columns_to_pack(const aotgemm_request *request) {
    const aotgemm_checkpoint *first = &request->parts[0];
    if (request->k)
        return request->k;
    bool is_valid = aot_is_size(first->k) && aot_is_size(first->first_col);
    return is_valid && first->first_col < first->k ? first->k - first->first_col : 0;
}

static bool aot_has_act_order(const aotgemm_request *request) {
    for (int index = 0; index < request->part_count; index++)
        if (request->parts[index].act_order)
            return true;
    return false;
}

/* Refuses a part that no dtype could hold. That is done before the search, so that the status does
 * not depend on which ops the library has. */
static aotgemm_status aot_check_request_parts(const aotgemm_request *request) {
    for (int index = 0; index < request->part_count; index++)
        AOT_TRY(aot_check_described(request, index));
    aot_packer packer = {
        .name = "find_op",
        .k = aot_columns_to_pack(request),
        .sorts = aot_has_act_order(request),
    };
    for (packer.index = 0; packer.index < request->part_count; packer.index++) {
        aot_part part = {0};
        AOT_TRY(aot_check_well_formed(&packer, &request->parts[packer.index], &part));
    }
    return AOTGEMM_OK;
}

static aotgemm_status aot_check_request(const aotgemm_request *request) {
    if (!request)
        return AOT_BAD_REQUEST("request is null");
    if (request->size != sizeof *request)
        return AOT_BAD_REQUEST("size is %u, but sizeof(aotgemm_request) is %zu", request->size,
                               sizeof *request);
    if (!request->steps)
        return AOT_BAD_REQUEST("steps is null; a plain product has the steps \"\"");
    if (!request->a_type || !request->d_type)
        return AOT_BAD_REQUEST("%s is null", request->a_type ? "d_type" : "a_type");
    if (request->part_count < 0 || (request->part_count > 0) != (request->parts != NULL))
        return AOT_BAD_REQUEST("part_count is %d, and parts is %s", request->part_count,
                               request->parts ? "not null" : "null");
    if (!request->parts && !request->w_type)
        return AOT_BAD_REQUEST("it needs either parts, or the w_type of a plain matrix");
    if (!aot_is_size(request->k))
        return AOT_BAD_REQUEST("k can be 0 to %d", AOT_MAX_SIZE);
    return request->parts ? aot_check_request_parts(request) : AOTGEMM_OK;
}

/* An op with a scale for each row also takes a single scale, as a vector whose stride is 0. */
static bool aot_scaling_serves(const char *offered, const char *wanted) {
    return strcmp(offered, wanted) == 0
           || (strcmp(offered, "row") == 0 && strcmp(wanted, "tensor") == 0);
}

/* Whether the function is an op that has all that the request names, except perhaps its steps. */
static bool aot_has_types(const aot_entry *entry, const aotgemm_request *request) {
    const aotgemm_function *op = entry->function;
    if (!op->batching)
        return false;
    bool weights_fit = request->parts ? entry->packer != NULL : !entry->reads_packed;
    return weights_fit && strcmp(op->batching, aot_or_none(request->batching)) == 0
           && strcmp(op->a_type, request->a_type) == 0 && strcmp(op->d_type, request->d_type) == 0
           && (!request->w_type || strcmp(op->w_type, request->w_type) == 0)
           && aot_scaling_serves(op->a_scaling, aot_or_none(request->a_scaling))
           && aot_scaling_serves(op->w_scaling, aot_or_none(request->w_scaling));
}

static bool aot_is_candidate_op(const aot_entry *entry, const aotgemm_request *request) {
    const char *steps = entry->function->steps;
    return aot_has_types(entry, request) && steps
           && aot_steps_to_skip(steps, request->steps) != AOT_STEPS_DIFFER;
}

/* Refuses two cases that the packer accepts. Zeros for a dtype without zero points are right only
 * if the checkpoint is symmetric. A plain part's zeros for `zero_points: float` are right only if
 * the caller means them as offsets. A search can tell neither. */
static aotgemm_status aot_check_zeros(const aot_packer *packer, const aotgemm_checkpoint *given) {
    aot_zero_points zero_points = packer->packing->zero_points;
    if (given->zeros && zero_points == AOT_ZEROS_NONE)
        return AOT_PART_REFUSED(" has zeros, so it needs '%s'; if it is symmetric, leave them null",
                                "zero_points: true");
    if (given->zeros && zero_points == AOT_ZEROS_FLOAT && given->format == AOTGEMM_PLAIN)
        return AOT_PART_REFUSED(" has zero points, which '%s' would read as offsets",
                                "zero_points: float");
    return AOTGEMM_OK;
}

/* Checks that the op's dtype holds every part. With a null `name`, a failure leaves no message. */
static aotgemm_status aot_check_holds(const aot_entry *entry, const aotgemm_request *request,
                                      const char *name) {
    aot_packer packer = {
        .name = name,
        .op = entry->packer,
        .packing = entry->packing,
        .k = aot_columns_to_pack(request),
        .sorts = aot_has_act_order(request) && entry->packing->sorted_name,
    };
    for (packer.index = 0; packer.index < request->part_count; packer.index++) {
        aot_part part = {0};
        AOT_TRY(aot_check_part(&packer, &request->parts[packer.index], &part));
        AOT_TRY(aot_check_zeros(&packer, &request->parts[packer.index]));
    }
    return AOTGEMM_OK;
}

/* Returns the packed size for an N of 1. Any other N would order the dtypes in the same way, as all
 * of them pad N alike. */
static int64_t aot_bytes_to_compare(const aot_entry *entry, const aotgemm_request *request) {
    if (!request->parts)
        return 0;
    return (int64_t)aot_packed_bytes(entry->packer, 1, aot_columns_to_pack(request));
}

/* Counts the scalings for which the op has `row` where the request has `tensor`. */
static int aot_widened_scalings(const aotgemm_function *op, const aotgemm_request *request) {
    return (strcmp(op->a_scaling, aot_or_none(request->a_scaling)) != 0)
           + (strcmp(op->w_scaling, aot_or_none(request->w_scaling)) != 0);
}

/* Whether one candidate is to be preferred to another. On a tie, the earlier one in the spec stays.
 */
static bool aot_is_better_op(const aot_entry *entry, const aot_entry *best,
                             const aotgemm_request *request) {
    int64_t bytes = aot_bytes_to_compare(entry, request);
    int64_t best_bytes = aot_bytes_to_compare(best, request);
    if (bytes != best_bytes)
        return bytes < best_bytes;
    /* Integer zero points are exact, and offsets are rounded. */
    if (request->parts && entry->packing->zero_points != best->packing->zero_points)
        return entry->packing->zero_points < best->packing->zero_points;
    int widened = aot_widened_scalings(entry->function, request);
    int best_widened = aot_widened_scalings(best->function, request);
    if (widened != best_widened)
        return widened < best_widened;
    return aot_steps_to_skip(entry->function->steps, request->steps)
           < aot_steps_to_skip(best->function->steps, request->steps);
}

static int aot_parts_of_known_format(const aot_entry *entry, const aotgemm_request *request) {
    int count = 0;
    for (int index = 0; index < request->part_count; index++)
        count += entry->packing->checkpoints >> request->parts[index].format & 1;
    return count;
}

/* Of two candidates that do not hold the parts, the closer one has the more telling reason. That is
 * the one which takes their formats, and then the one with the wider dtype. */
static bool aot_is_closer_op(const aot_entry *entry, const aot_entry *closest,
                             const aotgemm_request *request) {
    int known = aot_parts_of_known_format(entry, request);
    int closest_known = aot_parts_of_known_format(closest, request);
    if (known != closest_known)
        return known > closest_known;
    return aot_bytes_to_compare(entry, request) > aot_bytes_to_compare(closest, request);
}

static aotgemm_status aot_fail_with_closest(const aot_entry *closest,
                                            const aotgemm_request *request) {
    char name[AOT_MESSAGE_BYTES];
    snprintf(name, sizeof name, "find_op: no op holds these weights; the closest is %.250s",
             closest->function->name);
    /* Only the message is wanted. A packer may call the parts invalid for its own dtype, but they
     * are well formed, and a request for other types may find an op for them. */
    aot_check_holds(closest, request, name);
    return AOTGEMM_NOT_SUPPORTED;
}

/* Lists the different steps of the ops that have the request's types, as far as there is room. */
static void aot_list_steps(const aot_library *library, const aotgemm_request *request, char *list,
                           size_t room) {
    *list = '\0';
    for (int i = 0; i < library->entry_count; i++) {
        const aot_entry *entry = &library->entries[i];
        if (!aot_has_types(entry, request))
            continue;
        char item[AOT_MESSAGE_BYTES] = " (unknown, in an older release's objects)";
        if (entry->function->steps)
            snprintf(item, sizeof item, " \"%.300s\"", entry->function->steps);
        size_t used = strlen(list);
        size_t item_bytes = strlen(item) + 1;
        if (!strstr(list, item) && used + item_bytes <= room)
            memcpy(list + used, item, item_bytes);
    }
}

static aotgemm_status aot_fail_without_candidates(const aot_library *library,
                                                  const aotgemm_request *request) {
    char steps[AOT_MESSAGE_BYTES];
    aot_list_steps(library, request, steps, sizeof steps);
    if (*steps)
        return AOT_FAIL(
            AOTGEMM_NOT_SUPPORTED, "find_op",
            "no op has the steps \"%.120s\"; those with these types and batching have%s",
            request->steps, steps);
    return AOT_FAIL(
        AOTGEMM_NOT_SUPPORTED, "find_op",
        "no op has batching %.20s, A in %.20s with scaling %.20s, W %s %.20s with scaling "
        "%.20s, and D in %.20s",
        aot_or_none(request->batching), request->a_type, aot_or_none(request->a_scaling),
        request->parts ? "packed in" : "in", request->w_type ? request->w_type : "any type",
        aot_or_none(request->w_scaling), request->d_type);
}

static aotgemm_status aot_find_op(const aot_library *library, const aotgemm_request *request,
                                  const aotgemm_function **op) {
    if (!op)
        return AOT_BAD_REQUEST("op is null");
    *op = NULL;
    AOT_TRY(aot_check_request(request));

    const aot_entry *best = NULL;
    const aot_entry *closest = NULL;
    for (int i = 0; i < library->entry_count; i++) {
        const aot_entry *entry = &library->entries[i];
        if (!aot_is_candidate_op(entry, request))
            continue;
        if (!request->parts || aot_check_holds(entry, request, NULL) == AOTGEMM_OK) {
            if (!best || aot_is_better_op(entry, best, request))
                best = entry;
        } else if (!closest || aot_is_closer_op(entry, closest, request)) {
            closest = entry;
        }
    }
    if (best) {
        *op = best->function;
        return AOTGEMM_OK;
    }
    if (closest)
        return aot_fail_with_closest(closest, request);
    return aot_fail_without_candidates(library, request);
}
