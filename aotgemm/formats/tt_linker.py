"""Triton's own directive, `// tt-linker: name_hash_suffix:signature:algo_info`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aotgemm.errors import InputError
from aotgemm.formats.launch import ARG_LAYOUTS, MAP_KINDS, Arg
from aotgemm.formats.records import CustomRecord, FunctionRecord, LauncherRecord, VariantRecord
from aotgemm.formats.suffix import parse_suffix, spell_suffix
from aotgemm.ir.names import IDENTIFIER
from aotgemm.ir.operand import Operand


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

    def __str__(self) -> str:
        signature = ", ".join(map(" ".join, self.parameters))
        return f"{self.symbol}:{signature}:{self.algo_info}"


def parse_entry(where: str, text: str) -> Entry:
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


def entry_of(function: FunctionRecord, variant: VariantRecord) -> Entry:
    """It describes the variant's first launch."""
    args = [arg for arg in variant.launches[0][1].args if arg.kind != "null"]
    aligned = [Arg("pointer", slot) for slot in variant.needs.aligned]
    hints = [16 if arg in aligned else 0 for arg in args]
    parameters = [_c_parameter(arg, function.operands) for arg in args]
    return _entry(function.name, variant, parameters, hints)


def entry_of_custom(record: CustomRecord) -> Entry:
    parameters = [CParameter(each.c_type, each.name) for each in record.parameters]
    return _entry(record.name, record, parameters, [each.hint for each in record.parameters])


def _entry(
    name: str,
    variant: VariantRecord | CustomRecord,
    parameters: Sequence[CParameter],
    hints: Sequence[int],
) -> Entry:
    symbol = f"{name}_{variant.kernels[0].sha256[:8]}_{spell_suffix(hints)}"
    return Entry(name, symbol, tuple(parameters), tuple(hints), variant.algo, where="")


def _c_parameter(arg: Arg, operands: Sequence[Operand]) -> CParameter:
    named = dict.fromkeys(MAP_KINDS, "CUtensorMap") | {"float": "float"}
    named |= dict.fromkeys(("pointer", "region"), "CUdeviceptr")
    c_type = named.get(arg.kind, f"int{ARG_LAYOUTS[arg.kind][0] * 8}_t")
    if arg.kind in ("region", "pieces"):
        return CParameter(c_type, f"{arg.kind}{arg.value}")
    if arg.kind in ("m", "n", "k", "batch", "flags", "band"):
        return CParameter(c_type, arg.kind)
    return CParameter(c_type, f"{operands[arg.value].name}_{arg.kind}")


def difference(found: Entry, expected: Entry) -> str | None:
    """The part of a line that is not as its record would write it."""
    found_hash, expected_hash = (entry.symbol.split("_")[-2] for entry in (found, expected))
    agrees = {
        "name": found.kernel == expected.kernel,
        "hash": expected_hash in ("", found_hash),  # 0.1's records have none
        "signature": found.parameters == expected.parameters,
        "suffix": found.hints == expected.hints,
        "algo": found.algo_info == expected.algo_info,
    }
    return next((part for part, same in agrees.items() if not same), None)


def launcher_difference(found: Entry, launcher: LauncherRecord) -> str | None:
    pointers = [each.c_type == "CUdeviceptr" for each in found.parameters]
    return None if pointers == [kind.startswith("*") for kind in launcher.types] else "signature"
