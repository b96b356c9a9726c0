/* What a test can ask of the stand-in driver. There is no preprocessor line here: cffi reads it.
 *
 * Contexts 0 to 4 are on devices 0 to 4: an H100, an A100, an sm_86, an sm_75 and another H100.
 * Context 5 is a green context with 16 of device 0's SMs. Contexts 6 to 8 are on a B200, an
 * RTX 5090 and an Orin, and 9 to 11 on an L40S, a B300 and a GB10. */

typedef struct {
    int context, arch; /* PTX has an arch of 0 */
    void *stream;
    char symbol[64];
    unsigned blocks, blocks_y, blocks_z, threads, shared_bytes, cluster, overlaps;
    int arg_count, arg_sizes[160];
    unsigned char args[160][128];
    const char *image;     /* the cubin or the PTX, unpacked if it came in a fatbin */
    size_t unpacked_bytes; /* the size of that image, or 0 if it came in no fatbin */
} standin_launch;

/* What the stand-in leaves in a CUtensorMap. */
typedef struct {
    uint64_t data, flags; /* all set, where the real map has the bit that Blackwell needs cleared */
    uint64_t cols, rows, row_bytes, matrices, matrix_bytes; /* the last two are 0 in 2-D */
    uint32_t box_cols, box_rows;
    uint64_t rounds; /* to tf32 */
} standin_map;

typedef struct {
    void *later, *earlier;
    int launches_before;
} standin_wait; /* between streams */

void *standin_stream(int context);
void standin_set_current(int context); /* -1 for none */
int standin_current(void);
void standin_set_version(int version);
void standin_set_sms(int context, int sms); /* as if another context had taken its address */
void standin_set_capturing(int context, int capturing);
void standin_stall_in(const char *function); /* this thread will, until standin_resume */
void standin_await_stall(void);
void standin_resume(void);
const standin_wait *standin_recent_wait(int back);
void standin_fail(const char *function, int nth); /* counts from now; "*" is any function */
int standin_calls(const char *function);
int standin_live_libraries(void);
int standin_violations(void); /* calls that broke a rule of the real driver */
const standin_launch *standin_recent_launch(int back); /* 0 is the last */
