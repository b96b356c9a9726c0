/* Which variants a GPU can run. */

/* A cubin runs on later GPUs of its own generation; from sm_90 on, only on its own. PTX is the
 * last resort. */
static int aot_best_arch(const aot_op *op, const aot_device *device) {
    int best = device->arch >= 80 ? AOT_PTX : -1;
    for (int i = 0; i < op->variant_count; i++) {
        int arch = op->variants[i].arch;
        if (arch == device->arch) return arch;
        if (arch < 90 && arch / 10 == device->arch / 10 && arch < device->arch && arch > best)
            best = arch;
    }
    return best;
}

static aotgemm_status aot_fail_arch(const char *name, const aot_device *device) {
    return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, name, "nothing was built that runs on %s (sm_%d)",
                    device->name, device->arch);
}

static bool aot_runs_on(const aot_variant *variant, int arch, const aot_device *device) {
    return variant->arch == arch
        && variant->launches[0].kernel->shared_bytes <= device->shared_bytes;
}
