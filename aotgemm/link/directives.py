"""Writes and reads the linker directives in a variant's header."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from aotgemm.archs import arch_name
from aotgemm.description import ARG_LAYOUTS, MAP_KINDS, Arg
from aotgemm.epilogue.program import Program
from aotgemm.errors import InputError
from aotgemm.link.records import IDENTIFIER, OpRecord, VariantRecord
from aotgemm.link.render import render

FORMAT = 1

T = TypeVar("T")

_OP, _VARIANT = TypeAdapter(OpRecord), TypeAdapter(VariantRecord)
_DIRECTIVE = re.compile(r"\s*//\s*aotgemm-linker:\s*(\w*)\s*(.*)")


@dataclass(frozen=True)
class Header:
    op: OpRecord
    variant: VariantRecord


def header_text(header: Header, digest: str) -> str:
    """Triton's own line comes first. It cannot say enough, so the linker reads the others."""
    op, variant = header.op, header.variant
    args = [arg for arg in variant.launches[0][1].args if arg.kind != "null"]
    aligned = [
        f"{index}d"
        for index, arg in enumerate(args)
        if arg.kind == "pointer" and arg.value in variant.needs.aligned
    ]
    directives = {
        "format": FORMAT,
        "op": _OP.dump_json(op, exclude_defaults=True).decode(),
        "variant": _VARIANT.dump_json(variant, exclude_defaults=True).decode(),
    }
    return render(
        "variant.h.j2",
        op=op,
        variant=variant,
        arch=arch_name(variant.arch),
        hash=digest[:8],
        suffix="".join(aligned),
        signature=[_c_parameter(arg, op.program) for arg in args],
        directives=directives,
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
    found: dict[str, tuple[int, str]] = {}
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(text.split("\n"), 1):
        if match := _DIRECTIVE.match(line):
            if match[1] in found or match[1] not in ("format", "op", "variant"):
                raise InputError(f"{path}:{number}: unexpected directive '{match[1]}'")
            found[match[1]] = number, match[2].strip()
    for key in ("format", "op", "variant"):
        if key not in found:
            raise InputError(f"{path}:1: there is no '// aotgemm-linker: {key}' line")
        if key == "format" and found[key][1] != str(FORMAT):
            number, version = found[key]
            raise InputError(f"{path}:{number}: format {version[:20]!r} needs a newer aotgemm")
    op = _record(_OP, path, *found["op"])
    for operand in op.program.operands:
        if not re.fullmatch(IDENTIFIER, operand.name):
            raise InputError(f"{path}:{found['op'][0]}: {operand.name[:60]!r} is no C name")
    return Header(op, _record(_VARIANT, path, *found["variant"]))


def _record(adapter: TypeAdapter[T], path: Path, line: int, text: str) -> T:
    try:
        return adapter.validate_json(text)
    except ValidationError as error:
        first: Any = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "directive"
        raise InputError(f"{path}:{line}: {field}: {first['msg']}") from None
