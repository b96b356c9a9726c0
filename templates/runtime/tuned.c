/* Finds the entries of the tuning file that speak of a call. */

static int aot_compare_shape(const aot_tuned *tuned, const aot_call *call) {
    const int64_t differences[] = {tuned->m - call->m, tuned->n - call->n, tuned->k - call->k,
                                   tuned->batch - call->batch};
    for (int i = 0; i < 4; i++)
        if (differences[i]) return differences[i] < 0 ? -1 : 1;
    return 0;
}

/* The index of the first entry whose shape is the call's, or a later one. */
static int aot_first_tuned(const aot_call *call) {
    int low = 0, high = call->op->tuned_count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (aot_compare_shape(&call->op->tuned[middle], call) < 0) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* An entry was timed on packed operands in its variant's layout. It says nothing of a call that
 * more variants fit, such as one whose rows are padded. */
static bool aot_had_all_rivals(const aot_tuned *tuned, const aot_call *call, aot_misfits misfits) {
    const aot_op *op = call->op;
    aot_misfits timed = {{0, 0}, {0, 0}, 0};
    for (int slot = 0; slot < op->operand_count; slot++) {
        const aot_value *value = &call->values[slot];
        bool transposed = tuned->variant->needs.transposed >> slot & 1;
        aot_value packed = aot_packed(value->rows, value->cols, transposed);
        if (value->data) aot_add_misfits(&timed, slot, &packed, op->operands[slot].size);
    }
    for (const aot_variant *each = op->variants; each < op->variants + op->variant_count; each++)
        if (each->arch == tuned->variant->arch && aot_refused_slots(&each->needs, timed)
            && !aot_refused_slots(&each->needs, misfits))
            return false;
    return true;
}
