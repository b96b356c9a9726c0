"""Compiled kernels, kept by a hash of everything that decides them."""

import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path

import platformdirs

from aotgemm.kernels.job import Compiled, Job
from aotgemm.errors import warn
from aotgemm.system.outputs import write_together

PACKAGE = Path(__file__).parent.parent

# Beside its own folder, a back end's output depends on these.
_SHARED_SOURCES = (
    "compile/sass.py",
    "description.py",
    "dtypes.py",
    "epilogue/program.py",
    "plan/tile.py",
)
_SOURCES = {
    "triton": (*_SHARED_SOURCES, "archs.py", "plan/portable.py"),
    "cute": (*_SHARED_SOURCES, "plan/hopper.py"),
}


def digest_of(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(files))).hexdigest()


@cache
def compiler_versions(backend: str) -> list[tuple[str, str]]:
    """The DSL's CUDA flavour is a package of its own, so this covers it without an import."""
    names = ["triton"]
    if backend == "cute":
        names = [f"nvidia-cutlass-dsl{part}" for part in ("", "-libs-cu12", "-libs-cu13")]
    return [(n, d.version) for n in names for d in importlib.metadata.distributions(name=n)]


@cache
def _backend_key(backend: str) -> str:
    sources = [PACKAGE / name for name in _SOURCES[backend]]
    sources += (PACKAGE / "backends" / backend).glob("*.py")
    return f"{digest_of(sources)} {compiler_versions(backend)}"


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
    return hashlib.sha256(f"{_backend_key(job.backend)} {job!r}".encode()).hexdigest()


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
