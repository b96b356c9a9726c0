/* The cost functions of the Triton GEMM, whose warps load their own stages.
 *
 * It runs on every architecture, but its rates were measured on an H100. So they are scaled by how
 * the GPU's SMs compare with those, according to arch_table.c.
 */

enum { AOT_MEASURED_ARCH = 90 };

/* The time to multiply one slab, in the nanoseconds of an SM with the measured one's clock. */
static float aot_triton_multiply_time(const aot_work *work, const aot_arch *arch,
                                      const aot_arch *measured) {
    float sums = work->m * work->n;
    if (work->triton.scalar_fmas)
        return sums * aot_rates.triton_scalar * measured->fp32_lanes / arch->fp32_lanes;
    float operations = work->triton.warp_mma ? arch->warp_mma_operations : arch->peak_operations;
    return sums * aot_rates.multiply * aot_rates.triton_multiply * work->mma_passes
           * measured->peak_operations / operations;
}

/* The rows of a slab that are read from shared memory, counting each time that one is read. */
static float aot_triton_shared_reads(const aot_work *work, const aot_arch *arch) {
    float sums = work->m * work->n;
    /* Each warp reads the rows and the columns of its own part of the tile, which is near square.
     */
    if (work->triton.warp_mma)
        return 2 * aot_sqrt(sums * work->warps);
    /* The right operand is read once for each instruction's rows of the left one. An object of
     * release 1 never sets `warp_mma`, so it gets here even on a GPU with no such instruction. */
    int instruction_rows = arch->group_mma_rows ? arch->group_mma_rows : 128;
    float left_rows = work->swap_ab ? work->n : work->m;
    return left_rows * work->products + sums / aot_min(instruction_rows, left_rows);
}

/* The time for the rest of a slab's work: to convert weights, promote sums and read operands. */
static float aot_triton_other_time(const aot_work *work, const aot_arch *arch) {
    float sums = work->m * work->n;
    /* Warps that lie side by side along M each convert the same weights. */
    float conversions = aot_max(1, 16.0f * work->warps * work->products / work->n);
    float read_time = work->triton.warp_mma ? aot_rates.triton_read : aot_rates.triton_group_read;
    return work->n * work->conversion_instructions * aot_rates.triton_convert * conversions
           + sums * work->triton.promotes * aot_rates.triton_promote
           + aot_triton_shared_reads(work, arch) * read_time;
}

/* The rows of a slab that lie past M or N, in an average tile. TMA fills them with zeros, which is
 * slower than copying them. */
static float aot_triton_filled_rows(const aot_estimate *estimate) {
    const aot_work *work = &estimate->work;
    const aot_shape_facts *shape = &estimate->shape;
    if (!work->triton.tma)
        return 0;
    float past_n = work->n - (float)shape->n * work->products / aot_ctas_along_n(estimate);
    if (work->grouped) /* After a group's end come the rows of the next group. */
        return past_n;
    if (work->triton.moves_up) /* Only an A that is shorter than one tile leaves rows to fill. */
        return past_n + aot_max(work->m - shape->m, 0);
    return past_n + work->m - shape->m / aot_ctas_along_m(estimate);
}

static float aot_triton_receive_time(const aot_estimate *estimate, float scaled_slabs) {
    float row_time = estimate->work.triton.tma ? aot_rates.triton_tma : aot_rates.triton_copy;
    return scaled_slabs * aot_received_rows(estimate) * row_time
           + aot_slabs(estimate) * aot_triton_filled_rows(estimate) * aot_rates.triton_fill;
}

static float aot_triton_l2_time(const aot_estimate *estimate, const aot_machine *gpu) {
    const int ctas_sharing_w = 1; /* the CTAs of a cluster share no copies of W */
    return aot_l2_time(estimate, gpu, ctas_sharing_w) * aot_rates.triton_l2
           + aot_slabs(estimate) * aot_triton_filled_rows(estimate) * aot_rates.triton_fill_shared;
}

static aot_main_loop aot_triton_main_loop(const aot_estimate *estimate, const aot_machine *gpu) {
    const aot_work *work = &estimate->work;
    const aot_arch *arch = aot_arch_of(gpu->arch);
    const aot_arch *measured = aot_arch_of(AOT_MEASURED_ARCH);
    float relative_cycle = measured->gigahertz / arch->gigahertz;
    float iterations = aot_iterations(estimate);
    /* A slab counts as more than one on a GPU whose clock is slower. */
    float scaled_slabs =
        relative_cycle * iterations * (work->k * work->input_size) / AOT_SLAB_BYTES;
    float multiply = aot_triton_multiply_time(work, arch, measured);
    float other = aot_triton_other_time(work, arch);

    /* A CTA is no faster than its copies arrive, and no faster than one of its warps runs. */
    float stages_in_flight = aot_max(work->stages - 1 - work->triton.warp_mma / 2.0f, 0.5f);
    float copy_latency = iterations * aot_rates.triton_latency / stages_in_flight;
    float barriers = iterations * relative_cycle * aot_rates.triton_turn;
    float warp_time = scaled_slabs * multiply;
    if (work->triton.warp_mma)
        warp_time = scaled_slabs * (multiply + other) * aot_rates.triton_alone * 4 / work->warps;

    aot_main_loop loop = {
        .multiply = scaled_slabs * aot_slower(multiply, other),
        .receive = aot_triton_receive_time(estimate, scaled_slabs),
        .wait = aot_slower(copy_latency, barriers + warp_time),
        .l2 = aot_triton_l2_time(estimate, gpu),
        .dram = aot_dram_time(estimate, gpu) * (work->triton.tma ? 1 : aot_rates.triton_dram),
    };
    /* L2's rate is taken to grow with the number of SMs, and with their clock. */
    if (arch != measured)
        loop.l2 *= relative_cycle * measured->sms / gpu->sms;
    return loop;
}

/* With split-K, the last CTA to finish adds up all the sums, and runs the whole epilogue. */
static float aot_triton_epilogue_time(const aot_work *work) {
    float time =
        aot_output_time(work, aot_element_time(work)) * work->split_k * aot_rates.triton_store;
    if (work->split_k > 1 && !work->triton.sums_in_second_launch)
        time += aot_rates.triton_split + aot_rates.triton_sum * work->m * work->n * work->split_k;
    return time;
}

static aot_tile_cost aot_triton_tile_cost(const aot_estimate *estimate, const aot_machine *gpu) {
    return (aot_tile_cost){
        .main_loop = aot_triton_main_loop(estimate, gpu),
        .epilogue = aot_triton_epilogue_time(&estimate->work),
        .restart = aot_rates.triton_restart,
    };
}

static float aot_triton_start_time(const aot_estimate *estimate, float busy_sms,
                                   float early_share) {
    (void)busy_sms; /* the model gives these kernels no credit for an early start */
    (void)early_share;
    const aot_work *work = &estimate->work;
    float time = aot_rates.launch;
    if (work->split_k > 1 && work->triton.sums_in_second_launch)
        time += aot_rates.second_launch;
    return time + (work->triton.tma ? aot_rates.triton_tma_start : aot_rates.triton_start);
}

static int aot_triton_usable_sms(const aot_work *work, const aot_machine *gpu) {
    (void)work;
    return gpu->sms;
}

static const aot_family aot_triton_family = {
    .usable_sms = aot_triton_usable_sms,
    .tile_cost = aot_triton_tile_cost,
    .start_time = aot_triton_start_time,
};
