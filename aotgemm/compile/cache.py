"""The on-disk cache of compiled kernels.

An entry's key is a hash of everything that decides the cubin: the job, the source files of the
kernel and of the worker, and the compiler's version.
"""

import ast
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

import platformdirs

from aotgemm.errors import warn
from aotgemm.kernels.job import Compiled, Job
from aotgemm.system.outputs import write_together
from aotgemm.system.toolchain import PACKAGE


def digest_of(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(files))).hexdigest()


@cache
def compiler_versions(compiler: str) -> list[tuple[str, str]]:
    """Returns the name and version of each installed package that makes up the compiler.

    The CuTe DSL has a separate package for each CUDA version. So the packages' metadata tells
    which one is installed, and the DSL need not be imported.
    """
    if compiler == "cute":
        packages = [
            "nvidia-cutlass-dsl",
            "nvidia-cutlass-dsl-libs-cu12",
            "nvidia-cutlass-dsl-libs-cu13",
        ]
    else:
        packages = ["triton"]
    return [
        (package, distribution.version)
        for package in packages
        for distribution in importlib.metadata.distributions(name=package)
    ]


def sources_of(module: str) -> set[Path]:
    """Returns the module's file, and every file of aotgemm that it imports, directly or not."""
    found: set[Path] = set()
    pending = [module]
    while pending:
        name = pending.pop()
        path = PACKAGE.parent.joinpath(*name.split(".")).with_suffix(".py")
        if path.is_file() and path not in found:
            found.add(path)
            pending += _possible_imports(path)
    return found


@cache
def _possible_imports(path: Path) -> list[str]:
    """Returns the dotted names in aotgemm that the file imports. Not all of them are modules.

    In `from a import b`, either `a` or `a.b` may be a module, so both are listed. A file
    that imports a package's modules by name, as with the weight formats, has to say so with the
    constant `IMPORTED_BY_NAME = "the.package"`. All of that package's modules are then listed.
    """
    names = []
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("aotgemm"):
            names.append(node.module)
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif package := _package_imported_by_name(node):
            files = PACKAGE.parent.joinpath(*package.split(".")).glob("*.py")
            names += [f"{package}.{file.stem}" for file in files]
    return names


def _package_imported_by_name(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign(targets=[ast.Name("IMPORTED_BY_NAME")], value=ast.Constant(str(package))):
            return package
    return None


@cache
def _code_key(module: str, compiler: str) -> str:
    sources = sources_of(module) | sources_of("aotgemm.compile.worker")
    return f"{digest_of(sources)} {compiler_versions(compiler)}"


class Cache:
    """Each entry is a file with a checksum line, a line of JSON metadata, and then the cubin.

    A damaged entry counts as a miss. An entry's modification time says when a build last used it,
    because many file systems do not keep access times.

    There is no lock. An entry appears by a rename and is read whole, so deleting one beside a
    running build can at worst make that build compile the kernel again.
    """

    def __init__(self) -> None:
        self.folder = _cache_folder()
        self._writable = True

    def get(self, job: Job) -> Compiled | None:
        if self.folder is None:
            return None
        path = self.folder / _entry_name(job)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        checksum, _, body = entry.partition(b"\n")
        if checksum != _checksum(body):
            return None
        with suppress(OSError):  # The cache may be read-only, or the entry pruned by now.
            os.utime(path)
        metadata, _, cubin = body.partition(b"\n")
        return Compiled(cubin, **json.loads(metadata))

    def has(self, job: Job) -> bool:
        """Whether there is an entry for the job. This does not count as a use of it."""
        return self.folder is not None and os.access(self.folder / _entry_name(job), os.R_OK)

    def put(self, job: Job, compiled: Compiled) -> None:
        if self.folder is None or not self._writable:
            return
        metadata = asdict(compiled)
        cubin = metadata.pop("cubin")
        body = json.dumps(metadata).encode() + b"\n" + cubin
        try:
            write_together({self.folder / _entry_name(job): _checksum(body) + b"\n" + body})
        except OSError as error:
            self._writable = False
            warn(
                f"cannot write to the cache in {self.folder} ({error.strerror}), so the next build "
                "compiles again; AOTGEMM_CACHE_DIR moves it"
            )

    def sizes(self) -> list[int]:
        return [status.st_size for status in self._entries().values()]

    def clear(self) -> list[int]:
        """Deletes every entry, and returns their sizes."""
        sizes = self.sizes()
        for path in self._entries():
            path.unlink(missing_ok=True)
        return sizes

    def prune(self, max_bytes: int) -> list[int]:
        """Deletes the least recently used entries until the rest fit, and returns their sizes."""
        entries = self._entries()
        excess = sum(status.st_size for status in entries.values()) - max_bytes
        deleted = []
        for path in sorted(entries, key=lambda path: (entries[path].st_mtime_ns, path)):
            if excess <= 0:
                break
            path.unlink(missing_ok=True)
            deleted.append(entries[path].st_size)
            excess -= entries[path].st_size
        return deleted

    def _entries(self) -> dict[Path, os.stat_result]:
        """Only files named like a SHA-256 count, as AOTGEMM_CACHE_DIR may hold other files too."""
        if self.folder is None:
            return {}
        entries = {}
        for path in self.folder.glob("[0-9a-f]" * 64):
            with suppress(FileNotFoundError):  # Another process may be pruning too.
                if path.is_file():
                    entries[path] = path.stat()
        return entries


def _cache_folder() -> Path | None:
    if chosen := os.environ.get("AOTGEMM_CACHE_DIR"):
        return Path(chosen) / "kernels"
    try:
        return platformdirs.user_cache_path("aotgemm").expanduser() / "kernels"
    except RuntimeError:  # this user has no home
        return None


def _entry_name(job: Job) -> str:
    return hashlib.sha256(f"{_code_key(job.module, job.compiler)} {job!r}".encode()).hexdigest()


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
