/* Launches a user's own kernel. Its tables are an op's, with a grid program and no operands. */

static inline uint32_t aot_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline uint16_t aot_to_bf16(float value) {
    uint32_t bits = aot_float_bits(value);
    return value != value ? 0x7fff : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline uint16_t aot_to_fp16(float value) {
    uint32_t sign = aot_float_bits(value) >> 16 & 0x8000, bits = aot_float_bits(value) & 0x7fffffff;
    float size = value < 0 ? -value : value;
    if (value != value) return 0x7fff;
    if (size >= 65520.0f) return (uint16_t)(sign | 0x7c00);
    /* Beside a half, a float's last bit is worth as much as fp16's least subnormal. */
    if (size < 0x1p-14f) return (uint16_t)(sign | (aot_float_bits(size + 0.5f) & 0x7ff));
    return (uint16_t)(sign | (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}

static aotgemm_status aot_check_hints(const aot_op *op, const int64_t *integers) {
    for (int i = 0; i < op->parameter_count; i++) {
        int hint = op->parameters[i].hint;
        if (hint == 1 ? integers[i] != 1 : hint && integers[i] % hint)
            return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name, "its signature says that %s is %s",
                            op->parameters[i].name, hint == 1 ? "1" : "a multiple of 16");
    }
    return AOTGEMM_OK;
}

static aotgemm_status aot_fail_grid(const aot_op *op) {
    return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, op->name,
                    "its grid is negative or too large, or divides by 0");
}

static bool aot_has_ctas(const unsigned grid[3]) { return grid[0] && grid[1] && grid[2]; }

static aotgemm_status aot_launch_custom(const aot_op *op, int algo_id, const aot_device *device,
                                        void *stream, const int64_t *integers, void **args) {
    int arch = aot_best_arch(op, device);
    for (const aot_variant *each = op->variants; each < op->variants + op->variant_count; each++) {
        if (each->algo != algo_id || !aot_runs_on(each, arch, device)) continue;
        AOT_TRY(aot_check_driver(op, each));
        const aot_kernel *kernel = each->launches->kernel;
        aot_launch_config config = {.block = {(unsigned)kernel->threads, 1, 1},
                                    .shared_bytes = (unsigned)kernel->shared_bytes, .stream = stream};
        if (!aot_find_grid(each, integers, config.grid)) return aot_fail_grid(op);
        if (!aot_has_ctas(config.grid)) return AOTGEMM_OK;
        return aot_launch_kernel(each->launches, device, &config, args);
    }
    return aot_fail_arch(op->name, device);
}

static inline aotgemm_status aot_run_custom(const aot_op *op, void *stream, int algo_id,
                                            const int64_t *integers, void **args) {
    if (algo_id < -1 || algo_id >= op->algo_count)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, op->name, "algo_id is %d, and there are %d algos",
                        algo_id, op->algo_count);
    if (algo_id < 0) algo_id = 0;
    /* A grid may depend on the target. What holds for every target needs no driver. */
    bool all_wrong = true, all_empty = true;
    for (const aot_variant *each = op->variants; each < op->variants + op->variant_count; each++) {
        unsigned grid[3];
        if (each->algo != algo_id) continue;
        bool right = aot_find_grid(each, integers, grid);
        all_wrong &= !right, all_empty &= right && !aot_has_ctas(grid);
    }
    if (all_wrong) return aot_fail_grid(op);
    if (all_empty) return AOTGEMM_OK;
    AOT_TRY(aot_check_hints(op, integers));
    aot_context context;
    AOT_TRY(aot_enter(stream, &context));
    return aot_leave(&context, aot_launch_custom(op, algo_id, context.device, stream, integers, args));
}
