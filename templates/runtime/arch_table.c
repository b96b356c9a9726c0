/* What the runtime knows about each architecture. This is a copy of some columns of `ARCHS` in
 * aotgemm/ir/archs.py, which explains them. tests/plan/test_c_tables.py checks that it is right. */

typedef struct {
    int number; /* 90 for sm_90 */
    bool runs_earlier_cubins;
    int group_mma_rows;
    int fp32_lanes;
    /* The rest are those of the card that stands for the architecture. */
    int peak_operations;
    int warp_mma_operations;
    int sms;
    float gigahertz;
} aot_arch;

// clang-format off
static const aot_arch aot_archs[] = {
    {80, false, 0, 64, 2048, 2048, 108, 1.41f},
    {86, true, 0, 128, 1024, 1024, 84, 1.74f},
    {89, true, 0, 128, 1024, 1024, 142, 2.52f},
    {90, false, 64, 128, 4096, 2600, 132, 1.75f},
    {100, false, 128, 128, 8192, 2048, 148, 1.85f},
    {103, false, 128, 128, 8192, 2048, 148, 1.85f},
    {120, false, 0, 128, 512, 512, 170, 2.41f},
    {121, false, 0, 128, 1024, 1024, 48, 2.4f},
};
// clang-format on

/* An architecture that is not listed gets the row before it, or else the first. */
static const aot_arch *aot_arch_of(int number) {
    int row = sizeof aot_archs / sizeof *aot_archs - 1;
    while (row > 0 && aot_archs[row].number > number)
        row--;
    return &aot_archs[row];
}
