"""A Triton signature, such as `*fp32:16, i32, 1024`: types with hints, and constants."""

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
Constants = tuple[tuple[str, str], ...]  # as text, since 1, 1.0 and True are equal as values

_TRUTHS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)

# Each scalar's C type, and its size as the kernel takes it.
_SCALARS = {
    **{f"i{bits}": (f"int{bits}_t", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (f"uint{bits}_t", bits // 8) for bits in (8, 16, 32, 64)},
    "i1": ("int8_t", 1),
    "u1": ("uint8_t", 1),
    "fp16": ("float", 2),
    "bf16": ("float", 2),
    "fp32": ("float", 4),
    "fp64": ("double", 8),
}
_POINTEES = (*_SCALARS, "fp8e4nv", "fp8e5", "fp8e4b15")
_TYPE = rf"^(\*k?({'|'.join(_POINTEES)})|{'|'.join(_SCALARS)})$"


@dataclass(frozen=True)
class Parameter:
    """One that the C caller passes."""

    name: Annotated[str, StringConstraints(pattern=IDENTIFIER, max_length=250)]
    type: Annotated[str, StringConstraints(pattern=_TYPE)]
    hint: Literal[0, 1, 16] = 0  # it equals 1, and the kernel lacks it; or is a multiple of 16

    @property
    def is_pointer(self) -> bool:
        return self.type.startswith("*")

    @property
    def is_integer(self) -> bool:
        return self.type[0] in "iu"

    @property
    def size(self) -> int:
        return 8 if self.is_pointer else _SCALARS[self.type][1]

    @property
    def c_type(self) -> str:
        if self.is_pointer:
            return "const void *" if self.type.startswith("*k") else "void *"
        return _SCALARS[self.type][0]


class Declared(NamedTuple):
    """A parameter of the Python function."""

    name: str
    constexpr: bool
    default: tuple[Constant, ...]  # empty if it has none


@dataclass(frozen=True)
class Binding:
    parameters: tuple[Parameter, ...]
    constants: dict[str, Constant]


def split_signature(text: str) -> tuple[str, ...]:
    items = re.findall(r"""(?:'[^']*'|"[^"]*"|[^,])+""", text)
    return tuple(item.strip() for item in items if item.strip())


def parse_constant(text: str) -> Constant:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    with suppress(ValueError):
        return int(text, 0 if text.lower().lstrip("+-").startswith(("0x", "0o", "0b")) else 10)
    with suppress(ValueError):
        return float(text)
    return None if text == "None" else _TRUTHS.get(text.lower(), text)


def bind(
    declared: Sequence[Declared], items: Sequence[str], named: Mapping[str, Constant]
) -> Binding:
    """`items` may leave out the `named` parameters, and last ones that have defaults."""
    names = [each.name for each in declared]
    for name in named.keys() - names:
        raise InputError(f"constants: {unknown('parameter', name, names)}")
    unnamed = names if len(items) == len(names) else [n for n in names if n not in named]
    given = dict(zip(unnamed, items, strict=False))
    missing = [d.name for d in declared if not (d.name in given or d.name in named or d.default)]
    if missing or len(items) > len(unnamed):
        raise InputError(
            f"the signature has {len(items)} items, and the kernel takes {', '.join(unnamed)}"
        )
    parameters, constants = [], {}
    for name, constexpr, default in declared:
        if name in named:
            constants[name] = named[name]
        elif name not in given:
            constants[name] = default[0]
        elif constexpr or parse_constant(given[name]) != given[name]:
            constants[name] = _constant(name, given[name])
        else:
            parameters.append(_parameter(name, given[name]))
    if len(parameters) > MAX_PARAMETERS:
        raise InputError(f"a kernel can have at most {MAX_PARAMETERS} parameters")
    return Binding(tuple(parameters), constants)


def _constant(name: str, item: str) -> Constant:
    if item.startswith("*") or re.fullmatch(r"[iu](8|16|32|64)(:\d+)?", item):
        raise InputError(f"{name} is a tl.constexpr, so it needs a value and not the type {item!r}")
    return parse_constant(item)


def _parameter(name: str, item: str) -> Parameter:
    kind, _, hint = (part.strip() for part in item.partition(":"))
    if not re.fullmatch(IDENTIFIER, name):
        raise InputError(f"the parameter {name!r} has no C name")
    if not re.fullmatch(_TYPE, kind):
        choices = [f"*{each}" for each in _POINTEES] if kind.startswith("*") else list(_SCALARS)
        raise InputError(f"{name}: {unknown('type', kind, choices)}")
    plain = Parameter(name, kind)
    if not hint:
        return plain
    if hint == "16" and (plain.is_pointer or plain.is_integer):
        return Parameter(name, kind, 16)
    if hint == "1" and plain.is_integer:
        return Parameter(name, kind, 1)
    raise InputError(f"{name}: a hint is 16 for a pointer or an integer, or 1 for an integer")


def spelled(value: Constant) -> str:
    """As a part of a C name."""
    return re.sub(r"[^A-Za-z0-9_]", "_", str(value).replace("-", "m").replace(".", "p"))


def check_warps(warps: int) -> int:
    if warps not in (1, 2, 4, 8, 16, 32):
        raise ValueError("warps must be 1, 2, 4, 8, 16 or 32")
    return warps
