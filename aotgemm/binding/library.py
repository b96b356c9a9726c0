"""Opens a built library through cffi. Its header gives the C types, and its manifest the rest."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from cffi import FFI, CDefError

from aotgemm.errors import AotgemmError, InputError
from aotgemm.formats.manifest import AlgoEntry, HelperEntry, OpEntry, read_manifest
from aotgemm.ir.archs import best_arch
from aotgemm.ir.program import Layout, Program
from aotgemm.system.native import loadable_copy

# These have the values of the header's constants, whose names start with AOTGEMM_.
AUTO = -1  # an algo id
NOT_SUPPORTED = 2  # a status
STATIC_WEIGHTS = 1  # this and the next three are bits of a problem's flags
BATCH_INVARIANT = 2
NO_OVERLAP = 4
STATIC_OFFSETS = 8


def flags(
    static_weights: bool,
    batch_invariant: bool,
    no_overlap: bool = False,
    static_offsets: bool = False,
) -> int:
    bits = 0
    if static_weights:
        bits |= STATIC_WEIGHTS
    if batch_invariant:
        bits |= BATCH_INVARIANT
    if no_overlap:
        bits |= NO_OVERLAP
    if static_offsets:
        bits |= STATIC_OFFSETS
    return bits


def declarations(header: Path) -> str:
    """Returns the part of a library's header that needs no preprocessor, which cffi lacks."""
    _, _, after_marker = header.read_text().partition("/* aotgemm: begin declarations */")
    between_markers, _, _ = after_marker.partition("/* aotgemm: end declarations */")
    return between_markers


@cache
def _cached_copy(path: Path, modified: int, inode: int) -> str:
    """Returns the path to give to `dlopen`.

    Opening one build again gives the same library, with its kernels still loaded. `modified` and
    `inode` are only there for the cache's key, so that a rebuilt library gets a new copy.
    """
    return loadable_copy(path.read_bytes())


class Library:
    """An open library. `c` has its C functions, and `ffi` makes their arguments."""

    def __init__(self, folder: Path) -> None:
        manifest = read_manifest(folder)
        self.name = manifest.name
        self.ffi = FFI()
        path = (folder / "lib" / f"lib{self.name}.so").resolve()
        try:
            self.ffi.cdef(declarations(folder / "include" / f"{self.name}.h"))
            copy = _cached_copy(path, path.stat().st_mtime_ns, path.stat().st_ino)
            # Closing it would free kernels that streams and graphs may still need.
            self.c = self.ffi.dlopen(copy, os.RTLD_NOW | os.RTLD_NODELETE)
            self.ops = {entry.name: Op(self, entry) for entry in manifest.ops}
            self.helpers = {entry.name: Helper(self, entry) for entry in manifest.helpers}
        except (OSError, CDefError, AttributeError) as error:
            raise InputError(f"cannot open the library in {folder}: {error}") from None
        self.kernels = {entry.name: entry.parameters for entry in manifest.kernels}

    def last_error(self) -> str:
        c_string = getattr(self.c, f"{self.name}_last_error")()
        return str(self.ffi.string(c_string).decode())

    def raise_on_error(self, status: int) -> None:
        """Raises the library's last error, unless `status` means success."""
        if status:
            raise AotgemmError(self.last_error())

    def load(self) -> int:
        """Makes the kernels resident in the current context, and returns the status."""
        return int(getattr(self.c, f"load_{self.name}")())


class Function:
    """What an op and a helper have in common. `run` is the C function itself."""

    def __init__(self, library: Library, entry: OpEntry | HelperEntry) -> None:
        self.library = library
        self.name = entry.name
        self.algos = entry.algos
        self.run = getattr(library.c, self.name)

    def arch_for(self, device_arch: int) -> int | None:
        """Returns the architecture whose variants run on such a GPU, or None if none do."""
        return best_arch({arch for algo in self.algos for arch in algo.archs}, device_arch)

    def algos_for(self, device_arch: int) -> list[AlgoEntry]:
        best = self.arch_for(device_arch)
        return [algo for algo in self.algos if best in algo.archs]


class Op(Function):
    def __init__(self, library: Library, entry: OpEntry) -> None:
        super().__init__(library, entry)
        self.default = getattr(library.c, f"{self.name}_default")
        self.query = getattr(library.c, f"{self.name}_query")
        self.shapes = entry.shapes
        self.layouts = entry.layouts
        self.program = entry.program

    def packer(self) -> "Helper":
        """Returns the helper that packs this op's weights."""
        for helper in self.library.helpers.values():
            if helper.kind == "pack" and helper.operands[0].packing == self.program.packing:
                return helper
        raise AotgemmError(f"the library has no function that packs the weights of {self.name}")

    def in_layout(self, layout: Layout) -> Program:
        return replace(self.program, layout=layout)


class Helper(Function):
    def __init__(self, library: Library, entry: HelperEntry) -> None:
        super().__init__(library, entry)
        self.kind = entry.kind
        self.operands = entry.operands
        self.parameters = entry.parameters
        self.size_name = entry.size_name
        self.sorted_name = entry.sorted_name
        self.settings = dict(entry.settings)
