"""Makes a library's manifest from its tables."""

from aotgemm.formats.manifest import (
    FORMAT,
    AlgoEntry,
    FieldEntry,
    HelperEntry,
    KernelEntry,
    Manifest,
    OpEntry,
    ParameterEntry,
    VariantEntry,
)
from aotgemm.formats.records import CustomRecord, VariantRecord
from aotgemm.ir.archs import arch_name
from aotgemm.ir.program import FIRST_FIELD, A, D, W
from aotgemm.link.tables import CustomTable, FunctionTable, HelperTable, OpTable
from aotgemm.version import __version__


def manifest_text(
    name: str, ops: list[OpTable], helpers: list[HelperTable], kernels: list[CustomTable]
) -> str:
    entries = [_helper(helper) for helper in helpers]
    return Manifest(
        FORMAT,
        __version__,
        name,
        tuple(map(_op, ops)),
        tuple(entry for entry in entries if entry.kind == "quantize"),
        tuple(map(_kernel, kernels)),
        tuple(entry for entry in entries if entry.kind != "quantize"),
    ).text()


def _op(op: OpTable) -> OpEntry:
    program, operands = op.program, op.program.operands
    params = tuple(
        FieldEntry(**vars(operand), c_type=field.c_type, offset=field.offset)
        for operand, field in zip(operands[FIRST_FIELD:], op.fields, strict=True)
    )
    return OpEntry(
        op.name,
        (operands[A], operands[W], operands[D]),
        params,
        program.product,
        program.batching,
        program.nodes,
        op.shapes,
        op.layouts,
        _algos(op),
        program.heads,
    )


def _helper(table: HelperTable) -> HelperEntry:
    helper = table.helper
    return HelperEntry(
        table.name,
        helper.operands,
        _algos(table),
        helper.kind,
        helper.parameters,
        table.size_name,
        helper.settings,
    )


def _kernel(kernel: CustomTable) -> KernelEntry:
    parameters = (ParameterEntry(p.name, p.type, p.hint, p.c_type) for p in kernel.parameters)
    return KernelEntry(kernel.name, tuple(parameters), _algos(kernel))


def _algos(table: FunctionTable | CustomTable) -> tuple[AlgoEntry, ...]:
    variants: dict[str, list[VariantEntry]] = {name: [] for name in table.algos}
    for variant in table.variants:
        variants[variant.algo].append(_variant(variant))
    return tuple(AlgoEntry(id, name, tuple(variants[name])) for name, id in table.algos.items())


def _variant(variant: VariantRecord | CustomRecord) -> VariantEntry:
    arch, cubins = arch_name(variant.arch), tuple(variant.kernels)
    if isinstance(variant, CustomRecord):
        return VariantEntry(arch, cubins)
    return VariantEntry(arch, cubins, variant.layout, variant.promising)
