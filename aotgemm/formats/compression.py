"""Names the ways in which a library can store its kernels."""

from typing import Literal

Compression = Literal["none", "default", "smallest"]

_FIRST_BLACKWELL = 100


def compression_for(arch: int, compression: Compression) -> Compression:
    """Returns how a library with this compression stores the kernels of one architecture.

    `default` means LZ4 only because drivers older than CUDA 12.4 cannot unpack Zstandard. A
    Blackwell GPU needs a driver for CUDA 12.8 anyway, so Blackwell's kernels can have Zstandard.
    """
    if compression == "default" and arch >= _FIRST_BLACKWELL:
        return "smallest"
    return compression
