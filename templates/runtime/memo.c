/* Remembers AUTO's choices, as the cost model takes about as long as a launch.
 *
 * An entry is one word, so it needs no lock: a key's high bits, and the variant's index plus one.
 */

#define AOT_INDEX_MASK UINT64_C(0xffff)

/* A hash of all that a choice depends on. */
static uint64_t aot_choice_key(const aot_call *call, const aot_context *context,
                               aot_misfits misfits) {
    uint64_t present = 0, key = 0;
    for (int slot = 0; slot < call->op->operand_count; slot++)
        present = present << 1 | (call->values[slot].data != 0);
    const uint64_t facts[] = {
        (uint64_t)call->m << 32 | (uint64_t)call->n,
        (uint64_t)call->k << 32 | call->flags,
        (uint64_t)misfits.unaligned[0] << 32 | misfits.ragged[0],
        (uint64_t)misfits.unaligned[1] << 32 | misfits.ragged[1],
        (uint64_t)call->batch << 32 | misfits.scattered,
        present << 32 | (uint64_t)context->machine.sms << 8 | (uint64_t)context->device->ordinal,
        call->workspace_bytes,
    };
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++)
        for (int round = 0; round < 2; round++) {
            key = (key ^ (round ? 0 : facts[i])) * UINT64_C(0x9e3779b97f4a7c15);
            key ^= key >> 32;
        }
    return key;
}

static const aot_variant *aot_recall(const aot_op *op, uint64_t key) {
    uint64_t entry = atomic_load_explicit(&op->choices[key % AOT_REMEMBERED], memory_order_relaxed);
    return entry && (entry ^ key) <= AOT_INDEX_MASK ? &op->variants[(entry & AOT_INDEX_MASK) - 1] : NULL;
}

static void aot_remember(const aot_op *op, uint64_t key, const aot_variant *variant) {
    uint64_t entry = (key & ~AOT_INDEX_MASK) | (uint64_t)(variant - op->variants + 1);
    atomic_store_explicit(&op->choices[key % AOT_REMEMBERED], entry, memory_order_relaxed);
}
