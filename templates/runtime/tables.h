/* The types of the dispatch tables, which the Jinja templates fill in for each library.
 *
 * An op has operands and variants. A variant is one algo, compiled for one architecture, and it
 * consists of one or more kernel launches. A slot is an operand's index in its op's table. Where a
 * field may name no slot, 0 stands for none.
 *
 * Most of these types mirror the classes in aotgemm/formats/launch.py.
 */

enum {
    AOT_MAX_OPERANDS = 32,
    AOT_MAX_ARGS = 5 * AOT_MAX_OPERANDS, /* of one launch */
    AOT_FIRST_FIELD = 3                  /* the first slot after A, W and D */
};
enum { AOT_CACHED_CHOICES = 1024 }; /* the number of entries in an op's cache of choices */
enum { AOT_PTX = 0 };               /* the `arch` of a variant that holds PTX instead of cubins */

typedef enum { AOT_NONE, AOT_STRIDED, AOT_GROUPED, AOT_POINTERS } aot_batching;

typedef enum { AOT_DIM_M, AOT_DIM_N, AOT_DIM_K, AOT_DIM_BATCH, AOT_DIM_ONE } aot_dim;

/* An axis of an operand has ceil(dim / per) * times + plus elements. This is `Axis` in
 * aotgemm/ir/operand.py. */
typedef struct {
    aot_dim dim;
    int per, times, plus;
} aot_axis;

/* What the caller passes for an operand. */
typedef enum {
    AOT_AS_FLOAT,
    AOT_AS_INTEGER,
    AOT_AS_ADDRESS, /* a plain pointer to contiguous elements */
    AOT_AS_STRIDED, /* an aotgemm_input or an aotgemm_output */
    AOT_AS_PACKED,  /* one of those for packed weights, where only the batch stride counts */
    AOT_AS_CACHE    /* an aotgemm_cache */
} aot_passing;

typedef struct {
    const char *name, *dtype;
    int size; /* the number of bytes that a stride of 1 stands for */
    aot_axis rows, cols;
    aot_passing passed_as;
    bool output;
    bool optional;      /* the caller may pass null */
    bool by_row_stride; /* a scale for each row of W: its row_stride is the step along N */
    bool by_pointers;   /* `data` is an array of addresses, one for each matrix of a batch */
    bool batched;       /* there is one of it for each matrix of a batch, or for each group */
    bool as_tf32;       /* TMA rounds its elements to tf32 as it copies them */
    int unread_if_zero; /* the slot of a scalar; if that is 0, this operand is not read */
    int index;          /* the slot of a list that says which of its rows each row of D uses */
    int row_count;      /* the slot of an integer that gives its number of rows, in place of M */
    size_t offset;      /* in aotgemm_problem for A, W and D; in the op's params for the others */
} aot_operand;

/* What a kernel's argument is. `ArgKind` in aotgemm/formats/launch.py explains each kind. */
typedef enum {
    AOT_ARG_M,
    AOT_ARG_N,
    AOT_ARG_K,
    AOT_ARG_BATCH,
    AOT_ARG_FLAGS,
    AOT_ARG_BAND,
    AOT_ARG_TILE_M,
    AOT_ARG_NULL,
    AOT_ARG_FLOAT,
    AOT_ARG_INTEGER,
    AOT_ARG_POINTER,
    AOT_ARG_ROW_STRIDE,
    AOT_ARG_COL_STRIDE,
    AOT_ARG_BATCH_STRIDE,
    AOT_ARG_MAP,
    AOT_ARG_BODY,
    AOT_ARG_EDGE,
    AOT_ARG_COLUMNS,
    AOT_ARG_RAGGED,
    AOT_ARG_REGION,
    AOT_ARG_PIECES,
    AOT_ARG_RELAY
} aot_arg_kind;

typedef struct {
    aot_arg_kind kind;
    uint32_t value;              /* the slot or the workspace region that the argument comes from */
    uint32_t box_rows, box_cols; /* the size of a tensor map's box */
    uint32_t tile_m_divisor;     /* unless 0, the box's rows are the call's tile_m over this */
} aot_arg;

/* The state of a kernel that changes at run time. kernels.c explains how threads share it. */
typedef struct {
    void *library;
    _Atomic(void *) handle;   /* null until the cubin is loaded */
    _Atomic uint64_t devices; /* a bit for each device that is ready to launch it */
    atomic_int holders;       /* the number of threads that are using the handle */
} aot_loaded;

typedef struct {
    const char *image; /* the cubin, or the PTX */
    const char *symbol;
    int threads, shared_bytes;
    aot_loaded *loaded;
} aot_kernel;

