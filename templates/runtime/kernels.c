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
    aotgemm_status status = loaded->library ? AOT_CUDA(cuLibraryUnload, loaded->library)
                                            : AOTGEMM_OK;
    if (!status) {
        loaded->devices = 0;
        loaded->library = loaded->handle = NULL;
    }
    pthread_mutex_unlock(&aot_lock);
    return status;
}

/* Ops that were built for other GPUs only are passed over. */
static aotgemm_status aot_load(const aot_op *const *ops, int count) {
    aot_context context;
    aotgemm_status status = AOTGEMM_OK;
    bool any = false;
    AOT_TRY(aot_enter(NULL, &context));
    for (int i = 0; i < count && !status; i++) {
        int arch = aot_best_arch(ops[i], context.device);
        for (int v = 0; v < ops[i]->variant_count && !status; v++) {
            const aot_variant *variant = &ops[i]->variants[v];
            if (!aot_runs_on(variant, arch, context.device)) continue;
            any = true;
            for (int l = 0; l < variant->launch_count && !status; l++)
                status = aot_make_resident(&variant->launches[l], context.device);
        }
    }
    if (!any) status = aot_fail_arch(count == 1 ? ops[0]->name : "load", context.device);
    return aot_leave(&context, status);
}

static aotgemm_status aot_unload(const aot_op *const *ops, int count) {
    aotgemm_status status = AOTGEMM_OK;
    for (int i = 0; i < count; i++)
        for (int k = 0; k < ops[i]->kernel_count; k++) {
            aotgemm_status own = aot_release(&ops[i]->kernels[k]);
            if (own) status = own;
        }
    return status;
}
