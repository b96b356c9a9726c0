/* The cost model: how many microseconds a variant takes on a shape. */

static int64_t aot_ceil_div(int64_t value, int64_t by) { return (value + by - 1) / by; }
static float aot_max(float a, float b) { return a > b ? a : b; }
static float aot_min(float a, float b) { return a < b ? a : b; }

static float aot_cost(const aot_work *w, const aot_machine *gpu, const aot_shape_facts *s) {
    int out_n = w->n / w->products, cluster = w->cluster_m * w->cluster_n * w->split_k;
    int64_t units_m = aot_ceil_div(s->m, w->m * w->cluster_m);
    int64_t blocks = units_m * aot_ceil_div(s->n, out_n * w->cluster_n) * cluster;
    float depth = aot_ceil_div(aot_ceil_div(s->k, w->k), w->split_k) * w->k;
    float waves = aot_ceil_div(blocks, cluster > 2 ? gpu->sms * 10 / 11 : gpu->sms);
    float mma = depth * w->m * w->n / (gpu->arch >= 90 ? 3.2e6f : 1.3e6f);
    float feed = depth * (w->m + w->n) * w->input_size / (gpu->arch >= 90 ? 1e5f : 5e4f);
    float dram = (float)(s->m + s->n * w->products) * s->k * w->input_size / (aot_max(gpu->dram_gb_per_s, 100) * 930);
    float l2 = blocks * depth * (aot_min(w->m, s->m) / w->cluster_n + w->n / w->cluster_m) * w->input_size / 5.5e6f;
    float time = aot_max(aot_max(waves * aot_max(mma, feed), dram), l2) + 0.05f * (l2 + waves * feed);
    time += waves * w->m * w->n * (w->direct ? 2e-4f : 4e-5f) + (w->split_k > 1);
    return (time + 2) * (w->fallback ? 6 : 1);
}
