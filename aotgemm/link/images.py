"""Reads the cubins and PTX files that headers describe, and makes what a library embeds of them."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from aotgemm.errors import InputError
from aotgemm.formats.compression import Compression, compression_for
from aotgemm.formats.directives import Header
from aotgemm.formats.records import Kernel
from aotgemm.link.fatbin import fatbin_of

# The keys are what `compression_for` returns for a kernel's architecture.
# Without -compress-all, nvFatbin leaves cubins as they are.
_FATBIN_OPTIONS: dict[Compression, tuple[str, ...]] = {
    # This is LZ4, which every driver for CUDA 12 unpacks. The level makes the compressor search
    # longer. The format stays the same, and a fatbin gets 12% smaller than without the option.
    "default": ("-compress-all", "-compress-level=12"),
    # This is Zstandard.
    "smallest": ("-compress-all", "-compress-mode=size"),
}
_OLDEST_DRIVER_FOR_SMALLEST = 12040
_CUDA_13 = 13000


class EmbeddedImage(NamedTuple):
    file: str  # its name in a build's obj/
    content: bytes
    is_fatbin: bool  # If not, it is the cubin or the PTX itself.


def embedded_images(
    headers: Sequence[Header], compression: Compression
) -> dict[str, EmbeddedImage]:
    """Returns what to embed for each cubin or PTX file, by that file's name and sorted by it."""
    originals: dict[str, bytes] = {}
    embedded: dict[str, EmbeddedImage] = {}
    for header in headers:
        variant = header.variant or header.kernel
        if not variant:
            continue
        for kernel in variant.kernels:
            image = _read_image(header.path, kernel)
            if originals.setdefault(kernel.file, image) != image:
                raise InputError(f"{header.path}:1: another header has another {kernel.file}")
            if kernel.file not in embedded:
                embedded[kernel.file] = _embed(kernel, image, variant.arch, compression)
    return dict(sorted(embedded.items()))


def _embed(kernel: Kernel, image: bytes, arch: int, compression: Compression) -> EmbeddedImage:
    # nvFatbin takes no input from a later major version of CUDA than its own, which is 12 here.
    if compression == "none" or kernel.oldest_driver >= _CUDA_13:
        return EmbeddedImage(kernel.file, image, is_fatbin=False)
    options = _FATBIN_OPTIONS[compression_for(arch, compression)]
    fatbin = fatbin_of(image, arch, options, what=kernel.file)
    return EmbeddedImage(f"{kernel.file}.fatbin", fatbin, is_fatbin=True)


def _read_image(header: Path, kernel: Kernel) -> bytes:
    path = header.parent / kernel.file
    try:
        image = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; a header needs its cubins beside it") from None
    if len(image) != kernel.image_bytes:
        raise InputError(
            f"{path}: it has {len(image)} bytes, and {header} says {kernel.image_bytes}"
        )
    # The oldest headers have no checksum.
    if kernel.sha256 and kernel.sha256 != hashlib.sha256(image).hexdigest():
        raise InputError(f"{path}: it is damaged, or not the file that {header} describes")
    return image


class _SmallestKernel(Kernel):
    """A kernel in a library with the compression `smallest`, which older drivers cannot unpack."""

    @property
    def oldest_driver(self) -> int:
        return max(super().oldest_driver, _OLDEST_DRIVER_FOR_SMALLEST)


def as_embedded(header: Header, compression: Compression) -> Header:
    """Returns the header with an `oldest_driver` that allows for the compression.

    With `default`, Blackwell's kernels need no such limit, as all drivers for Blackwell meet it.
    """
    if compression != "smallest":
        return header
    if user_kernel := header.kernel:
        kernel = _SmallestKernel(**vars(user_kernel.kernel))
        return replace(header, kernel=replace(user_kernel, kernel=kernel))
    assert header.variant
    launches = tuple(
        (_SmallestKernel(**vars(kernel)), launch) for kernel, launch in header.variant.launches
    )
    return replace(header, variant=replace(header.variant, launches=launches))
