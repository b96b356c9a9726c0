/* The numbers in the cost model's formulas. Times are nanoseconds on an H100, and a slab is 128
 * bytes of K.
 *
 * `make refit` writes this file from cost_model/rates.toml and the samples. Do not edit it.
 * A rate that changes no sample's estimate is marked, and has the value that the table states.
 */

#ifndef AOT_RATES_LINKAGE
#define AOT_RATES_LINKAGE static const
#endif

// clang-format off
AOT_RATES_LINKAGE struct {
    /* The tensor cores take this time to multiply a slab, for each element of a tile. */
    float multiply;
    /* Traffic costs power, which lowers the clock. The tensor cores' time grows by this share,
     * times the rows that an SM receives over the elements of its tile. */
    float hot_receive;
    /* The tensor cores' time also grows by this share, times the rows that a CTA reads from L2
     * over the elements of its tile. */
    float hot_l2;
    /* A ring of few stages is refilled late. The tensor cores' time grows by this share, over
     * the square of the number of stages. */
    float shallow_ring;
    /* An SM takes this time to receive one row of a slab through TMA. */
    float receive;
    /* An SM takes this much longer to receive one row of a slab if warps gather it. */
    float gather;
    /* An SM takes this time to receive one row of a slab if the rows are not aligned, so that
     * warps copy them and shift them into place. */
    float realign;
    /* Realigning the rows adds this time to each iteration of the main loop. */
    float realign_issue;
    /* One iteration of the main loop takes at least this time, however small the tile is. */
    float issue;
    /* This time passes between the request for a stage and its arrival. */
    float latency;
    /* This share of the CTAs lands on a busy SM although another SM has less to do, if an SM has
     * room for more CTAs than the wave needs. */
    float crowding;
    /* L2 takes this time to deliver one row of a slab of A. */
    float l2_activations;
    /* L2 takes this time to deliver one row of a slab of W. */
    float l2_weights;
    /* A row of W takes this much longer if another CTA's miss is still fetching it. */
    float l2_pending;
    /* A row of A takes this much longer, times the fraction of L2 that A would fill. */
    float l2_cold;
    /* This is the factor for L2's time in clusters of over two CTAs, which lie close together. */
    float l2_large_cluster;
    /* A kernel reaches this fraction of DRAM's peak bandwidth. */
    float dram_share;
    /* In a call that relays, DRAM sends this many more waves' weights, if several tiles need the
     * same ones. */
    float relay_rereading;
    /* In DRAM's time, a byte of D counts as this many bytes of the weights. */
    float dram_output;
    /* DRAM's time grows by this share, times the fraction of the SMs that are idle. */
    float few_ctas;
    /* DRAM's time grows by this share, times how much busier the busiest pair of SMs is. */
    float uneven_pairs;
    /* The epilogue takes this time for each element of D. */
    float store;
    /* Each 2 bytes take this much longer if they go straight between registers and memory. */
    float store_direct;
    /* Each further fp32 instruction for an element adds this time to the epilogue. */
    float store_operation;
    /* Each byte that the epilogue moves for an element, beyond the first 2, adds this time. */
    float store_operand;
    /* The barriers and TMA copies of one sub-tile of the epilogue take this time. */
    float sub_tile;
    /* Each byte of an element, beyond the first 2, adds this time to a sub-tile. */
    float sub_tile_operand;
    /* Reading RoPE's tables adds this to the time of each element of D. */
    float table_read;
    /* This is added to the time of each element of D, if the warps that share a head or a part
     * have to exchange values. */
    float column_exchange;
    /* For each 4096 of K, a tile waits this long for the parts of A's rows. */
    float parts_wait;
    /* It takes this much longer for each of its rows. */
    float parts_row;
    /* In a call that relays, a CTA takes this long to send one sum and to receive another. */
    float relay_sum;
    /* With pingpong, only this much of that time shows. */
    float relay_sum_hidden;
    /* A sub-tile takes this much longer if it waits for an earlier one's buffer. */
    float waiting_store;
    /* This is the factor for the time of an epilogue that one warpgroup runs alone. */
    float pingpong_tail;
    /* The CTAs of a cluster take this time to meet and exchange their split-K sums. */
    float split;
    /* Each sum of a tile adds this time to that exchange. */
    float split_sum;
    /* A launch takes this time, apart from its waves. */
    float launch;
    /* The start and the end of a cluster add this time to a launch. */
    float multicast;
    /* Each KB of static weights that is fetched before the previous kernel ends saves this time. */
    float prefetch;
    /* This is the factor for the tensor cores' time if the sums are promoted. */
    float promote;
    /* At each promotion, this time passes between a warpgroup's last wgmma and its next. */
    float promote_wait;
    /* A warpgroup that has two slabs in flight counts as this many warpgroups. */
    float promote_ahead;
    /* A promotion takes this time for each sum that a thread holds. */
    float promote_sum;
    /* A promotion takes this time for each block scale that a thread reads. */
    float promote_scale;
    /* Block scales add this time to each iteration of the main loop. */
    float scale_issue;
    /* W's traffic into an SM grows by this share if its copies have rows of only 64 bytes. */
    float narrow_copies;
    /* DRAM's time grows by this share if W's copies have rows of only 64 bytes. */
    float narrow_dram;
    /* DRAM's time grows by this share if W is transposed and a cluster has 64 columns. It grows
     * less with more columns. */
    float strips;
    /* Converting one row of a slab takes this time, for each instruction that 8 weights need. */
    float convert;
    /* The conversion cannot overlap with this fraction of the tensor cores' time. */
    float convert_cores;
    /* This is the factor for the tensor cores' time if one operand is in registers. */
    float convert_multiply;
    /* This is the factor for the conversion's time in a warpgroup that has no other one to hide
     * its latency. */
    float convert_alone;
    /* Such a warpgroup also waits for this fraction of the tensor cores' time. */
    float convert_alone_cores;
    /* Each iteration of the main loop adds this time for a warpgroup that converts weights. */
    float convert_issue;
    /* Each iteration takes this much time of the issue slots from other CTAs on the same SM. */
    float convert_turn;
    /* This takes the place of `latency` in a kernel that converts weights. */
    float convert_latency;
    /* This takes the place of `promote_sum` in a kernel that converts weights. */
    float convert_promote;
    /* This takes the place of `crowding` in a kernel that converts weights. */
    float convert_crowding;
    /* This is the factor for DRAM's time in a kernel that converts weights. */
    float convert_dram;
    /* This is the factor for the epilogue's time in a kernel that converts weights. */
    float convert_store;
    /* This takes the place of `launch` in a kernel that converts weights. */
    float convert_launch;
    /* A launch takes this much longer if its CTAs find no room to start early. */
    float convert_late;
    /* This takes the place of `split` in a kernel that converts weights. */
    float convert_split;
    /* This takes the place of `split` if no CTA waits for the others before it sends its sums. */
    float convert_async;
    /* This takes the place of `split_sum` with converted weights, or with such an exchange. */
    float convert_sum;
    /* In a kernel that converts weights and is not persistent, each later wave waits this time
     * for its first stage. */
    float convert_reload;
    /* This is the factor for the tensor cores' time in a Triton kernel. */
    float triton_multiply;
    /* Without the tensor cores, a slab takes this time for each element of a tile. */
    float triton_scalar;
    /* A warp takes this time to read one row of a slab from shared memory. */
    float triton_read;
    /* This takes the place of `triton_read` if the tensor cores read shared memory themselves. */
    float triton_group_read;
    /* This takes the place of `convert` in a Triton kernel. */
    float triton_convert;
    /* Promoting a slab's sums takes this time for each element of a tile. */
    float triton_promote;
    /* This takes the place of `receive` in a Triton kernel that loads through pointers. */
    float triton_copy;
    /* This takes the place of `receive` in a Triton kernel that loads through TMA. */
    float triton_tma;
    /* TMA takes this time to fill a row of a slab with zeros, if the row lies past M or N. */
    float triton_fill;
    /* Such a row also takes this time from a resource that all SMs share, which counts as L2. */
    float triton_fill_shared;
    /* This is the factor for L2's time in a Triton kernel. */
    float triton_l2;
    /* This is the factor for DRAM's time in a Triton kernel that loads through pointers. */
    float triton_dram;
    /* The barriers of one iteration of the main loop take this time. */
    float triton_turn;
    /* This is the factor for a slab's work if each warp has a scheduler to itself. */
    float triton_alone;
    /* This takes the place of `latency` in a Triton kernel. */
    float triton_latency;
    /* This is the factor for the epilogue's time in a Triton kernel. */
    float triton_store;
    /* The exchange of split-K sums through the workspace takes this time. */
    float triton_split;
    /* Each sum that the last CTA reads adds this time to that exchange. */
    float triton_sum;
    /* A Triton kernel that loads through pointers takes this time to get its first stage. */
    float triton_start;
    /* A Triton kernel that loads through TMA takes this time to get its first stage. */
    float triton_tma_start;
    /* In a Triton kernel that is not persistent, each later wave waits this time for its first
     * stage. */
    float triton_restart;
    /* In objects from version 0.1, a second launch takes this time to add up split-K sums. */
    float second_launch;
} aot_rates = {
    .multiply = 0.0169f,
    .hot_receive = 21.3f,
    .hot_l2 = 1.39f,
    .shallow_ring = 0.858f,
    .receive = 0.738f,
    .gather = 0.5f, /* no sample supports this */
    .realign = 3.53f,
    .realign_issue = 298.0f,
    .issue = 191.0f,
    .latency = 885.0f,
    .crowding = 0.0257f,
    .l2_activations = 0.0125f,
    .l2_weights = 0.0125f,
    .l2_pending = 0.0197f,
    .l2_cold = 0.00338f,
    .l2_large_cluster = 1.26f,
    .dram_share = 0.881f,
    .relay_rereading = 0.5f, /* no sample supports this */
    .dram_output = 1.07f,
    .few_ctas = 0.221f,
    .uneven_pairs = 0.0478f,
    .store = 0.039f,
    .store_direct = 0.0587f,
    .store_operation = 0.0025f,
    .store_operand = 0.00415f,
    .sub_tile = 58.5f,
    .sub_tile_operand = 4.35f,
    .table_read = 0.1f, /* no sample supports this */
    .column_exchange = 0.1f, /* no sample supports this */
    .parts_wait = 300.0f, /* no sample supports this */
    .parts_row = 3.0f, /* no sample supports this */
    .relay_sum = 0.15f, /* no sample supports this */
    .relay_sum_hidden = 0.1f, /* no sample supports this */
    .waiting_store = 56.7f,
    .pingpong_tail = 0.97f,
    .split = 505.0f,
    .split_sum = 0.167f,
    .launch = 1350.0f,
    .multicast = 133.0f,
    .prefetch = 0.0455f,
    .promote = 1.04f,
    .promote_wait = 19.5f,
    .promote_ahead = 1.6f,
    .promote_sum = 1.25f,
    .promote_scale = 3.35f,
    .scale_issue = 21.8f,
    .narrow_copies = 0.137f, /* no sample supports this */
    .narrow_dram = 0.0139f, /* no sample supports this */
    .strips = 0.102f, /* no sample supports this */
    .convert = 0.0582f,
    .convert_cores = 0.623f,
    .convert_multiply = 0.999f,
    .convert_alone = 1.22f,
    .convert_alone_cores = 0.73f,
    .convert_issue = 45.6f,
    .convert_turn = 71.1f,
    .convert_latency = 884.0f,
    .convert_promote = 0.923f, /* no sample supports this */
    .convert_crowding = 0.165f,
    .convert_dram = 0.971f,
    .convert_store = 1.15f,
    .convert_launch = 1680.0f,
    .convert_late = 594.0f,
    .convert_split = 1170.0f,
    .convert_async = 237.0f,
    .convert_sum = 0.0551f,
    .convert_reload = 3680.0f,
    .triton_multiply = 1.04f,
    .triton_scalar = 0.122f,
    .triton_read = 0.5f,
    .triton_group_read = 0.59f,
    .triton_convert = 0.0382f,
    .triton_promote = 0.01f, /* no sample supports this */
    .triton_copy = 2.27f,
    .triton_tma = 0.589f,
    .triton_fill = 1.45f,
    .triton_fill_shared = 0.0423f,
    .triton_l2 = 0.885f,
    .triton_dram = 1.1f,
    .triton_turn = 6.2f,
    .triton_alone = 0.297f,
    .triton_latency = 1100.0f,
    .triton_store = 0.851f,
    .triton_split = 668.0f,
    .triton_sum = 0.0861f,
    .triton_start = 864.0f,
    .triton_tma_start = 487.0f,
    .triton_restart = 770.0f,
    .second_launch = 2090.0f, /* no sample supports this */
};
// clang-format on
