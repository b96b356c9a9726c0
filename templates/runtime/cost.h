/* The cost model's inputs. aotgemm/plan/cost.py passes the same structs while it plans a build.
 *
 * The structs of a variant's work mirror Python classes, which explain each field. Every field is
 * an int, and tests/plan/test_c_tables.py checks that the two sides have the same ones in the same
 * order.
 */

/* In the order of `FAMILIES` in aotgemm/kernels/families.py. */
enum { AOT_FAMILY_TRITON, AOT_FAMILY_HOPPER };

/* `TritonWork` in aotgemm/kernels/triton_gemm/work.py. Only triton_cost.c reads it. */
typedef struct {
    int tma;
    int warp_mma;
    int scalar_fmas;
    int promotes;
    int moves_up;
    int sums_in_second_launch;
} aot_triton_work;

/* `HopperWork` in aotgemm/kernels/hopper/work.py. Only the two files hopper_*.c read it. */
typedef struct {
    int pingpong;
    int unaligned;
    int exchanges_async;
    int warpgroups_share_k;
    int skips_empty_rows;
    int promotions;
    int scale_reads;
    int sub_tile_cols;
    int waiting_stores;
    int group_width_step;
    int gathers;
    int sums_parts;
    int reads_tables;
    int warps_exchange_columns;
} aot_hopper_work;

/* All that the cost model knows about a variant. This is `Work` in aotgemm/formats/work.py. */
typedef struct {
    int m, n, k;
    int stages, warps, split_k;
    int cluster_m, cluster_n;
    int band;
    int resident;
    int products;
    int input_size;
    int copy_bytes;
    int matrix_bytes;
    int operations;
    int mma_passes;
    int stored_chunk_bytes;
    int conversion_instructions;
    int min_m, m_step;
    int relay_bytes;
    int persistent, swap_ab, direct, fallback, transposed, grouped;
    int family; /* says which member of the union holds the rest */
    union {
        aot_triton_work triton;
        aot_hopper_work hopper;
    };
} aot_work;

/* The GPU, or the part of it that a green context has. */
typedef struct {
    int arch, sms, l2_bytes, dram_gb_per_s;
} aot_machine;

/* What the cost model knows about a call. In a grouped op, `m` counts the rows of all groups, and
 * `batch` counts the groups. `may_relay` says that the workspace has room for relayed tiles. */
typedef struct {
    int64_t m, n, k, batch, static_weights, may_relay;
} aot_shape_facts;
