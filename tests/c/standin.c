/* A libcuda that records calls, and refuses what the real one would. It is compiled against
 * NVIDIA's cuda.h, so it also checks the runtime's own declarations of that ABI. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "standin.h"
#include "standin_fatbin.h"

enum { DEVICES = 11, CONTEXTS = 12, LIBRARIES = 20000, FUNCTIONS = 64, KEPT = 8 };

static const struct {
    const char *name;
    int arch, sms, shared_bytes;
} devices[DEVICES] = {
    {"NVIDIA H100 80GB HBM3", 90, 132, 232448},
    {"NVIDIA A100", 80, 108, 166912},
    {"NVIDIA A10", 86, 72, 101376},
    {"Tesla T4", 75, 40, 65536},
    {"NVIDIA H100 PCIe", 90, 114, 232448},
    {"NVIDIA B200", 100, 148, 232448},
    {"NVIDIA GeForce RTX 5090", 120, 170, 101376},
    {"Orin", 87, 16, 166912},
    {"NVIDIA L40S", 89, 142, 101376},
    {"NVIDIA B300", 103, 148, 232448},
    {"NVIDIA GB10", 121, 48, 101376},
};

struct CUctx_st {
    int device, sms;
};
struct CUstream_st {
    int context, capturing;
};
struct CUevent_st {
    CUstream recorded_on;
};
struct CUlib_st {
    const char *image;
    size_t unpacked_bytes;
    char symbol[64];
    _Atomic int live, shared_bytes[DEVICES];
};

static struct CUctx_st contexts[CONTEXTS] = {{0, 132}, {1, 108}, {2, 72},  {3, 40},
                                             {4, 114}, {0, 16},  {5, 148}, {6, 170},
                                             {7, 16},  {8, 142}, {9, 148}, {10, 48}};
static struct CUstream_st streams[CONTEXTS] = {{0, 0}, {1, 0}, {2, 0}, {3, 0}, {4, 0},  {5, 0},
                                               {6, 0}, {7, 0}, {8, 0}, {9, 0}, {10, 0}, {11, 0}};
static struct CUlib_st libraries[LIBRARIES]; /* never reused, so that a stale handle shows */
static _Thread_local CUcontext stack[8];
static _Thread_local int depth;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const char *name;
    int count;
} counts[FUNCTIONS];
static char failing[64];
static int fail_in, version = 12090;
static _Atomic int initialised, loaded, live, violations, launched;
static standin_launch launches[KEPT];
static standin_wait waits[KEPT];
static _Thread_local const char *stalls_in;
static _Atomic int stalled, resumed, waited;

static int fails(const char *function) {
    if (stalls_in && !strcmp(stalls_in, function))
        for (stalled = 1; !resumed;)
            usleep(1000);
    pthread_mutex_lock(&lock);
    int i = 0;
    while (counts[i].name && strcmp(counts[i].name, function))
        i++;
    counts[i].name = function, counts[i].count++;
    int now = fail_in && (failing[0] == '*' || !strcmp(failing, function)) && !--fail_in;
    pthread_mutex_unlock(&lock);
    return now;
}

static CUresult violation(CUresult error) {
    violations++;
    return error;
}

