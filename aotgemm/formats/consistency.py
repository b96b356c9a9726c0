"""Checks the numbers of a header's records, which the C runtime uses as indexes and divisors."""

import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from aotgemm.formats.grid import Instruction, is_program
from aotgemm.formats.launch import MAP_KINDS, MAX_ARGS, MAX_MAPS, Launch
from aotgemm.formats.records import (
    CustomRecord,
    FunctionRecord,
    HelperRecord,
    OpRecord,
    VariantRecord,
)
from aotgemm.ir.dtypes import HALVES
from aotgemm.ir.helper import Helper
from aotgemm.ir.names import IDENTIFIER
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.packing import GROUP_SIZES
from aotgemm.ir.program import FIRST_FIELD, MAX_OPERANDS, Program

_COST_DIVISORS = ("m", "n", "k", "split_k", "cluster_m", "cluster_n", "products", "resident")


def problems_with(record: object, function: FunctionRecord | None) -> Iterator[str]:
    for place, number in _numbers(record, ""):
        if not 0 <= number < 2**31:
            yield f"{place}: {number} is out of range"
    if isinstance(record, OpRecord):
        yield from program_problems(record.program)
    elif isinstance(record, HelperRecord):
        yield from helper_problems(record.helper)
        if record.helper.kind == "pack" and not record.size_name:
            yield "size_name: a pack helper needs one"
    elif isinstance(record, VariantRecord) and function:
        yield from _variant_problems(record, function)
    elif isinstance(record, CustomRecord) and not is_program(record.grid, len(record.parameters)):
        yield "grid: its instructions do not make three axes"


def _numbers(value: Any, place: str) -> Iterator[tuple[str, int]]:
    if isinstance(value, int):
        yield place.lstrip("."), value
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _numbers(item, f"{place}.{index}")
    elif is_dataclass(value) and not isinstance(value, Instruction):
        for field in fields(value):
            yield from _numbers(getattr(value, field.name), f"{place}.{field.name}")


def _operand_problems(operands: tuple[Operand, ...], least: int) -> Iterator[str]:
    if not least <= len(operands) <= MAX_OPERANDS:
        yield f"operands: there can be {least} to {MAX_OPERANDS}"
    for operand in operands:
        if not re.fullmatch(IDENTIFIER, operand.name):
            yield f"{operand.name[:60]!r} is no C name"
        if (own := operand.packing) and (
            own.group_size not in GROUP_SIZES.get(own.codes, ()) or own.scale_type not in HALVES
        ):
            yield f"{operand.name}.packing: there is no such layout"
        for key in ("unread_if_zero", "index", "row_count"):
            if (getattr(operand, key) or 0) >= len(operands):
                yield f"{operand.name}.{key}: there is no such slot"
        if not all(axis.per and axis.times for axis in operand.axes):
            yield f"{operand.name}.own_axes: per and times cannot be 0"


def helper_problems(helper: Helper) -> Iterator[str]:
    yield from _operand_problems(helper.operands, 1)
    if helper.kind == "pack" and (len(helper.operands) != 18 or not helper.operands[0].packing):
        yield "operands: they are not those of a pack helper"
    sizes = set(helper.parameters).intersection(Shape._fields)
    if sorted(helper.parameters) != sorted([*sizes, *(each.name for each in helper.operands)]):
        yield "parameters: they have to name each operand once, and else only m, n, k and batch"


def program_problems(program: Program) -> Iterator[str]:
    count = len(program.operands)
    yield from _operand_problems(program.operands, FIRST_FIELD)
    if program.heads and not (program.heads.dim and program.heads.counts + 1 < count):
        yield "heads: they have no size, or name a slot that is not there"
    for index, node in enumerate(program.nodes):
        if node.slot >= count or max(node.inputs, default=-1) >= index:
            yield f"nodes.{index}: it names a slot or an earlier node that is not there"


def _variant_problems(variant: VariantRecord, function: FunctionRecord) -> Iterator[str]:
    count, needs = len(function.operands), variant.needs
    if (
        max((*needs.aligned, *needs.whole, *needs.transposed, *needs.contiguous), default=0)
        >= count
    ):
        yield "needs: there is no such slot"
    divisors = (getattr(variant.work, name, 0) for name in _COST_DIVISORS)
    if isinstance(function, OpRecord) and not all(divisors):
        yield f"work: none of {', '.join(_COST_DIVISORS)} can be 0"
    if (work := variant.work) and work.least_m and not (work.m_step and work.least_m <= work.m):
        yield "work: least_m needs an m_step, and cannot be more than m"
    if any(not region.width or (region.only_with or 0) >= count for region in variant.regions):
        yield "regions: one has no width, or names a slot that is not there"
    if not variant.launches:
        yield "launches: there is none"
    for index, (_, launch) in enumerate(variant.launches):
        if not _is_possible(launch, count, len(variant.regions)):
            yield f"launches.{index}: its grid or an argument is impossible"


def _is_possible(launch: Launch, slots: int, regions: int) -> bool:
    boxes = [arg.box for arg in launch.args if arg.kind in MAP_KINDS]
    return (
        0 < len(launch.args) <= MAX_ARGS
        and len(boxes) <= MAX_MAPS
        and all(rows and cols for rows, cols in boxes)
        and all(
            a.value < (regions if a.kind in ("region", "pieces") else slots) for a in launch.args
        )
        and min(launch.grid.m, launch.grid.ctas, launch.cluster) > 0
        and (launch.only_with or 0) < slots
    )
