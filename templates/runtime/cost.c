/* The cost model, which estimates how long a variant takes on a shape.
 *
 * A kernel's CTAs run in waves, each with as many as the GPU has room for. Three resources limit a
 * wave: the SMs, L2 and DRAM. It takes as long as the slowest, and a little longer if two are
 * close. This file adds up the waves. It asks the variant's kernel family what one tile costs,
 * through the interface `aot_family` in cost_parts.c. The constants are in rates.c.
 *
 * Times are in nanoseconds, unless a name says otherwise. A slab is 128 bytes of K, in each of a
 * tile's rows of A and W.
 */

#include "cost_math.c"
#include "cost_parts.c"
#include "tiling.c"
#include "triton_cost.c"
#include "hopper_cost.c"

static const aot_family *const aot_families[] = {
    [AOT_FAMILY_TRITON] = &aot_triton_family,
    [AOT_FAMILY_HOPPER] = &aot_hopper_family,
};

/* The fallback is taken to be this many times slower than the formulas say. */
enum { AOT_FALLBACK_FACTOR = 6 };

/* Even the smallest green context is taken to have room for the CTAs of one tile. */
static int aot_usable_sms(const aot_work *work, const aot_machine *gpu) {
    int sms = aot_families[work->family]->usable_sms(work, gpu);
    return sms < aot_ctas_per_tile(work) ? aot_ctas_per_tile(work) : sms;
}

/* Makes the estimate's `shape` and `clusters_m` those of an average group. Returns the number of
 * groups that are expected to have any rows.
 *
 * The groups' sizes are on the device, so this takes the mean of two cases. In one, each row picks
 * its group at random. In the other, the groups' sizes are distributed exponentially. */
static float aot_take_average_group(aot_estimate *estimate) {
    aot_shape_facts *shape = &estimate->shape;
    float cluster_rows = estimate->work.m * estimate->work.cluster_m;
    float groups = shape->batch;

    /* By chance, some groups are smaller than the mean and some are larger. The larger ones need a
     * further tile if the mean just fills its last one. */
    float mean_rows = shape->m / groups;
    float spread = 0.7f * aot_sqrt(mean_rows);
    float clusters_if_smaller = aot_ceil(aot_max(mean_rows - spread, 1) / cluster_rows);
    float clusters_if_larger = aot_ceil((mean_rows + spread) / cluster_rows);
    float clusters_if_random = (clusters_if_smaller + clusters_if_larger) / 2;

    /* This is a smooth minimum of the number of groups and the number of rows. */
    float filled_groups =
        groups * (shape->m / aot_sqrt((float)shape->m * shape->m + groups * groups));
    shape->m = (int64_t)aot_ceil(shape->m / filled_groups);
    shape->static_weights = false; /* a CTA cannot fetch weights before it knows its group */

    /* In the exponential case, rounding up to whole clusters adds half of one to a large group,
     * and up to another half to a small one. */
    float unrounded = shape->m / cluster_rows;
    float more_if_small = 0.5f / (1 + 2 * unrounded + 4 * unrounded * unrounded);
    estimate->clusters_m = (clusters_if_random + unrounded + 0.5f + more_if_small) / 2;
    return filled_groups;
}

/* Traffic costs power, and so lowers the clock. This is the share by which multiplying slows down
 * if every SM is busy. */
static float aot_throttling(const aot_work *work) {
    if (work->conversion_instructions)
        return 0; /* converted weights make too little traffic to tell */
    int received_rows = work->m + work->n;
    int rows_from_l2 = work->m / work->cluster_n + work->n / work->cluster_m;
    return (aot_rates.hot_receive * received_rows + aot_rates.hot_l2 * rows_from_l2)
           / (work->m * work->n);
}

/* The time of the main loops in a wave of `ctas` CTAs on `sms` SMs. */
static float aot_wave_time(const aot_estimate *estimate, float ctas, float sms) {
    const aot_work *work = &estimate->work;
    const aot_main_loop *loop = &estimate->tile.main_loop;
    float ctas_per_sm = ctas / sms;
    float busy_share = aot_min(ctas_per_sm, 1);

    /* The busiest SM ends last. If it has room left, a CTA may land on it while another is idle. */
    float on_busiest_sm = aot_ceil(ctas_per_sm);
    if (on_busiest_sm < work->resident) {
        float crowding =
            work->conversion_instructions ? aot_rates.convert_crowding : aot_rates.crowding;
        on_busiest_sm += crowding * ctas_per_sm / on_busiest_sm;
    }
    float multiply = on_busiest_sm * loop->multiply * (1 + aot_throttling(work) * busy_share);
    float sm_time = aot_slowest(multiply, on_busiest_sm * loop->receive, loop->wait);

    /* It takes the requests of many SMs to keep DRAM busy. */
    float dram_time = ctas * loop->dram * (1 + aot_rates.few_ctas * (1 - busy_share));
    /* SMs come in pairs, and a pair's share of DRAM is the same whether one or both are busy. */
    float ctas_per_pair = 2 * ctas_per_sm;
    if (ctas_per_pair > 1)
        dram_time *= 1 + aot_rates.uneven_pairs * (aot_ceil(ctas_per_pair) / ctas_per_pair - 1);

    return aot_slowest(sm_time, ctas * loop->l2, dram_time);
}

typedef struct {
    float first_main_loops; /* those of the first wave */
    float earlier_wave;     /* each wave but the last, with what it cannot hide of its epilogues */
    float last_main_loops;
} aot_wave_times;

