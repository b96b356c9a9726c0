/* What the program's files share. Any failure prints a message and ends the program. */
#ifndef ANY_MODEL_H
#define ANY_MODEL_H

#include <stdbool.h>
#include <stdio.h>

#include "any.h"

/* list.c reads the list of matrices, which README.md describes. */

enum { MAX_LINE = 4096, MAX_WORDS = 32, MAX_PARTS = 8 };

typedef struct {
    int number; /* of the line in its file */
    int word_count;
    const char *words[MAX_WORDS]; /* they point into `text` */
    char text[MAX_LINE];
} line;

/* The lines of a matrix. There is one for each of the parts that are joined. */
typedef struct {
    int count;
    const line *lines[MAX_PARTS];
} matrix_lines;

/* The lines of one product. `up` has none unless the product is gated. */
typedef struct {
    const line *op;
    matrix_lines w, up;
} product_lines;

void open_list(const char *path);
/* Returns false at the end of the list. The lines stay valid until the next call. */
bool read_product(product_lines *product);
const char *text_or(const line *source, const char *key, const char *otherwise);
const char *text_of(const line *source, const char *key);
int64_t number_or(const line *source, const char *key, int64_t otherwise);
int64_t size_of(const line *source, const char *key);
/* Starts its message with the list's name and the number of the last line that was read. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);

/* gpu.c has the device's memory. The program does all its work on the null stream. */

void open_gpu(void);
void *allocate(size_t bytes);
void free_allocations(void);
void *upload(const void *host, size_t bytes);
/* Waits for the stream, and returns a copy in memory from malloc. */
void *download(const void *device, size_t bytes);
/* Puts the tensor that a key names on the GPU. Returns null if the line lacks the key. */
void *load_tensor(const line *source, const char *key, size_t least_bytes);
/* Writes a tensor back to the file from which it was loaded, if there is one. */
void save_tensor(const line *source, const char *key, const void *device);

/* helpers.c calls the library's helpers through the table. */

void check(aotgemm_status status);
size_t matrix_bytes(int64_t count, int64_t rows, int64_t cols, const char *type);
/* Sets a field of the params to the value of a variable. */
#define SET_FIELD(function, params, name, variable) \
    check(aotgemm_table_any()->set_field(function, params, name, &(variable), sizeof(variable)))
/* Copies x to the contiguous `out`, in another type or with its columns in an order. */
void convert(int64_t rows, int64_t cols, aotgemm_input x, const char *from, const int32_t *order,
             void *out, const char *to);
/* Turns x into an FP8 op's A, and sets `scales`. */
aotgemm_input quantize(const aotgemm_function *op, int64_t m, int64_t k, aotgemm_input x,
                       aotgemm_input *scales);

/* weights.c makes a matrix ready for an op. */

typedef struct {
    int64_t n, k;
    int64_t count; /* of the experts, or 1 */
} matrix_shape;

typedef struct {
    aotgemm_input matrix;
    aotgemm_input scales; /* of a plain matrix in FP8 */
    const int32_t *order; /* the order that A's columns need for act-order, or null */
} weights;

/* Loads the tensors of a quantized matrix, and describes them in `parts`. */
void load_parts(const matrix_lines *lines, int64_t k, aotgemm_checkpoint *parts);
weights pack_weights(const aotgemm_function *op, const aotgemm_checkpoint *parts, int part_count,
                     matrix_shape shape);
weights load_plain_weights(const aotgemm_function *op, const line *source, const char *scaling,
                           matrix_shape shape);

#endif
