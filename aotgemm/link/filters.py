"""Functions that spell values as C. The templates use those in FILTERS as Jinja filters."""

import string
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import fields
from typing import Any, Protocol, TypeVar

from aotgemm.formats.launch import mask
from aotgemm.formats.run_time_extents import extent_text
from aotgemm.formats.signature import Parameter
from aotgemm.formats.tt_linker import CParameter
from aotgemm.formats.work import Work
from aotgemm.ir.helper import Helper
from aotgemm.ir.names import parameter_names
from aotgemm.ir.operand import Operand

Item = TypeVar("Item", bound=Hashable)

# What an operand that is passed as a plain pointer points to. Any other type becomes `void`.
_POINTEE_TYPES = {"int32": "int32_t", "int64": "int64_t", "fp32": "float"}

_OCTAL_ESCAPES = [f"\\{byte:o}" for byte in range(256)]
_BYTES_PER_LINE = 48
_PLAIN_IN_STRINGS = (string.ascii_letters + string.digits + "_()+-*/.,:=").encode()


class _HasCTypeAndName(Protocol):
    @property
    def c_type(self) -> str: ...

    @property
    def name(self) -> str: ...


def numbered(items: Iterable[Item]) -> dict[Item, int]:
    """Numbers the distinct items from 0, in the order in which they first appear."""
    return {item: index for index, item in enumerate(dict.fromkeys(items))}


def initialisers(record: Any) -> str:
    """Spells a dataclass of integers and booleans as designated initialisers: `.m = 64, .n = 8`."""
    return ", ".join(
        f".{field.name} = {int(getattr(record, field.name))}" for field in fields(record)
    )


def work_initialisers(work: Work) -> str:
    """Spells the initialisers of an `aot_work`. The caller must have checked its family's part."""
    values = work.shared_values()
    values |= {f"{work.family}.{name}": value for name, value in work.details.items()}
    members = [f".{name} = {value}" for name, value in values.items() if value]
    return ", ".join([f".family = AOT_FAMILY_{work.family.upper()}", *members])


def c_type(operand: Operand) -> str:
    """Returns the type that the operand has as a member of a params struct."""
    match operand.passed_as:
        case "address":
            pointee = _POINTEE_TYPES.get(operand.dtype, "void")
            return f"{pointee} *" if operand.output else f"const {pointee} *"
        case "float":
            return "float"
        case "integer":
            return "int64_t"
        case "cache":
            return "aotgemm_cache"
        case _:
            return "aotgemm_output" if operand.output else "aotgemm_input"


def operand_comment(operand: Operand, helper_kind: str = "") -> str:
    """Returns the comment that a header has for the operand, such as `bf16 [n], may be null`."""
    if operand.packing:
        return f"{operand.dtype} [n,k], packed"
    if operand.passed_as in ("float", "integer"):
        return "by value"

    lengths = [str(axis) for axis in operand.axes if str(axis) != "1"]
    if operand.row_count:
        lengths = ["rows", *lengths[1:]]
    extent = extent_text(helper_kind, operand) or ",".join(lengths) or "1"
    if operand.passed_as == "cache":
        return f"{operand.dtype} [blocks,block_size,kv_heads,{extent}]"

    if operand.passed_as == "address":  # The pointer's C type shows the element type.
        notes = [f"[{extent}]", "on the device"]
    else:
        notes = [f"{operand.dtype} [{extent}]"]
    if operand.by_pointers:
        notes.append("by an array of pointers")
    if operand.by_row_stride:
        notes.append("by row_stride")
    if operand.optional:
        notes.append("may be null")
    return ", ".join(notes)


def string_literal(content: bytes) -> str:
    """Spells bytes as a C string, which compilers read many times faster than a list of numbers."""
    lines = []
    for start in range(0, len(content), _BYTES_PER_LINE):
        chunk = content[start : start + _BYTES_PER_LINE]
        escaped = "".join(_OCTAL_ESCAPES[byte] for byte in chunk)
        lines.append(f'    "{escaped}"')
    return "\n".join(lines)


def c_string(text: str) -> str:
    """Spells any text as a C string. Escaping `?` keeps two of them from starting a trigraph."""
    characters = [
        chr(byte) if byte in _PLAIN_IN_STRINGS else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    ]
    return '"' + "".join(characters) + '"'


def triton_parameters(parameters: Sequence[Parameter]) -> list[CParameter]:
    """Returns the parameters with the types of Triton's tools, and names that its linker takes."""
    names = parameter_names([parameter.name for parameter in parameters])
    return [
        CParameter(c_type="CUdeviceptr" if parameter.is_pointer else parameter.c_type, name=name)
        for parameter, name in zip(parameters, names, strict=True)
    ]


# The next four filters write what follows `stream` in a list of parameters or arguments, so each
# item starts with a comma. Given `hints`, they leave out each parameter whose hint is 1: such a
# parameter is known to equal 1, and a variant's function does not take it.


def helper_parameters(helper: Helper) -> str:
    """Spells a helper's parameters. It takes structs by pointer, and sizes as `int64_t`."""
    operand_types = {}
    for operand in helper.operands:
        member_type = c_type(operand)
        is_struct = member_type.startswith("aotgemm")
        operand_types[operand.name] = f"const {member_type} *" if is_struct else member_type
    text = "".join(f", {operand_types.get(name, 'int64_t')} {name}" for name in helper.parameters)
    return text.replace("* ", "*")


def named_parameters(parameters: Sequence[_HasCTypeAndName], hints: Sequence[int] = ()) -> str:
    """Spells a kernel's parameters for a header, with the kernel's names: `, void *x, float y`."""
    names = parameter_names([parameter.name for parameter in parameters])
    indexes = _passed_indexes(parameters, hints)
    text = "".join(f", {parameters[index].c_type} {names[index]}" for index in indexes)
    return text.replace("* ", "*")


def numbered_parameters(parameters: Sequence[_HasCTypeAndName], hints: Sequence[int] = ()) -> str:
    """Spells a kernel's parameters for a definition: `, void * a0, float a1`."""
    indexes = _passed_indexes(parameters, hints)
    return "".join(f", {parameters[index].c_type} a{index}" for index in indexes)


def numbered_arguments(parameters: Sequence[_HasCTypeAndName], hints: Sequence[int] = ()) -> str:
    """Spells the arguments with which such a definition passes its parameters on: `, a0, a1`."""
    return "".join(f", a{index}" for index in _passed_indexes(parameters, hints))


def _passed_indexes(parameters: Sequence[object], hints: Sequence[int]) -> list[int]:
    return [index for index in range(len(parameters)) if not hints or hints[index] != 1]


FILTERS: list[Callable[..., Any]] = [
    c_string,
    helper_parameters,
    initialisers,
    mask,
    named_parameters,
    numbered_arguments,
    numbered_parameters,
    operand_comment,
    string_literal,
    triton_parameters,
    work_initialisers,
]
