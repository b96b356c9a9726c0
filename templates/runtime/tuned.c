/* Finds the entries of the tuning file that apply to a call. */

/* Returns -1, 0 or 1, as the entry's shape sorts before, with or after the call's. */
static int aot_compare_shape(const aot_tuned *tuned, const aot_call *call) {
    const int64_t differences[] = {tuned->m - call->m, tuned->n - call->n, tuned->k - call->k,
                                   tuned->batch - call->batch};
    for (int i = 0; i < 4; i++)
        if (differences[i])
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

/* The index of the first entry whose shape does not sort before the call's. */
static int aot_first_tuned(const aot_call *call) {
    int low = 0, high = call->op->tuned_count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (aot_compare_shape(&call->op->tuned[middle], call) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Whether every variant that can take this call's operands was also a candidate when the entry was
 * tuned. Tuning times dense operands in the winning variant's layout. More variants may fit other
 * operands, such as those with padded rows, and then the entry does not tell which is the fastest.
 */
static bool aot_tuning_tried_all_candidates(const aot_tuned *tuned, const aot_call *call,
                                            aot_violations violations) {
    const aot_op *op = call->op;
    aot_violations violations_when_tuned = {{0, 0}, {0, 0}, 0};
    for (int slot = 0; slot < op->operand_count; slot++) {
        const aot_value *value = &call->values[slot];
        bool transposed = (tuned->variant->needs.transposed >> slot) & 1;
        aot_value dense = aot_dense(value->rows, value->cols, transposed);
        if (value->data)
            aot_add_violations(&violations_when_tuned, slot, &dense, op->operands[slot].size);
    }
    const aot_variant *end = op->variants + op->variant_count;
    for (const aot_variant *variant = op->variants; variant < end; variant++) {
        if (variant->arch != tuned->variant->arch)
            continue;
        bool was_refused = aot_refused_slots(&variant->needs, violations_when_tuned);
        if (was_refused && !aot_refused_slots(&variant->needs, violations))
            return false;
    }
    return true;
}
