/* Enters a stream's context for the length of a call, and knows its device. */

enum { AOT_MAX_DEVICES = 64 };

typedef struct {
    atomic_bool known;
    int ordinal, arch, shared_bytes;
    aot_machine machine;
    char name[96];
} aot_device;

typedef struct {
    const aot_device *device;
    aot_machine machine; /* the device's, but a green context has fewer SMs */
    bool pushed;
} aot_context;

static aot_device aot_devices[AOT_MAX_DEVICES];

static inline bool aot_has_all_sms(const aot_context *context) {
    return context->machine.sms == context->device->machine.sms;
}

static aotgemm_status aot_describe_device(aot_device *device, int ordinal) {
    int major, minor, khz, bus_bits;
    const struct { int *value, attribute; } wanted[] = {
        {&major, AOT_CU_CAPABILITY_MAJOR},
        {&minor, AOT_CU_CAPABILITY_MINOR},
        {&khz, AOT_CU_MEMORY_CLOCK_KHZ},
        {&bus_bits, AOT_CU_MEMORY_BUS_BITS},
        {&device->shared_bytes, AOT_CU_SHARED_BYTES_OPT_IN},
        {&device->machine.sms, AOT_CU_MULTIPROCESSOR_COUNT},
        {&device->machine.l2_bytes, AOT_CU_L2_BYTES},
    };
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
        AOT_TRY(AOT_CUDA(cuDeviceGetAttribute, wanted[i].value, wanted[i].attribute, ordinal));
    AOT_TRY(AOT_CUDA(cuDeviceGetName, device->name, sizeof device->name, ordinal));
    device->ordinal = ordinal;
    device->arch = device->machine.arch = major * 10 + minor;
    device->machine.dram_gb_per_s = (int)((int64_t)khz * bus_bits / 4000000); /* two edges */
    device->known = true;
    return AOTGEMM_OK;
}

static aotgemm_status aot_find_device(void *handle, aot_context *context) {
    int ordinal;
    AOT_TRY(AOT_CUDA(cuCtxGetDevice, &ordinal));
    if (ordinal >= AOT_MAX_DEVICES)
        return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, "stream", "only the first 64 devices can be used");
    aot_device *device = &aot_devices[ordinal];
    if (!atomic_load_explicit(&device->known, memory_order_acquire)) {
        pthread_mutex_lock(&aot_lock);
        aotgemm_status status = device->known ? AOTGEMM_OK : aot_describe_device(device, ordinal);
        pthread_mutex_unlock(&aot_lock);
        AOT_TRY(status);
    }
    context->device = device;
    context->machine = device->machine;
    /* Asked each time, as a new context may have an old one's address. Only speed depends on it, so
     * a driver that will not say is no failure. */
    aot_resource resource = {0};
    if (aot_cuda.cuCtxGetDevResource
        && !aot_cuda.cuCtxGetDevResource(handle, &resource, AOT_CU_RESOURCE_SM)
        && resource.sm_count)
        context->machine.sms = (int)resource.sm_count;
    return AOTGEMM_OK;
}

static aotgemm_status aot_leave(const aot_context *context, aotgemm_status status) {
    void *popped;
    aot_result result = context->pushed ? aot_cuda.cuCtxPopCurrent_v2(&popped) : 0;
    return status ? status : aot_cuda_status("cuCtxPopCurrent", result);
}

static aotgemm_status aot_enter(void *stream, aot_context *context) {
    void *current, *own;
    AOT_TRY(aot_open_driver());
    AOT_TRY(AOT_CUDA(cuCtxGetCurrent, &current));
    if ((uintptr_t)stream > 2) { /* not the null, legacy or per-thread stream */
        AOT_TRY(AOT_CUDA(cuStreamGetCtx, stream, &own));
    } else if (!(own = current)) {
        return AOT_FAIL(AOT_NO_CONTEXT, "stream",
                        "a default stream, and load, need a current CUDA context");
    }
    context->pushed = own != current;
    if (context->pushed) AOT_TRY(AOT_CUDA(cuCtxPushCurrent_v2, own));
    aotgemm_status status = aot_find_device(own, context);
    return status ? aot_leave(context, status) : AOTGEMM_OK;
}
