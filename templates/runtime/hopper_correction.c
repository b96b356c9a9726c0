/* A small neural network, which gives a factor for what the formulas in hopper_cost.c miss.
 *
 * It was fitted to timings of an H100. Its inputs, the features, are mostly ratios from the
 * estimate, so they mean the same on Hopper's other cards. The factor is bounded, so that the
 * formulas prevail on an op or a shape that is unlike any in the fit.
 */

#include "correction_weights.h"

/* A smooth approximation of log2, for a value of 1 or more. It takes the float's exponent, and adds
 * a parabola of its mantissa. */
static float aot_log2(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    int exponent = (bits >> 23) - 127;
    float mantissa = (bits & 0x7fffff) / 8388608.0f;
    return exponent + mantissa * (1.3466f - 0.3466f * mantissa);
}

/* Puts a value on a logarithmic scale, on which 0 is 0, and anything from `limit` up is 1. */
static float aot_log_scale(float value, float limit) {
    return aot_log2(1 + aot_min(value, limit)) / aot_log2(1 + limit);
}

/* Each feature is between 0 and about 1. A change to any of them needs a new fit. */
static void aot_hopper_features(const aot_estimate *estimate, const aot_machine *gpu,
                                float *features) {
    const aot_work *work = &estimate->work;
    const aot_shape_facts *shape = &estimate->shape;
    const aot_main_loop *loop = &estimate->tile.main_loop;
    float ctas = estimate->ctas;
    float waves = estimate->waves;
    float running_ctas = aot_min(ctas, estimate->ctas_per_wave);
    float wave_time = estimate->wave + 1; /* it is a divisor, so it must not be 0 */
    float epilogue_time = estimate->tile.epilogue;
    float iterations = aot_iterations(estimate);
    float output_cols = work->n / work->products;
    float band_rows = aot_min(work->band, estimate->clusters_m) * work->cluster_m * work->m;
    float stored_w_rows = (float)shape->n * work->products * aot_stored_share(work);
    int64_t row_bytes = shape->k * work->input_size;
    float l2_units_per_byte = 64.0f / (gpu->l2_bytes + 1); /* all of L2 is 64 units */

    const float values[] = {
        /* How many waves there are, and how full they are. */
        aot_log_scale(waves - 1, 64),
        1 / waves,
        ctas / (waves * estimate->ctas_per_wave),
        ctas / estimate->ctas_per_wave - (waves - 1),
        running_ctas / gpu->sms / 2,
        2 * running_ctas > gpu->sms,
        estimate->relays,

        /* What limits a wave. */
        loop->multiply / wave_time,
        loop->receive / wave_time,
        loop->wait / wave_time,
        running_ctas * loop->l2 / wave_time,
        running_ctas * loop->dram / wave_time,
        epilogue_time / (wave_time + epilogue_time),
        aot_log_scale(estimate->microseconds, 1024),

        /* The shape, and how well the tiles cover it. */
        aot_log_scale(shape->m, 8192),
        aot_log_scale(iterations, 512),
        aot_min(iterations / work->stages, 4) / 4,
        aot_log_scale(estimate->clusters_m - 1, 64),
        aot_log_scale(estimate->clusters_n - 1, 1024),
        shape->m / (aot_ctas_along_m(estimate) * work->m),
        shape->n / (aot_ctas_along_n(estimate) * output_cols),

        /* How A, W and D lie in memory, and how much of L2 each would take. */
        aot_log_scale((float)shape->m * row_bytes * l2_units_per_byte, 256),
        aot_log_scale(stored_w_rows * row_bytes * l2_units_per_byte, 1024),
        aot_log_scale((float)shape->m * shape->n * work->matrix_bytes * l2_units_per_byte, 256),
        aot_log_scale(band_rows / 128, 16),
        row_bytes % 128 != 0,
        row_bytes % 4 != 0,
        row_bytes % 2048 == 0,
        shape->static_weights != 0,

        /* The tile. The constants only bring each value near the range from 0 to 1. */
        aot_log_scale(work->m / 8, 32),
        work->n / 256.0f,
        work->m * work->n / 49152.0f,
        3.0f / work->stages,
        work->k * work->input_size / 512.0f,
        work->warps / 12.0f,
        1.0f / work->split_k,
        1.0f / work->cluster_m,
        1.0f / work->cluster_n,
        1.0f / work->resident,
        work->persistent,
        work->hopper.pingpong,
        work->swap_ab,
        work->direct,
        work->min_m != 0,
        work->hopper.unaligned,
        work->hopper.waiting_stores != 0,
        work->hopper.sub_tile_cols / 64.0f,

        /* The op. */
        work->hopper.promotions != 0,
        work->hopper.scale_reads != 0,
        work->conversion_instructions != 0,
        work->grouped,
        work->products - 1,
        work->input_size / 4.0f,
        work->matrix_bytes > 2,
        work->hopper.gathers,
        work->hopper.sums_parts,
        work->hopper.reads_tables,
        work->hopper.warps_exchange_columns,
    };
    _Static_assert(sizeof values / sizeof *values == AOT_FEATURES,
                   "set FEATURES in cost_model/network.py, and then run make refit");
    memcpy(features, values, sizeof values);
}

/* A dense layer with a ReLU. Its weights have a row for each input, and a last row of biases. They
 * are integers, in which AOT_WEIGHT_OF_ONE stands for 1. */
static void aot_dense_layer(const float *inputs, int input_count,
                            const int16_t weights[][AOT_NEURONS], float *restrict outputs) {
    for (int neuron = 0; neuron < AOT_NEURONS; neuron++)
        outputs[neuron] = weights[input_count][neuron];
    for (int input = 0; input < input_count; input++) {
        if (inputs[input] == 0)
            continue; /* many are, and skipping them saves time */
        for (int neuron = 0; neuron < AOT_NEURONS; neuron++)
            outputs[neuron] += inputs[input] * weights[input][neuron];
    }
    for (int neuron = 0; neuron < AOT_NEURONS; neuron++)
        outputs[neuron] = aot_max(outputs[neuron], 0) / AOT_WEIGHT_OF_ONE;
}

/* Returns the factor for the estimate's time. It differs from 1 by under AOT_MOST_CORRECTION. */
static float aot_hopper_correction(const aot_estimate *estimate, const aot_machine *gpu) {
    float features[AOT_FEATURES];
    float first_outputs[AOT_NEURONS];
    float second_outputs[AOT_NEURONS];
    aot_hopper_features(estimate, gpu, features);
    aot_dense_layer(features, AOT_FEATURES, aot_first_layer, first_outputs);
    aot_dense_layer(first_outputs, AOT_NEURONS, aot_second_layer, second_outputs);

    float output = 0;
    for (int neuron = 0; neuron < AOT_NEURONS; neuron++)
        output += second_outputs[neuron] * aot_last_layer[neuron];
    output /= AOT_WEIGHT_OF_ONE;
    float magnitude = aot_max(output, -output);
    return 1 + AOT_MOST_CORRECTION * output / (1 + magnitude);
}
