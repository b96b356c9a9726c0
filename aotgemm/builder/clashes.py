"""Refuses names that the C library's headers have taken. The C compiler says which those are."""

import re

from aotgemm.errors import InputError
from aotgemm.ir.names import kernel_symbols, op_symbols
from aotgemm.ir.program import FIRST_FIELD
from aotgemm.spec.model import Spec
from aotgemm.system.toolchain import C_FLAGS, TEMPLATES, cc


def check_clashes(spec: Spec) -> None:
    text = cc(*C_FLAGS, "-E", "-P", "-dD", TEMPLATES / "runtime" / "base.h")
    macros = {
        name
        for name, meaning in re.findall(r"^#define (\w+)(?: (.*))?$", text, re.M)
        if meaning.strip() != name
    }
    for op in spec.ops:
        for operand in op.program.operands[FIRST_FIELD:]:
            if operand.name in macros:
                raise InputError(
                    f"{op.where}: the field '{operand.name}' is a macro in C's headers"
                )
    taken = set(re.findall(r"\w+", text))
    functions = [(op.where, op_symbols(op.name)) for op in spec.ops]
    functions += [(helper.where, helper.symbols) for helper in spec.helpers]
    functions += [(kernel.where, kernel_symbols(kernel.name)) for kernel in spec.kernels]
    for where, symbols in functions:
        for symbol in taken.intersection(symbols):
            raise InputError(f"{where}: the C name {symbol} is already taken by C's headers")
