"""Tuning files: for each GPU model, op and shape, the algo that was measured to be the fastest.

The file is JSON Lines: a header, then one sorted line for each case, so that it merges line by
line. Where a case stands twice, as after `cat old new`, the later line holds.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import MISSING, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, get_args

from aotgemm.epilogue.program import Layout
from aotgemm.errors import InputError, unknown
from aotgemm.outputs import write_together
from aotgemm.plan.tile import TileError, parse_name

FORMAT = 1
MAX_BYTES = 16 << 20
GPU_NAME = r"^[A-Za-z0-9 ()_.,+/-]{1,95}$"


@dataclass(frozen=True)
class Entry:
    gpu: str
    arch: int
    op: str
    n: int
    k: int
    m: int
    static_weights: bool
    algo: str
    us: float
    batch: int = 1
    layout: Layout = "mk_nk"
    where: str = field(default="", repr=False, compare=False)

    @property
    def case(self) -> tuple[str, str, str, int, int, int, int, bool]:
        shape = self.batch, self.n, self.k, self.m
        return self.gpu, self.op, self.layout, *shape, self.static_weights


# A line leaves out the keys that have these values.
_DEFAULTS = {each.name: each.default for each in fields(Entry) if each.default is not MISSING}


def read_tuning(path: Path) -> list[Entry]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}:1: a tuning file can have at most {MAX_BYTES} bytes")
    entries, versioned = [], False
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), 1):
        if not line.strip():
            continue
        where = f"{path}:{number}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict) and "aotgemm_tuning" in record:
            if record["aotgemm_tuning"] != FORMAT:
                raise InputError(f"{where}: this tuning format needs a newer aotgemm")
            versioned = True
        elif versioned:
            entries.append(_entry(record, where))
        else:
            raise InputError(f'{where}: a tuning file starts with {{"aotgemm_tuning": {FORMAT}}}')
    return merged(entries)


def _entry(record: Any, where: str) -> Entry:
    if not isinstance(record, dict):
        raise InputError(f"{where}: expected one JSON object on this line")
    record = _DEFAULTS | record
    types = {each.name: each.type for each in fields(Entry) if each.name != "where"}
    for key, kind in (types | {"layout": str}).items():
        if type(record.get(key)) not in ((int, float) if kind is float else (kind,)):
            raise InputError(f"{where}: '{key}' is missing, or is no {kind.__name__}")  # type: ignore[union-attr]
    entry = Entry(**{key: record[key] for key in types}, where=where)
    if not re.fullmatch(GPU_NAME, entry.gpu):
        raise InputError(f"{where}: {entry.gpu[:100]!r} is not a GPU's name")
    if not all(0 < size < 2**31 for size in (entry.m, entry.n, entry.k, entry.batch)):
        raise InputError(f"{where}: m, n, k and batch must be from 1 to 2^31 - 1")
    if entry.layout not in get_args(Layout):
        raise InputError(f"{where}: {unknown('layout', entry.layout, get_args(Layout))}")
    try:
        parse_name(entry.algo)
    except TileError as error:
        raise InputError(f"{where}: {error}") from None
    return entry


def merged(entries: Iterable[Entry]) -> list[Entry]:
    return sorted({entry.case: entry for entry in entries}.values(), key=lambda entry: entry.case)


def write_tuning(path: Path, entries: Iterable[Entry]) -> None:
    """Replaces the file in one step, so that an interrupted run keeps what it had."""
    records: list[dict[str, Any]] = [{"aotgemm_tuning": FORMAT}]
    records += [
        {k: v for k, v in asdict(entry).items() if k != "where" and v != _DEFAULTS.get(k)}
        for entry in merged(entries)
    ]
    write_together({path: "".join(json.dumps(record) + "\n" for record in records)})
