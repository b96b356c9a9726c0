"""Puts a finished build in place, and touches no file that aotgemm did not write."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_RECORD = ".aotgemm.json"
_STAGING = ".aotgemm-staging"


class Prefix:
    """The record holds the last build's fingerprint, and a checksum for each of its files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Builds into one folder take turns."""
        self.folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def is_current(self, fingerprint: str) -> bool:
        recorded, files = self._read_record()
        return recorded == fingerprint and all(
            _checksum(self.folder / name) == checksum for name, checksum in files.items()
        )

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder on the same file system, so that its files can be renamed into place."""
        folder = self.folder / _STAGING
        shutil.rmtree(folder, ignore_errors=True)  # left by a build that was killed
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(self, staged: Path, fingerprint: str) -> None:
        paths = sorted(path for path in staged.rglob("*") if path.is_file())
        files = {str(path.relative_to(staged)): _checksum(path) for path in paths}
        (staged / _RECORD).write_text(json.dumps({"fingerprint": fingerprint, "files": files}))
        previous = self._read_record()[1]
        for name in files:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        # What a program links against changes last, in three renames.
        for name in sorted(files, key=lambda name: not name.startswith("obj/")):
            (staged / name).replace(self.folder / name)
        for name in previous.keys() - files.keys():
            path = self.folder / name
            inside = path.resolve().is_relative_to(self.folder.resolve())
            if inside and _checksum(path) == previous[name]:
                path.unlink(missing_ok=True)
        (staged / _RECORD).replace(self.folder / _RECORD)

    def _read_record(self) -> tuple[str, dict[str, str]]:
        try:
            record = json.loads((self.folder / _RECORD).read_bytes())
            return record["fingerprint"], dict(record["files"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return "", {}


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
