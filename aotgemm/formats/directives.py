"""Writes and reads the linker directives in a header: Triton's own lines, and ours."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from aotgemm.ir.archs import arch_name
from aotgemm.formats.launch import ARG_LAYOUTS, MAP_KINDS, Arg
from aotgemm.ir.program import Program
from aotgemm.errors import InputError
from aotgemm.formats.consistency import problem_with
from aotgemm.formats.records import CustomRecord, LauncherRecord, OpRecord, VariantRecord
from aotgemm.link.render import render
from aotgemm.formats.suffix import parse_suffix, spell_suffix
from aotgemm.ir.names import IDENTIFIER
from aotgemm.system.text import read_text
from aotgemm.formats.validation import validated

FORMAT = 1
MAX_BYTES = 16 << 20

_KEYS = {
    OpRecord: "op",
    VariantRecord: "variant",
    CustomRecord: "kernel",
    LauncherRecord: "launcher",
}
_ADAPTERS: dict[str, TypeAdapter[Any]] = {key: TypeAdapter(kind) for kind, key in _KEYS.items()}
# A comment or string that never closes matches too, or each start in it would be tried again.
_COMMENT = re.compile(r"""/\*.*?(?:\*/|\Z)|'\\?"'|"(?:\\.|[^"\\\n])*+"?|//[^\n]*""", re.S)
_DIRECTIVE = re.compile(r"//\s*(tt-linker|tt-linker-backend|aotgemm-linker)\s*:(.*)", re.S)


class CParameter(NamedTuple):
    c_type: str
    name: str


@dataclass(frozen=True)
class Entry:
    """What a `tt-linker` line says about one variant's C function."""

    kernel: str
    symbol: str
    parameters: tuple[CParameter, ...]
    hints: tuple[int, ...]
    algo_info: str
    where: str


@dataclass(frozen=True)
class Header:
    """One from a build has an op and a variant, or a kernel."""

    path: Path
    entries: tuple[Entry, ...] = ()
    op: OpRecord | None = None
    variant: VariantRecord | None = None
    kernel: CustomRecord | None = None
    launcher: LauncherRecord | None = None

    @property
    def library(self) -> str | None:
        record = self.op or self.kernel
        return record.library if record else None


def directive_lines(*records: object) -> list[str]:
    keys = [_KEYS[type(record)] for record in records]
    return [f"format {FORMAT}"] + [
        f"{key} {_ADAPTERS[key].dump_json(record, exclude_defaults=True).decode()}"
        for key, record in zip(keys, records, strict=True)
    ]


def header_text(op: OpRecord, variant: VariantRecord) -> str:
    """Triton's own line comes first. It cannot say enough, so the linker reads the others."""
    args = [arg for arg in variant.launches[0][1].args if arg.kind != "null"]
    hints = [16 * (arg.kind == "pointer" and arg.value in variant.needs.aligned) for arg in args]
    signature = [_c_parameter(arg, op.program) for arg in args]
    return _text(op.name, variant, hints, signature, directive_lines(op, variant))


def custom_header_text(record: CustomRecord) -> str:
    hints = [each.hint for each in record.parameters]
    signature = [f"{each.c_type} {each.name}" for each in record.parameters]
    return _text(record.name, record, hints, signature, directive_lines(record))


def _text(
    name: str,
    variant: VariantRecord | CustomRecord,
    hints: Sequence[int],
    signature: list[str],
    directives: list[str],
) -> str:
    symbol = f"{name}_{variant.kernels[0].sha256[:8]}_{spell_suffix(hints)}"
    values = {"name": name, "algo": variant.algo, "arch": arch_name(variant.arch)}
    return render(
        "variant.h.j2", symbol=symbol, signature=signature, directives=directives, **values
    )


