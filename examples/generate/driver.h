// Wraps the few functions of CUDA's driver that the program calls itself. This needs no cuda.h.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <vector>

// Calls a function of the driver by name. Nothing converts the arguments, so each must already have
// the type that the function takes.
template <class... Args> void cuda(const char *name, Args... args) {
    static void *const driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : nullptr;
    if (!function)
        throw std::runtime_error("there is no NVIDIA driver with " + std::string(name));
    if (int error = reinterpret_cast<int (*)(Args...)>(function)(args...))
        throw std::runtime_error(name + (" failed with " + std::to_string(error)));
}

// Makes the first GPU's context current, and returns a stream in it.
inline void *open_gpu() {
    void *context, *stream;
    cuda("cuInit", 0u);
    cuda("cuDevicePrimaryCtxRetain", &context, 0);
    cuda("cuCtxSetCurrent", context);
    cuda("cuStreamCreate", &stream, 0u);
    return stream;
}

template <class T> T *allocate(size_t count) {
    T *address;
    cuda("cuMemAlloc_v2", &address, count * sizeof(T));
    return address;
}

template <class T> T *upload(const std::vector<T> &values) {
    T *address = allocate<T>(values.size());
    cuda("cuMemcpyHtoD_v2", address, values.data(), values.size() * sizeof(T));
    return address;
}

template <class T> std::vector<T> download(const T *address, size_t count) {
    std::vector<T> values(count);
    cuda("cuMemcpyDtoH_v2", values.data(), address, count * sizeof(T));
    return values;
}
