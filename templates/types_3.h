enum { AOTGEMM_STATIC_OFFSETS = 8 }; /* a flag: the offsets are already written: read them early */

enum { /* more values of aotgemm_checkpoint's format */
    AOTGEMM_GGUF_Q4_1 = 15, AOTGEMM_GGUF_Q5_0 = 16, AOTGEMM_GGUF_Q5_1 = 17, AOTGEMM_GGUF_Q3_K = 18,
    AOTGEMM_GGUF_IQ4_NL = 19, AOTGEMM_GGUF_IQ4_XS = 20
};

/* The table of a library's functions. The caller owns an aotgemm_params and an aotgemm_request.
 * The library owns the other structs below, and they are constant. A later release may add members
 * at their ends, and `size` tells whether a member is there. */

enum { /* the kind of a params field, which gives its C type */
    AOTGEMM_FIELD_INPUT = 1,   /* aotgemm_input */
    AOTGEMM_FIELD_OUTPUT = 2,  /* aotgemm_output */
    AOTGEMM_FIELD_POINTER = 3, /* a pointer to contiguous elements on the device */
    AOTGEMM_FIELD_FLOAT = 4,   /* float */
    AOTGEMM_FIELD_INTEGER = 5, /* int64_t */
    AOTGEMM_FIELD_CACHE = 6    /* aotgemm_cache */
};

typedef struct {
    uint32_t size;
    int32_t kind;
    const char *name;
    const char *type; /* of its elements, such as "bf16" */
    size_t offset;    /* in the params, in bytes */
    int32_t optional; /* whether its pointer may be null */
} aotgemm_field;

/* NAME_packed_bytes_DTYPE, NAME_pack_DTYPE and NAME_pack_sorted_DTYPE. The last may be null. */
typedef struct {
    uint32_t size;
    size_t (*packed_bytes)(int64_t n, int64_t k);
    aotgemm_status (*pack)(void *stream, const aotgemm_checkpoint *parts, int count,
        int64_t n, int64_t k, int64_t experts, void *packed);
    aotgemm_status (*pack_sorted)(void *stream, const aotgemm_checkpoint *parts, int count,
        int64_t n, int64_t k, int64_t experts, void *packed, int32_t *order);
} aotgemm_packer;

typedef struct aotgemm_function aotgemm_function;
struct aotgemm_function {
    uint32_t size;
    int32_t field_count;
    const aotgemm_field *const *fields;
    const char *name; /* of the C function */
    const char *kind; /* "op", "kernel", or a kind of helper, such as "pack" or "rms_norm" */
    /* Only an op has these, in a spec's words. `steps` is null if an older release compiled it. */
    const char *steps, *batching, *a_type, *w_type, *d_type, *a_scaling, *w_scaling;
    const aotgemm_packer *packer;      /* null unless it reads or writes packed weights */
    const aotgemm_function *quantizer; /* null unless it is an op whose dtype has one */
    int32_t algo_count;
    const char *const *algo_names;
    /* A helper takes a null problem and AOTGEMM_AUTO, and has all its parameters in `params`. */
    aotgemm_status (*call)(void *stream, const aotgemm_problem *problem, const void *params,
        int algo_id);
    aotgemm_status (*query)(void *stream, const aotgemm_problem *problem, const void *params,
        int algo_id, aotgemm_plan *plan);
    aotgemm_status (*load)(void); /* loads its kernels, and those of its packer and quantizer */
};

/* Room for the params of any function. Start with zeros, and fill it with `set_field`. */
typedef struct { uint64_t words[256]; } aotgemm_params;

/* What a caller needs of an op. The strings are in a spec's words. */
typedef struct {
    uint32_t size; /* sizeof(aotgemm_request) */
    int32_t part_count;
    const aotgemm_checkpoint *parts; /* the weights to pack, or null if W is a plain matrix */
    int64_t k;                       /* the columns to pack; 0 is all from parts[0].first_col */
    const char *steps;               /* such as "gather, swiglu", or "" for a plain product */
    const char *batching;            /* null is "none" */
    const char *a_type, *d_type;
    const char *w_type;                /* may be null if the parts' format tells it */
    const char *a_scaling, *w_scaling; /* null is "none" */
} aotgemm_request;

typedef struct {
    uint32_t size;
    int32_t function_count;
    const aotgemm_function *const *functions;
    /* Finds the op that fits the request, and holds its weights in the fewest bytes. */
    aotgemm_status (*find_op)(const aotgemm_request *request, const aotgemm_function **op);
    /* Finds a function by its name, with or without the library's name and its underscore. */
    aotgemm_status (*find_function)(const char *name, const aotgemm_function **function);
    /* Copies a value into the field of this name. Pass the value's sizeof as `value_bytes`. */
    aotgemm_status (*set_field)(const aotgemm_function *function, aotgemm_params *params,
        const char *name, const void *value, size_t value_bytes);
    const char *(*last_error)(void); /* NAME_last_error */
} aotgemm_table;
