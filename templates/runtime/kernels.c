/* Loads and frees cubins. Their handles belong to no context; attributes are set per device.
 *
 * A thread holds a kernel while it uses the handle, and nobody frees a kernel that is held. Holders
 * never wait for each other, so a device that is slow to take a kernel stalls no other device.
 */

enum { AOT_CHANGING = 1 << 30 }; /* in `holders`: one thread is loading or freeing the cubin */

static void aot_pause(void) { poll(NULL, 0, 1); }

static void aot_begin_change(aot_loaded *loaded) {
    while (atomic_fetch_or(&loaded->holders, AOT_CHANGING) & AOT_CHANGING) aot_pause();
}

static void aot_drop(const aot_kernel *kernel) { kernel->loaded->holders--; }

static aotgemm_status aot_load_image(const aot_kernel *kernel) {
    void *library, *handle;
    AOT_TRY(AOT_CUDA(cuLibraryLoadData, &library, kernel->image, NULL, NULL, 0, NULL, NULL, 0));
    aotgemm_status status = AOT_CUDA(cuLibraryGetKernel, &handle, library, kernel->symbol);
    if (status) {
        aot_cuda.cuLibraryUnload(library);
        return status;
    }
    kernel->loaded->library = library;
    kernel->loaded->handle = handle;
    return AOTGEMM_OK;
}

/* On success the caller is a holder, and the kernel has a handle. */
static aotgemm_status aot_hold_image(const aot_kernel *kernel) {
    aot_loaded *loaded = kernel->loaded;
    if (!(loaded->holders++ & AOT_CHANGING) && loaded->handle) return AOTGEMM_OK;
    aot_drop(kernel);
    aot_begin_change(loaded);
    aotgemm_status status = loaded->handle ? AOTGEMM_OK : aot_load_image(kernel);
    loaded->holders += (status ? 0 : 1) - AOT_CHANGING;
    return status;
}

/* Two threads may do this at once; they set the same values. */
static aotgemm_status aot_set_attributes(const aot_launch *launch, int ordinal) {
    const aot_kernel *kernel = launch->kernel;
    aot_loaded *loaded = kernel->loaded;
    if (loaded->devices >> ordinal & 1) return AOTGEMM_OK;
    AOT_TRY(AOT_CUDA(cuKernelSetAttribute, AOT_CU_MAX_DYNAMIC_SHARED_BYTES, kernel->shared_bytes,
                     loaded->handle, ordinal));
    /* Kernels can overlap on an SM only if they agree on how it divides L1 and shared memory. */
    if (launch->overlaps)
        AOT_TRY(AOT_CUDA(cuKernelSetAttribute, AOT_CU_SHARED_CARVEOUT, 100, loaded->handle, ordinal));
    loaded->devices |= UINT64_C(1) << ordinal;
    return AOTGEMM_OK;
}

/* On success, aot_drop has to follow. Hold one kernel at a time, or two unloads could deadlock. */
static aotgemm_status aot_hold(const aot_launch *launch, const aot_device *device) {
    AOT_TRY(aot_hold_image(launch->kernel));
    aotgemm_status status = aot_set_attributes(launch, device->ordinal);
    if (status) aot_drop(launch->kernel);
    return status;
}

static aotgemm_status aot_launch_kernel(const aot_launch *launch, const aot_device *device,
                                        const aot_launch_config *config, void **args) {
    AOT_TRY(aot_hold(launch, device));
    aotgemm_status status =
        AOT_CUDA(cuLaunchKernelEx, config, launch->kernel->loaded->handle, args, NULL);
    aot_drop(launch->kernel);
    return status;
}

static aotgemm_status aot_make_resident(const aot_variant *variant, const aot_device *device) {
    for (const aot_launch *each = variant->launches; each < variant->launches + variant->launch_count; each++) {
        void *function;
        AOT_TRY(aot_hold(each, device));
        aotgemm_status status = AOT_CUDA(cuKernelGetFunction, &function, each->kernel->loaded->handle);
        aot_drop(each->kernel);
        AOT_TRY(status);
    }
    return AOTGEMM_OK;
}

/* A cubin that the driver refuses to free stays usable, and the next unload tries again. */
static aotgemm_status aot_free_image(const aot_kernel *kernel) {
    aot_loaded *loaded = kernel->loaded;
    aot_begin_change(loaded);
    while (loaded->holders != AOT_CHANGING) aot_pause();
    aotgemm_status status = loaded->handle ? AOT_CUDA(cuLibraryUnload, loaded->library) : AOTGEMM_OK;
    if (!status) {
        loaded->devices = 0;
        loaded->handle = NULL;
    }
    loaded->holders -= AOT_CHANGING;
    return status;
}

/* Variants for other GPUs, or for a newer driver, are passed over. It is a failure if all are. */
static aotgemm_status aot_load_here(const aot_op *const *ops, int count, const aot_device *device) {
    const aot_op *too_new_op = NULL;
    const aot_variant *too_new = NULL;
    bool any = false;
    for (int i = 0; i < count; i++) {
        int arch = aot_best_arch(ops[i], device);
        for (int v = 0; v < ops[i]->variant_count; v++) {
            const aot_variant *variant = &ops[i]->variants[v];
            if (!aot_runs_on(variant, arch, device)) continue;
            if (aot_driver_takes(variant)) {
                AOT_TRY(aot_make_resident(variant, device));
                any = true;
            } else {
                too_new_op = ops[i], too_new = variant;
            }
        }
    }
    if (any) return AOTGEMM_OK;
    if (too_new) return aot_check_driver(too_new_op, too_new);
    return aot_fail_arch(count == 1 ? ops[0]->name : "load", device);
}

static aotgemm_status aot_load(const aot_op *const *ops, int count) {
    aot_context context;
    AOT_TRY(aot_enter(NULL, &context));
    return aot_leave(&context, aot_load_here(ops, count, context.device));
}

static aotgemm_status aot_unload(const aot_op *const *ops, int count) {
    aotgemm_status status = AOTGEMM_OK;
    if (aot_forked) return status; /* the kernels are the parent's */
    for (int i = 0; i < count; i++)
        for (int k = 0; k < ops[i]->kernel_count; k++) {
            aotgemm_status own = aot_free_image(&ops[i]->kernels[k]);
            if (own) status = own;
        }
    return status;
}

/* For the destructor. At exit, an unload would wait for kernels that may never end. */
static void aot_close(const aot_op *const *ops, int count) {
    if (aot_uses_driver && !aot_exiting) aot_unload(ops, count);
}
