"""Identifies the files and the packages that a benchmark runs, so that a change shows."""

import hashlib
import importlib.metadata
import importlib.util
from collections.abc import Iterable
from pathlib import Path

# These packages have another name than their module.
PACKAGE_OF_MODULE = {"humming": "humming-kernels"}


def _digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def path_digest(path: Path, pattern: str) -> str:
    """Returns the digest of a file, or of the files in a folder that match the glob."""
    if path.is_file():
        return _digest([path])
    # A shared library often has several links to it, and is read only once.
    files = dict.fromkeys(file.resolve() for file in sorted(path.glob(pattern)) if file.is_file())
    return _digest(files)


def module_version(module: str) -> str:
    """A module that was copied out of another package's wheel has no version, but a digest."""
    try:
        return importlib.metadata.version(PACKAGE_OF_MODULE.get(module, module))
    except importlib.metadata.PackageNotFoundError:
        files = []
        for folder in importlib.util.find_spec(module).submodule_search_locations:
            files += sorted(Path(folder).rglob("*"))
        return "digest " + _digest(
            file for file in files if file.is_file() and file.suffix != ".pyc"
        )
