"""Renders the Jinja templates, and joins the plain C files that they embed."""

import re
from typing import Any

import jinja2

from aotgemm.link.filters import FILTERS, numbered
from aotgemm.link.public_table import helper_entry, op_entries
from aotgemm.system.toolchain import TEMPLATES
from aotgemm.version import __version__

_LOCAL_INCLUDE = re.compile(r'^#include "(.*)"$', re.MULTILINE)


__all__ = ["amalgamated", "numbered", "render", "render_library_source"]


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


def render_library_source(name: str, **values: Any) -> str:
    """Renders a library's C file, which has the runtime in it.

    The private names in that file start with `aot_`, and so do the functions of a library that is
    called `aot`. There, the private names get another prefix, which no spec may use.
    """
    runtime = amalgamated("runtime/runtime.c")
    environment = _ENVIRONMENT
    if f"{name}_".startswith("aot_"):
        runtime = _with_reserved_prefix(runtime)
        # Changing the templates, and not their output, leaves the spec's names as they are.
        loader = jinja2.FunctionLoader(
            lambda template: _with_reserved_prefix((TEMPLATES / template).read_text())
        )
        environment = _ENVIRONMENT.overlay(loader=loader)
    template = environment.get_template("library.c.j2")
    return template.render(version=__version__, name=name, runtime=runtime, **values)


def _with_reserved_prefix(text: str) -> str:
    return re.sub(r"\baot_", "aotgemm_private_", text)
