"""Renders the Jinja templates, and joins the plain C files that they embed."""

import re
from typing import Any

import jinja2

from aotgemm.link.filters import FILTERS, numbered
from aotgemm.link.public_table import helper_entry, op_entries
from aotgemm.system.toolchain import TEMPLATES
from aotgemm.version import __version__

_LOCAL_INCLUDE = re.compile(r'^#include "(.*)"$', re.MULTILINE)


__all__ = ["amalgamated", "numbered", "render"]


def amalgamated(name: str) -> str:
    """Returns a C file from templates/, with each `#include "..."` replaced by that file's text."""
    path = TEMPLATES / name

    def included_text(include: re.Match[str]) -> str:
        return amalgamated(str(path.parent / include[1]))

    return _LOCAL_INCLUDE.sub(included_text, path.read_text())


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ALL_FILTERS = (*FILTERS, helper_entry, numbered, op_entries)
_ENVIRONMENT.filters.update({function.__name__: function for function in _ALL_FILTERS})


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(version=__version__, **values)
