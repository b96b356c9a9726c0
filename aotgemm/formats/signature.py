"""Parses a Triton signature, such as `*fp32:16, i32, 1024`, and binds it to a user's kernel.

Each item of a signature is either a type with an optional hint, or the value of a constant.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import StringConstraints

from aotgemm.errors import InputError, unknown
from aotgemm.ir.names import IDENTIFIER

MAX_PARAMETERS = 128

Constant = int | float | str | None
# These are pairs of a name and a value. The values stay text, because Python takes 1, 1.0 and True
# for equal, though they make different kernels.
Constants = tuple[tuple[str, str], ...]

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class _Scalar(NamedTuple):
    c_type: str  # what the C caller passes
    size: int  # the bytes that the kernel takes


_SCALARS = {
    **{f"i{bits}": _Scalar(f"int{bits}_t", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": _Scalar(f"uint{bits}_t", bits // 8) for bits in (8, 16, 32, 64)},
    "i1": _Scalar("int8_t", 1),
    "u1": _Scalar("uint8_t", 1),
    "fp16": _Scalar("float", 2),
    "bf16": _Scalar("float", 2),
    "fp32": _Scalar("float", 4),
    "fp64": _Scalar("double", 8),
}
_POINTEES = (*_SCALARS, "fp8e4nv", "fp8e5", "fp8e4b15")
# `*fp32` is a pointer, and `*kfp32` is a pointer to const.
_TYPE = rf"^(\*k?({'|'.join(_POINTEES)})|{'|'.join(_SCALARS)})$"


@dataclass(frozen=True)
class Parameter:
    """A parameter of the kernel that the C caller passes, as opposed to a constant."""

    name: Annotated[str, StringConstraints(pattern=IDENTIFIER, max_length=250)]
    type: Annotated[str, StringConstraints(pattern=_TYPE)]
    # 16 promises a multiple of 16. 1 promises the value 1, and the compiled kernel then does not
    # take this parameter. 0 promises nothing.
    hint: Literal[0, 1, 16] = 0

    @property
    def is_pointer(self) -> bool:
        return self.type.startswith("*")

    @property
    def is_integer(self) -> bool:
        return self.type[0] in "iu"

    @property
    def size(self) -> int:
        return 8 if self.is_pointer else _SCALARS[self.type].size

    @property
    def c_type(self) -> str:
        if self.is_pointer:
            return "const void *" if self.type.startswith("*k") else "void *"
        return _SCALARS[self.type].c_type


class Declared(NamedTuple):
    """A parameter as the kernel's Python function declares it."""

    name: str
    constexpr: bool
    default: tuple[Constant, ...]  # holds the default, or is empty; None is a possible default


@dataclass(frozen=True)
class Binding:
    """Says which of a kernel's parameters are passed at run time, and which are constants."""

    parameters: tuple[Parameter, ...]
    constants: dict[str, Constant]


def split_signature(text: str) -> tuple[str, ...]:
    """Splits at each comma that is not inside quotes."""
    items = re.findall(r"""(?:'[^']*'|"[^"]*"|[^,])+""", text)
    return tuple(item.strip() for item in items if item.strip())


def parse_constant(text: str) -> Constant:
    """Reads a quoted string, a number, None or a boolean. Any other text is returned as it is."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    # Base 0 reads the prefix, but it would refuse a decimal number with a leading zero.
    has_base_prefix = text.lower().lstrip("+-").startswith(("0x", "0o", "0b"))
    with suppress(ValueError):
        return int(text, base=0 if has_base_prefix else 10)
    with suppress(ValueError):
        return float(text)
    return None if text == "None" else _BOOLEANS.get(text.lower(), text)


def bind(
    declared: Sequence[Declared], items: Sequence[str], named: Mapping[str, Constant]
) -> Binding:
    """Binds the signature's `items`, and the constants given by name, to a kernel's parameters.

    The items may leave out the `named` parameters, and any trailing ones that have defaults.
    """
    items_by_name = _match_items(declared, items, named)
    parameters = []
    constants = {}
    for name, constexpr, default in declared:
        if name in named:
            constants[name] = named[name]
        elif name not in items_by_name:
            constants[name] = default[0]
        elif constexpr or _is_literal(items_by_name[name]):
            constants[name] = _constant(name, items_by_name[name])
        else:
            parameters.append(_parameter(name, items_by_name[name]))
    if len(parameters) > MAX_PARAMETERS:
        raise InputError(f"a kernel can have at most {MAX_PARAMETERS} parameters")
    return Binding(tuple(parameters), constants)


def _match_items(
    declared: Sequence[Declared], items: Sequence[str], named: Mapping[str, Constant]
) -> dict[str, str]:
    """Returns the signature's items by their parameters' names, if every parameter gets a value."""
    names = [parameter.name for parameter in declared]
    if unknown_names := named.keys() - names:
        raise InputError(f"constants: {unknown('parameter', unknown_names.pop(), names)}")

    has_every_item = len(items) == len(names)
    positional = names if has_every_item else [name for name in names if name not in named]
    items_by_name = dict(zip(positional, items, strict=False))
    all_have_values = all(
        parameter.name in items_by_name or parameter.name in named or parameter.default
        for parameter in declared
    )
    if not all_have_values or len(items) > len(positional):
        raise InputError(
            f"the signature has {len(items)} items, and the kernel takes {', '.join(positional)}"
        )
    return items_by_name


def _is_literal(item: str) -> bool:
    """Whether an item is a value such as `1024`, and not a bare word such as `i32`."""
    return parse_constant(item) != item


def _constant(name: str, item: str) -> Constant:
    if item.startswith("*") or re.fullmatch(r"[iu](8|16|32|64)(:\d+)?", item):
        raise InputError(f"{name} is a tl.constexpr, so it needs a value and not the type {item!r}")
    return parse_constant(item)


def _parameter(name: str, item: str) -> Parameter:
    type_name, _, hint = (text.strip() for text in item.partition(":"))
    if not re.fullmatch(IDENTIFIER, name):
        raise InputError(f"the parameter {name!r} has no C name")
    if not re.fullmatch(_TYPE, type_name):
        pointer_types = [f"*{pointee}" for pointee in _POINTEES]
        choices = pointer_types if type_name.startswith("*") else list(_SCALARS)
        raise InputError(f"{name}: {unknown('type', type_name, choices)}")
    unhinted = Parameter(name, type_name)
    if not hint:
        return unhinted
    if hint == "16" and (unhinted.is_pointer or unhinted.is_integer):
        return Parameter(name, type_name, hint=16)
    if hint == "1" and unhinted.is_integer:
        return Parameter(name, type_name, hint=1)
    raise InputError(f"{name}: a hint is 16 for a pointer or an integer, or 1 for an integer")


def as_name_part(value: Constant) -> str:
    """Spells a value so that it can stand inside a C name. So -0.5 becomes `m0p5`."""
    return re.sub(r"[^A-Za-z0-9_]", "_", str(value).replace("-", "m").replace(".", "p"))


def check_warps(warps: int) -> int:
    if warps not in (1, 2, 4, 8, 16, 32):
        raise ValueError("warps must be 1, 2, 4, 8, 16 or 32")
    return warps
