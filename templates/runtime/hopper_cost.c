/* The cost functions of the Hopper kernel, in which a producer loads the stages for the warpgroups
 * that multiply. docs/architecture.md describes that kernel. */

#include "hopper_correction.c"

enum { AOT_SMS_PER_GPC = 16 };

/* Where TMA can copy the rows, it is nearly always faster than an `unaligned` tile's warps. This
 * factor makes sure of that choice, also in ops that are unlike any in the fit. */
#define AOT_NEEDLESS_REALIGNING 1.3f

/* A cluster stays inside one GPC. That wastes SMs if it has more than two CTAs, and then only 10 of
 * every 11 SMs are taken to be in a GPC that it can use. The CTAs that split K are in the cluster.
 */
static int aot_hopper_usable_sms(const aot_work *work, const aot_machine *gpu) {
    int cluster_size = aot_ctas_per_tile(work);
    if (cluster_size <= 2)
        return gpu->sms;
    int sms = gpu->sms * 10 / 11;
    int clusters_in_whole_gpcs = sms / AOT_SMS_PER_GPC * (AOT_SMS_PER_GPC / cluster_size);
    int clusters_in_last_gpc = sms % AOT_SMS_PER_GPC / cluster_size;
    return (clusters_in_whole_gpcs + clusters_in_last_gpc) * cluster_size;
}

/* The number of warpgroups that work on one tile. With pingpong, each has a tile of its own. */
static int aot_hopper_warpgroups(const aot_work *work) {
    return work->hopper.pingpong ? 1 : work->warps / 4;
}

/* In a shallow ring, a stage is more often refilled too late. This is the factor for that. */
static float aot_hopper_late_refills(const aot_work *work) {
    return 1 + aot_rates.shallow_ring / (work->stages * work->stages);
}

/* All stages but the one that is being multiplied can be on their way at once. That one counts for
 * a tenth of a stage. */
static float aot_hopper_stages_in_flight(const aot_work *work) {
    return work->stages - 0.9f;
}

/* The rows of A that an average tile multiplies. In a group's last tile, either the wgmmas are
 * narrower, or a warpgroup that has no rows sits out. */
static float aot_hopper_multiplied_rows(const aot_estimate *estimate) {
    const aot_work *work = &estimate->work;
    float step = work->hopper.group_width_step;
    if (step) {
        float rounded_rows = (estimate->shape.m + step / 2) / aot_ctas_along_m(estimate);
        return aot_min(work->m, aot_max(step, rounded_rows));
    }
    bool has_64_rows_per_warpgroup = work->m == 16 * work->warps;
    if (!work->hopper.skips_empty_rows || !has_64_rows_per_warpgroup || work->cluster_m != 1)
        return work->m;
    /* Rounding a group's rows up to whole warpgroups adds 32 on average. */
    return aot_min(work->m, aot_max(64, (estimate->shape.m + 32) / aot_ctas_along_m(estimate)));
}

/* The time to multiply one slab, for that many rows of the tile. */
static float aot_hopper_slab_time(const aot_work *work, float rows) {
    float multiply = rows * work->n * aot_rates.multiply * work->mma_passes;
    if (!work->hopper.promotions)
        return multiply;

    /* While one warpgroup promotes its sums, only the others can keep the tensor cores busy. With
     * several slabs in a stage, it can also multiply one while it promotes another. */
    float warpgroups = aot_hopper_warpgroups(work);
    if (work->k * work->input_size > AOT_SLAB_BYTES)
        warpgroups *= aot_rates.promote_ahead;
    float sums_per_thread = work->m * work->n / (128 * warpgroups);
    float promote = work->hopper.promotions * aot_rates.promote_wait
                    + work->hopper.scale_reads * aot_rates.promote_scale
                    + sums_per_thread * aot_rates.promote_sum;
    return aot_slower(multiply * aot_rates.promote, multiply / warpgroups + promote);
}

/* Revises a main loop's times for weights of 4 or 8 bits. Converting those takes issue slots, and
 * the more warps there are, the better they fill the slots. */
