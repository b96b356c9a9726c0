"""Names the ways in which a library can store its kernels."""

from typing import Literal

Compression = Literal["none", "default", "smallest"]

_FIRST_BLACKWELL = 100


def compression_for(arch: int, compression: Compression) -> Compression:
    """Returns how a library with this compression stores the kernels of one architecture.

    `default` is weaker than `smallest` only for the sake of drivers older than CUDA 12.4. Blackwell
    needs a driver for CUDA 12.8, so none of those ever loads its kernels.
    """
    if compression == "default" and arch >= _FIRST_BLACKWELL:
        return "smallest"
    return compression
