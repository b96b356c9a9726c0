"""Reads and writes tuning files, which record the algo that was measured to be the fastest.

A *case* is a GPU model, an op, a layout, a shape, whether the weights are static, and whether the
call relays its last tiles. The file is JSON Lines: a header, and then one line for each case. The
lines are sorted, so that two files merge line by line. If a case appears twice, as after
`cat old new`, the later line wins.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, with_config

from aotgemm.errors import InputError, unknown, warn
from aotgemm.formats.tile import TileError, split_name
from aotgemm.formats.validation import validated
from aotgemm.ir.program import Layout
from aotgemm.system.outputs import write_together
from aotgemm.system.text import read_text

FORMAT = 1
MAX_BYTES = 16 << 20
_MAX_WARNINGS = 10  # about the extra keys of one file

GpuName = Annotated[str, Field(pattern=r"^[A-Za-z0-9 ()_.,+/-]{1,95}$")]
Size = Annotated[int, Field(ge=1, lt=2**31)]


@cache
def _checked_algo_name(name: str) -> str:
    """Checks the name's form. Its flags are checked by its family, when a build is planned."""
    try:
        split_name(name)
    except TileError as error:
        raise ValueError(str(error)) from None
    return name


@with_config(ConfigDict(strict=True))
@dataclass(frozen=True)
class TuningEntry:
    gpu: GpuName
    arch: int
    op: str
    n: Size
    k: Size
    m: Size
    static_weights: bool
    algo: Annotated[str, AfterValidator(_checked_algo_name)]
    us: float  # the measured time, in microseconds
    # A line leaves out these three when they have their defaults.
    batch: Size = 1
    layout: Layout = "mk_nk"
    relays: bool = False  # the algo won by relaying, so the entry is only for calls in which it can
    where: str = field(default="", repr=False, compare=False)  # "file:line"
    # Keys that a user added to the line, such as a note. They are written back as they were.
    extra_keys: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def case(self) -> tuple[str, str, str, int, int, int, int, bool, bool]:
        """What was measured. The file is sorted by this."""
        return (
            self.gpu,
            self.op,
            self.layout,
            self.batch,
            self.n,
            self.k,
            self.m,
            self.static_weights,
            self.relays,
        )


_ENTRY = TypeAdapter(TuningEntry)
_UNSTORED_FIELDS = {"where", "extra_keys"}
_KEYS = [member.name for member in fields(TuningEntry) if member.name not in _UNSTORED_FIELDS]
_HEADER_KEY = "aotgemm_tuning"


def read_tuning(path: Path) -> list[TuningEntry]:
    entries = []
    has_header = False
    for where, record in _records(path):
        if _is_header(record):
            _check_format(record[_HEADER_KEY], where)
            has_header = True
        elif has_header:
            entries.append(_entry(record, where))
        else:
            raise InputError(f'{where}: a tuning file starts with {{"{_HEADER_KEY}": {FORMAT}}}')
    _warn_of_extra_keys(entries)
    return merged(entries)


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    """Yields "file:line" and the JSON value of each line that is not blank.

    For a line that is not JSON, the parser's exception takes the place of the value.
    """
    text = read_text(path, "a tuning file", MAX_BYTES)
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = line.removeprefix("\ufeff")  # after `cat`, any line may have a BOM
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            record = error
        yield f"{path}:{number}", record


def _is_header(record: Any) -> bool:
    return isinstance(record, dict) and _HEADER_KEY in record


def _check_format(version: Any, where: str) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{where}: this tuning format needs a newer aotgemm")
    if version != FORMAT:
        raise InputError(f"{where}: {_HEADER_KEY} should be the number {FORMAT}")


def _entry(record: Any, where: str) -> TuningEntry:
    if not isinstance(record, dict):
        cause = ""
        if isinstance(record, json.JSONDecodeError):
            cause = f" ({record.msg}: column {record.colno})"
        raise InputError(f"{where}: expected one JSON object on this line{cause}")
    known = {key: value for key, value in record.items() if key in _KEYS}
    extra = {key: value for key, value in record.items() if key not in _KEYS}
    entry = validated(_ENTRY, json.dumps(known), where)
    return replace(entry, where=where, extra_keys=extra)


def _warn_of_extra_keys(entries: Iterable[TuningEntry]) -> None:
    """Such a key may be a misspelling. Each gets one warning, at the first line that has it."""
    first_lines: dict[str, str] = {}
    for entry in entries:
        for key in entry.extra_keys:
            first_lines.setdefault(key, entry.where)
    for key, where in list(first_lines.items())[:_MAX_WARNINGS]:
        warn(f"{where}: ignoring the {unknown('key', key, _KEYS)}")


def merged(entries: Iterable[TuningEntry]) -> list[TuningEntry]:
    """Returns each case's last entry, with the extra keys of the entries that it replaces."""
    by_case: dict[object, TuningEntry] = {}
    for entry in entries:
        earlier = by_case.get(entry.case)
        if earlier and earlier.extra_keys:
            entry = replace(entry, extra_keys=earlier.extra_keys | entry.extra_keys)
        by_case[entry.case] = entry
    return sorted(by_case.values(), key=lambda entry: entry.case)


def write_tuning(path: Path, entries: Iterable[TuningEntry]) -> None:
    """Replaces the file in one step, so that an interrupted run keeps what it had."""
    records = [_header_for(path)]
    for entry in merged(entries):
        known = _ENTRY.dump_python(entry, exclude=_UNSTORED_FIELDS, exclude_defaults=True)
        records.append(known | entry.extra_keys)
    write_together({path: "".join(json.dumps(record) + "\n" for record in records)})


def _header_for(path: Path) -> dict[str, Any]:
    """The header to write, with any keys that a user added to the present file's headers."""
    header: dict[str, Any] = {}
    if path.is_file():
        for _, record in _records(path):
            if _is_header(record):
                header |= record
    return header | {_HEADER_KEY: FORMAT}
