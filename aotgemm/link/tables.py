"""Groups the records of headers by function, into the objects that the templates read.

The C tables refer to algos and kernels by index, so those are numbered here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, get_args

from aotgemm.formats.records import (
    FunctionRecord,
    Kernel,
    OpRecord,
    Tuned,
    UserKernelRecord,
    VariantRecord,
)
from aotgemm.formats.signature import Parameter
from aotgemm.ir.checkpoint import Format
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import FIRST_FIELD, CacheSlots, Layout, Program
from aotgemm.link.filters import c_type, numbered, operand_comment

_LAYOUTS = get_args(Layout)

# The size of a params struct's member, by how its operand is passed.
_MEMBER_BYTES = {"float": 4, "integer": 8, "address": 8}
_STRUCT_MEMBER_BYTES = 32  # Any other member is a struct of a pointer and three strides.
_MAX_ALIGNMENT = 8


def member_offsets(operands: Sequence[Operand]) -> list[int]:
    """Returns the offsets that a C compiler gives the members of a struct of these operands."""
    offsets = []
    offset = 0
    for operand in operands:
        size = _MEMBER_BYTES.get(operand.passed_as, _STRUCT_MEMBER_BYTES)
        alignment = min(size, _MAX_ALIGNMENT)
        padding = -offset % alignment
        offsets.append(offset + padding)
        offset += padding + size
    return offsets


@dataclass(frozen=True)
class Field:
    """A member of a params struct."""

    name: str
    c_type: str
    offset: int
    comment: str


class TunedCase(NamedTuple):
    variant_index: int  # of the variant that was the fastest
    case: Tuned


@dataclass(frozen=True)
class FunctionTable:
    """An op or a helper, with all of its variants."""

    name: str
    operands: tuple[Operand, ...]
    variants: list[VariantRecord]

    @cached_property
    def algos(self) -> dict[str, int]:
        """Maps each algo's name to its id."""
        return numbered(variant.algo for variant in self.variants)

    @cached_property
    def kernels(self) -> dict[Kernel, int]:
        """Maps each kernel to its index in the C table. Variants may share a kernel."""
        return numbered(kernel for variant in self.variants for kernel in variant.kernels)

    @cached_property
    def sum_orders(self) -> dict[str, int]:
        """Numbers the orders of summation. 0 is for "", which promises no equal bits."""
        return numbered(["", *(variant.sum_order for variant in self.variants)])

    @cached_property
    def tuned(self) -> list[TunedCase]:
        """The tuned cases of all variants, sorted by shape for the runtime's binary search. The
        runtime takes a shape's first case that applies, so those that relay come first."""
        cases = [
            TunedCase(index, case)
            for index, variant in enumerate(self.variants)
            for case in variant.tuned
        ]

        def order(tuned: TunedCase) -> tuple[int, ...]:
            case = tuned.case
            return case.m, case.n, case.k, case.batch, not case.relays

        return sorted(cases, key=order)


@dataclass(frozen=True)
class OpTable(FunctionTable):
    program: Program
    shapes: tuple[Shape, ...]
    layouts: tuple[Layout, ...]
    steps: str | None = None  # as in `OpRecord`
    dtype_name: str | None = None  # likewise

    @cached_property
    def fields(self) -> list[Field]:
        """The members of the params struct."""
        operands = self.operands[FIRST_FIELD:]
        return [
            Field(operand.name, c_type(operand), offset, operand_comment(operand))
            for operand, offset in zip(operands, member_offsets(operands), strict=True)
        ]

    @property
    def key_cache(self) -> int:
        """The slot at which the fields of `kv_cache` start, or 0 if the op lacks any of them."""
        caches = self.program.slots("cache")
        if caches and CacheSlots.starting_at(caches[0]).blocks < len(self.operands):
            return caches[0]
        return 0


@dataclass(frozen=True)
class HelperTable(FunctionTable):
    helper: Helper
    size_name: str | None  # the name of a second C function, which gives the output's size
    checkpoints: tuple[Format, ...] = ()  # the formats that a packer reads
    sorted_name: str | None = None  # the name of a packer's C function for act-order


@dataclass(frozen=True)
class UserKernelTable:
    """A user's kernel, with all of its variants."""

    name: str
    parameters: tuple[Parameter, ...]
    variants: list[UserKernelRecord]
    algos: dict[str, int]  # each algo's id, by its name

    @property
    def hints(self) -> list[int]:
        return [parameter.hint for parameter in self.parameters]


def user_kernel_tables(
    records: Sequence[UserKernelRecord], prefix: str = ""
) -> list[UserKernelTable]:
    """Groups the variants of users' kernels by kernel, in the spec's order."""
    in_order = sorted(records, key=lambda record: (record.index, record.algo_index, record.arch))
    variants_by_name: dict[str, list[UserKernelRecord]] = {}
    for record in in_order:
        variants_by_name.setdefault(prefix + record.name, []).append(record)
    return [
        UserKernelTable(
            name=name,
            parameters=variants[0].parameters,
            variants=variants,
            algos=numbered(variant.algo for variant in variants),
        )
        for name, variants in variants_by_name.items()
    ]


def function_tables(
    records: Sequence[tuple[FunctionRecord, VariantRecord]], prefix: str
) -> tuple[list[OpTable], list[HelperTable]]:
    """Groups the variants of ops and helpers by function, in the library's order."""
    variants_by_function: dict[FunctionRecord, list[VariantRecord]] = {}
    for function, variant in sorted(records, key=_table_order):
        variants_by_function.setdefault(function, []).append(variant)

    # An op may have objects from several releases, of which only the newer ones know its steps and
    # the name of its dtype.
    newer_records = {
        function.name: function
        for function, _variant in records
        if isinstance(function, OpRecord) and function.steps is not None
    }

    ops = []
    helpers = []
    for function, variants in variants_by_function.items():
        if isinstance(function, OpRecord):
            op = OpTable(
                name=prefix + function.name,
                operands=function.operands,
                variants=variants,
                program=function.program,
                shapes=function.shapes,
                layouts=function.layouts,
                steps=newer_records.get(function.name, function).steps,
                dtype_name=newer_records.get(function.name, function).dtype_name,
            )
            ops.append(op)
        else:
            helper = HelperTable(
                name=prefix + function.name,
                operands=function.operands,
                variants=variants,
                helper=function.helper,
                size_name=prefix + function.size_name if function.size_name else None,
                checkpoints=function.checkpoints,
                sorted_name=prefix + function.sorted_name if function.sorted_name else None,
            )
            helpers.append(helper)
    return ops, helpers


def _table_order(record: tuple[FunctionRecord, VariantRecord]) -> tuple[int, int, int, int]:
    function, variant = record
    return function.index, variant.index, variant.arch, _LAYOUTS.index(variant.layout)
