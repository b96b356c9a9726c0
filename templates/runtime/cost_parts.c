/* The interface of a kernel family's cost functions, and the formulas that the families share.
 * cost.c explains the model and its terms. */

enum { AOT_SLAB_BYTES = 128 };

/* The largest share by which a family's learned correction may raise or lower an estimate. */
#define AOT_MOST_CORRECTION 0.35f

/* How long each resource would take for one CTA's main loop, if nothing else held it up. */
typedef struct {
    float multiply; /* the SM's tensor cores */
    float receive;  /* the copies into the SM */
    float wait;     /* latencies, which do not grow when CTAs share an SM */
    float l2;       /* this CTA's share of the time of the L2 cache, which all SMs use */
    float dram;     /* and of DRAM's time */
} aot_main_loop;

/* What one tile costs the CTA that computes it. */
typedef struct {
    aot_main_loop main_loop;
    float epilogue;
    bool epilogue_overlaps; /* in a persistent grid, it runs during the next tile's main loop */
    float restart;          /* in any other grid, what each wave after the first takes to start */
    float relay;            /* in a call that relays, what it takes to send and receive sums */
} aot_tile_cost;

/* A variant's time on a shape, and how it comes about. */
typedef struct {
    aot_work work;                /* its `m` is the number of rows that this call's tiles have */
    aot_shape_facts shape;        /* of one matrix of a batch, or of an average group */
    float clusters_m, clusters_n; /* how many clusters cover that matrix, along each axis */
    float ctas;                   /* for the whole call */
    float ctas_per_wave;          /* how many the GPU has room for at once */
    float waves;
    bool relays; /* see tiling.c */
    aot_tile_cost tile;
    float wave;         /* the time of the first wave's main loops */
    float microseconds; /* the time of the whole call */
} aot_estimate;

/* All that the wave model in cost.c asks of a kernel family. */
typedef struct {
    /* The number of SMs that the variant's CTAs can be placed on. */
    int (*usable_sms)(const aot_work *work, const aot_machine *gpu);

    /* When this is called, the estimate has only the fields before `tile`. */
    aot_tile_cost (*tile_cost)(const aot_estimate *estimate, const aot_machine *gpu);

    /* The time before the first wave, which keeps `busy_sms` SMs busy. `early_share` is the share
     * of the CTAs that find room to start while a kernel like this one is still ending. */
    float (*start_time)(const aot_estimate *estimate, float busy_sms, float early_share);

    /* The estimate's microseconds, with a learned correction. If they cannot come under `to_beat`,
     * this may skip the correction. A family that has none leaves this and `features` null. */
    float (*corrected)(const aot_estimate *estimate, const aot_machine *gpu, float to_beat);

    /* Writes the inputs of that correction, for the tools that fit it. */
    void (*features)(const aot_estimate *estimate, const aot_machine *gpu, float *features);
} aot_family;

/* The bytes of W in memory, for each byte that is multiplied. Converted weights have fewer. */
static float aot_stored_share(const aot_work *work) {
    return work->stored_chunk_bytes ? work->stored_chunk_bytes / (128.0f * work->input_size) : 1;
}

/* What a row of a slab of W counts as traffic, where one of A counts 1. */
static float aot_w_row_traffic(const aot_work *work) {
    bool has_short_copies = work->copy_bytes < AOT_SLAB_BYTES;
    return aot_stored_share(work) * (has_short_copies ? 1 + aot_rates.narrow_copies : 1);
}

/* The number of iterations of a CTA's main loop. Each takes one stage. */
static float aot_iterations(const aot_estimate *estimate) {
    return aot_ceil_div(estimate->shape.k, estimate->work.k * estimate->work.split_k);
}

/* The number of slabs in a CTA's main loop. */
static float aot_slabs(const aot_estimate *estimate) {
    const aot_work *work = &estimate->work;
    return aot_iterations(estimate) * (work->k * work->input_size) / AOT_SLAB_BYTES;
}

static float aot_ctas_along_m(const aot_estimate *estimate) {
    return estimate->clusters_m * estimate->work.cluster_m;
}

static float aot_ctas_along_n(const aot_estimate *estimate) {
    return estimate->clusters_n * estimate->work.cluster_n;
}

