typedef int32_t aotgemm_status; /* anything but 0 is a failure */
enum {
    AOTGEMM_OK = 0,
    AOTGEMM_INVALID_ARGUMENT = 1, /* the call is wrong */
    AOTGEMM_NOT_SUPPORTED = 2,    /* the call is right, but no variant built here fits it */
    AOTGEMM_WORKSPACE_TOO_SMALL = 3,
    AOTGEMM_NO_DRIVER = 4,
    AOTGEMM_CUDA_ERROR = 5
};

enum { AOTGEMM_AUTO = -1 }; /* as algo_id: choose the fastest that fits */

enum {
    AOTGEMM_STATIC_WEIGHTS = 1, /* no unfinished work writes w or up: prefetch them early */
    AOTGEMM_BATCH_INVARIANT = 2 /* a row's bits do not depend on M or on the row's place */
};

/* Device memory. Strides count elements and are never negative. An axis that is lacking is ignored:
 * a per_col vector is {p, 0, 1, 0}, and a per_row vector is {p, 1, 0, 0}. */
typedef struct { const void *data; int64_t row_stride, col_stride, batch_stride; } aotgemm_input;
typedef struct { void *data; int64_t row_stride, col_stride, batch_stride; } aotgemm_output;

/* d[m,n] = epilogue(sum over k of a[m,k] * w[n,k]). So w's rows run over N, its columns over K. */
typedef struct {
    uint32_t size; /* sizeof(aotgemm_problem): catches a wrong binding */
    uint32_t flags;
    int64_t m, n, k;
    int64_t batch; /* ignored by ops that are not batched */
    aotgemm_input a, w;
    aotgemm_output d;
    void *workspace; /* the caller's, 256-byte aligned, any content; may be null */
    size_t workspace_bytes;
} aotgemm_problem;

typedef struct { int32_t algo_id; uint32_t reserved; size_t workspace_bytes; } aotgemm_plan;
