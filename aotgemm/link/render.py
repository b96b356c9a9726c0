"""The Jinja environment for the templates."""

from dataclasses import fields
from typing import Any

import jinja2

from aotgemm import __version__
from aotgemm.toolchain import TEMPLATES


def _mask(slots: tuple[int, ...]) -> str:
    return f"{sum(1 << slot for slot in slots):#x}u"


def _initialisers(record: Any) -> str:
    return ", ".join(f".{f.name} = {int(getattr(record, f.name))}" for f in fields(record))


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters.update(mask=_mask, initialisers=_initialisers)


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(version=__version__, **values)
