// This file has the few functions of the CUDA driver that the program needs for its context and its
// memory. It opens the driver at run time, so the build needs no CUDA toolkit.

package main

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stddef.h>

// Go cannot call a C function through a pointer, so these wrappers do. They return 0 on success.
static void *driver;

static int open_driver(void) {
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver == NULL;
}

static int use_first_gpu(void) {
    int (*init)(unsigned) = dlsym(driver, "cuInit");
    int (*retain_context)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
    int (*set_context)(void *) = dlsym(driver, "cuCtxSetCurrent");
    void *context;
    int result = init(0);
    if (result == 0)
        result = retain_context(&context, 0);
    if (result == 0)
        result = set_context(context);
    return result;
}

static int upload(void **memory, const void *values, size_t bytes) {
    int (*allocate)(void **, size_t) = dlsym(driver, "cuMemAlloc_v2");
    int (*copy)(void *, const void *, size_t) = dlsym(driver, "cuMemcpyHtoD_v2");
    int result = allocate(memory, bytes);
    if (result == 0)
        result = copy(*memory, values, bytes);
    return result;
}

static int download(void *values, const void *memory, size_t bytes) {
    int (*copy)(void *, const void *, size_t) = dlsym(driver, "cuMemcpyDtoH_v2");
    return copy(values, memory, bytes);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"
)

// startDriver opens the driver, and makes the first GPU's context current on this OS thread.
func startDriver() error {
	if C.open_driver() != 0 {
		return errors.New("there is no NVIDIA driver")
	}
	return checkCuda(C.use_first_gpu())
}

// upload copies the values to new memory on the GPU, and returns its address.
func upload(values []uint16) (unsafe.Pointer, error) {
	var memory unsafe.Pointer
	result := C.upload(&memory, unsafe.Pointer(&values[0]), sizeInBytes(values))
	return memory, checkCuda(result)
}

// download waits for the default stream, and copies `count` elements from the GPU.
func download(memory unsafe.Pointer, count int) ([]uint16, error) {
	values := make([]uint16, count)
	result := C.download(unsafe.Pointer(&values[0]), memory, sizeInBytes(values))
	return values, checkCuda(result)
}

func sizeInBytes(values []uint16) C.size_t {
	return C.size_t(len(values)) * C.size_t(unsafe.Sizeof(values[0]))
}

func checkCuda(result C.int) error {
	if result == 0 {
		return nil
	}
	return fmt.Errorf("CUDA error %d", result)
}
