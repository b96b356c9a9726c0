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

from aotgemm.backends.job import Compiled, Job
from aotgemm.outputs import write_together

PACKAGE = Path(__file__).parent.parent

# Beside its own folder, a back end's output depends on these.
_SHARED_SOURCES = ("description.py", "dtypes.py", "epilogue/program.py", "plan/tile.py")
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
        root = os.environ.get("AOTGEMM_CACHE_DIR") or platformdirs.user_cache_dir("aotgemm")
        self.folder = Path(root) / "kernels"

    def _path(self, job: Job) -> Path:
        key = f"{_backend_key(job.backend)} {job!r}"
        return self.folder / hashlib.sha256(key.encode()).hexdigest()

    def get(self, job: Job) -> Compiled | None:
        try:
            checksum, _, body = self._path(job).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(body):
            return None
        facts, _, cubin = body.partition(b"\n")
        return Compiled(cubin, **json.loads(facts))

    def put(self, job: Job, compiled: Compiled) -> None:
        facts = asdict(compiled)
        cubin = facts.pop("cubin")
        body = json.dumps(facts).encode() + b"\n" + cubin
        write_together({self._path(job): _checksum(body) + b"\n" + body})


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
