/* Launches a user's kernel. It has the same tables as an op, with a program for its grid and with
 * no operands. `integers` has the value of each integer or pointer parameter, for the grid and for
 * the hints. `args` is what the driver passes to the kernel. */

static inline uint32_t aot_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The two conversions below round to the nearest value, with ties to even. */
static inline uint16_t aot_to_bf16(float value) {
    uint32_t bits = aot_float_bits(value);
    if (value != value)
        return 0x7fff; /* NaN */
    uint32_t last_kept_bit = (bits >> 16) & 1;
    return (uint16_t)((bits + 0x7fff + last_kept_bit) >> 16);
}

static inline uint16_t aot_to_fp16(float value) {
    uint32_t sign = (aot_float_bits(value) >> 16) & 0x8000;
    uint32_t magnitude_bits = aot_float_bits(value) & 0x7fffffff;
    float magnitude = value < 0 ? -value : value;
    if (value != value)
        return 0x7fff; /* NaN */
    if (magnitude >= 65520.0f)
        return (uint16_t)(sign | 0x7c00); /* infinity */
    /* The result is subnormal. After adding 0.5, a float's last bit is worth as much as fp16's
     * smallest subnormal, so the addition does the rounding. */
    if (magnitude < 0x1p-14f)
        return (uint16_t)(sign | (aot_float_bits(magnitude + 0.5f) & 0x7ff));
    /* The exponent's bias goes from 127 to 15, and the mantissa loses 13 bits. */
    uint32_t rebiased = magnitude_bits - (112u << 23);
    uint32_t last_kept_bit = (magnitude_bits >> 13) & 1;
    return (uint16_t)(sign | ((rebiased + 0xfff + last_kept_bit) >> 13));
}

/* Checks that the arguments are what the kernel was compiled for. */
static aotgemm_status aot_check_hints(const aot_op *op, const int64_t *integers) {
    for (int i = 0; i < op->parameter_count; i++) {
        int hint = op->parameters[i].hint;
        if (!hint)
            continue;
        bool matches = hint == 1 ? integers[i] == 1 : integers[i] % hint == 0;
        if (!matches)
            return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name, "its signature says that %s is %s",
                            op->parameters[i].name, hint == 1 ? "1" : "a multiple of 16");
    }
    return AOTGEMM_OK;
}

static aotgemm_status aot_fail_grid(const aot_op *op) {
    return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, op->name,
                    "its grid is negative or too large, or divides by 0");
}

static bool aot_has_ctas(const unsigned grid[3]) {
    return grid[0] && grid[1] && grid[2];
}

static aotgemm_status aot_launch_user_kernel(const aot_op *op, int algo_id,
                                             const aot_device *device, void *stream,
                                             const int64_t *integers, void **args) {
    int arch = aot_best_arch(op, device);
    const aot_variant *end = op->variants + op->variant_count;
    for (const aot_variant *variant = op->variants; variant < end; variant++) {
        if (variant->algo != algo_id || !aot_runs_on(variant, arch, device))
            continue;
        AOT_TRY(aot_check_driver(op, variant));
        const aot_kernel *kernel = variant->launches[0].kernel;
        aot_launch_config config = {
            .block = {(unsigned)kernel->threads, 1, 1},
            .shared_bytes = (unsigned)kernel->shared_bytes,
            .stream = stream,
        };
        if (!aot_find_grid(variant, integers, config.grid))
            return aot_fail_grid(op);
        if (!aot_has_ctas(config.grid))
            return AOTGEMM_OK;
        return aot_launch_kernel(&variant->launches[0], device, &config, args);
    }
    return aot_fail_arch(op->name, device);
}

static inline aotgemm_status aot_run_user_kernel(const aot_op *op, void *stream, int algo_id,
                                                 const int64_t *integers, void **args) {
    if (algo_id < -1 || algo_id >= op->algo_count)
        return AOT_FAIL(AOTGEMM_INVALID_ARGUMENT, op->name, "algo_id is %d, and there are %d algos",
                        algo_id, op->algo_count);
    if (algo_id < 0)
        algo_id = 0; /* AOTGEMM_AUTO takes the first algo */

    /* The grid may differ between architectures. If it is invalid on all of them, or empty on all
     * of them, the call returns without using the driver. */
    bool all_invalid = true;
    bool all_empty = true;
    const aot_variant *end = op->variants + op->variant_count;
    for (const aot_variant *variant = op->variants; variant < end; variant++) {
        unsigned grid[3];
        if (variant->algo != algo_id)
            continue;
        bool is_valid = aot_find_grid(variant, integers, grid);
        all_invalid &= !is_valid;
        all_empty &= is_valid && !aot_has_ctas(grid);
    }
    if (all_invalid)
        return aot_fail_grid(op);
    if (all_empty)
        return AOTGEMM_OK;

    AOT_TRY(aot_check_hints(op, integers));
    aot_context context;
    AOT_TRY(aot_enter(stream, &context));
    return aot_leave(&context,
                     aot_launch_user_kernel(op, algo_id, context.device, stream, integers, args));
}
