/* Caches the choices of AOTGEMM_AUTO, because the cost model takes about as long as a launch.
 *
 * Each op has a direct-mapped table. An entry is one 64-bit word, so it needs no lock. Its high 48
 * bits are those of the key, and its low 16 bits are the variant's index plus 1. An empty entry is
 * 0.
 */

#define AOT_INDEX_MASK UINT64_C(0xffff)

static uint64_t aot_mix_bits(uint64_t bits) {
    bits *= UINT64_C(0x9e3779b97f4a7c15);
    return bits ^ (bits >> 32);
}

/* A hash of everything that a choice depends on. */
static uint64_t aot_choice_key(const aot_call *call, const aot_context *context,
                               aot_violations violations) {
    uint64_t present_operands = 0;
    for (int slot = 0; slot < call->op->operand_count; slot++)
        present_operands = present_operands << 1 | (call->values[slot].data != 0);
    const uint64_t words[] = {
        (uint64_t)call->m << 32 | (uint64_t)call->n,
        (uint64_t)call->k << 32 | call->flags,
        (uint64_t)violations.unaligned[AOT_ROW_MAJOR] << 32 | violations.ragged[AOT_ROW_MAJOR],
        (uint64_t)violations.unaligned[AOT_COLUMN_MAJOR] << 32
            | violations.ragged[AOT_COLUMN_MAJOR],
        (uint64_t)call->batch << 32 | violations.scattered,
        present_operands << 32 | (uint64_t)context->machine.sms << 8
            | (uint64_t)context->device->ordinal,
        call->workspace_bytes,
    };
    uint64_t key = 0;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        key = aot_mix_bits(aot_mix_bits(key ^ words[i]));
    return key;
}

/* Returns null if the cache has no choice for this key. */
static const aot_variant *aot_cached_choice(const aot_op *op, uint64_t key) {
    uint64_t entry =
        atomic_load_explicit(&op->choices[key % AOT_CACHED_CHOICES], memory_order_relaxed);
    bool high_bits_match = (entry ^ key) <= AOT_INDEX_MASK;
    if (!entry || !high_bits_match)
        return NULL;
    return &op->variants[(entry & AOT_INDEX_MASK) - 1];
}

static void aot_cache_choice(const aot_op *op, uint64_t key, const aot_variant *variant) {
    uint64_t entry = (key & ~AOT_INDEX_MASK) | (uint64_t)(variant - op->variants + 1);
    atomic_store_explicit(&op->choices[key % AOT_CACHED_CHOICES], entry, memory_order_relaxed);
}
