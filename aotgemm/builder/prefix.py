"""Puts a finished build in place, and touches no file that aotgemm did not write."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import current_thread, main_thread

from aotgemm.errors import AotgemmError, InputError
from aotgemm.system.outputs import write_together

_RECORD = ".aotgemm.json"
_STAGING = ".aotgemm-staging"
_DRAFT = ".aotgemm-draft"
_HELD_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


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
        """An empty folder to build in."""
        folder = self.folder / _STAGING
        shutil.rmtree(folder, ignore_errors=True)  # left by a build that was killed
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def refuse_another_library(self, name: str) -> None:
        """A folder has one manifest, so it holds one library."""
        for file in self._read_record()[1]:
            other = re.fullmatch(r"lib/lib(\w+)\.so", file)
            if other and other[1] != name and (self.folder / file).exists():
                raise InputError(
                    f"{self.folder} holds the library {other[1]}, which a build of {name} would "
                    "replace; use another folder, or delete this one"
                )

    def publish(self, staged: Path, fingerprint: str) -> None:
        paths = sorted(path for path in staged.rglob("*") if path.is_file())
        files = {str(path.relative_to(staged)): _checksum(path) for path in paths}
        previous = self._read_record()[1]
        self._refuse_others_files(files, previous)
        # An unchanged file stays, or make would rebuild its users.
        changed = [name for name in files if _checksum(self.folder / name) != files[name]]
        changed.sort(key=lambda name: not name.startswith("obj/"))  # what programs link goes last
        (staged / _RECORD).write_text(json.dumps({"fingerprint": fingerprint, "files": files}))
        with self._beside_their_places(staged, changed) as drafts:
            # After a kill from here on, the next build knows which files are its to replace.
            unfinished = json.dumps({"fingerprint": "", "files": previous | files})
            write_together({self.folder / _RECORD: unfinished})
            with _uninterrupted():
                for name, draft in drafts.items():
                    draft.replace(self.folder / name)
                for name in previous.keys() - files.keys():
                    self._remove(name, previous[name])
                (staged / _RECORD).replace(self.folder / _RECORD)

    @contextmanager
    def _beside_their_places(self, staged: Path, names: list[str]) -> Iterator[dict[str, Path]]:
        """A subfolder may be on another file system, and a rename cannot cross to it."""
        drafts = {name: self.folder / f"{name}{_DRAFT}" for name in names}
        try:
            for name, draft in drafts.items():
                draft.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(staged / name, draft)
            yield drafts
        finally:
            for parent in {draft.parent for draft in drafts.values()}:
                for draft in parent.glob(f"*{_DRAFT}"):  # a killed build's too
                    draft.unlink()

    def _remove(self, name: str, checksum: str) -> None:
        inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        if inside and _checksum(self.folder / name) == checksum:
            (self.folder / name).unlink(missing_ok=True)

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
    numbers = _HELD_SIGNALS if current_thread() is main_thread() else ()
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
