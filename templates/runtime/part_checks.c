/* Checks one part of a quantized checkpoint: that it is well formed, and that a dtype can hold it.
 *
 * A part is some rows of one of the checkpoint's matrices. pack.c makes these checks before it
 * packs anything, and find_op.c uses them to choose a dtype.
 */

/* Each kind of zero point can also represent the kinds before it. */
typedef enum { AOT_ZEROS_NONE, AOT_ZEROS_INTEGER, AOT_ZEROS_FLOAT } aot_zero_points;

/* The dtype's weights. Most of these are attributes of `WeightFormat`, in
 * aotgemm/ir/weight_formats. */
typedef struct {
    uint64_t checkpoints; /* bit f is set if it can be packed from checkpoints of format f */
    uint64_t
        readable; /* those that the kernel reads, which are fewer if an older release built it */
    bool takes_zero_points; /* whether a checkpoint may come with `zeros` */
    int bits;
    int group_size; /* 0 means a whole row */
    aot_zero_points zero_points;
    const char *sorted_name; /* of the function in pack_sorted.c, or null if the dtype has none */
} aot_packing;

/* A format of checkpoints. */
typedef struct {
    const char *name;
    /* The group size, if the format fixes it. If this is 0, each checkpoint gives its own group
     * size and its own type of scales. */
    int group_size;
    int k_multiple;              /* K has to be a multiple of this */
    aot_zero_points zero_points; /* the least kind that the dtype has to have */
    int block_bytes;             /* in GGUF, the size of k_multiple weights with their scales */
} aot_format;

// clang-format off
static const aot_format aot_formats[] = {
    [AOTGEMM_PLAIN] = {"AOTGEMM_PLAIN", 0, 1, AOT_ZEROS_NONE, 0},
    [AOTGEMM_GPTQ] = {"GPTQ", 0, 1, AOT_ZEROS_NONE, 0},
    [AOTGEMM_GPTQ_V2] = {"GPTQ v2", 0, 1, AOT_ZEROS_NONE, 0},
    [AOTGEMM_AWQ] = {"AWQ", 0, 1, AOT_ZEROS_INTEGER, 0},
    [AOTGEMM_COMPRESSED_TENSORS] = {"compressed-tensors", 0, 1, AOT_ZEROS_NONE, 0},
    [AOTGEMM_MXFP4] = {"MXFP4", 32, 32, AOT_ZEROS_NONE, 0},
    [AOTGEMM_NVFP4] = {"NVFP4", 16, 16, AOT_ZEROS_NONE, 0},
    [AOTGEMM_NVFP4_DIVIDED] = {"NVFP4", 16, 16, AOT_ZEROS_NONE, 0},
    [AOTGEMM_GGUF_Q4_0] = {"Q4_0", 32, 32, AOT_ZEROS_NONE, 18},
    [AOTGEMM_GGUF_Q4_K] = {"Q4_K", 32, 256, AOT_ZEROS_FLOAT, 144},
    [AOTGEMM_GGUF_Q5_K] = {"Q5_K", 32, 256, AOT_ZEROS_FLOAT, 176},
    [AOTGEMM_GGUF_Q6_K] = {"Q6_K", 16, 256, AOT_ZEROS_NONE, 210},
    [AOTGEMM_GGUF_Q8_0] = {"Q8_0", 32, 32, AOT_ZEROS_NONE, 34},
    [AOTGEMM_GGUF_MXFP4] = {"GGUF's MXFP4", 32, 32, AOT_ZEROS_NONE, 17},
    [AOTGEMM_GGUF_Q4_1] = {"Q4_1", 32, 32, AOT_ZEROS_FLOAT, 20},
    [AOTGEMM_GGUF_Q5_0] = {"Q5_0", 32, 32, AOT_ZEROS_NONE, 22},
    [AOTGEMM_GGUF_Q5_1] = {"Q5_1", 32, 32, AOT_ZEROS_FLOAT, 24},
    [AOTGEMM_GGUF_Q3_K] = {"Q3_K", 16, 256, AOT_ZEROS_NONE, 110},
    [AOTGEMM_GGUF_IQ4_NL] = {"IQ4_NL", 32, 32, AOT_ZEROS_NONE, 18},
    [AOTGEMM_GGUF_IQ4_XS] = {"IQ4_XS", 32, 256, AOT_ZEROS_NONE, 136},
};
// clang-format on
enum { AOT_FORMAT_COUNT = sizeof aot_formats / sizeof *aot_formats };

