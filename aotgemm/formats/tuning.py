"""Tuning files: for each GPU model, op and shape, the algo that was measured to be the fastest.

The file is JSON Lines: a header, then one sorted line for each case, so that it merges line by
line. Where a case stands twice, as after `cat old new`, the later line holds.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, with_config

from aotgemm.errors import InputError, unknown
from aotgemm.formats.tile import TileError, parse_name
from aotgemm.formats.validation import validated
from aotgemm.ir.program import Layout
from aotgemm.system.outputs import write_together
from aotgemm.system.text import read_text

FORMAT = 1
MAX_BYTES = 16 << 20

GpuName = Annotated[str, Field(pattern=r"^[A-Za-z0-9 ()_.,+/-]{1,95}$")]
Size = Annotated[int, Field(ge=1, lt=2**31)]


@cache
def _algo_name(name: str) -> str:
    try:
        return parse_name(name).name
    except TileError as error:
        raise ValueError(str(error)) from None


@with_config(ConfigDict(strict=True))
@dataclass(frozen=True)
class Entry:
    gpu: GpuName
    arch: int
    op: str
    n: Size
    k: Size
    m: Size
    static_weights: bool
    algo: Annotated[str, AfterValidator(_algo_name)]
    us: float
    batch: Size = 1  # a line leaves these two out when they have their defaults
    layout: Layout = "mk_nk"
    where: str = field(default="", repr=False, compare=False)

    @property
    def case(self) -> tuple[str, str, str, int, int, int, int, bool]:
        shape = self.batch, self.n, self.k, self.m
        return self.gpu, self.op, self.layout, *shape, self.static_weights


_ENTRY = TypeAdapter(Entry)
_KEYS = [each.name for each in fields(Entry) if each.name != "where"]


def read_tuning(path: Path) -> list[Entry]:
    entries, versioned = [], False
    for number, line in enumerate(read_text(path, "a tuning file", MAX_BYTES).split("\n"), 1):
        line = line.removeprefix("\ufeff")  # after `cat`, any line may have a BOM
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
    for key in record.keys() - _KEYS:
        raise InputError(f"{where}: {unknown('key', key, _KEYS)}")
    return validated(_ENTRY, json.dumps(record | {"where": where}), where)


def merged(entries: Iterable[Entry]) -> list[Entry]:
    return sorted({entry.case: entry for entry in entries}.values(), key=lambda entry: entry.case)


def write_tuning(path: Path, entries: Iterable[Entry]) -> None:
    """Replaces the file in one step, so that an interrupted run keeps what it had."""
    records: list[dict[str, Any]] = [{"aotgemm_tuning": FORMAT}]
    records += [
        _ENTRY.dump_python(entry, exclude={"where"}, exclude_defaults=True)
        for entry in merged(entries)
    ]
    write_together({path: "".join(json.dumps(record) + "\n" for record in records)})
