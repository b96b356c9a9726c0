/* The runtime's cost model and its test of alignment, as aotgemm/plan/cost.py calls them. */
#define AOT_RATES_LINKAGE /* visible and writable, for benchmarks/fit_cost.py */
#include "runtime/base.h"
#include "runtime/cost.c"
#include "runtime/values.c"

/* Every work on every shape. */
void cost_table(int work_count, int shape_count, const aot_work *works, const aot_machine *machine,
                const aot_shape_facts *shapes, float *table) {
    for (int w = 0; w < work_count; w++)
        for (int s = 0; s < shape_count; s++) *table++ = aot_cost(&works[w], machine, &shapes[s]);
}

typedef struct { int64_t rows, cols, size, transposed; } packed_operand;

/* Whether each variant takes each shape's packed operands. */
void fit_table(int variant_count, int shape_count, int slot_count, const aot_needs *needs,
               const packed_operand *operands, bool *table) {
    for (int s = 0; s < shape_count; s++) {
        aot_misfits misfits = {{0, 0}, {0, 0}, 0};
        for (int slot = 0; slot < slot_count; slot++, operands++) {
            aot_value value = aot_packed(operands->rows, operands->cols, operands->transposed);
            aot_add_misfits(&misfits, slot, &value, (int)operands->size);
        }
        for (int v = 0; v < variant_count; v++)
            table[v * shape_count + s] = !aot_refused_slots(&needs[v], misfits);
    }
}
