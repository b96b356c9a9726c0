"""The Jinja filters that spell values as C."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

from aotgemm.formats.launch import mask
from aotgemm.ir.helper import Helper
from aotgemm.ir.names import parameter_names
from aotgemm.ir.operand import Operand


def initialisers(record: Any) -> str:
    return ", ".join(f".{f.name} = {int(getattr(record, f.name))}" for f in fields(record))


_ELEMENTS = {"int32": "int32_t", "int64": "int64_t", "fp32": "float"}  # of a list


def c_type(operand: Operand) -> str:
    if operand.passed_as == "address":
        return f"{'' if operand.output else 'const '}{_ELEMENTS.get(operand.dtype, 'void')} *"
    others = {"float": "float", "integer": "int64_t", "cache": "aotgemm_cache"}
    return others.get(operand.passed_as, "aotgemm_output" if operand.output else "aotgemm_input")


def remark(operand: Operand) -> str:
    """What a header says of it."""
    lengths = [str(axis) for axis in operand.axes if str(axis) != "1"]
    extent = ",".join(["rows", *lengths[1:]] if operand.row_count else lengths) or "1"
    if operand.packing:
        return f"{operand.dtype} [n,k], packed"
    if operand.passed_as in ("float", "integer"):
        return "by value"
    if operand.passed_as == "cache":
        return f"{operand.dtype} [blocks,block_size,kv_heads,{extent}]"
    text = f"{operand.dtype} [{extent}]"
    if operand.passed_as == "address":
        text = f"[{extent}], on the device"
    text += ", by an array of pointers" if operand.by_pointers else ""
    text += ", by row_stride" if operand.by_row_stride else ""
    return text + (", may be null" if operand.optional else "")


def helper_parameters(helper: Helper) -> str:
    """Those that follow `stream`."""
    types = {each.name: c_type(each) for each in helper.operands}
    types |= {name: f"const {own} *" for name, own in types.items() if own.startswith("aotgemm")}
    listed = "".join(f", {types.get(name, 'int64_t')} {name}" for name in helper.parameters)
    return listed.replace("* ", "*")


_OCTAL = [f"\\{byte:o}" for byte in range(256)]


def string_literal(content: bytes) -> str:
    """Compilers read this many times faster than a list of numbers."""
    lines = (content[start : start + 48] for start in range(0, len(content), 48))
    return "\n".join(f'    "{"".join(_OCTAL[byte] for byte in line)}"' for line in lines)


# These write the parameters that follow `stream`. With hints, they leave out those that equal 1.


def _kept(items: Iterable[Any], hints: Sequence[int]) -> Iterator[tuple[int, Any]]:
    return ((index, item) for index, item in enumerate(items) if not hints or hints[index] != 1)


def declared(parameters: Sequence[Any], hints: Sequence[int] = ()) -> str:
    names = parameter_names([each.name for each in parameters])
    listed = "".join(f", {each.c_type} {names[i]}" for i, each in _kept(parameters, hints))
    return listed.replace("* ", "*")


def defined(parameters: Sequence[Any], hints: Sequence[int] = ()) -> str:
    return "".join(f", {each.c_type} a{index}" for index, each in _kept(parameters, hints))


def passed(parameters: Sequence[Any], hints: Sequence[int] = ()) -> str:
    return "".join(f", a{index}" for index, _ in _kept(parameters, hints))


def triton_parameters(parameters: Sequence[Any]) -> list[SimpleNamespace]:
    """As Triton's own tools spell them, with names that its linker can use."""
    names = parameter_names([each.name for each in parameters])
    return [
        SimpleNamespace(name=name, c_type="CUdeviceptr" if each.is_pointer else each.c_type)
        for name, each in zip(names, parameters, strict=True)
    ]


FILTERS: list[Any] = [mask, initialisers, remark, helper_parameters, string_literal]
FILTERS += [declared, defined, passed, triton_parameters]