static void aot_hopper_add_conversion(const aot_estimate *estimate, aot_main_loop *loop) {
    const aot_work *work = &estimate->work;
    float iterations = aot_iterations(estimate);
    float slabs = aot_slabs(estimate);

    /* The rates are for slabs of 64 weights in a row. In FP8, a slab has twice as many. */
    float slab_k = AOT_SLAB_BYTES / work->input_size;

    /* These four are times for one slab. */
    float multiply = aot_hopper_multiplied_rows(estimate) * work->n * aot_rates.multiply
                     * aot_rates.convert_multiply;
    float convert = work->n * work->conversion_instructions * aot_rates.convert * (slab_k / 64);
    if (work->hopper.promotions)
        convert += work->m * work->n / 128.0f * aot_rates.convert_promote;
    float issue =
        convert + multiply * aot_rates.convert_cores + aot_rates.convert_turn * slab_k / work->k;
    float one_warpgroup =
        (convert * aot_rates.convert_alone + multiply * aot_rates.convert_alone_cores)
        / aot_hopper_warpgroups(work);

    float warpgroup_time = slabs * one_warpgroup + iterations * aot_rates.convert_issue;
    float copy_latency = iterations * aot_rates.convert_latency / aot_hopper_stages_in_flight(work);
    loop->multiply = slabs * aot_slower(multiply, issue) * aot_hopper_late_refills(work);
    loop->wait = aot_slower(warpgroup_time, copy_latency);
    loop->dram *= aot_rates.convert_dram;
}

static aot_main_loop aot_hopper_main_loop(const aot_estimate *estimate, const aot_machine *gpu) {
    const aot_work *work = &estimate->work;
    float iterations = aot_iterations(estimate);
    float slabs = aot_slabs(estimate);
    float slab_time = aot_hopper_slab_time(work, aot_hopper_multiplied_rows(estimate));
    float row_time = work->hopper.unaligned ? aot_rates.realign : aot_rates.receive;
    aot_main_loop loop = {
        .multiply = slabs * slab_time * aot_hopper_late_refills(work),
        .receive = slabs * aot_received_rows(estimate) * row_time,
        .wait = iterations * aot_rates.latency / aot_hopper_stages_in_flight(work),
        .l2 = aot_l2_time(estimate, gpu, work->cluster_m), /* W is multicast along M */
        .dram = aot_dram_time(estimate, gpu),
    };
    if (work->hopper.gathers)
        loop.receive += slabs * aot_hopper_multiplied_rows(estimate) * aot_rates.gather;
    if (work->conversion_instructions) {
        aot_hopper_add_conversion(estimate, &loop);
    } else if (work->hopper.unaligned) {
        loop.receive += iterations * aot_rates.realign_issue;
    } else {
        /* The producer issues a stage's copies while the earlier ones arrive. */
        float issue = aot_rates.issue + (work->hopper.scale_reads ? aot_rates.scale_issue : 0);
        loop.receive = aot_slower(loop.receive, iterations * issue);
    }
    return loop;
}

/* The time to add up the sums of the CTAs, or the warpgroups, that divided K. It is for tiles that
 * convert their weights, and for any whose exchange is asynchronous. */
static float aot_hopper_exchange_time(const aot_work *work) {
    const aot_hopper_work *hopper = &work->hopper;
    if (work->split_k == 1 && !hopper->warpgroups_share_k)
        return 0;
    float add = aot_rates.convert_sum * work->m * work->n * (1 + hopper->warpgroups_share_k);
    if (work->split_k == 1)
        return add;
    return add + (hopper->exchanges_async ? aot_rates.convert_async : aot_rates.convert_split);
}