/* A part with its defaults filled in. These are the pack helper's integer operands, in their
 * order. */
typedef struct {
    int64_t format, bits, scale_type, n, k, group_size, scale_rows, first_row, row_step, rows;
    int64_t first_col;
    int64_t to_row; /* the row of the result that the part's first row goes to */
} aot_part;

/* What the checks need to know about the whole call. */
typedef struct {
    const char
        *name; /* of the function that was called; if null, a part's failure has no message */
    const aot_op *op;
    const aot_packing *packing;
    int64_t n, k, experts;
    uintptr_t packed;
    uint64_t packed_bytes; /* of all experts together */
    bool sorts;            /* whether the call is of NAME_pack_sorted_DTYPE */
    int32_t *order;        /* that function's order, on the device */
    int index;             /* of the part that is being checked */
} aot_packer;

/* These start the message with the part's index, which they take from the variable `packer`. */
#define AOT_PART_FAIL(status, text, ...)                                                         \
    (packer->name ? AOT_FAIL(status, packer->name, "parts[%d]" text, packer->index, __VA_ARGS__) \
                  : status)
#define AOT_PART_INVALID(...) AOT_PART_FAIL(AOTGEMM_INVALID_ARGUMENT, __VA_ARGS__)
#define AOT_PART_REFUSED(...) AOT_PART_FAIL(AOTGEMM_NOT_SUPPORTED, __VA_ARGS__)

static bool aot_is_size(int64_t size) {
    return size >= 0 && size <= AOT_MAX_SIZE;
}

/* Checks that a part of the sorted function has what its act-order needs. */
static aotgemm_status aot_check_g_idx(const aot_packer *packer, const aotgemm_checkpoint *given) {
    const aot_format *format = &aot_formats[given->format];
    if (format->block_bytes && (given->g_idx || given->act_order))
        return AOT_PART_INVALID(" has a g_idx or act_order, and %s has neither", format->name);
    if (given->act_order && !given->g_idx)
        return AOT_PART_INVALID(".g_idx is null, and %s with act-order needs it", format->name);
    return AOTGEMM_OK;
}

/* Checks that only the sorted function gets act-order. */
static aotgemm_status aot_check_act_order(const aot_packer *packer,
                                          const aotgemm_checkpoint *given) {
    const aot_format *format = &aot_formats[given->format];
    const char *sorted_name = packer->packing->sorted_name;
    if (packer->sorts || !given->act_order)
        return AOTGEMM_OK;
    if (sorted_name)
        return AOT_PART_REFUSED(": %s with act-order (desc_act) is not supported here; call %s",
                                format->name, sorted_name);
    return AOT_PART_REFUSED(": %s with act-order (desc_act) is not supported", format->name);
}

static bool aot_has_4_or_8_bits(int32_t format) {
    return format == AOTGEMM_GPTQ || format == AOTGEMM_GPTQ_V2
           || format == AOTGEMM_COMPRESSED_TENSORS;
}

/* Checks that the dtype can hold weights of the part's format, and sets the part's `bits`. */
static aotgemm_status aot_check_format(const aot_packer *packer, const aotgemm_checkpoint *given,
                                       aot_part *part) {
    const aot_packing *packing = packer->packing;
    const aot_format *format = &aot_formats[given->format];
    int default_bits = given->format == AOTGEMM_AWQ ? 4 : packing->bits;
    /* In these formats, codes of 4 bits are accepted whatever the dtype's width is. */
    bool widens_4_bits = aot_has_4_or_8_bits(given->format);
    part->bits = given->bits ? given->bits : default_bits;
    if (!(packing->checkpoints >> given->format & 1))
        return AOT_PART_REFUSED(": %s does not fit this dtype's %s weights", format->name,
                                packer->op->operands[0].dtype);
    if (!(packing->readable >> given->format & 1))
        return AOT_PART_REFUSED(": an older aotgemm compiled this packer, which cannot read %s",
                                format->name);
    bool bits_fit = part->bits == default_bits || (widens_4_bits && part->bits == 4);
    if (!format->group_size && !bits_fit)
        return AOT_PART_REFUSED(": %s in %d bits does not fit this dtype's %s weights",
                                format->name, (int)part->bits, packer->op->operands[0].dtype);
    if (packing->zero_points < format->zero_points)
        return AOT_PART_REFUSED(": %s needs a dtype with 'zero_points: %s'", format->name,
                                format->zero_points == AOT_ZEROS_FLOAT ? "float" : "true");
    return AOTGEMM_OK;
}