/* A launch has `ctas` CTAs for each tile of `m` by `n` elements of D. So where CTAs work
 * together, this is the tile of their whole cluster. An `n` of 0 means all of N. */
typedef struct {
    int m, n, ctas;
    bool persistent; /* the grid fills the GPU at most once, and its CTAs loop over the tiles */
    bool across_k;   /* the tiles cover M by K instead of M by N */
    bool over_batch; /* each matrix of a batch has its own tiles */
    /* Unless this is 0, the tile's rows are the call's tile_m times this, and `m` is the fewest. */
    int tile_m_factor;
} aot_grid;

typedef struct {
    const aot_kernel *kernel;
    const aot_arg *args;
    int arg_count;
    aot_grid grid;
    int cluster;   /* the number of CTAs in a cluster */
    bool overlaps; /* it may start before the previous kernel has ended */
    int only_with; /* a slot; the launch is skipped if that operand is null */
} aot_launch;

/* A region of the workspace. For each row of D, it has `piece_bytes` for every `width` columns. It
 * is left out if the operand in slot `only_with` is null. */
typedef struct {
    int width, piece_bytes, only_with;
} aot_region;

/* What a variant requires of a call. The first four fields have a bit for each slot. */
typedef struct {
    uint32_t aligned;      /* rows are contiguous, do not overlap, and are aligned to 16 bytes */
    uint32_t whole;        /* the length of a row is a multiple of 16 bytes */
    uint32_t transposed;   /* `aligned` and `whole` apply to the columns instead of the rows */
    uint32_t contiguous;   /* rows are contiguous, and may start anywhere */
    uint32_t max_k, max_m; /* the largest K and M, or 0 for no limit */
} aot_needs;

typedef enum {
    AOT_GRID_NUMBER,
    AOT_GRID_PARAMETER,
    AOT_GRID_SELECT,
    AOT_GRID_ADD,
    AOT_GRID_SUB,
    AOT_GRID_MUL,
    AOT_GRID_DIV,
    AOT_GRID_MOD,
    AOT_GRID_CDIV,
    AOT_GRID_MIN,
    AOT_GRID_MAX,
    AOT_GRID_SHL,
    AOT_GRID_SHR,
    AOT_GRID_LT,
    AOT_GRID_LE,
    AOT_GRID_GT,
    AOT_GRID_GE,
    AOT_GRID_EQ,
    AOT_GRID_NE,
    AOT_GRID_AND,
    AOT_GRID_OR,
    AOT_GRID_BIT_AND,
    AOT_GRID_BIT_OR,
    AOT_GRID_BIT_XOR
} aot_grid_operation;

/* An instruction of the program that computes the grid of a user's kernel; see grid.c. */
typedef struct {
    aot_grid_operation operation;
    int64_t value;
} aot_instruction;

/* A parameter of a user's kernel. Its hint is 1 if the kernel was compiled for the value 1, 16 if
 * it was compiled for a multiple of 16, and otherwise 0. */
typedef struct {
    const char *name;
    int hint;
} aot_parameter;

typedef struct {
    int algo, arch, oldest_driver;
    aot_needs needs;
    aot_work work;
    /* Variants of one op that have the same sum_order give the same bits. A variant whose
     * sum_order is 0 matches no other. */
    int sum_order;
    int region_count, launch_count, instruction_count;
    const aot_region *regions;
    const aot_launch *launches;
    const aot_instruction *instructions;
} aot_variant;

/* An entry of the tuning file: the variant that was the fastest for one shape on one GPU. */
typedef struct {
    int m, n, k, batch;
    bool static_weights;
    bool relays; /* the entry is only for calls in which the variant relays its last tiles */
    const char *gpu;
    const aot_variant *variant;
} aot_tuned;

/* An op, a helper or a user's kernel. */
typedef struct {
    const char *name;
    int operand_count, kernel_count, variant_count, algo_count, tuned_count, parameter_count;
    aot_batching batching;
    bool runs_when_empty; /* a helper that launches even if a size is 0; see aotgemm/ir/helper.py */
    /* Unless it is null, this checks a helper's operands; see helper_checks.c. */
    const struct aot_helper_check *check;
    /* These two are `Heads` in aotgemm/ir/program.py. They are 0 if D has no attention heads. */
    int head_dim;
    int head_counts; /* the slot of q_heads, which kv_heads follows */
    int key_cache;   /* the first slot of the step `kv_cache`'s operands */
    const aot_operand *operands;
    const aot_kernel *kernels;
    const aot_variant *variants;
    const char *const *algo_names;
    const aot_tuned *tuned; /* sorted by m, n, k and batch */
    const aot_parameter *parameters;
    _Atomic uint64_t *choices; /* the cache of choice_cache.c; null for a helper */
} aot_op;
