"""Checks the numbers of a header's records, which the C runtime uses as indexes and divisors."""

import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from aotgemm.formats.grid import GridStep, is_program
from aotgemm.formats.launch import MAP_KINDS, MAX_ARGS, MAX_MAPS, Launch
from aotgemm.ir.program import FIRST_FIELD, MAX_OPERANDS, Program
from aotgemm.formats.records import CustomRecord, OpRecord, VariantRecord
from aotgemm.ir.names import IDENTIFIER

_COST_DIVISORS = ("m", "n", "k", "split_k", "cluster_m", "cluster_n", "products", "resident")


def problem_with(record: object, op: OpRecord | None) -> str | None:
    return next(_problems(record, op), None)


def _problems(record: object, op: OpRecord | None) -> Iterator[str]:
    for place, number in _numbers(record, ""):
        if not 0 <= number < 2**31:
            yield f"{place}: {number} is out of range"
    if isinstance(record, OpRecord):
        yield from program_problems(record.program)
    elif isinstance(record, VariantRecord) and op:
        yield from _variant_problems(record, op)
    elif isinstance(record, CustomRecord) and not is_program(record.grid, len(record.parameters)):
        yield "grid: its steps do not make three axes"


def _numbers(value: Any, place: str) -> Iterator[tuple[str, int]]:
    if isinstance(value, int):
        yield place.lstrip("."), value
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _numbers(item, f"{place}.{index}")
    elif is_dataclass(value) and not isinstance(value, GridStep):
        for field in fields(value):
            yield from _numbers(getattr(value, field.name), f"{place}.{field.name}")


def program_problems(program: Program) -> Iterator[str]:
    count = len(program.operands)
    if not FIRST_FIELD <= count <= MAX_OPERANDS:
        yield f"operands: an op has {FIRST_FIELD} to {MAX_OPERANDS}"
    for operand in program.operands:
        if not re.fullmatch(IDENTIFIER, operand.name):
            yield f"{operand.name[:60]!r} is no C name"
        if (operand.unread_if_zero or 0) >= count:
            yield f"{operand.name}.unread_if_zero: there is no such slot"
    for index, node in enumerate(program.nodes):
        if node.slot >= count or max(node.inputs, default=-1) >= index:
            yield f"nodes.{index}: it names a slot or an earlier node that is not there"


def _variant_problems(variant: VariantRecord, op: OpRecord) -> Iterator[str]:
    count, needs = len(op.program.operands), variant.needs
    if max((*needs.aligned, *needs.whole, *needs.transposed), default=0) >= count:
        yield "needs: there is no such slot"
    if not op.quantizes and not all(getattr(variant.work, name) for name in _COST_DIVISORS):
        yield f"work: none of {', '.join(_COST_DIVISORS)} can be 0"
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
        and min(launch.grid.m, launch.grid.blocks, launch.cluster) > 0
        and (launch.only_with or 0) < slots
    )
