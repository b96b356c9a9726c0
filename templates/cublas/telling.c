/* What the user is told: a line on stderr for what fails, and AOTGEMM_LOG's line for each call.
 * No line comes twice. */

enum { BLAS_LINE_BYTES = 1024, BLAS_BUCKETS = 4096 };

typedef struct blas_said { struct blas_said *next; char line[]; } blas_said;

static FILE *blas_log;

static void blas_open_log(void) {
    const char *path = secure_getenv("AOTGEMM_LOG");
    if (path && *path && !(blas_log = fopen(path, "ae")))
        fprintf(stderr, "aotgemm: cannot write AOTGEMM_LOG=%s: %m\n", path);
}

static bool blas_is_logging(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, blas_open_log);
    return blas_log;
}

/* A line is one write, so several processes can share a file. */
__attribute__((format(printf, 2, 3))) static void blas_say_once(FILE *file, const char *format, ...) {
    static blas_said *buckets[BLAS_BUCKETS];
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    char line[BLAS_LINE_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    uint32_t hash = 0;
    for (const char *each = line; *each; each++) hash = hash * 31 + (unsigned char)*each;

    pthread_mutex_lock(&lock);
    blas_said **place = &buckets[hash % BLAS_BUCKETS];
    while (*place && strcmp((*place)->line, line)) place = &(*place)->next;
    if (!*place) {
        if ((*place = calloc(1, sizeof **place + strlen(line) + 1))) strcpy((*place)->line, line);
        fprintf(file, "%s\n", line);
        fflush(file);
    }
    pthread_mutex_unlock(&lock);
}

/* `more` has further members of the line, each after a comma. */
static void blas_record(blas_caller caller, bool served, const char *more) {
    if (blas_is_logging())
        blas_say_once(blas_log, "{\"aotgemm_log\": %d, \"function\": \"%s\", \"served\": %s%s}", BLAS_LOG_FORMAT,
                      caller.function, served ? "true" : "false", more);
}

static void blas_complain(blas_caller caller, const char *first, const char *second) {
    if (!caller.in_front) blas_say_once(stderr, "aotgemm: %s: %s%s", caller.function, first, second);
}

int aotgemm_blas_refuse(blas_caller caller, const char *what) {
    blas_record(caller, false, "");
    blas_complain(caller, what, " is not supported, and no spec can add it; preload lib" BLAS_LIBRARY
                                "_preload.so in front of the real library instead");
    return BLAS_NOT_SUPPORTED;
}

int aotgemm_blas_reject(blas_caller caller, const char *parameter) {
    blas_complain(caller, parameter, " has an illegal value");
    return BLAS_INVALID_VALUE;
}
