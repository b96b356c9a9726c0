/* Decides which variants a GPU and its driver can run. */

/* The architecture whose variants the device will run, or -1 if there is none. The first choice is
 * the device's own. Failing that, some run the cubins of an earlier sm_8x. One that is not in the
 * table never does: Tegra's sm_87, for one, has no binary compatibility. The last choice is PTX. */
static int aot_best_arch(const aot_op *op, const aot_device *device) {
    int best = device->arch >= 80 ? AOT_PTX : -1;
    const aot_arch *facts = aot_arch_of(device->arch);
    bool runs_earlier_cubins = facts->number == device->arch && facts->runs_earlier_cubins;
    for (int i = 0; i < op->variant_count; i++) {
        int arch = op->variants[i].arch;
        if (arch == device->arch)
            return arch;
        if (runs_earlier_cubins && arch < device->arch && arch > best)
            best = arch;
    }
    return best;
}

static aotgemm_status aot_fail_arch(const char *name, const aot_device *device) {
    return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, name, "nothing was built that runs on %s (sm_%d)",
                    device->name, device->arch);
}

/* `arch` is the result of aot_best_arch. */
static bool aot_runs_on(const aot_variant *variant, int arch, const aot_device *device) {
    return variant->arch == arch
           && variant->launches[0].kernel->shared_bytes <= device->shared_bytes;
}

static bool aot_driver_supports(const aot_variant *variant) {
    return variant->oldest_driver <= aot_driver_version;
}

static aotgemm_status aot_check_driver(const aot_op *op, const aot_variant *variant) {
    if (aot_driver_supports(variant))
        return AOTGEMM_OK;
    return AOT_FAIL(AOTGEMM_NOT_SUPPORTED, op->name,
                    "%s%s needs a driver for CUDA %d.%d, and this one is for %d.%d",
                    variant->arch == AOT_PTX ? "the PTX of " : "", op->algo_names[variant->algo],
                    AOT_VERSION_PARTS(variant->oldest_driver),
                    AOT_VERSION_PARTS(aot_driver_version));
}