static float aot_hopper_epilogue_time(const aot_work *work) {
    const aot_hopper_work *hopper = &work->hopper;
    float element_time = aot_element_time(work) + hopper->reads_tables * aot_rates.table_read
                         + hopper->warps_exchange_columns * aot_rates.column_exchange;
    if (hopper->sub_tile_cols) {
        /* Each warp has 16 rows of a sub-tile, and the warpgroups store theirs at the same time. */
        int elements = hopper->sub_tile_cols * 16 * (hopper->pingpong ? 4 : work->warps);
        /* `sub_tile` covers a D of 2 bytes, and the second rate covers each further byte. */
        float sub_tile = aot_rates.sub_tile + aot_rates.sub_tile_operand * (work->matrix_bytes - 2);
        element_time += sub_tile / elements;
    }
    float time =
        aot_output_time(work, element_time) + aot_rates.waiting_store * hopper->waiting_stores;

    if (work->conversion_instructions)
        return time * aot_rates.convert_store + aot_hopper_exchange_time(work);
    if (hopper->exchanges_async)
        return time + aot_hopper_exchange_time(work);
    if (work->split_k > 1)
        time += aot_rates.split + aot_rates.split_sum * work->m * work->n;
    return hopper->pingpong ? time * aot_rates.pingpong_tail : time;
}

/* With pingpong, one warpgroup multiplies while the other moves its sums. */
static float aot_hopper_relay_time(const aot_work *work) {
    float sum_time = work->hopper.pingpong ? aot_rates.relay_sum_hidden : aot_rates.relay_sum;
    return sum_time * work->m * work->n;
}

/* Adding up the parts of A's rows comes before a main loop, but delays it as an epilogue does. */
static float aot_hopper_parts_time(const aot_estimate *estimate) {
    if (!estimate->work.hopper.sums_parts)
        return 0;
    float rows = aot_min(estimate->work.m, estimate->shape.m);
    float relative_k = estimate->shape.k / 4096.0f; /* the rates are for a K of 4096 */
    return relative_k * (aot_rates.parts_wait + aot_rates.parts_row * rows);
}

static aot_tile_cost aot_hopper_tile_cost(const aot_estimate *estimate, const aot_machine *gpu) {
    const aot_work *work = &estimate->work;
    return (aot_tile_cost){
        .main_loop = aot_hopper_main_loop(estimate, gpu),
        .epilogue = aot_hopper_epilogue_time(work) + aot_hopper_parts_time(estimate),
        .epilogue_overlaps = work->hopper.pingpong,
        .restart = work->conversion_instructions ? aot_rates.convert_reload : 0,
        .relay = aot_hopper_relay_time(work),
    };
}

static float aot_hopper_start_time(const aot_estimate *estimate, float busy_sms,
                                   float early_share) {
    const aot_work *work = &estimate->work;
    float time = aot_rates.launch;
    if (work->conversion_instructions)
        time = aot_rates.convert_launch + aot_rates.convert_late * (1 - early_share);
    if (work->cluster_m * work->cluster_n > 1)
        time += aot_rates.multicast;

    /* A CTA that starts early fills its ring with static weights while it waits. That saves time
     * only where DRAM limits the start, which it does not for converted weights. */
    if (work->conversion_instructions || !estimate->shape.static_weights)
        return time;
    float ring_k = aot_min(work->stages * work->k, (float)estimate->shape.k / work->split_k);
    float ring_kilobytes = work->n * ring_k * work->input_size / 1024;
    return time - aot_rates.prefetch * early_share * busy_sms * ring_kilobytes;
}

static float aot_hopper_corrected(const aot_estimate *estimate, const aot_machine *gpu,
                                  float to_beat) {
    const aot_work *work = &estimate->work;
    float microseconds = estimate->microseconds;
    bool tma_could_copy = estimate->shape.k * work->input_size % 16 == 0;
    if (work->hopper.unaligned && tma_could_copy)
        microseconds *= AOT_NEEDLESS_REALIGNING;
    if (microseconds * (1 - AOT_MOST_CORRECTION) > to_beat)
        return microseconds;
    return microseconds * aot_hopper_correction(estimate, gpu);
}

static const aot_family aot_hopper_family = {
    .usable_sms = aot_hopper_usable_sms,
    .tile_cost = aot_hopper_tile_cost,
    .start_time = aot_hopper_start_time,
    .corrected = aot_hopper_corrected,
    .features = aot_hopper_features,
};
