"""A built library, opened through cffi from its own header and manifest."""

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

AUTO, NOT_SUPPORTED = -1, 2
STATIC_WEIGHTS, BATCH_INVARIANT, NO_OVERLAP = 1, 2, 4


def flags(static_weights: bool, batch_invariant: bool, no_overlap: bool = False) -> int:
    chosen = {
        STATIC_WEIGHTS: static_weights,
        BATCH_INVARIANT: batch_invariant,
        NO_OVERLAP: no_overlap,
    }
    return sum(flag for flag, given in chosen.items() if given)


def declarations(header: Path) -> str:
    text = header.read_text().partition("/* aotgemm: begin declarations */")[2]
    return text.partition("/* aotgemm: end declarations */")[0]


@cache
def _copy_of(path: Path, modified: int, inode: int) -> str:
    """Opening one build again gives the same library, with its kernels still loaded."""
    return loadable_copy(path.read_bytes())


class Library:
    def __init__(self, folder: Path) -> None:
        manifest = read_manifest(folder)
        self.name, self.ffi = manifest.name, FFI()
        path = (folder / "lib" / f"lib{self.name}.so").resolve()
        try:
            self.ffi.cdef(declarations(folder / "include" / f"{self.name}.h"))
            copy = _copy_of(path, path.stat().st_mtime_ns, path.stat().st_ino)
            # Closing it would free kernels that streams and graphs may still need.
            self.c = self.ffi.dlopen(copy, os.RTLD_NOW | os.RTLD_NODELETE)
            self.ops = {entry.name: Op(self, entry) for entry in manifest.ops}
            self.helpers = {entry.name: Helper(self, entry) for entry in manifest.helpers}
        except (OSError, CDefError, AttributeError) as error:
            raise InputError(f"cannot open the library in {folder}: {error}") from None
        self.kernels = {entry.name: entry.parameters for entry in manifest.kernels}

    def last_error(self) -> str:
        return str(self.ffi.string(getattr(self.c, f"{self.name}_last_error")()).decode())

    def require(self, status: int) -> None:
        if status:
            raise AotgemmError(self.last_error())

    def load(self) -> int:
        """Makes the kernels resident in the current context, and returns the status."""
        return int(getattr(self.c, f"load_{self.name}")())


class Function:
    def __init__(self, library: Library, entry: OpEntry | HelperEntry) -> None:
        self.library, self.name, self.algos = library, entry.name, entry.algos
        self.run = getattr(library.c, self.name)

    def arch_for(self, device_arch: int) -> int | None:
        return best_arch({arch for algo in self.algos for arch in algo.archs}, device_arch)

    def algos_for(self, device_arch: int) -> list[AlgoEntry]:
        best = self.arch_for(device_arch)
        return [algo for algo in self.algos if best in algo.archs]


class Op(Function):
    def __init__(self, library: Library, entry: OpEntry) -> None:
        super().__init__(library, entry)
        self.default = getattr(library.c, f"{self.name}_default")
        self.query = getattr(library.c, f"{self.name}_query")
        self.shapes, self.layouts, self.program = entry.shapes, entry.layouts, entry.program

    def packer(self) -> "Helper":
        """The helper that packs its weights."""
        for helper in self.library.helpers.values():
            if helper.kind == "pack" and helper.operands[0].packing == self.program.packing:
                return helper
        raise AotgemmError(f"the library has no function that packs the weights of {self.name}")

    def in_layout(self, layout: Layout) -> Program:
        return replace(self.program, layout=layout)


class Helper(Function):
    def __init__(self, library: Library, entry: HelperEntry) -> None:
        super().__init__(library, entry)
        self.kind, self.operands, self.parameters = entry.kind, entry.operands, entry.parameters
        self.size_name, self.settings = entry.size_name, dict(entry.settings)