/* Checks the part's numbers against what its format fixes. */
static aotgemm_status aot_check_fixed_numbers(const aot_packer *packer,
                                              const aotgemm_checkpoint *given) {
    const aot_format *format = &aot_formats[given->format];
    if (given->k % format->k_multiple)
        return AOT_PART_INVALID(".k has to be a multiple of %d in %s", format->k_multiple,
                                format->name);
    if (given->format == AOTGEMM_AWQ && given->n % 8)
        return AOT_PART_INVALID(".n has to be a multiple of 8 in %s", format->name);
    if (!format->group_size)
        return AOTGEMM_OK;
    if (given->group_size && given->group_size != format->group_size)
        return AOT_PART_INVALID(".group_size is %d in this format", format->group_size);
    /* The kernel steps through the codes of MXFP4 and NVFP4 by `bits`, so another width would take
     * it past their end. */
    if (!format->block_bytes && given->bits && given->bits != 4)
        return AOT_PART_INVALID(".bits is %d, and %s has 4", given->bits, format->name);
    /* Beyond that, the kernel reads neither `bits` nor `scale_type` in these formats. But a launch
     * refuses any integer that is out of range, and by then the earlier parts would be written. */
    if (!aot_is_size(given->bits) || !aot_is_size(given->scale_type))
        return AOT_PART_INVALID(".bits or .scale_type is out of range; leave both 0 in %s",
                                format->name);
    return AOTGEMM_OK;
}

/* The name of the first tensor that the part's format needs and the part lacks, or null. */
static const char *aot_missing_tensor(const aotgemm_checkpoint *given, bool is_nvfp4) {
    bool is_gguf = given->format >= AOTGEMM_GGUF_Q4_0; /* its scales lie among its codes */
    if (!given->codes)
        return "codes";
    if (!given->scales && !is_gguf)
        return "scales";
    if (!given->zeros && given->format == AOTGEMM_AWQ)
        return "zeros";
    if (!given->global_scale && is_nvfp4)
        return "global_scale";
    return NULL;
}

/* Checks that the part has the tensors that its format needs, and none that it cannot have. */
static aotgemm_status aot_check_part_tensors(const aot_packer *packer,
                                             const aotgemm_checkpoint *given) {
    const aot_format *format = &aot_formats[given->format];
    bool is_nvfp4 = given->format == AOTGEMM_NVFP4 || given->format == AOTGEMM_NVFP4_DIVIDED;
    const char *missing = aot_missing_tensor(given, is_nvfp4);
    if (missing)
        return AOT_PART_INVALID(".%s is null, and %s needs it", missing, format->name);
    if (given->global_scale && !is_nvfp4)
        return AOT_PART_INVALID(" has a global_scale, and %s has none", format->name);
    if (given->zeros && format->group_size)
        return AOT_PART_INVALID(" has zeros, and its %s weights have none", format->name);
    if (!format->group_size
        && (given->scale_type < AOTGEMM_FP16 || given->scale_type > AOTGEMM_FP32))
        return AOT_PART_INVALID(".scale_type is %d, and not AOTGEMM_FP16, _BF16 or _FP32",
                                given->scale_type);
    return AOTGEMM_OK;
}

/* Sets the part's `group_size`. Checks that each of the dtype's groups lies inside one of the
 * checkpoint's groups, as it can have only one scale. */
