"""The Jinja environment for the templates."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import fields
from types import SimpleNamespace
from typing import Any, TypeVar

import jinja2

from aotgemm import __version__
from aotgemm.names import parameter_names
from aotgemm.toolchain import TEMPLATES

H = TypeVar("H", bound=Hashable)


def _mask(slots: tuple[int, ...]) -> str:
    return f"{sum(1 << slot for slot in slots):#x}u"


def _initialisers(record: Any) -> str:
    return ", ".join(f".{f.name} = {int(getattr(record, f.name))}" for f in fields(record))


_OCTAL = [f"\\{byte:o}" for byte in range(256)]


def _string_literal(content: bytes) -> str:
    """Compilers read this many times faster than a list of numbers."""
    lines = (content[start : start + 48] for start in range(0, len(content), 48))
    return "\n".join(f'    "{"".join(_OCTAL[byte] for byte in line)}"' for line in lines)


# These write the parameters that follow `stream`. With hints, they leave out those that equal 1.


def _kept(items: Iterable[Any], hints: Sequence[int]) -> Iterator[tuple[int, Any]]:
    return ((index, item) for index, item in enumerate(items) if not hints or hints[index] != 1)


def _declared(parameters: Sequence[Any], hints: Sequence[int] = ()) -> str:
    names = parameter_names([each.name for each in parameters])
    listed = "".join(f", {each.c_type} {names[i]}" for i, each in _kept(parameters, hints))
    return listed.replace("* ", "*")


def _defined(parameters: Sequence[Any], hints: Sequence[int] = ()) -> str:
    return "".join(f", {each.c_type} a{index}" for index, each in _kept(parameters, hints))


def _passed(parameters: Sequence[Any], hints: Sequence[int] = ()) -> str:
    return "".join(f", a{index}" for index, _ in _kept(parameters, hints))


def _triton_parameters(parameters: Sequence[Any]) -> list[SimpleNamespace]:
    """As Triton's own tools spell them, with names that its linker can use."""
    names = parameter_names([each.name for each in parameters])
    return [
        SimpleNamespace(name=name, c_type="CUdeviceptr" if each.is_pointer else each.c_type)
        for name, each in zip(names, parameters, strict=True)
    ]


def numbered(items: Iterable[H]) -> dict[H, int]:
    return {item: index for index, item in enumerate(dict.fromkeys(items))}


def amalgamated(name: str) -> str:
    """A C file of the templates, with the files that it includes in place."""
    path = TEMPLATES / name
    include = re.compile(r'^#include "(.*)"$', re.M)
    return include.sub(lambda match: amalgamated(str(path.parent / match[1])), path.read_text())


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters.update(
    mask=_mask,
    initialisers=_initialisers,
    string_literal=_string_literal,
    declared=_declared,
    defined=_defined,
    passed=_passed,
    triton_parameters=_triton_parameters,
    numbered=numbered,
)


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(version=__version__, **values)
