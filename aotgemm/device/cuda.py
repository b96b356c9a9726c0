"""The CUDA driver, as far as checking and timing a library needs it."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from cffi import FFI
from numpy.typing import NDArray

from aotgemm.errors import AotgemmError

ffi = FFI()
ffi.cdef("""
    int cuInit(unsigned);
    int cuGetErrorName(int, const char **);
    int cuDeviceGetName(char *, int, int);
    int cuDeviceGetAttribute(int *, int, int);
    int cuDevicePrimaryCtxRetain(void **, int);
    int cuCtxSetCurrent(void *);
    int cuStreamCreate(void **, unsigned);
    int cuStreamSynchronize(void *);
    int cuMemAlloc_v2(uint64_t *, size_t);
    int cuMemFree_v2(uint64_t);
    int cuMemsetD8Async(uint64_t, unsigned char, size_t, void *);
    int cuMemcpyHtoDAsync_v2(uint64_t, const void *, size_t, void *);
    int cuMemcpyDtoHAsync_v2(void *, uint64_t, size_t, void *);
    int cuModuleLoadData(void **, const void *);
    int cuModuleGetFunction(void **, void *, const char *);
    int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       unsigned, void *, void **, void **);
    int cuStreamBeginCapture_v2(void *, int);
    int cuStreamEndCapture(void *, void **);
    int cuGraphInstantiateWithFlags(void **, void *, unsigned long long);
    int cuGraphLaunch(void *, void *);
    int cuGraphDestroy(void *);
    int cuGraphExecDestroy(void *);
    int cuEventCreate(void **, unsigned);
    int cuEventRecord(void *, void *);
    int cuEventElapsedTime(float *, void *, void *);
    int cuEventDestroy_v2(void *);
""")

_SMS, _CLOCK_KHZ, _MEMORY_KHZ, _BUS_BITS, _L2_BYTES, _MAJOR, _MINOR = 16, 13, 36, 37, 38, 75, 76


class Gpu:
    """Device 0's primary context, with one stream."""

    def __init__(self) -> None:
        try:
            self.driver = ffi.dlopen("libcuda.so.1")
        except OSError:
            raise AotgemmError("this needs an NVIDIA GPU, and there is no driver here") from None
        self.call("cuInit", 0)
        self.context = self.new("cuDevicePrimaryCtxRetain", 0)
        self.call("cuCtxSetCurrent", self.context)
        self.stream = self.new("cuStreamCreate", 1)
        self.stream_address = int(ffi.cast("uintptr_t", self.stream))
        name = ffi.new("char[96]")
        self.call("cuDeviceGetName", name, len(name), 0)
        self.name: str = ffi.string(name).decode()
        self.arch = self._attribute(_MAJOR) * 10 + self._attribute(_MINOR)
        self.sms, self.l2_bytes = self._attribute(_SMS), self._attribute(_L2_BYTES)
        self.hertz = self._attribute(_CLOCK_KHZ) * 1e3
        self.dram_bytes_per_s = self._attribute(_MEMORY_KHZ) * self._attribute(_BUS_BITS) * 250.0

    def call(self, function: str, *args: Any) -> None:
        if result := getattr(self.driver, function)(*args):
            name = ffi.new("const char **")
            self.driver.cuGetErrorName(result, name)
            reason = ffi.string(name[0]).decode() if name[0] else result
            raise AotgemmError(f"{function} failed: {reason}")

    def new(self, function: str, *args: Any, kind: str = "void *") -> Any:
        """Calls a function that returns its result through its first parameter."""
        result = ffi.new(f"{kind} *")
        self.call(function, result, *args)
        return result[0]

    def _attribute(self, attribute: int) -> int:
        return int(self.new("cuDeviceGetAttribute", attribute, 0, kind="int"))

    def synchronise(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def launch(self, kernel: Any, grid: tuple[int, int], threads: int, *args: int) -> None:
        """Every argument is 64 bits wide."""
        values = ffi.new("uint64_t[]", args)
        pointers = ffi.new("void *[]", [values + i for i in range(len(args))])
        shape = (*grid, 1, threads, 1, 1)
        self.call("cuLaunchKernel", kernel, *shape, 0, self.stream, pointers, ffi.NULL)

    def capture(self, enqueue: Callable[[], object]) -> Any:
        """An executable graph of what `enqueue` puts on the stream."""
        graph = ffi.new("void **")
        self.call("cuStreamBeginCapture_v2", self.stream, 2)
        try:
            enqueue()
        finally:
            self.call("cuStreamEndCapture", self.stream, graph)
        executable = self.new("cuGraphInstantiateWithFlags", graph[0], 0)
        self.call("cuGraphDestroy", graph[0])
        return ffi.gc(executable, self.driver.cuGraphExecDestroy)


@cache
def gpu() -> Gpu:
    return Gpu()


class Memory:
    """A device allocation that lives as long as this object."""

    def __init__(self, size: int) -> None:
        self.size, self.address = size, 0
        self._free = gpu().driver.cuMemFree_v2
        self.address = int(gpu().new("cuMemAlloc_v2", max(size, 1), kind="uint64_t"))

    def __del__(self) -> None:
        if self.address:
            self._free(self.address)

    @classmethod
    def holding(cls, array: NDArray[Any]) -> "Memory":
        memory = cls(array.nbytes)
        memory.upload(array)
        return memory

    def fill(self, byte: int) -> None:
        gpu().call("cuMemsetD8Async", self.address, byte, self.size, gpu().stream)

    def upload(self, array: NDArray[Any]) -> None:
        data = ffi.from_buffer(np.ascontiguousarray(array).view(np.uint8))
        gpu().call("cuMemcpyHtoDAsync_v2", self.address, data, array.nbytes, gpu().stream)
        gpu().synchronise()

    def download(self, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        target = ffi.from_buffer(data)
        gpu().call("cuMemcpyDtoHAsync_v2", target, self.address + offset, size, gpu().stream)
        gpu().synchronise()
        return data
