"""Puts a finished build into its folder, and touches no file that aotgemm did not write.

A build is made in a staging folder, and only then moved into place, so that a failed one leaves the
previous build whole. A record in the folder says which files are aotgemm's.
"""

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
from typing import NamedTuple

from aotgemm.errors import AotgemmError, InputError
from aotgemm.system.outputs import write_together

_RECORD_FILE = ".aotgemm.json"
_STAGING_FOLDER = ".aotgemm-staging"
_TEMPORARY_SUFFIX = ".aotgemm-draft"
_DEFERRED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Record(NamedTuple):
    """What the record file says about the last build."""

    fingerprint: str  # of the build's inputs; empty if the build did not finish
    files: dict[str, str]  # the checksum of each file, by its path inside the folder

    def text(self) -> str:
        return json.dumps({"fingerprint": self.fingerprint, "files": self.files})


class BuildFolder:
    """The folder that holds one library's include/, lib/, obj/ and manifest."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder, so that several builds into it take turns."""
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def is_current(self, fingerprint: str) -> bool:
        """Whether the last build had the same inputs, and none of its files has changed since."""
        record = self._read_record()
        return record.fingerprint == fingerprint and all(
            _checksum(self.path / name) == checksum for name, checksum in record.files.items()
        )

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yields an empty folder to build in, and removes it afterwards."""
        folder = self.path / _STAGING_FOLDER
        shutil.rmtree(folder, ignore_errors=True)  # A killed build may have left it.
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def refuse_another_library(self, name: str) -> None:
        """A folder has one manifest, so it can hold only one library."""
        for file in self._read_record().files:
            match = re.fullmatch(r"lib/lib(\w+)\.so", file)
            if match and match[1] != name and (self.path / file).exists():
                raise InputError(
                    f"{self.path} holds the library {match[1]}, which a build of {name} would "
                    "replace; use another folder, or delete this one"
                )

    def publish(self, staged: Path, fingerprint: str) -> None:
        """Moves the files of `staged` into place, and removes the previous build's other files."""
        paths = sorted(path for path in staged.rglob("*") if path.is_file())
        files = {str(path.relative_to(staged)): _checksum(path) for path in paths}
        previous_files = self._read_record().files
        self._refuse_to_replace_foreign_files(files, previous_files)

        # An unchanged file keeps its timestamp, or make would rebuild all that depends on it.
        changed = [name for name in files if _checksum(self.path / name) != files[name]]
        # obj/ goes first, so that the files that programs link with are replaced last. A symbolic
        # link has to follow the file that it points to.
        changed.sort(key=lambda name: (not name.startswith("obj/"), (staged / name).is_symlink()))
        (staged / _RECORD_FILE).write_text(_Record(fingerprint, files).text())

        with self._moved_beside_targets(staged, changed) as temporary_files:
            # If this build is killed from here on, the next one may replace the files of both.
            unfinished = _Record(fingerprint="", files=previous_files | files)
            write_together({self.path / _RECORD_FILE: unfinished.text()})
            with _signals_deferred():
                for name, temporary in temporary_files.items():
                    temporary.replace(self.path / name)
                for name in previous_files.keys() - files.keys():
                    self._remove_if_unchanged(name, previous_files[name])
                (staged / _RECORD_FILE).replace(self.path / _RECORD_FILE)

    @contextmanager
    def _moved_beside_targets(self, staged: Path, names: list[str]) -> Iterator[dict[str, Path]]:
        """Moves each staged file to a temporary name beside its target, and yields those by name.

        A subfolder may be on another file system, which an atomic rename could not reach.
        """
        temporary_files = {name: self.path / f"{name}{_TEMPORARY_SUFFIX}" for name in names}
        try:
            for name, temporary in temporary_files.items():
                temporary.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(staged / name, temporary)
            yield temporary_files
        finally:
            # The pattern also finds the temporary files that a killed build has left.
            for parent in {temporary.parent for temporary in temporary_files.values()}:
                for leftover in parent.glob(f"*{_TEMPORARY_SUFFIX}"):
                    leftover.unlink()

    def _remove_if_unchanged(self, name: str, checksum: str) -> None:
        # The name comes from the record file, which anyone could have edited.
        is_inside_folder = not Path(name).is_absolute() and ".." not in Path(name).parts
        if is_inside_folder and _checksum(self.path / name) == checksum:
            (self.path / name).unlink(missing_ok=True)

    def _refuse_to_replace_foreign_files(
        self, files: dict[str, str], previous_files: dict[str, str]
    ) -> None:
        for name, checksum in files.items():
            path = self.path / name
            is_foreign = name not in previous_files and os.path.lexists(path)
            if (is_foreign and _checksum(path) != checksum) or path.is_dir():
                raise AotgemmError(
                    f"{path} is in the way, and no build wrote it; move it, or use -o"
                )

    def _read_record(self) -> _Record:
        """A missing or damaged record counts as an empty one."""
        try:
            content = json.loads((self.path / _RECORD_FILE).read_bytes())
            return _Record(content["fingerprint"], dict(content["files"]))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return _Record(fingerprint="", files={})


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Holds back Ctrl-C and the other signals that end a process, until the block is done."""
    caught: list[int] = []

    def remember(number: int, frame: object) -> None:
        caught.append(number)

    previous_handlers = {}
    if current_thread() is main_thread():  # Python handles signals in no other thread.
        for number in _DEFERRED_SIGNALS:
            previous_handlers[number] = signal.signal(number, remember)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for caught_number in caught:
            signal.raise_signal(caught_number)


def _checksum(path: Path) -> str:
    """Returns an empty string if there is no such file.

    A symbolic link counts by where it points, as two versions of a library may have equal bytes.
    """
    if path.is_symlink():
        return f"link to {path.readlink()}"
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
