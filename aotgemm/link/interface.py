"""Digests each function's signature, so that a program can check its header against a library.

Programs carry these digests, and compare them with those of libraries that later releases build.
So the text that is digested must never change for a function that a release could already build.
It leaves out what a caller does not depend on: tiles, architectures, formulas, packed layouts, and
whether an operand may be null.
"""

import hashlib
from collections.abc import Sequence

from aotgemm.ir.operand import Operand
from aotgemm.link.filters import c_type
from aotgemm.link.tables import HelperTable, OpTable, UserKernelTable


def interface_entries(
    library: str,
    ops: Sequence[OpTable],
    helpers: Sequence[HelperTable],
    kernels: Sequence[UserKernelTable],
) -> list[str]:
    """Returns `function:digest;` for each function, as templates/runtime/interface.c reads it."""
    signatures = {op.name: _op_signature(op) for op in ops}
    signatures |= {helper.name: _helper_signature(helper) for helper in helpers}
    for helper in helpers:
        if helper.sorted_name:
            signatures[helper.sorted_name] = ["sorted", *_helper_signature(helper)]
    signatures |= {kernel.name: _kernel_signature(kernel) for kernel in kernels}
    entries = []
    for name, signature in signatures.items():
        digest = hashlib.sha256("\n".join(signature).encode()).hexdigest()[:8]
        short_name = name.removeprefix(f"{library}_")
        entries.append(f"{short_name}:{digest};")
    return entries


def _op_signature(op: OpTable) -> list[str]:
    return ["op", op.program.batching, *map(_operand_signature, op.operands)]


def _helper_signature(table: HelperTable) -> list[str]:
    helper = table.helper
    if helper.kind == "pack":  # Its C parameters are always the same, and are not its operands.
        return ["pack", helper.operands[0].dtype]
    operands = {operand.name: _operand_signature(operand) for operand in helper.operands}
    return ["helper", *(operands.get(name, name) for name in helper.parameters)]


def _kernel_signature(kernel: UserKernelTable) -> list[str]:
    return ["kernel", *(f"{parameter.type} {parameter.name}" for parameter in kernel.parameters)]


def _operand_signature(operand: Operand) -> str:
    words = [c_type(operand), operand.name, operand.dtype]
    if operand.packing:
        words.append("packed")
    else:
        words += [f"{axis.dim}/{axis.per}*{axis.times}+{axis.plus}" for axis in operand.axes]
    if operand.by_row_stride:
        words.append("by_row_stride")
    return " ".join(words)
