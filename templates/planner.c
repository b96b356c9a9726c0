/* A shared library through which Python runs the runtime's own cost model and its test of
 * alignment. aotgemm/plan/cost.py compiles it. */

/* With no `static const`, the tools that fit the rates can find them and change them. */
#define AOT_RATES_LINKAGE

#include "runtime/base.h"
#include "runtime/arch_table.c"
#include "runtime/rates.c"
#include "runtime/cost.c"
#include "runtime/operands.c"

const float most_correction = AOT_MOST_CORRECTION;

/* Fills in `table` with the microseconds of each work on each shape. It and `fits` have a row for
 * each work. To save time, this corrects only the costs that could then be their shape's lowest
 * among the works that fit. */
void cost_table(int work_count, int shape_count, const aot_work *works, const aot_machine *machine,
                const aot_shape_facts *shapes, const bool *fits, float *table) {
    for (int shape = 0; shape < shape_count; shape++) {
        float lowest = FLT_MAX;
        for (int work = 0; work < work_count; work++) {
            int cell = work * shape_count + shape;
            /* Nothing can beat 0, so this cost is not corrected. */
            table[cell] = aot_cost(&works[work], machine, &shapes[shape], 0);
            if (fits[cell])
                lowest = aot_min(lowest, table[cell]);
        }
        for (int work = 0; work < work_count; work++) {
            int cell = work * shape_count + shape;
            if (table[cell] * (1 - AOT_MOST_CORRECTION) <= lowest)
                table[cell] = aot_cost(&works[work], machine, &shapes[shape], lowest);
        }
    }
}

/* For the tools that fit the model. This estimates each work on the shape with the same index, with
 * no correction. If `features` is not null, it gets the inputs of each work's correction, or zeros
 * if the work's family has none. */
void estimates(int count, const aot_work *works, const aot_machine *machine,
               const aot_shape_facts *shapes, float *microseconds,
               float (*features)[AOT_FEATURES]) {
    for (int i = 0; i < count; i++) {
        aot_estimate estimate;
        aot_estimate_time(&estimate, &works[i], machine, &shapes[i]);
        microseconds[i] = estimate.microseconds;
        if (!features)
            continue;
        const aot_family *family = aot_families[works[i].family];
        if (family->features)
            family->features(&estimate, machine, features[i]);
        else
            memset(features[i], 0, sizeof features[i]);
    }
}

/* An operand with no gaps between its rows, or between its columns if it is transposed. */
typedef struct {
    int64_t rows, cols, element_bytes, transposed;
} dense_operand;

/* Fills in `table`, which has a row for each variant, with whether that variant takes each shape's
 * operands. `operands` has a row for each shape, with an element for each slot. */
void fit_table(int variant_count, int shape_count, int slot_count, const aot_needs *needs,
               const dense_operand *operands, bool *table) {
    for (int shape = 0; shape < shape_count; shape++) {
        aot_violations violations = {{0, 0}, {0, 0}, 0};
        for (int slot = 0; slot < slot_count; slot++) {
            const dense_operand *operand = &operands[shape * slot_count + slot];
            aot_value value = aot_dense(operand->rows, operand->cols, operand->transposed);
            aot_add_violations(&violations, slot, &value, (int)operand->element_bytes);
        }
        for (int variant = 0; variant < variant_count; variant++)
            table[variant * shape_count + shape] = !aot_refused_slots(&needs[variant], violations);
    }
}