def _c_parameter(arg: Arg, program: Program) -> str:
    named = dict.fromkeys(MAP_KINDS, "CUtensorMap")
    named |= dict.fromkeys(("pointer", "region"), "CUdeviceptr")
    integer = f"int{ARG_LAYOUTS[arg.kind][0] * 8}_t"
    c_type = "float" if arg.kind == "float" else named.get(arg.kind, integer)
    if arg.kind in ("region", "pieces"):
        return f"{c_type} {arg.kind}{arg.value}"
    if arg.kind in ("m", "n", "k", "batch", "flags", "band"):
        return f"{c_type} {arg.kind}"
    return f"{c_type} {program.operands[arg.value].name}_{arg.kind}"


def read_header(path: Path) -> Header:
    entries: list[Entry] = []
    records: dict[str, Any] = {}
    places: dict[str, str] = {}
    for where, kind, text in _directives(path):
        if kind == "tt-linker":
            entries.append(_entry(where, text))
        elif kind == "aotgemm-linker":
            key, _, value = text.partition(" ")
            _add_record(records, where, key, value)
            places[key] = where
        elif text != "cuda":
            raise InputError(f"{where}: only the cuda back end can be linked, not {text[:40]!r}")
    records.pop("format", None)
    if not entries and not records:
        raise InputError(f"{path}:1: there is no '// tt-linker:' line")
    for has, lacks in (("op", "variant"), ("variant", "op")):
        if has in records and lacks not in records:
            raise InputError(f"{path}:1: there is no '// aotgemm-linker: {lacks}' line")
    for key in filter(records.__contains__, _ADAPTERS):
        if problem := problem_with(records[key], records.get("op")):
            raise InputError(f"{places[key]}: {problem}")
    return Header(path, tuple(entries), **records)


def _directives(path: Path) -> list[tuple[str, str, str]]:
    """Where each is, its kind and its text. One inside a block comment is none."""
    text = read_text(path, "a header", MAX_BYTES)
    found, line, seen = [], 1, 0
    for comment in _COMMENT.finditer(text):
        if match := _DIRECTIVE.match(comment[0]):
            line, seen = line + text.count("\n", seen, comment.start()), comment.start()
            found.append((f"{path}:{line}", match[1], match[2].strip()))
    return found


def _entry(where: str, text: str) -> Entry:
    fields = [field.strip() for field in text.split(":", 2)]
    if len(fields) < 3 or not fields[2]:
        raise InputError(f"{where}: a tt-linker line has three fields, name:signature:algo_info")
    symbol, signature, algo_info = fields
    name = re.fullmatch(r"([A-Za-z_]\w*)_([^\W_]+)_([^\W_]*)", symbol[:1000], re.ASCII)
    if not name or name[0] != symbol:
        raise InputError(f"{where}: {symbol[:80]!r} is not of the form name_hash_suffix")
    parts = [] if signature in ("", "void") else signature.split(",")
    parameters = tuple(_parameter(where, part) for part in parts)
    try:
        hints = parse_suffix(name[3], len(parameters))
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    return Entry(name[1], symbol, parameters, hints, algo_info, where)


def _parameter(where: str, text: str) -> CParameter:
    *c_type, name = words = re.findall(r"\w+|\S", text, re.ASCII) or [""]
    valid = all(word == "*" or re.fullmatch(IDENTIFIER, word) for word in words)
    if not valid or not c_type or "*" in (c_type[0], name):
        raise InputError(f"{where}: {text.strip()[:80]!r} is not a C type and a name")
    return CParameter(" ".join(c_type), name)


def _add_record(records: dict[str, Any], where: str, key: str, text: str) -> None:
    if key in records or key not in ("format", *_ADAPTERS):
        raise InputError(f"{where}: unexpected directive {key[:40]!r}")
    if key == "format":
        if text.strip() != str(FORMAT):
            raise InputError(f"{where}: format {text[:20]!r} needs a newer aotgemm")
        records[key] = FORMAT
        return
    if "format" not in records:
        raise InputError(f"{where}: a '// aotgemm-linker: format' line has to come first")
    records[key] = validated(_ADAPTERS[key], text.encode(errors="replace"), where)
