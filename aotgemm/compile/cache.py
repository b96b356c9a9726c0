"""Compiled kernels, kept by a hash of everything that decides them."""

import ast
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterable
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
    """The DSL's CUDA flavour is a package of its own, so this covers it without an import."""
    names = ["triton"]
    if compiler == "cute":
        names = [f"nvidia-cutlass-dsl{part}" for part in ("", "-libs-cu12", "-libs-cu13")]
    return [(n, d.version) for n in names for d in importlib.metadata.distributions(name=n)]


def sources_of(module: str) -> set[Path]:
    """Its file, and every file of ours that it imports, directly or not."""
    found: set[Path] = set()
    pending = [module]
    while pending:
        path = PACKAGE.parent.joinpath(*pending.pop().split(".")).with_suffix(".py")
        if path.is_file() and path not in found:
            found.add(path)
            pending += _imports(path)
    return found


@cache
def _imports(path: Path) -> list[str]:
    """In `from a import b`, either a or a.b may be a module."""
    return [
        name
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("aotgemm")
        for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    ]


@cache
def _code_key(module: str, compiler: str) -> str:
    sources = sources_of(module) | sources_of("aotgemm.compile.worker")
    return f"{digest_of(sources)} {compiler_versions(compiler)}"


class Cache:
    """An entry is a checksum line, a line of JSON and the cubin. A damaged one is a miss."""

    def __init__(self) -> None:
        self.folder, self._writable = _folder(), True

    def get(self, job: Job) -> Compiled | None:
        if self.folder is None:
            return None
        try:
            checksum, _, body = (self.folder / _name(job)).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(body):
            return None
        facts, _, cubin = body.partition(b"\n")
        return Compiled(cubin, **json.loads(facts))

    def put(self, job: Job, compiled: Compiled) -> None:
        if self.folder is None or not self._writable:
            return
        facts = asdict(compiled)
        cubin = facts.pop("cubin")
        body = json.dumps(facts).encode() + b"\n" + cubin
        try:
            write_together({self.folder / _name(job): _checksum(body) + b"\n" + body})
        except OSError as error:
            self._writable = False
            warn(
                f"cannot write to the cache in {self.folder} ({error.strerror}), so the next build "
                "compiles again; AOTGEMM_CACHE_DIR moves it"
            )

    def sizes(self) -> list[int]:
        return [path.stat().st_size for path in self._entries()]

    def clear(self) -> list[int]:
        """Returns the sizes of what it deleted."""
        sizes = self.sizes()
        for path in self._entries():
            path.unlink(missing_ok=True)
        return sizes

    def _entries(self) -> list[Path]:
        """AOTGEMM_CACHE_DIR may name a folder with other files in it."""
        return list(self.folder.glob("[0-9a-f]" * 64)) if self.folder else []


def _folder() -> Path | None:
    if chosen := os.environ.get("AOTGEMM_CACHE_DIR"):
        return Path(chosen) / "kernels"
    try:
        return platformdirs.user_cache_path("aotgemm").expanduser() / "kernels"
    except RuntimeError:  # this user has no home
        return None


def _name(job: Job) -> str:
    return hashlib.sha256(f"{_code_key(job.module, job.compiler)} {job!r}".encode()).hexdigest()


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
