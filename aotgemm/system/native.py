"""Loads shared libraries from memory."""

import os


def loadable_copy(content: bytes) -> str:
    """A path for `dlopen` that no other library has had, and that a noexec mount cannot forbid.

    The loader knows a library by its path, so it would answer a rebuilt one's with the old code.
    The descriptor stays open, which keeps its number from being used again.
    """
    descriptor = os.memfd_create("aotgemm")
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return f"/proc/self/fd/{descriptor}"
