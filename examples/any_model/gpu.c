/* Allocates and copies device memory. It opens the driver by name, so it needs no CUDA toolkit. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "any_model.h"

enum { MAX_ALLOCATIONS = 128 };

static struct {
    int (*cuInit)(unsigned flags);
    int (*cuDevicePrimaryCtxRetain)(void **context, int device);
    int (*cuCtxSetCurrent)(void *context);
    int (*cuMemAlloc_v2)(void **device, size_t bytes);
    int (*cuMemFree_v2)(void *device);
    int (*cuMemcpyHtoDAsync_v2)(void *device, const void *host, size_t bytes, void *stream);
    int (*cuMemcpyDtoHAsync_v2)(void *host, const void *device, size_t bytes, void *stream);
    int (*cuStreamSynchronize)(void *stream);
} driver;

static void *allocations[MAX_ALLOCATIONS];
static int allocation_count;

static void check_driver(const char *name, int result) {
    if (result)
        fail("%s failed with CUDA error %d", name, result);
}

static void *find_symbol(void *library, const char *name) {
    void *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol)
        fail("there is no NVIDIA driver with %s", name);
    return symbol;
}

#define FIND(library, name) (driver.name = find_symbol(library, #name))
#define CUDA(name, ...) check_driver(#name, driver.name(__VA_ARGS__))

void open_gpu(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    FIND(library, cuInit);
    FIND(library, cuDevicePrimaryCtxRetain);
    FIND(library, cuCtxSetCurrent);
    FIND(library, cuMemAlloc_v2);
    FIND(library, cuMemFree_v2);
    FIND(library, cuMemcpyHtoDAsync_v2);
    FIND(library, cuMemcpyDtoHAsync_v2);
    FIND(library, cuStreamSynchronize);

    void *context;
    CUDA(cuInit, 0);
    CUDA(cuDevicePrimaryCtxRetain, &context, 0);
    CUDA(cuCtxSetCurrent, context);
}

void *allocate(size_t bytes) {
    if (!bytes)
        return NULL;
    if (allocation_count == MAX_ALLOCATIONS)
        fail("a product can have at most %d tensors", MAX_ALLOCATIONS);
    CUDA(cuMemAlloc_v2, &allocations[allocation_count], bytes);
    return allocations[allocation_count++];
}

void free_allocations(void) {
    CUDA(cuStreamSynchronize, NULL);
    while (allocation_count)
        CUDA(cuMemFree_v2, allocations[--allocation_count]);
}

static void *allocate_on_host(size_t bytes) {
    void *host = malloc(bytes);
    if (!host)
        fail("there is not enough memory for %zu bytes", bytes);
    return host;
}

void *upload(const void *host, size_t bytes) {
    void *device = allocate(bytes);
    CUDA(cuMemcpyHtoDAsync_v2, device, host, bytes, NULL);
    CUDA(cuStreamSynchronize, NULL);
    return device;
}

void *download(const void *device, size_t bytes) {
    void *host = allocate_on_host(bytes);
    CUDA(cuMemcpyDtoHAsync_v2, host, device, bytes, NULL);
    CUDA(cuStreamSynchronize, NULL);
    return host;
}

/* The list gives a tensor as a path, or as a number of bytes. */
static bool is_path(const char *tensor) {
    return tensor[strspn(tensor, "0123456789")] != '\0';
}

static size_t tensor_bytes(const char *tensor) {
    if (!is_path(tensor))
        return strtoull(tensor, NULL, 10);
    struct stat facts;
    if (stat(tensor, &facts))
        fail("%s: %s", tensor, strerror(errno));
    return (size_t)facts.st_size;
}

void *load_tensor(const line *source, const char *key, size_t least_bytes) {
    const char *tensor = text_or(source, key, NULL);
    if (!tensor)
        return NULL;
    size_t bytes = tensor_bytes(tensor);
    if (bytes < least_bytes)
        fail("%s in line %d has %zu bytes, and needs %zu", key, source->number, bytes, least_bytes);
    if (!is_path(tensor))
        return allocate(bytes);

    void *host = allocate_on_host(bytes);
    FILE *file = fopen(tensor, "rb");
    if (!file || fread(host, 1, bytes, file) != bytes)
        fail("cannot read %s", tensor);
    fclose(file);
    void *device = upload(host, bytes);
    free(host);
    return device;
}

void save_tensor(const line *source, const char *key, const void *device) {
    const char *tensor = text_of(source, key);
    if (!is_path(tensor))
        return;
    size_t bytes = tensor_bytes(tensor);
    void *host = download(device, bytes);
    FILE *file = fopen(tensor, "wb");
    if (!file || fwrite(host, 1, bytes, file) != bytes || fclose(file))
        fail("cannot write %s", tensor);
    free(host);
}
