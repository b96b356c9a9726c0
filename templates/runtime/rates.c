/* The numbers of the cost model in cost.c. */

#ifndef AOT_RATES_LINKAGE
#define AOT_RATES_LINKAGE static const
#endif

/* Times are nanoseconds on an H100. benchmarks/fit_cost.py fits these numbers. */
AOT_RATES_LINKAGE struct {
    float multiply;        /* a slab, for one element of a tile */
    float hot_receive;     /* Traffic costs power, and so clock. `multiply` grows by these two */
    float hot_l2;          /* times the rows received, or read from L2, over the tile's elements. */
    float shallow_ring;    /* and by this over the stages squared, for late refills */
    float receive;         /* one row of a slab, into an SM */
    float realign;         /* the same, where warps copy it and shift it into place */
    float realign_issue;   /* and what that adds to an iteration */
    float issue;           /* one iteration of the main loop */
    float latency;         /* from a stage's request to its arrival */
    float crowding;        /* CTAs that land on a busy SM while another is idle */
    float l2_activations;  /* one row of a slab, out of L2 */
    float l2_weights;
    float l2_pending;      /* more, for weights that another CTA's miss is still fetching */
    float l2_cold;         /* more, for activations, by the share of L2 that A would take */
    float l2_large_cluster; /* the factor for clusters of over two CTAs, which lie close together */
    float dram_share;      /* of the peak rate */
    float dram_output;     /* what a byte of D counts, beside a byte of the weights */
    float few_ctas;        /* the share that DRAM time grows by with few SMs asking */
    float uneven_pairs;    /* and with some pairs of SMs busier than others */
    float store;           /* the epilogue, for each element */
    float store_direct;
    float store_operation;
    float store_operand;   /* for each byte beyond D's */
    float sub_tile;        /* its barriers and TMA copies */
    float sub_tile_operand;
    float waiting_store;   /* a sub-tile that waits for an earlier one's buffer */
    float pingpong_tail;   /* the factor for an epilogue that one warpgroup runs alone */
    float split;           /* the exchange of split-K sums */
    float split_sum;
    float launch;
    float multicast;       /* a cluster's start and end */
    float prefetch;        /* saved for each KB of static weights that is fetched early */
    float promote;         /* the factor for a slab's time, when its sums are promoted */
    float promote_wait;    /* in one warpgroup: from its last wgmma to its next */
    float promote_ahead;   /* the warpgroups that one counts for, when it has two slabs in flight */
    float promote_sum;     /* for each sum in a thread */
    float promote_scale;   /* for each block scale that it reads */
    float scale_issue;     /* one iteration of the main loop, more, with block scales */
    float narrow_copies;   /* the share that traffic grows by with rows of 64 bytes */
    float narrow_dram;     /* and DRAM's time, with those */
    float strips;          /* and with a transposed W, for a tile of 64 columns */
    float convert;         /* 4-bit and 8-bit weights: a row of a slab, for each instruction of `converts` */
    float convert_cores;   /* the share of the tensor cores' time that converting does not hide */
    float convert_multiply; /* the factor for the tensor cores' time, with one operand in registers */
    float convert_alone;   /* and for the converting of a warpgroup that has no other to hide its latency */
    float convert_alone_cores; /* the share of the tensor cores' time that such a one adds */
    float convert_issue;   /* one iteration of the main loop */
    float convert_turn;    /* and the issue slots that it takes from a CTA on the same SM */
    float convert_latency; /* as `latency` */
    float convert_promote; /* as `promote_sum` */
    float convert_crowding; /* as `crowding` */
    float convert_dram;    /* the factor for DRAM's time */
    float convert_store;   /* and for the epilogue's */
    float convert_launch;  /* as `launch` */
    float convert_late;    /* more, for CTAs that find no room to start early */
    float convert_split;   /* as `split` */
    float convert_async;   /* and with an exchange that nobody waits to start */
    float convert_sum;     /* as `split_sum` */
    float convert_reload;  /* a later wave's first stage, where the grid is not persistent */
    float no_producer;     /* the factor for a main loop whose warps load their own stages */
    float late_start;      /* and the time that such a kernel takes to its first stage */
    float second_launch;   /* that adds up split-K sums */
} aot_rates = {
    .multiply = 0.018f,
    .hot_receive = 4.27f,
    .hot_l2 = 12.7f,
    .shallow_ring = 0.698f,
    .receive = 0.688f,
    .realign = 4.0f,
    .realign_issue = 300.0f,
    .issue = 219.0f,
    .latency = 1090.0f,
    .crowding = 0.691f,
    .l2_activations = 0.00735f,
    .l2_weights = 0.0123f,
    .l2_pending = 0.0462f,
    .l2_cold = 0.0156f,
    .l2_large_cluster = 1.13f,
    .dram_share = 0.939f,
    .dram_output = 1.26f,
    .few_ctas = 0.173f,
    .uneven_pairs = 0.164f,
    .store = 0.0596f,
    .store_direct = 0.0849f,
    .store_operation = 0.00303f,
    .store_operand = 0.00278f,
    .sub_tile = 73.7f,
    .sub_tile_operand = 63.8f,
    .waiting_store = 30.0f,
    .pingpong_tail = 1.16f,
    .split = 893.0f,
    .split_sum = 0.136f,
    .launch = 821.0f,
    .multicast = 222.0f,
    .prefetch = 0.0566f,
    .promote = 1.01f,
    .promote_wait = 1.46f,
    .promote_ahead = 1.82f,
    .promote_sum = 2.4f,
    .promote_scale = 3.94f,
    .scale_issue = 47.9f,
    .narrow_copies = 0.137f,
    .narrow_dram = 0.0139f,
    .strips = 0.102f,
    .convert = 0.0565f,
    .convert_cores = 0.517f,
    .convert_multiply = 0.968f,
    .convert_alone = 1.34f,
    .convert_alone_cores = 0.579f,
    .convert_issue = 39.7f,
    .convert_turn = 28.9f,
    .convert_latency = 235.0f,
    .convert_promote = 0.923f,
    .convert_crowding = 0.317f,
    .convert_dram = 0.971f,
    .convert_store = 0.582f,
    .convert_launch = 1070.0f,
    .convert_late = 666.0f,
    .convert_split = 1290.0f,
    .convert_async = 241.0f,
    .convert_sum = 0.0508f,
    .convert_reload = 2080.0f,
    .no_producer = 1.2f,
    .late_start = 1320.0f,
    .second_launch = 2090.0f,
};
