"""Puts a finished build in place, and touches no file that aotgemm did not write."""

import fcntl
import hashlib
import json
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import current_thread, main_thread

from aotgemm.errors import AotgemmError
from aotgemm.outputs import write_together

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
        previous = self._read_record()[1]
        self._refuse_others_files(files, previous)
        for name in files:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        finished = json.dumps({"fingerprint": fingerprint, "files": files})
        (staged / _RECORD).write_text(finished)
        # After a kill from here on, the next build knows which files are its to replace.
        write_together(
            {self.folder / _RECORD: json.dumps({"fingerprint": "", "files": previous | files})}
        )
        with _uninterrupted():
            # What a program links against changes last.
            for name in sorted(files, key=lambda name: not name.startswith("obj/")):
                if _checksum(self.folder / name) != files[name]:  # or make would rebuild its users
                    (staged / name).replace(self.folder / name)
            for name in previous.keys() - files.keys():
                path = self.folder / name
                inside = path.resolve().is_relative_to(self.folder.resolve())
                if inside and _checksum(path) == previous[name]:
                    path.unlink(missing_ok=True)
            (staged / _RECORD).replace(self.folder / _RECORD)

    def _refuse_others_files(self, files: dict[str, str], previous: dict[str, str]) -> None:
        for name, checksum in files.items():
            path = self.folder / name
            taken = name not in previous and os.path.lexists(path) and _checksum(path) != checksum
            if taken or path.is_dir():
                raise AotgemmError(
                    f"{path} is in the way, and no build wrote it; move it, or use -o"
                )

    def _read_record(self) -> tuple[str, dict[str, str]]:
        try:
            record = json.loads((self.folder / _RECORD).read_bytes())
            return record["fingerprint"], dict(record["files"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return "", {}


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and the like back. Python takes signals only in its main thread."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) * (current_thread() is main_thread())
    handlers = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for held in caught:
            signal.raise_signal(held)


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
