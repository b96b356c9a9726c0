/* Decides what a variant leaves to each call: how many rows its tiles have, and whether it relays
 * its last tiles. To relay them is to cut them along K, so that all CTAs get the same work.
 * aotgemm/kernels/hopper/device/relay_schedule.py explains how.
 *
 * This runs for each launch, so it uses rules of thumb that are much quicker than the cost model.
 */

/* A wave's fixed costs take about as long as this many more rows in each tile would. */
enum { AOT_OVERHEAD_ROWS = 32 };

/* These three come from timings of an H200, with and without relaying. */
#define AOT_RELAY_SAVING 0.95 /* the share of the SMs' idle time that it saves */
#define AOT_RELAY_SLABS 11.0  /* moving the sums takes as long as multiplying this many slabs */
/* Tiles with the same weights no longer read them at the same time, so DRAM sends some twice. That
 * costs this number divided by M, in waves. */
#define AOT_RELAY_REREADING 100.0

/* Those three overrate relaying if A and W are much larger than L2. The CTAs of a call that relays
 * read different parts of K, so they find little of each other's data in L2. On an H100, relaying
 * large operands often lost time where a small gain was expected. So a call with large operands
 * relays only if it expects to gain at least this many waves. */
#define AOT_RELAY_LEAST_GAIN 0.2
/* A and W count as large from this total size. Below it, the least gain shrinks in proportion. */
#define AOT_RELAY_LARGE_BYTES 160e6

typedef struct {
    int rows; /* of each tile */
    bool relays;
} aot_tiling;

static int64_t aot_clusters_along_n(const aot_work *work, int64_t n) {
    return aot_ceil_div(n, work->n / work->products * work->cluster_n);
}

/* The time that the cluster tiles take if the call relays, where one wave takes 1. */
static double aot_waves_if_relayed(const aot_work *work, const aot_shape_facts *shape,
                                   int64_t clusters_m, int64_t clusters_n, int clusters_per_wave) {
    double waves = aot_ceil_div(clusters_m * clusters_n, clusters_per_wave);
    double idle_share = waves - (double)(clusters_m * clusters_n) / clusters_per_wave;
    double slabs = (double)shape->k * work->input_size / AOT_SLAB_BYTES;
    double rereading = clusters_m > 1 ? AOT_RELAY_REREADING * aot_stored_share(work) / shape->m : 0;
    return waves - AOT_RELAY_SAVING * idle_share + AOT_RELAY_SLABS / slabs + rereading;
}

static double aot_least_gain_to_relay(const aot_work *work, const aot_shape_facts *shape) {
    double w_rows = (double)shape->n * work->products * aot_stored_share(work);
    double bytes = (shape->m + w_rows) * shape->k * work->input_size;
    double proportion = bytes < AOT_RELAY_LARGE_BYTES ? bytes / AOT_RELAY_LARGE_BYTES : 1;
    return AOT_RELAY_LEAST_GAIN * proportion;
}

/* Takes the tiling with which the last wave ends first. The variant can use `sms` SMs. */
static aot_tiling aot_choose_tiling(const aot_work *work, const aot_shape_facts *shape, int sms) {
    aot_tiling best = {.rows = work->m, .relays = false};
    bool may_relay = work->relay_bytes && shape->may_relay && shape->k > 0;
    if (!work->min_m && !may_relay)
        return best;

    int clusters_per_wave = sms / aot_ctas_per_tile(work) * work->resident;
    int64_t clusters_n = aot_clusters_along_n(work, shape->n);
    int fewest_rows = work->min_m ? work->min_m : work->m;
    int step = work->min_m ? work->m_step : 1;
    double least_gain = aot_least_gain_to_relay(work, shape);
    double best_time = DBL_MAX;
    for (int rows = fewest_rows; rows <= work->m; rows += step) {
        int64_t clusters_m = aot_ceil_div(shape->m, rows * work->cluster_m);
        double waves = aot_ceil_div(clusters_m * clusters_n, clusters_per_wave);
        double relayed_waves = waves;
        if (may_relay && waves > 1)
            relayed_waves =
                aot_waves_if_relayed(work, shape, clusters_m, clusters_n, clusters_per_wave);
        bool relays = relayed_waves < waves - least_gain;
        double time = (relays ? relayed_waves : waves) * (rows + AOT_OVERHEAD_ROWS);
        if (time < best_time) {
            best_time = time;
            best = (aot_tiling){.rows = rows, .relays = relays};
        }
    }
    return best;
}
