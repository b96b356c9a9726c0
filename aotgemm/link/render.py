"""The Jinja environment for the templates."""

import re
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import jinja2

from aotgemm.link.filters import FILTERS
from aotgemm.system.toolchain import TEMPLATES
from aotgemm.version import __version__

H = TypeVar("H", bound=Hashable)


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
_ENVIRONMENT.filters.update({each.__name__: each for each in (*FILTERS, numbered)})


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(version=__version__, **values)