/* The rows of A and W that an SM receives for each slab. */
static float aot_received_rows(const aot_estimate *estimate) {
    const aot_work *work = &estimate->work;
    float a_rows = work->grouped ? work->m : aot_min(work->m, estimate->shape.m);
    return a_rows + work->n * aot_w_row_traffic(work);
}

/* A CTA's share of L2's time. One read of W's rows serves `ctas_sharing_w` CTAs. */
static float aot_l2_time(const aot_estimate *estimate, const aot_machine *gpu, int ctas_sharing_w) {
    const aot_work *work = &estimate->work;
    const aot_shape_facts *shape = &estimate->shape;
    float clusters_m = estimate->clusters_m;

    float a_rows =
        (work->grouped ? work->m : shape->m / aot_ctas_along_m(estimate)) / work->cluster_n;
    float w_rows = aot_w_row_traffic(work) * shape->n * work->products
                   / (aot_ctas_along_n(estimate) * ctas_sharing_w);

    /* The more of L2 that A would take, the more of its reads miss. */
    float a_share_of_l2 =
        aot_min((float)shape->m * shape->k * work->input_size / (gpu->l2_bytes + 1), 0.5f);
    float a_row_time = aot_rates.l2_activations + aot_rates.l2_cold * a_share_of_l2;
    /* A read of W is slower if another CTA's miss is still fetching the same rows. */
    float pending = aot_rates.l2_pending * (clusters_m - 1) / (clusters_m * clusters_m);
    float w_row_time = aot_rates.l2_weights + pending;

    float time = aot_slabs(estimate) * (a_rows * a_row_time + w_rows * w_row_time);
    if (work->cluster_m * work->cluster_n > 2)
        time *= aot_rates.l2_large_cluster;
    return time;
}

/* A CTA's share of DRAM's time. */
static float aot_dram_time(const aot_estimate *estimate, const aot_machine *gpu) {
    const aot_work *work = &estimate->work;
    const aot_shape_facts *shape = &estimate->shape;

    float w_bytes =
        (float)shape->n * work->products * shape->k * work->input_size * aot_stored_share(work);
    /* Weights that L2 cannot hold are read again for each band of rows. */
    float w_reads = w_bytes > gpu->l2_bytes / 2 ? aot_ceil(estimate->clusters_m / work->band) : 1;
    /* Relayed tiles that share weights read them at different times, so some are read twice. */
    if (estimate->relays && estimate->clusters_m > 1)
        w_reads += aot_rates.relay_rereading / estimate->waves;
    float epilogue_bytes = (float)shape->m * shape->n * work->matrix_bytes;
    float bytes = w_bytes * w_reads + epilogue_bytes * aot_rates.dram_output;

    /* DRAM is slower for short runs of contiguous bytes. */
    if (work->copy_bytes < AOT_SLAB_BYTES)
        bytes *= 1 + aot_rates.narrow_dram;
    if (work->transposed)
        bytes *= 1 + aot_rates.strips * 64 / (work->n * work->cluster_n);

    /* Some devices do not report their bandwidth. A GB/s is a byte in a nanosecond. */
    int peak_rate = gpu->dram_gb_per_s > 0 ? gpu->dram_gb_per_s : 1000;
    float rate = peak_rate * aot_rates.dram_share;
    return bytes / (rate * aot_ctas_along_m(estimate) * aot_ctas_along_n(estimate) * work->split_k);
}

/* The epilogue's time for one element of D. The simplest has 1 operation and stores 2 bytes. */
static float aot_element_time(const aot_work *work) {
    float time = aot_rates.store + aot_rates.store_operation * (work->operations - 1)
                 + aot_rates.store_operand * (work->matrix_bytes - 2);
    if (work->direct)
        time += aot_rates.store_direct * work->matrix_bytes / 2;
    return time;
}

/* The time for a tile's elements of D, if the CTAs that split its K divide those among them. */
static float aot_output_time(const aot_work *work, float element_time) {
    int output_cols = work->n / work->products;
    return element_time * work->m * output_cols / work->split_k;
}

/* The number of CTAs that work together on one cluster tile, counting those that split its K. */
static int aot_ctas_per_tile(const aot_work *work) {
    return work->cluster_m * work->cluster_n * work->split_k;
}