#define REQUIRE(condition, error) \
    if (!(condition))             \
    return violation(CUDA_ERROR_##error)
#define ENTER                            \
    if (fails(__func__))                 \
        return CUDA_ERROR_OUT_OF_MEMORY; \
    REQUIRE(initialised, NOT_INITIALIZED)
#define NEEDS_CONTEXT REQUIRE(stack[depth], INVALID_CONTEXT)

void *standin_stream(int context) {
    return &streams[context];
}
void standin_set_current(int context) {
    stack[depth] = context < 0 ? NULL : &contexts[context];
}
int standin_current(void) {
    return stack[depth] ? (int)(stack[depth] - contexts) : -1;
}
void standin_set_version(int value) {
    version = value;
}
void standin_set_sms(int context, int sms) {
    contexts[context].sms = sms;
}
void standin_set_capturing(int context, int value) {
    streams[context].capturing = value;
}
void standin_stall_in(const char *function) {
    stalls_in = function;
}
void standin_await_stall(void) {
    while (!stalled)
        usleep(1000);
}
void standin_resume(void) {
    resumed = 1;
}
const standin_wait *standin_recent_wait(int back) {
    return &waits[(waited - 1 - back) % KEPT];
}
int standin_live_libraries(void) {
    return live;
}
int standin_violations(void) {
    return violations;
}

void standin_fail(const char *function, int nth) {
    snprintf(failing, sizeof failing, "%s", function);
    fail_in = nth;
}

int standin_calls(const char *function) {
    int total = 0;
    for (int i = 0; counts[i].name; i++)
        if (function[0] == '*' || !strcmp(counts[i].name, function))
            total += counts[i].count;
    return total;
}

const standin_launch *standin_recent_launch(int back) {
    return &launches[(launched - 1 - back) % KEPT];
}

CUresult cuInit(unsigned flags) {
    if (fails(__func__))
        return CUDA_ERROR_NO_DEVICE;
    initialised = !flags;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *result) {
    ENTER;
    *result = version;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_OTHER";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    ENTER;
    snprintf(name, (size_t)size, "%s", devices[device].name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = devices[device].arch / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = devices[device].arch % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = devices[device].sms; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        *value = devices[device].shared_bytes;
        break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 50 << 20; break;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *value = 2619000; break;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *value = 5120; break;
    default: REQUIRE(0, INVALID_VALUE);
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    ENTER;
    REQUIRE(stream >= streams && stream < streams + CONTEXTS, INVALID_HANDLE);
    *context = &contexts[stream->context];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    if (!initialised)
        return CUDA_ERROR_NOT_INITIALIZED;
    ENTER;
    *context = stack[depth];
    return CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER;
    stack[++depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(depth > 0, INVALID_CONTEXT);
    *context = stack[depth--];
    ENTER;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER;
    NEEDS_CONTEXT;
    *device = stack[depth]->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevResource(CUcontext context, CUdevResource *resource, CUdevResourceType type) {
    ENTER;
    REQUIRE(type == CU_DEV_RESOURCE_TYPE_SM, INVALID_VALUE);
    *resource = (CUdevResource){.type = type, .sm.smCount = (unsigned)context->sms};
    return CUDA_SUCCESS;
}

static const Elf64_Shdr *section(const char *image, const char *prefix, const char *symbol) {
    const Elf64_Ehdr *header = (const void *)image;
    const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
    char wanted[128];
    snprintf(wanted, sizeof wanted, "%s%s", prefix, symbol);
    for (int i = 0; i < header->e_shnum; i++)
        if (!strcmp(image + sections[header->e_shstrndx].sh_offset + sections[i].sh_name, wanted))
            return &sections[i];
    return NULL;
}

static int is_ptx(const char *image) {
    return strstr(image, ".target sm_80\n") != NULL;
}

static int arch_of(const char *image) {
    const Elf64_Ehdr *header = (const void *)image;
    if (is_ptx(image))
        return 0;
    return header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
}

/* The real driver chooses by a fatbin's label, so that has to describe the image inside. */
static int label_matches(const fatbin *packed, const char *image) {
    if (is_ptx(image))
        return packed->kind == FATBIN_PTX && packed->arch == 80;
    const Elf64_Ehdr *header = (const void *)image;
    int for_one_arch = header->e_flags & (header->e_ident[EI_ABIVERSION] >= 8 ? 0x8 : 0x800);
    return packed->kind == FATBIN_CUBIN && (int)packed->arch == arch_of(image)
           && !(packed->flags & FATBIN_FOR_ONE_ARCH) == !for_one_arch;
}

static int runs_here(const struct CUlib_st *library) {
    int built = arch_of(library->image), here = devices[stack[depth]->device].arch;
    if (built >= 90 || (built && here == 87))
        return built == here;
    return built ? built / 10 == here / 10 && built <= here : here >= 80;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options,
                           void **jit_values, unsigned jit_count, CUlibraryOption *options,
                           void **values, unsigned count) {
    ENTER;
    REQUIRE(!jit_options && !jit_values && !jit_count && !options && !values && !count,
            INVALID_VALUE);
    REQUIRE((uintptr_t)image % 8 == 0, INVALID_IMAGE);
    const fatbin *packed = image;
    size_t unpacked_bytes = 0;
    if (packed->magic == FATBIN_MAGIC) {
        REQUIRE(!(packed->flags & FATBIN_ZSTD) || version >= 12040, INVALID_IMAGE);
        image = fatbin_image(packed);
        REQUIRE(image && label_matches(packed, image), INVALID_IMAGE);
        unpacked_bytes = packed->unpacked_bytes;
    }
    REQUIRE(is_ptx(image) || !memcmp(image, ELFMAG, SELFMAG), INVALID_IMAGE);
    /* PTX 8.x came with CUDA 12.x. */
    REQUIRE(!is_ptx(image)
                || version
                       >= 12000 + 10 * atoi(strstr(image, ".version 8.") + strlen(".version 8.")),
            UNSUPPORTED_PTX_VERSION);
    *library = &libraries[loaded++];
    **library = (struct CUlib_st){.image = image, .unpacked_bytes = unpacked_bytes, .live = 1};
    live++;
    return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library) {
    ENTER;
    REQUIRE(library->live, INVALID_HANDLE);
    library->live = 0;
    live--;
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *symbol) {
    ENTER;
    REQUIRE(library->live, INVALID_HANDLE);
    if (is_ptx(library->image)) {
        REQUIRE(strstr(library->image, symbol), NOT_FOUND);
    } else {
        REQUIRE(section(library->image, ".text.", symbol), NOT_FOUND);
    }
    snprintf(library->symbol, sizeof library->symbol, "%s", symbol);
    *kernel = (CUkernel)library;
    return CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel,
                              CUdevice device) {
    CUlibrary library = (CUlibrary)kernel;
    ENTER;
    REQUIRE(library->live, INVALID_HANDLE);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        return CUDA_SUCCESS;
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE);
    REQUIRE(value <= devices[device].shared_bytes, INVALID_VALUE);
    library->shared_bytes[device] = value;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    ENTER;
    NEEDS_CONTEXT;
    REQUIRE(((CUlibrary)kernel)->live, INVALID_HANDLE);
    REQUIRE(runs_here((CUlibrary)kernel), NO_BINARY_FOR_GPU);
    *function = (CUfunction)kernel;
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *data, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    ENTER;
    NEEDS_CONTEXT;
    unsigned rounds = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    unsigned size = type == CU_TENSOR_MAP_DATA_TYPE_UINT8              ? 1
                    : type == CU_TENSOR_MAP_DATA_TYPE_UINT16           ? 2
                    : type == CU_TENSOR_MAP_DATA_TYPE_UINT32 || rounds ? 4
                                                                       : 0;
    unsigned span = swizzle == CU_TENSOR_MAP_SWIZZLE_128B  ? 128
                    : swizzle == CU_TENSOR_MAP_SWIZZLE_64B ? 64
                    : swizzle == CU_TENSOR_MAP_SWIZZLE_32B ? 32
                                                           : 16;
    REQUIRE((uintptr_t)map % 64 == 0 && (uintptr_t)data % 16 == 0 && data && size, INVALID_VALUE);
    REQUIRE((rank == 2 || rank == 3) && steps[0] == 1 && steps[1] == 1 && !interleave && !fill,
            INVALID_VALUE);
    REQUIRE(sizes[0] && sizes[1] && strides[0] % 16 == 0 && strides[0] >> 40 == 0, INVALID_VALUE);
    REQUIRE(strides[0] >= sizes[0] * size && promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            INVALID_VALUE);
    REQUIRE(box[1] && box[1] <= 256 && box[0] * size == span, INVALID_VALUE);
    standin_map facts = {(uintptr_t)data, UINT64_MAX, sizes[0], sizes[1], strides[0], 0, 0,
                         box[0],          box[1],     rounds};
    if (rank == 3) {
        REQUIRE(sizes[2] && strides[1] % 16 == 0 && strides[1] >> 40 == 0, INVALID_VALUE);
        REQUIRE(box[2] == 1 && steps[2] == 1, INVALID_VALUE);
        facts.matrices = sizes[2], facts.matrix_bytes = strides[1];
    }
    memset(map, 0, sizeof *map);
    memcpy(map, &facts, sizeof facts);
    return CUDA_SUCCESS;
}

/* Copies as many arguments, of such sizes, as the cubin declares. */
static void copy_args(const struct CUlib_st *library, void **args, standin_launch *launch) {
    const Elf64_Shdr *info = section(library->image, ".nv.info.", library->symbol);
    const unsigned char *at = (const unsigned char *)library->image + info->sh_offset;
    for (const unsigned char *end = at + info->sh_size; at < end;
         at += 4 + (at[0] == 4 ? at[2] | at[3] << 8 : 0)) {
        if (at[0] != 4 || (at[1] != 0x17 && at[1] != 0x45))
            continue;
        int ordinal = at[8],
            size = at[1] == 0x17 ? (at[14] | at[15] << 8) >> 2 : at[12] | at[13] << 8;
        memcpy(launch->args[ordinal], args[ordinal], (size_t)size);
        launch->arg_sizes[ordinal] = size, launch->arg_count++;
    }
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **args,
                          void **extra) {
    CUlibrary library = (CUlibrary)kernel;
    ENTER;
    NEEDS_CONTEXT;
    REQUIRE(library && library->live && !extra, INVALID_HANDLE);
    REQUIRE((uintptr_t)config->hStream <= 2 || config->hStream->context == standin_current(),
            INVALID_HANDLE);
    REQUIRE(runs_here(library), NO_BINARY_FOR_GPU);
    int opted_in = library->shared_bytes[stack[depth]->device];
    REQUIRE((int)config->sharedMemBytes <= (opted_in > 49152 ? opted_in : 49152), INVALID_VALUE);
    REQUIRE(config->gridDimX && config->gridDimX <= INT32_MAX, INVALID_VALUE);
    REQUIRE(config->gridDimY - 1 < 65535 && config->gridDimZ - 1 < 65535, INVALID_VALUE);
    REQUIRE(config->blockDimY * config->blockDimZ == 1, INVALID_VALUE);
    standin_launch launch = {standin_current(),      arch_of(library->image),
                             config->hStream,        "",
                             config->gridDimX,       config->gridDimY,
                             config->gridDimZ,       config->blockDimX,
                             config->sharedMemBytes, .cluster = 1,
                             .image = library->image};
    launch.unpacked_bytes = library->unpacked_bytes;
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &config->attrs[i];
        REQUIRE(launch.arch >= 90, NOT_SUPPORTED);
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            launch.cluster = attribute->value.clusterDim.x;
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            launch.overlaps = 1;
    }
    REQUIRE(launch.cluster <= 8 && launch.blocks % launch.cluster == 0, INVALID_CLUSTER_SIZE);
    memcpy(launch.symbol, library->symbol, sizeof launch.symbol);
    if (launch.arch)
        copy_args(library, args, &launch);
    pthread_mutex_lock(&lock);
    launches[launched++ % KEPT] = launch;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

/* The rest is for the Python API, which finds its functions through cuGetProcAddress. */

CUresult cuGetProcAddress(const char *symbol, void **function, int cuda, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *result) {
    Dl_info own;
    char later[128];
    (void)cuda, (void)flags, (void)result;
    dladdr(devices, &own);
    void *self = dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    snprintf(later, sizeof later, "%s_v2", symbol);
    *function = dlsym(self, later) ? dlsym(self, later) : dlsym(self, symbol);
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER;
    for (*context = contexts; (*context)->device != device;)
        ++*context;
    return CUDA_SUCCESS;
}

/* Bits 56 and up of a made-up address are its device. */
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER;
    REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, INVALID_VALUE);
    *(int *)value = (int)(address >> 56);
    return address ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    ENTER;
    *status = (uintptr_t)stream > 2 && stream->capturing;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER;
    REQUIRE(!((uintptr_t)stream > 2 && stream->capturing), STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

/* A test that makes the library copy memory has to give it host memory as device memory. */
CUresult cuMemcpyDtoHAsync(void *host, CUdeviceptr device, size_t bytes, CUstream stream) {
    ENTER;
    NEEDS_CONTEXT;
    (void)stream;
    memcpy(host, (const void *)device, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr device, const void *host, size_t bytes, CUstream stream) {
    ENTER;
    NEEDS_CONTEXT;
    (void)stream;
    memcpy((void *)device, host, bytes);
    return CUDA_SUCCESS;
}

static struct CUevent_st the_event;

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER;
    (void)flags;
    *event = &the_event;
    return CUDA_SUCCESS;
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER;
    event->recorded_on = stream;
    return CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) {
    ENTER;
    event->recorded_on = NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER;
    REQUIRE(!flags && !((uintptr_t)stream > 2 && stream->capturing), STREAM_CAPTURE_ISOLATION);
    waits[waited++ % KEPT] = (standin_wait){stream, event->recorded_on, launched};
    return CUDA_SUCCESS;
}
