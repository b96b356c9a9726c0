"""Refuses a spec's names if C's headers or the cuBLAS stand-in already use them."""

import os
import re

from aotgemm.cublas.functions import LIBRARIES, exported_names
from aotgemm.errors import InputError
from aotgemm.ir.names import kernel_symbols, op_symbols
from aotgemm.ir.program import FIRST_FIELD
from aotgemm.link.render import amalgamated
from aotgemm.spec.model import Spec
from aotgemm.system.toolchain import C_FLAGS, cc

# The cuBLAS stand-in calls these, and would get a spec's function of the same name instead.
# The runtime's headers do not declare them.
_CALLED_BY_STAND_IN = ("secure_getenv", "dl_iterate_phdr", "pthread_sigmask")


def check_clashes(spec: Spec) -> None:
    headers = _system_headers()
    _check_field_names(spec, headers)
    _check_function_names(spec, headers)


def _system_headers() -> str:
    """Returns the preprocessed text of the system's headers that the runtime includes.

    The runtime's own headers are left out. Their identifiers change with each release, and a name
    that was free has to stay free. None of them can clash: see `render_library_source`.
    """
    names = re.findall(r"^#include <(.*)>$", amalgamated("runtime/runtime.c"), re.MULTILINE)
    includes = [argument for name in names for argument in ("-include", name)]
    # -dD keeps the macros' definitions in the preprocessor's output.
    return cc(*C_FLAGS, "-E", "-P", "-dD", *includes, "-x", "c", os.devnull)


def _check_field_names(spec: Spec, headers: str) -> None:
    """A struct's member clashes only with a macro, and not with one that expands to itself."""
    definitions = re.findall(r"^#define (\w+)(?: (.*))?$", headers, re.MULTILINE)
    macros = {name for name, expansion in definitions if expansion.strip() != name}
    for op in spec.ops:
        for operand in op.program.operands[FIRST_FIELD:]:
            if operand.name in macros:
                raise InputError(
                    f"{op.where}: the field '{operand.name}' is a macro in C's headers"
                )


def _check_function_names(spec: Spec, headers: str) -> None:
    owners = _owners_of_names(spec, headers)
    functions = [(op.where, op_symbols(op.name)) for op in spec.ops]
    functions += [(helper.where, helper.symbols) for helper in spec.helpers]
    functions += [(kernel.where, kernel_symbols(kernel.name)) for kernel in spec.kernels]
    for where, symbols in functions:
        for symbol in symbols:
            if symbol in owners:
                raise InputError(
                    f"{where}: the C name {symbol} is already taken by {owners[symbol]}"
                )


def _owners_of_names(spec: Spec, headers: str) -> dict[str, str]:
    """Maps each C name that is taken to whatever has taken it, for the error message.

    The private names of the cuBLAS stand-in are free, as it is compiled apart from the ops.
    """
    owners = dict.fromkeys(re.findall(r"\w+", headers), "C's headers")
    if spec.cublas:
        owners |= dict.fromkeys(_CALLED_BY_STAND_IN, "C's headers")
        for library in LIBRARIES:
            owners |= dict.fromkeys(exported_names(library), "cuBLAS")
    return owners
