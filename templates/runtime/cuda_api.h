/* The part of the CUDA driver's ABI that the runtime uses, so that a build needs no toolkit. */

typedef int aot_result;

enum {
    /* Function attributes. */
    AOT_CU_MAX_DYNAMIC_SHARED_BYTES = 8,
    AOT_CU_SHARED_CARVEOUT = 9,
    /* Device attributes. */
    AOT_CU_MULTIPROCESSOR_COUNT = 16,
    AOT_CU_MEMORY_CLOCK_KHZ = 36,
    AOT_CU_MEMORY_BUS_BITS = 37,
    AOT_CU_L2_BYTES = 38,
    AOT_CU_CAPABILITY_MAJOR = 75,
    AOT_CU_CAPABILITY_MINOR = 76,
    AOT_CU_SHARED_BYTES_OPT_IN = 97,
    /* Launch attributes. */
    AOT_CU_CLUSTER_DIMENSION = 4,
    AOT_CU_PROGRAMMATIC_SERIALIZATION = 6,
    /* A type of device resource. */
    AOT_CU_RESOURCE_SM = 1,
    /* Settings of a tensor map. */
    AOT_CU_L2_PROMOTION_128B = 2,
    AOT_CU_TFLOAT32 = 11
};

typedef struct {
    _Alignas(64) uint64_t opaque[16];
} aot_tensor_map;

typedef struct {
    int id;
    _Alignas(8) unsigned value[16];
} aot_launch_attribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    aot_launch_attribute *attributes;
    unsigned attribute_count;
} aot_launch_config;

/* A CUdevResource, of which the runtime reads only one field. */
typedef struct {
    _Alignas(8) char before[96];
    unsigned sm_count;
    char after[156];
} aot_resource;

/* Expands X(name, parameters) for each function that the driver has to have. */
#define AOT_DRIVER_FUNCTIONS(X)                                                                    \
    X(cuInit, (unsigned flags))                                                                    \
    X(cuDriverGetVersion, (int *version))                                                          \
    X(cuGetErrorName, (aot_result result, const char **name))                                      \
    X(cuDeviceGetAttribute, (int *value, int attribute, int device))                               \
    X(cuDeviceGetName, (char *name, int size, int device))                                         \
    X(cuStreamGetCtx, (void *stream, void **context))                                              \
    X(cuStreamIsCapturing, (void *stream, int *status))                                            \
    X(cuStreamSynchronize, (void *stream))                                                         \
    X(cuMemcpyDtoHAsync_v2, (void *host, uint64_t device, size_t bytes, void *stream))             \
    X(cuMemcpyHtoDAsync_v2, (uint64_t device, const void *host, size_t bytes, void *stream))       \
    X(cuCtxGetCurrent, (void **context))                                                           \
    X(cuCtxPushCurrent_v2, (void *context))                                                        \
    X(cuCtxPopCurrent_v2, (void **context))                                                        \
    X(cuCtxGetDevice, (int *device))                                                               \
    X(cuLibraryLoadData, (void **library, const void *image, void *jit_options, void **jit_values, \
                          unsigned jit_count, void *options, void **values, unsigned count))       \
    X(cuLibraryUnload, (void *library))                                                            \
    X(cuLibraryGetKernel, (void **kernel, void *library, const char *symbol))                      \
    X(cuKernelSetAttribute, (int attribute, int value, void *kernel, int device))                  \
    X(cuKernelGetFunction, (void **function, void *kernel))                                        \
    X(cuTensorMapEncodeTiled,                                                                      \
      (aot_tensor_map *map, int type, uint32_t rank, void *data, const uint64_t *sizes,            \
       const uint64_t *strides, const uint32_t *box, const uint32_t *every, int interleave,        \
       int swizzle, int promotion, int fill))                                                      \
    X(cuLaunchKernelEx, (const aot_launch_config *config, void *kernel, void **args, void **extra))
