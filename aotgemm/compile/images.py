"""Checks a compiled kernel against its launch description, and makes its image.

An *image* is what the driver loads: a cubin, or PTX. It comes with the record that describes it in
the variant's header.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from aotgemm.compile.cubin import parameter_layout, read_cubin
from aotgemm.errors import AotgemmError
from aotgemm.formats.records import Kernel
from aotgemm.ir.archs import ARCHS, PTX
from aotgemm.kernels.job import Compiled
from aotgemm.kernels.triton_support.ptx_version import oldest_cuda


class Image(NamedTuple):
    kernel: Kernel
    content: bytes  # a cubin, or PTX


def image_of(
    compiled: Compiled, arch: int, parameters: Sequence[tuple[int, int]], stem: str, what: str
) -> Image:
    """Raises AotgemmError if the kernel could not be launched as described.

    `parameters` has the size and alignment of each argument that the launch will pass. `stem` is
    the image's file name without its extension, and `what` names the kernel in an error.
    """
    limit = ARCHS[arch].shared_bytes
    if compiled.shared_bytes > limit:
        raise AotgemmError(
            f"{what} takes {compiled.shared_bytes} bytes of shared memory; the limit is {limit}"
        )
    facts = read_cubin(compiled.cubin, compiled.symbol)
    if facts.parameters != parameter_layout(parameters):
        raise AotgemmError(
            f"{what}: its cubin's parameters are {facts.parameters} (offset, size), but its "
            f"launch would pass {parameter_layout(parameters)}"
        )

    if arch == PTX:
        file = f"{stem}.ptx"
        content = compiled.ptx.encode()
        # No assembler has touched the PTX, so its own version says which CUDA it needs. The
        # linker takes the oldest driver from the end of this text.
        compiler = compiled.toolchain.partition(",")[0]
        toolchain = f"{compiler}, PTX for CUDA {oldest_cuda(compiled.ptx)}"
    else:
        file = f"{stem}.cubin"
        content = compiled.cubin
        toolchain = compiled.toolchain

    kernel = Kernel(
        file=file,
        symbol=compiled.symbol,
        threads=compiled.threads,
        shared_bytes=compiled.shared_bytes,
        registers=facts.registers,
        stack_bytes=facts.stack_bytes,
        image_bytes=len(content),
        toolchain=toolchain,
        sha256=hashlib.sha256(content).hexdigest(),
    )
    return Image(kernel, content)
