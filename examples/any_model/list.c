/* Reads the list of matrices, one product at a time. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "any_model.h"

static const char *list_path;
static FILE *list;
static int line_number;

void fail(const char *format, ...) {
    fflush(stdout);
    fprintf(stderr, "%s:%d: ", list_path, line_number);
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    exit(1);
}

void open_list(const char *path) {
    list_path = path;
    list = fopen(path, "r");
    if (!list)
        fail("%s", strerror(errno));
}

/* Reads the next line that is not empty, and splits it into words. */
static bool read_line(line *next) {
    next->word_count = 0;
    while (!next->word_count && fgets(next->text, sizeof next->text, list)) {
        next->number = ++line_number;
        if (!strchr(next->text, '\n') && !feof(list))
            fail("a line can have at most %d characters", MAX_LINE - 2);
        for (char *word = strtok(next->text, " \t\r\n"); word; word = strtok(NULL, " \t\r\n")) {
            if (next->word_count == MAX_WORDS)
                fail("a line can have at most %d words", MAX_WORDS);
            next->words[next->word_count++] = word;
        }
    }
    return next->word_count > 0;
}

bool read_product(product_lines *product) {
    static line lines[2 * MAX_PARTS + 1];
    *product = (product_lines){0};
    for (line *next = lines; read_line(next); next++) {
        const char *keyword = next->words[0];
        if (strcmp(keyword, "op") == 0) {
            if (!product->w.count)
                fail("an op needs a line `w` before it");
            product->op = next;
            return true;
        }
        if (strcmp(keyword, "w") != 0 && strcmp(keyword, "up") != 0)
            fail("a line starts with w, up or op, and not with %s", keyword);
        matrix_lines *matrix = strcmp(keyword, "w") == 0 ? &product->w : &product->up;
        if (matrix->count == MAX_PARTS)
            fail("a matrix can have at most %d parts", MAX_PARTS);
        matrix->lines[matrix->count++] = next;
    }
    if (product->w.count || product->up.count)
        fail("the last weights have no line `op`");
    return false;
}

const char *text_or(const line *source, const char *key, const char *otherwise) {
    size_t length = strlen(key);
    for (int i = 1; i < source->word_count; i++)
        if (strncmp(source->words[i], key, length) == 0 && source->words[i][length] == '=')
            return source->words[i] + length + 1;
    return otherwise;
}

const char *text_of(const line *source, const char *key) {
    const char *text = text_or(source, key, NULL);
    if (!text)
        fail("line %d lacks %s", source->number, key);
    return text;
}

int64_t number_or(const line *source, const char *key, int64_t otherwise) {
    const char *text = text_or(source, key, NULL);
    if (!text)
        return otherwise;
    char *end;
    int64_t number = strtoll(text, &end, 10);
    if (end == text || *end || number < -1 || number > INT32_MAX)
        fail("%s in line %d has to be a number from -1 to %d", key, source->number, INT32_MAX);
    return number;
}

int64_t size_of(const line *source, const char *key) {
    int64_t size = number_or(source, key, 0);
    if (size < 1)
        fail("line %d needs a positive %s", source->number, key);
    return size;
}