static aotgemm_status aot_check_groups(const aot_packer *packer, const aotgemm_checkpoint *given,
                                       aot_part *part) {
    int64_t dtype_group_size = packer->packing->group_size;
    int64_t group_size = aot_formats[given->format].group_size;
    if (!group_size)
        group_size = given->group_size ? given->group_size : dtype_group_size;
    bool is_whole_row = group_size <= 0 || group_size > given->k;
    if (is_whole_row)
        group_size = given->k ? given->k : 1;
    part->group_size = group_size;

    if (!packer->k)
        return AOTGEMM_OK;
    int64_t last_col = given->first_col + packer->k - 1;
    bool is_in_one_group = given->first_col / group_size == last_col / group_size;
    if (is_in_one_group)
        return AOTGEMM_OK;
    if (!dtype_group_size || group_size % dtype_group_size)
        return AOT_PART_REFUSED(
            " has groups of %d, and needs a dtype whose group_size divides that", (int)group_size);
    if (given->first_col % dtype_group_size)
        return AOT_PART_INVALID(".first_col cuts a group of %d", (int)dtype_group_size);
    return AOTGEMM_OK;
}

/* No other field of a part means anything until these two are right. */
static aotgemm_status aot_check_size_and_format(const aot_packer *packer,
                                                const aotgemm_checkpoint *given) {
    if (given->size != sizeof *given)
        return AOT_PART_INVALID(".size is %u, but sizeof(aotgemm_checkpoint) is %zu", given->size,
                                sizeof *given);
    if (given->format < AOTGEMM_PLAIN || given->format >= AOT_FORMAT_COUNT)
        return AOT_PART_INVALID(".format is %d, which is none", given->format);
    return AOTGEMM_OK;
}

/* Makes the checks that a part has to pass whatever the dtype is, so the packer's `op` and
 * `packing` may be null. Fills in all of `part` but `bits`, `group_size` and `to_row`. */
static aotgemm_status aot_check_well_formed(const aot_packer *packer,
                                            const aotgemm_checkpoint *given, aot_part *part) {
    AOT_TRY(aot_check_size_and_format(packer, given));
    const int64_t sizes[] = {
        given->n,          given->k,
        given->scale_rows, given->first_row,
        given->row_step,   given->rows,
        given->first_col,  given->group_size == -1 ? 0 : given->group_size,
    };
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        if (!aot_is_size(sizes[i]))
            return AOT_PART_INVALID(" has a size below 0 or above %d", AOT_MAX_SIZE);

    *part = (aot_part){
        .format = given->format,
        .scale_type = given->scale_type,
        .n = given->n,
        .k = given->k,
        .scale_rows = given->scale_rows ? given->scale_rows : 1,
        .first_row = given->first_row,
        .row_step = given->row_step ? given->row_step : 1,
        .rows = given->rows,
        .first_col = given->first_col,
    };
    if (part->scale_rows > 1 && part->format != AOTGEMM_PLAIN)
        return AOT_PART_INVALID(".scale_rows is only for %s", aot_formats[AOTGEMM_PLAIN].name);
    int64_t rows_available = (part->n - part->first_row + part->row_step - 1) / part->row_step;
    if (part->first_row > part->n || part->rows > rows_available)
        return AOT_PART_INVALID(": its rows reach past its n of %d", (int)part->n);
    if (!part->rows)
        part->rows = rows_available;
    if (part->first_col + packer->k > part->k)
        return AOT_PART_INVALID(": first_col + k reaches past its k of %d", (int)part->k);
    if (packer->sorts)
        AOT_TRY(aot_check_g_idx(packer, given));
    AOT_TRY(aot_check_fixed_numbers(packer, given));
    if (part->rows && packer->k)
        AOT_TRY(aot_check_part_tensors(packer, given));
    return AOTGEMM_OK;
}

/* Checks one of the caller's parts, and fills in all of `part` but `to_row`. */
static aotgemm_status aot_check_part(const aot_packer *packer, const aotgemm_checkpoint *given,
                                     aot_part *part) {
    AOT_TRY(aot_check_well_formed(packer, given, part));
    AOT_TRY(aot_check_act_order(packer, given));
    AOT_TRY(aot_check_format(packer, given, part));
    if (part->rows && packer->k && given->zeros && !packer->packing->takes_zero_points)
        return AOT_PART_INVALID(" has zeros, and this dtype's %s weights have none",
                                packer->op->operands[0].dtype);
    return aot_check_groups(packer, given, part);
}
