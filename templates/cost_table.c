/* The cost model as aotgemm/plan/cost.py calls it: every work on every shape. */
#include <stdbool.h>
#include <stdint.h>

#define AOT_RATES_LINKAGE /* visible and writable, for benchmarks/fit_cost.py */
#include "runtime/cost.h"
#include "runtime/cost.c"

void cost_table(int work_count, int shape_count, const aot_work *works, const aot_machine *machine,
                const aot_shape_facts *shapes, float *table) {
    for (int w = 0; w < work_count; w++)
        for (int s = 0; s < shape_count; s++) *table++ = aot_cost(&works[w], machine, &shapes[s]);
}
