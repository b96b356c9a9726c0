/* Loads and frees cubins. Their handles belong to no context; attributes are set per device. */

static aotgemm_status aot_load_image(const aot_kernel *kernel) {
    void *library, *handle;
    AOT_TRY(AOT_CUDA(cuLibraryLoadData, &library, kernel->image, NULL, NULL, 0, NULL, NULL, 0));
    aotgemm_status status = AOT_CUDA(cuLibraryGetKernel, &handle, library, kernel->symbol);
    if (status) {
        aot_cuda.cuLibraryUnload(library);
        return status;
    }
    kernel->loaded->library = library, kernel->loaded->handle = handle;
    return AOTGEMM_OK;
}

static aotgemm_status aot_prepare_locked(const aot_launch *launch, int ordinal) {
    const aot_kernel *kernel = launch->kernel;
    aot_loaded *loaded = kernel->loaded;
    if (loaded->devices >> ordinal & 1) return AOTGEMM_OK;
    if (!loaded->library) AOT_TRY(aot_load_image(kernel));
    AOT_TRY(AOT_CUDA(cuKernelSetAttribute, AOT_CU_MAX_DYNAMIC_SHARED_BYTES, kernel->shared_bytes,
                     loaded->handle, ordinal));
    /* Kernels can overlap on an SM only if they agree on how it divides L1 and shared memory. */
    if (launch->waits)
        AOT_TRY(AOT_CUDA(cuKernelSetAttribute, AOT_CU_SHARED_CARVEOUT, 100, loaded->handle, ordinal));
    loaded->devices |= UINT64_C(1) << ordinal;
    return AOTGEMM_OK;
}

static aotgemm_status aot_prepare(const aot_launch *launch, const aot_device *device) {
    uint64_t ready = atomic_load_explicit(&launch->kernel->loaded->devices, memory_order_acquire);
    if (ready >> device->ordinal & 1) return AOTGEMM_OK;
    pthread_mutex_lock(&aot_lock);
    aotgemm_status status = aot_prepare_locked(launch, device->ordinal);
    pthread_mutex_unlock(&aot_lock);
    return status;
}

static aotgemm_status aot_make_resident(const aot_launch *launch, const aot_device *device) {
    void *function;
    AOT_TRY(aot_prepare(launch, device));
    return AOT_CUDA(cuKernelGetFunction, &function, launch->kernel->loaded->handle);
}

/* A cubin that the driver refuses to free stays usable, and the next unload tries again. */
static aotgemm_status aot_release(const aot_kernel *kernel) {
    aot_loaded *loaded = kernel->loaded;
    pthread_mutex_lock(&aot_lock);
    aotgemm_status status = loaded->library ? AOT_CUDA(cuLibraryUnload, loaded->library) : 0;
    if (!status) {
        loaded->devices = 0;
        loaded->library = loaded->handle = NULL;
    }
    pthread_mutex_unlock(&aot_lock);
    return status;
}
