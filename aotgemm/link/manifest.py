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
from aotgemm.formats.records import UserKernelRecord, VariantRecord
from aotgemm.ir.archs import arch_name
from aotgemm.ir.program import FIRST_FIELD, A, D, W
from aotgemm.link.tables import FunctionTable, HelperTable, OpTable, UserKernelTable
from aotgemm.version import __version__


def manifest_text(
    name: str, ops: list[OpTable], helpers: list[HelperTable], kernels: list[UserKernelTable]
) -> str:
    helper_entries = [_helper_entry(helper) for helper in helpers]
    manifest = Manifest(
        format=FORMAT,
        aotgemm=__version__,
        name=name,
        ops=tuple(_op_entry(op) for op in ops),
        quantizers=tuple(entry for entry in helper_entries if entry.kind == "quantize"),
        kernels=tuple(_kernel_entry(kernel) for kernel in kernels),
        other_helpers=tuple(entry for entry in helper_entries if entry.kind != "quantize"),
    )
    return manifest.text()


def _op_entry(op: OpTable) -> OpEntry:
    program = op.program
    operands = program.operands
    params = tuple(
        FieldEntry(**vars(operand), c_type=field.c_type, offset=field.offset)
        for operand, field in zip(operands[FIRST_FIELD:], op.fields, strict=True)
    )
    return OpEntry(
        name=op.name,
        problem=(operands[A], operands[W], operands[D]),
        params=params,
        product=program.product,
        batching=program.batching,
        nodes=program.nodes,
        shapes=op.shapes,
        layouts=op.layouts,
        algos=_algo_entries(op),
        heads=program.heads,
    )


def _helper_entry(table: HelperTable) -> HelperEntry:
    helper = table.helper
    return HelperEntry(
        name=table.name,
        operands=helper.operands,
        algos=_algo_entries(table),
        kind=helper.kind,
        parameters=helper.parameters,
        size_name=table.size_name,
        settings=helper.settings,
        sorted_name=table.sorted_name,
    )


def _kernel_entry(kernel: UserKernelTable) -> KernelEntry:
    parameters = tuple(
        ParameterEntry(
            name=parameter.name, type=parameter.type, hint=parameter.hint, c_type=parameter.c_type
        )
        for parameter in kernel.parameters
    )
    return KernelEntry(name=kernel.name, parameters=parameters, algos=_algo_entries(kernel))


def _algo_entries(table: FunctionTable | UserKernelTable) -> tuple[AlgoEntry, ...]:
    variants_by_algo: dict[str, list[VariantEntry]] = {name: [] for name in table.algos}
    for variant in table.variants:
        variants_by_algo[variant.algo].append(_variant_entry(variant))
    return tuple(
        AlgoEntry(id=algo_id, name=name, variants=tuple(variants_by_algo[name]))
        for name, algo_id in table.algos.items()
    )


def _variant_entry(variant: VariantRecord | UserKernelRecord) -> VariantEntry:
    arch = arch_name(variant.arch)
    cubins = tuple(variant.kernels)
    if isinstance(variant, UserKernelRecord):
        return VariantEntry(arch=arch, cubins=cubins)
    return VariantEntry(
        arch=arch, cubins=cubins, layout=variant.layout, promising=variant.promising
    )
