"""Compresses a cubin or PTX into a fatbin, with NVIDIA's library nvFatbin.

A fatbin is the container in which nvcc embeds device code. The driver unpacks it when it loads the
kernel, so a built library needs no decompressor.

This module opens the nvFatbin of the wheel for CUDA 12 by its path. It does not use cuda-bindings,
which takes any nvFatbin that it finds. That could be CUDA 13's, whose default output a driver for
CUDA 12.0 cannot unpack.
"""

import importlib.metadata
from collections.abc import Sequence
from functools import cache
from typing import Any

from cffi import FFI

from aotgemm.errors import AotgemmError
from aotgemm.ir.archs import PTX, compiled_for

WHEEL = "nvidia-nvfatbin-cu12"
_LIBRARY_IN_WHEEL = "nvidia/nvfatbin/lib/libnvfatbin.so.12"

_DECLARATIONS = """
int nvFatbinCreate(void **handle, const char **options, size_t count);
int nvFatbinAddCubin(void *handle, const void *code, size_t size, const char *arch,
                     const char *identifier);
int nvFatbinAddPTX(void *handle, const char *code, size_t size, const char *arch,
                   const char *identifier, const char *assembler_options);
int nvFatbinSize(void *handle, size_t *size);
int nvFatbinGet(void *handle, void *buffer);
int nvFatbinDestroy(void **handle);
const char *nvFatbinGetErrorString(int result);
"""


def fatbin_of(image: bytes, arch: int, options: Sequence[str], what: str) -> bytes:
    """Returns a fatbin that holds only this image. `what` names the image in an error."""
    ffi, library = _open_library()

    def check(result: int) -> None:
        if result:
            reason = ffi.string(library.nvFatbinGetErrorString(result)).decode()
            raise AotgemmError(f"{what}: nvFatbin cannot compress it: {reason}")

    handle = ffi.new("void **")
    option_strings = [ffi.new("char[]", option.encode()) for option in options]
    check(library.nvFatbinCreate(handle, option_strings, len(options)))
    try:
        label = _arch_label(arch).encode()
        if arch == PTX:
            check(library.nvFatbinAddPTX(handle[0], image, len(image), label, b"", b""))
        else:
            check(library.nvFatbinAddCubin(handle[0], image, len(image), label, b""))
        size = ffi.new("size_t *")
        check(library.nvFatbinSize(handle[0], size))
        fatbin = ffi.new("char[]", size[0])
        check(library.nvFatbinGet(handle[0], fatbin))
        return bytes(ffi.buffer(fatbin))
    finally:
        library.nvFatbinDestroy(handle)


def _arch_label(arch: int) -> str:
    """Returns the architecture with which the fatbin labels its image, such as `80` or `90a`.

    From sm_90 on, both compilers target one architecture alone, which the `a` stands for. The
    driver chooses by the fatbin's label, and nvFatbin does not take the `a` from the cubin.
    """
    return f"{arch}a" if arch >= 90 else str(compiled_for(arch))


@cache
def _open_library() -> tuple[Any, Any]:
    try:
        wheel = importlib.metadata.distribution(WHEEL)
    except importlib.metadata.PackageNotFoundError:
        raise AotgemmError(
            f"compressing the kernels needs the package {WHEEL}; install it, or choose the "
            "compression `none`"
        ) from None
    ffi = FFI()
    ffi.cdef(_DECLARATIONS)
    return ffi, ffi.dlopen(str(wheel.locate_file(_LIBRARY_IN_WHEEL)))