/* The time of a persistent grid's wave that has another after it. */
static float aot_with_epilogue(const aot_tile_cost *tile, float main_loops) {
    if (tile->epilogue_overlaps)
        return aot_slower(main_loops, tile->epilogue);
    /* The tensor cores stand still during an epilogue, but the ring refills. So an epilogue counts
     * only as far as the tensor cores are what limits the wave. */
    float multiply_share = aot_min(tile->main_loop.multiply / (main_loops + 1), 1);
    return main_loops + tile->epilogue * multiply_share;
}

/* A persistent grid divides its tiles evenly among its waves. */
static aot_wave_times aot_even_waves(const aot_estimate *estimate, float sms) {
    float main_loops = aot_wave_time(estimate, estimate->ctas / estimate->waves, sms);
    aot_wave_times times = {.first_main_loops = main_loops, .last_main_loops = main_loops};
    if (estimate->waves > 1)
        times.earlier_wave = aot_with_epilogue(&estimate->tile, main_loops);
    return times;
}

/* A grid that relays keeps all SMs busy to the end, so its last wave is shorter than the others. */
static aot_wave_times aot_relayed_waves(const aot_estimate *estimate, float sms) {
    float main_loops = aot_wave_time(estimate, estimate->ctas_per_wave, sms);
    float last_share = estimate->ctas / estimate->ctas_per_wave - (estimate->waves - 1);
    return (aot_wave_times){
        .first_main_loops = main_loops,
        .earlier_wave = aot_with_epilogue(&estimate->tile, main_loops),
        .last_main_loops = main_loops * last_share + estimate->tile.relay,
    };
}

/* A grid that is not persistent, and does not fit in one wave, has full waves and then a last one
 * with the CTAs that are left. */
static aot_wave_times aot_full_waves(const aot_estimate *estimate, float sms) {
    const aot_tile_cost *tile = &estimate->tile;
    float main_loops = aot_wave_time(estimate, estimate->ctas_per_wave, sms);
    float ctas_left = aot_max(estimate->ctas - (estimate->waves - 1) * estimate->ctas_per_wave, 1);
    /* CTAs that share an SM hide most of each other's ends and starts. */
    int hiding = estimate->work.resident * estimate->work.resident;
    return (aot_wave_times){
        .first_main_loops = main_loops,
        .earlier_wave = main_loops + tile->epilogue / hiding + tile->restart / hiding,
        .last_main_loops = aot_wave_time(estimate, ctas_left, sms),
    };
}

static aot_wave_times aot_time_waves(const aot_estimate *estimate, float sms) {
    if (estimate->relays)
        return aot_relayed_waves(estimate, sms);
    if (estimate->work.persistent || estimate->waves == 1)
        return aot_even_waves(estimate, sms);
    return aot_full_waves(estimate, sms);
}

/* The share of the CTAs that find room to start while a kernel like this one is still ending. */
static float aot_early_share(const aot_estimate *estimate) {
    if (estimate->waves > 1)
        return 1 - 1.0f / estimate->work.resident;
    return aot_min(1, (estimate->ctas_per_wave - estimate->ctas) / estimate->ctas);
}

/* Fills in the estimate's fields before `tile`. */
static void aot_count_waves(aot_estimate *estimate, const aot_work *variant_work,
                            const aot_shape_facts *shape, int sms) {
    aot_work *work = &estimate->work;
    *work = *variant_work;
    aot_tiling tiling = aot_choose_tiling(variant_work, shape, sms);
    work->m = tiling.rows;
    estimate->relays = tiling.relays;
    estimate->shape = *shape;
    estimate->clusters_m = aot_ceil_div(shape->m, work->m * work->cluster_m);
    estimate->clusters_n = aot_clusters_along_n(work, shape->n);
    float matrices = shape->batch;
    if (work->grouped && shape->batch > 1)
        matrices = aot_take_average_group(estimate);
    estimate->ctas =
        matrices * estimate->clusters_m * estimate->clusters_n * aot_ctas_per_tile(work);
    estimate->ctas_per_wave = sms * work->resident;
    estimate->waves = aot_ceil(estimate->ctas / estimate->ctas_per_wave);
}

/* Fills in the estimate by the formulas alone, with no learned correction. */
static void aot_estimate_time(aot_estimate *estimate, const aot_work *work, const aot_machine *gpu,
                              const aot_shape_facts *shape) {
    const aot_family *family = aot_families[work->family];
    int sms = aot_usable_sms(work, gpu);
    aot_count_waves(estimate, work, shape, sms);
    estimate->tile = family->tile_cost(estimate, gpu);

    aot_wave_times times = aot_time_waves(estimate, sms);
    float busy_sms = aot_min(estimate->ctas, sms);
    float time = family->start_time(estimate, busy_sms, aot_early_share(estimate))
                 + (estimate->waves - 1) * times.earlier_wave + times.last_main_loops
                 + estimate->tile.epilogue;
    estimate->wave = times.first_main_loops;
    estimate->microseconds = time * (work->fallback ? AOT_FALLBACK_FACTOR : 1) / 1000;
}

/* Returns a variant's microseconds. A correction takes long to compute, so it is left out if it
 * could not bring them under `to_beat`. */
static float aot_cost(const aot_work *work, const aot_machine *gpu, const aot_shape_facts *shape,
                      float to_beat) {
    const aot_family *family = aot_families[work->family];
    aot_estimate estimate;
    aot_estimate_time(&estimate, work, gpu, shape);
    return family->corrected ? family->corrected(&estimate, gpu, to_beat) : estimate.microseconds;
}
