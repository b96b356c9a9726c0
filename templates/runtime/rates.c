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
    .multiply = 0.0166f,
    .hot_receive = 23.8f,
    .hot_l2 = 1.19f,
    .shallow_ring = 0.793f,
    .receive = 0.699f,
    .gather = 2.1f,
    .realign = 3.54f,
    .realign_issue = 303.0f,
    .issue = 189.0f,
    .latency = 893.0f,
    .crowding = 0.0209f,
    .l2_activations = 0.0113f,
    .l2_weights = 0.013f,
    .l2_pending = 0.0217f,
    .l2_cold = 0.00533f,
    .l2_large_cluster = 1.16f,
    .dram_share = 0.887f,
    .relay_rereading = 1.0f,
    .dram_output = 1.14f,
    .few_ctas = 0.224f,
    .uneven_pairs = 0.0525f,
    .store = 0.0433f,
    .store_direct = 0.0848f,
    .store_operation = 0.00268f,
    .store_operand = 0.00184f,
    .sub_tile = 58.1f,
    .sub_tile_operand = 2.77f,
    .table_read = 0.0672f,
    .column_exchange = 0.215f,
    .parts_wait = 312.0f,
    .parts_row = 9.19f,
    .relay_sum = 0.189f,
    .relay_sum_hidden = 0.204f,
    .waiting_store = 57.8f,
    .pingpong_tail = 1.2f,
    .split = 537.0f,
    .split_sum = 0.164f,
    .launch = 1340.0f,
    .multicast = 156.0f,
    .prefetch = 0.0413f,
    .promote = 1.06f,
    .promote_wait = 18.1f,
    .promote_ahead = 1.67f,
    .promote_sum = 1.02f,
    .promote_scale = 3.81f,
    .scale_issue = 29.3f,
    .narrow_copies = 0.137f, /* no sample supports this */
    .narrow_dram = 0.0139f, /* no sample supports this */
    .strips = 0.102f, /* no sample supports this */
    .convert = 0.0581f,
    .convert_cores = 0.601f,
    .convert_multiply = 1.05f,
    .convert_alone = 1.02f,
    .convert_alone_cores = 0.719f,
    .convert_issue = 80.0f,
    .convert_turn = 69.7f,
    .convert_latency = 827.0f,
    .convert_promote = 0.923f, /* no sample supports this */
    .convert_crowding = 0.107f,
    .convert_dram = 0.994f,
    .convert_store = 0.936f,
    .convert_launch = 1510.0f,
    .convert_late = 593.0f,
    .convert_split = 1250.0f,
    .convert_async = 304.0f,
    .convert_sum = 0.0496f,
    .convert_reload = 3790.0f,
    .triton_multiply = 1.0f,
    .triton_scalar = 0.116f,
    .triton_read = 0.462f,
    .triton_group_read = 0.614f,
    .triton_convert = 0.0412f,
    .triton_promote = 0.01f, /* no sample supports this */
    .triton_copy = 2.3f,
    .triton_tma = 0.581f,
    .triton_fill = 1.48f,
    .triton_fill_shared = 0.045f,
    .triton_l2 = 0.841f,
    .triton_dram = 1.11f,
    .triton_turn = 6.52f,
    .triton_alone = 0.298f,
    .triton_latency = 1100.0f,
    .triton_store = 0.794f,
    .triton_split = 663.0f,
    .triton_sum = 0.0895f,
    .triton_start = 903.0f,
    .triton_tma_start = 541.0f,
    .triton_restart = 968.0f,
    .second_launch = 2090.0f, /* no sample supports this */
};
// clang-format on
