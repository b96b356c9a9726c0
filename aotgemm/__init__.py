"""aotgemm: an ahead-of-time GEMM packager. The names in __all__ are its Python API."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.errors import AotgemmError, AotgemmWarning, InputError
from aotgemm.version import __version__

if TYPE_CHECKING:
    from aotgemm.binding.api import Library

__all__ = [
    "AotgemmError",
    "AotgemmWarning",
    "Checkpoint",
    "InputError",
    "__version__",
    "build",
    "load",
]

# Each function imports its modules when it is called, because a machine that only runs a library
# may lack the packages that a build needs.


def build(
    spec: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    max_variants: int | None = None,
) -> Path:
    """Does what `aotgemm build` does, and returns the build's folder."""
    from aotgemm.builder import build as builder

    folder = None if output is None else Path(output)
    built = builder.build(Path(spec), folder, jobs, max_variants)
    return built.library.parent.parent  # The library is FOLDER/lib/libNAME.so.


def load(folder: str | os.PathLike[str]) -> "Library":
    """Opens a build, to call it on arrays with DLPack or `__cuda_array_interface__`."""
    from aotgemm.binding.api import Library

    return Library(Path(folder))
