"""Writes and reads Triton's linker directive.

Its form is `// tt-linker: name_hash_suffix:signature:algo_info`. A header from a build has such a
line too, for Triton's tools. That line is derived from the header's records.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aotgemm.errors import InputError
from aotgemm.formats.launch import ARG_LAYOUTS, MAP_KINDS, Arg
from aotgemm.formats.records import FunctionRecord, LauncherRecord, UserKernelRecord, VariantRecord
from aotgemm.formats.suffix import parse_suffix, spell_suffix
from aotgemm.ir.names import IDENTIFIER
from aotgemm.ir.operand import Operand

_SYMBOL = re.compile(r"(?P<name>[A-Za-z_]\w*)_(?P<hash>[^\W_]+)_(?P<suffix>[^\W_]*)", re.ASCII)


class CParameter(NamedTuple):
    c_type: str
    name: str


@dataclass(frozen=True)
class LinkerEntry:
    """What a `tt-linker` line says about one variant's C function."""

    kernel: str  # the name alone
    symbol: str  # name_hash_suffix
    parameters: tuple[CParameter, ...]
    hints: tuple[int, ...]
    algo_info: str
    where: str

    def __str__(self) -> str:
        signature = ", ".join(f"{c_type} {name}" for c_type, name in self.parameters)
        return f"{self.symbol}:{signature}:{self.algo_info}"


def parse_entry(where: str, text: str) -> LinkerEntry:
    fields = [field.strip() for field in text.split(":", 2)]
    if len(fields) < 3 or not fields[2]:
        raise InputError(f"{where}: a tt-linker line has three fields, name:signature:algo_info")
    symbol, signature, algo_info = fields
    # Only the start is matched, so that a huge symbol cannot make the pattern backtrack for long.
    match = _SYMBOL.fullmatch(symbol[:1000])
    if not match or match[0] != symbol:
        raise InputError(f"{where}: {symbol[:80]!r} is not of the form name_hash_suffix")
    declarations = [] if signature in ("", "void") else signature.split(",")
    parameters = tuple(_parse_parameter(where, declaration) for declaration in declarations)
    try:
        hints = parse_suffix(match["suffix"], len(parameters))
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    return LinkerEntry(
        kernel=match["name"],
        symbol=symbol,
        parameters=parameters,
        hints=hints,
        algo_info=algo_info,
        where=where,
    )


def _parse_parameter(where: str, declaration: str) -> CParameter:
    tokens = re.findall(r"\w+|\S", declaration, re.ASCII)
    is_valid = (
        len(tokens) >= 2
        and all(token == "*" or re.fullmatch(IDENTIFIER, token) for token in tokens)
        and tokens[0] != "*"
        and tokens[-1] != "*"
    )
    if not is_valid:
        raise InputError(f"{where}: {declaration.strip()[:80]!r} is not a C type and a name")
    return CParameter(c_type=" ".join(tokens[:-1]), name=tokens[-1])


def entry_of(function: FunctionRecord, variant: VariantRecord) -> LinkerEntry:
    """Returns the entry for a variant of an op or helper. It describes only the first launch."""
    _, first_launch = variant.launches[0]
    args = [arg for arg in first_launch.args if arg.kind != "null"]
    aligned_pointers = [Arg("pointer", slot) for slot in variant.needs.aligned]
    hints = [16 if arg in aligned_pointers else 0 for arg in args]
    parameters = [CParameter(_c_type(arg), _c_name(arg, function.operands)) for arg in args]
    return _entry(function.name, variant, parameters, hints)


def entry_of_user_kernel(record: UserKernelRecord) -> LinkerEntry:
    """Returns the entry for a variant of a user's kernel."""
    parameters = [CParameter(parameter.c_type, parameter.name) for parameter in record.parameters]
    hints = [parameter.hint for parameter in record.parameters]
    return _entry(record.name, record, parameters, hints)


def _entry(
    name: str,
    variant: VariantRecord | UserKernelRecord,
    parameters: Sequence[CParameter],
    hints: Sequence[int],
) -> LinkerEntry:
    return LinkerEntry(
        kernel=name,
        symbol=f"{name}_{variant.kernels[0].sha256[:8]}_{spell_suffix(hints)}",
        parameters=tuple(parameters),
        hints=tuple(hints),
        algo_info=variant.algo,
        where="",
    )


def _c_type(arg: Arg) -> str:
    if arg.kind in MAP_KINDS:
        return "CUtensorMap"
    if arg.kind in ("pointer", "region"):
        return "CUdeviceptr"
    if arg.kind == "float":
        return "float"
    size, _alignment = ARG_LAYOUTS[arg.kind]
    return f"int{size * 8}_t"


def _c_name(arg: Arg, operands: Sequence[Operand]) -> str:
    if arg.kind in ("region", "pieces"):
        return f"{arg.kind}{arg.value}"
    if arg.kind in ("m", "n", "k", "batch", "flags", "band"):
        return arg.kind
    return f"{operands[arg.value].name}_{arg.kind}"


def difference(found: LinkerEntry, expected: LinkerEntry) -> str | None:
    """Names the first field in which a line differs from what its records would write, if any."""
    found_hash = found.symbol.split("_")[-2]
    expected_hash = expected.symbol.split("_")[-2]
    agrees = {
        "name": found.kernel == expected.kernel,
        "hash": expected_hash in ("", found_hash),  # the records of release 0.1 have no hash
        "signature": found.parameters == expected.parameters,
        "suffix": found.hints == expected.hints,
        "algo": found.algo_info == expected.algo_info,
    }
    return next((field for field, same in agrees.items() if not same), None)


def launcher_difference(found: LinkerEntry, launcher: LauncherRecord) -> str | None:
    """Like `difference`. A launcher's record can confirm only which parameters are pointers."""
    found_pointers = [parameter.c_type == "CUdeviceptr" for parameter in found.parameters]
    expected_pointers = [type_name.startswith("*") for type_name in launcher.types]
    return None if found_pointers == expected_pointers else "signature"
