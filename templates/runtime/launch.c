/* Fills in a variant's arguments and enqueues its launches. */

/* The value of a kernel argument that is not a tensor map. */
typedef union {
    int32_t i32;
    int64_t i64;
    float f32;
    uintptr_t pointer;
} aot_word;

/* The regions follow each other in the workspace. One that this call does not need is null. */
static uintptr_t aot_region_address(const aot_call *call, const aot_variant *variant, int index) {
    uintptr_t address = call->workspace;
    for (int i = 0; i < index; i++)
        address += aot_region_bytes(call, &variant->regions[i]);
    return aot_region_bytes(call, &variant->regions[index]) ? address : 0;
}

static aot_word aot_argument(const aot_call *call, const aot_variant *variant, const aot_arg *arg,
                             aot_tiling tiling) {
    const aot_value *value = &call->values[arg->value];
    switch (arg->kind) {
    case AOT_ARG_M: return (aot_word){.i32 = (int32_t)call->m};
    case AOT_ARG_N: return (aot_word){.i32 = (int32_t)call->n};
    case AOT_ARG_K: return (aot_word){.i32 = (int32_t)call->k};
    case AOT_ARG_BATCH: return (aot_word){.i32 = (int32_t)call->batch};
    case AOT_ARG_FLAGS: return (aot_word){.i32 = (int32_t)call->flags};
    case AOT_ARG_BAND: return (aot_word){.i32 = variant->work.band};
    case AOT_ARG_TILE_M: return (aot_word){.i32 = tiling.rows};
    case AOT_ARG_FLOAT: return (aot_word){.f32 = value->scalar};
    case AOT_ARG_INTEGER: return (aot_word){.i64 = value->integer};
    case AOT_ARG_POINTER: return (aot_word){.pointer = value->data};
    case AOT_ARG_ROW_STRIDE: return (aot_word){.i64 = value->row_stride};
    case AOT_ARG_COL_STRIDE: return (aot_word){.i64 = value->col_stride};
    case AOT_ARG_BATCH_STRIDE: return (aot_word){.i64 = value->batch_stride};
    case AOT_ARG_REGION:
        return (aot_word){.pointer = aot_region_address(call, variant, (int)arg->value)};
    case AOT_ARG_PIECES:
        return (aot_word){.i32 =
                              (int32_t)aot_ceil_div(call->n, variant->regions[arg->value].width)};
    case AOT_ARG_RELAY:
        return (aot_word){
            .pointer =
                tiling.relays ? call->workspace + aot_required_workspace_bytes(call, variant) : 0};
    default: return (aot_word){.pointer = 0};
    }
}

/* The number of CTAs to launch. */
static unsigned aot_cta_count(const aot_call *call, const aot_grid *grid, int sms, bool relays) {
    int64_t tiles = aot_tiles(call, grid); /* a persistent grid gets CTAs for only some of them */
    int64_t tiles_per_wave = sms > grid->ctas ? sms / grid->ctas : 1;
    if (grid->persistent && tiles > tiles_per_wave) {
        if (call->op->batching != AOT_GROUPED && !relays) {
            /* Launch the fewest CTAs that still finish in the same number of waves. */
            int64_t waves = aot_ceil_div(tiles, tiles_per_wave);
            tiles = aot_ceil_div(tiles, waves);
        } else {
            /* Relayed tiles give every CTA work. And with groups, the number of waves depends on
             * their offsets, which are on the device. */
            tiles = tiles_per_wave;
        }
    }
    return (unsigned)(tiles * grid->ctas);
}

static aotgemm_status aot_enqueue(const aot_call *call, const aot_context *context,
                                  const aot_variant *variant, const aot_launch *launch,
                                  void *stream) {
    aot_tensor_map maps[AOT_MAX_OPERANDS + 3]; /* A, W and up can have two maps each */
    aot_tensor_map *next_map = maps;
    aot_word words[AOT_MAX_ARGS];
    void *args[AOT_MAX_ARGS];

    /* Some variants let each call choose how many rows its tiles have. The launch's description
     * says whether its grid and its boxes depend on that. */
    aot_tiling tiling = aot_tiling_of(call, variant, &context->machine);
    aot_grid grid = launch->grid;
    if (grid.tile_m_factor)
        grid.m = tiling.rows * grid.tile_m_factor;

    for (int i = 0; i < launch->arg_count; i++) {
        aot_arg arg = launch->args[i];
        if (aot_is_map(arg.kind)) {
            if (arg.tile_m_divisor)
                arg.box_rows = (uint32_t)tiling.rows / arg.tile_m_divisor;
            args[i] = next_map;
            AOT_TRY(aot_encode_map(call, &arg, context->machine.arch, next_map++));
        } else {
            args[i] = &words[i];
            words[i] = aot_argument(call, variant, &arg, tiling);
        }
    }

    const aot_kernel *kernel = launch->kernel;
    aot_launch_attribute attributes[2];
    aot_launch_config config = {
        .grid = {aot_cta_count(call, &grid, context->machine.sms, tiling.relays), 1, 1},
        .block = {(unsigned)kernel->threads, 1, 1},
        .shared_bytes = (unsigned)kernel->shared_bytes,
        .stream = stream,
        .attributes = attributes,
        .attribute_count = 0,
    };
    if (launch->overlaps && aot_may_overlap && !(call->flags & AOTGEMM_NO_OVERLAP))
        attributes[config.attribute_count++] =
            (aot_launch_attribute){AOT_CU_PROGRAMMATIC_SERIALIZATION, {1}};
    if (launch->cluster > 1)
        attributes[config.attribute_count++] =
            (aot_launch_attribute){AOT_CU_CLUSTER_DIMENSION, {(unsigned)launch->cluster, 1, 1}};
    return aot_launch_kernel(launch, context->device, &config, args);
}

static aotgemm_status aot_launch_variant(const aot_call *call, const aot_context *context,
                                         const aot_variant *variant, void *stream) {
    /* Load the later launches' kernels before the first launch. Then a load that fails does not
     * leave the call half done. */
    for (int i = 1; i < variant->launch_count; i++) {
        AOT_TRY(aot_hold(&variant->launches[i], context->device));
        aot_release(variant->launches[i].kernel);
    }
    for (int i = 0; i < variant->launch_count; i++) {
        const aot_launch *launch = &variant->launches[i];
        if (!launch->only_with || call->values[launch->only_with].data)
            AOT_TRY(aot_enqueue(call, context, variant, launch, stream));
    }
    return AOTGEMM_OK;
}
