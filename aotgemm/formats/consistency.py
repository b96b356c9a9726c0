"""Checks the numbers in a header's records, and in a manifest.

The C runtime uses them as indexes and divisors, so a damaged file has to be refused before it is
linked. Each function here yields a message for each problem that it finds.
"""

import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from aotgemm.formats.grid import Instruction, is_program
from aotgemm.formats.launch import MAP_KINDS, MAX_ARGS, MAX_MAPS, Launch
from aotgemm.formats.records import (
    FunctionRecord,
    HelperRecord,
    OpRecord,
    UserKernelRecord,
    VariantRecord,
)
from aotgemm.ir.helper import Helper
from aotgemm.ir.names import IDENTIFIER
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.packing import Packing, formats_by_a_type
from aotgemm.ir.program import FIRST_FIELD, MAX_OPERANDS, Program

_COST_DIVISORS = ("m", "n", "k", "split_k", "cluster_m", "cluster_n", "products", "resident")
# See `define` in kernels/helpers/pack.py. The packers of format 2 lack the last, which is `order`.
_PACK_OPERAND_COUNTS = (18, 19)


def problems_with(record: object, function: FunctionRecord | None) -> Iterator[str]:
    """`function` is the op or helper in the same header, which a variant is checked against."""
    for path, number in _integers_in(record, path=""):
        if not 0 <= number < 2**31:
            yield f"{path}: {number} is out of range"
    if isinstance(record, OpRecord):
        yield from program_problems(record.program)
    elif isinstance(record, HelperRecord):
        yield from helper_problems(record.helper)
        if record.helper.kind == "pack":
            yield from _packer_problems(record)
        elif record.sorted_name:
            yield "sorted_name: only a pack helper has one"
    elif isinstance(record, VariantRecord) and function:
        yield from _variant_problems(record, function)
    elif isinstance(record, UserKernelRecord) and not is_program(
        record.grid, len(record.parameters)
    ):
        yield "grid: its instructions do not make three axes"


def _packer_problems(packer: HelperRecord) -> Iterator[str]:
    if not packer.size_name:
        yield "size_name: a pack helper needs one"
    packing = packer.operands[0].packing
    possible = packing.format.checkpoints if packing else ()
    if not packer.checkpoints or not set(packer.checkpoints) <= set(possible):
        yield "checkpoints: they have to be some of those that its weight format takes"
    if packer.sorted_name and packer.operands[-1].name != "order":
        yield "sorted_name: this pack helper takes no order"


def _integers_in(value: Any, path: str) -> Iterator[tuple[str, int]]:
    """Yields each integer in a record, with a dotted path to it such as `launches.0.1.cluster`.

    A grid's instructions are skipped, as their numbers have 64 bits and `is_program` checks them.
    """
    if isinstance(value, int):
        yield path.lstrip("."), value
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _integers_in(item, f"{path}.{index}")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _integers_in(item, f"{path}.{key[:40]}")
    elif is_dataclass(value) and not isinstance(value, Instruction):
        for field in fields(value):
            yield from _integers_in(getattr(value, field.name), f"{path}.{field.name}")


def _operand_problems(operands: tuple[Operand, ...], min_count: int) -> Iterator[str]:
    if not min_count <= len(operands) <= MAX_OPERANDS:
        yield f"operands: there can be {min_count} to {MAX_OPERANDS}"
    for operand in operands:
        if not re.fullmatch(IDENTIFIER, operand.name):
            yield f"{operand.name[:60]!r} is no C name"
        if operand.packing and not _is_known_packing(operand.packing):
            yield f"{operand.name}.packing: there is no such layout"
        for key in ("unread_if_zero", "index", "row_count"):
            slot = getattr(operand, key) or 0
            if slot >= len(operands):
                yield f"{operand.name}.{key}: there is no such slot"
        if not all(axis.per and axis.times for axis in operand.axes):
            yield f"{operand.name}.own_axes: per and times cannot be 0"


def _is_known_packing(packing: Packing) -> bool:
    known = formats_by_a_type(packing.codes).get(packing.scale_type)
    return known is not None and packing.group_size in known.group_sizes


def helper_problems(helper: Helper) -> Iterator[str]:
    operands = helper.operands
    yield from _operand_problems(operands, min_count=1)
    if helper.kind == "pack" and (
        len(operands) not in _PACK_OPERAND_COUNTS or not operands[0].packing
    ):
        yield "operands: they are not those of a pack helper"
    size_names = set(helper.parameters).intersection(Shape._fields)
    operand_names = [operand.name for operand in operands]
    if sorted(helper.parameters) != sorted([*size_names, *operand_names]):
        yield "parameters: they have to name each operand once, and else only m, n, k and batch"


def program_problems(program: Program) -> Iterator[str]:
    slot_count = len(program.operands)
    yield from _operand_problems(program.operands, min_count=FIRST_FIELD)
    if program.heads:
        kv_heads_slot = program.heads.counts + 1
        if not program.heads.dim or kv_heads_slot >= slot_count:
            yield "heads: they have no size, or name a slot that is not there"
    for index, node in enumerate(program.nodes):
        if node.slot >= slot_count or any(source >= index for source in node.inputs):
            yield f"nodes.{index}: it names a slot or an earlier node that is not there"


def _variant_problems(variant: VariantRecord, function: FunctionRecord) -> Iterator[str]:
    slot_count = len(function.operands)

    needs = variant.needs
    needed_slots = needs.aligned + needs.whole + needs.transposed + needs.contiguous
    if max(needed_slots, default=0) >= slot_count:
        yield "needs: there is no such slot"

    work = variant.work
    has_divisors = work is not None and all(getattr(work, name) for name in _COST_DIVISORS)
    if isinstance(function, OpRecord) and not has_divisors:
        yield f"work: none of {', '.join(_COST_DIVISORS)} can be 0"
    if work and work.min_m and (not work.m_step or work.min_m > work.m):
        yield "work: min_m needs an m_step, and cannot be more than m"

    if any(not region.width or (region.only_with or 0) >= slot_count for region in variant.regions):
        yield "regions: one has no width, or names a slot that is not there"

    if not variant.launches:
        yield "launches: there is none"
    for index, (_, launch) in enumerate(variant.launches):
        if not _is_valid_launch(launch, slot_count, len(variant.regions)):
            yield f"launches.{index}: its grid or an argument is impossible"


def _is_valid_launch(launch: Launch, slot_count: int, region_count: int) -> bool:
    for arg in launch.args:
        names_region = arg.kind in ("region", "pieces")
        if arg.value >= (region_count if names_region else slot_count):
            return False
    boxes = [arg.box for arg in launch.args if arg.kind in MAP_KINDS]
    return (
        0 < len(launch.args) <= MAX_ARGS
        and len(boxes) <= MAX_MAPS
        and all(rows and cols for rows, cols in boxes)
        and min(launch.grid.m, launch.grid.ctas, launch.cluster) > 0
        and (launch.only_with or 0) < slot_count
    )
