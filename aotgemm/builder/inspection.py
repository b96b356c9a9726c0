"""The command `aotgemm inspect`, which prints the functions and the variants of a build."""

from collections.abc import Sequence
from pathlib import Path

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Column, Table

from aotgemm.formats.manifest import (
    AlgoEntry,
    HelperEntry,
    KernelEntry,
    OpEntry,
    VariantEntry,
    matching_names,
    read_manifest,
)

Function = OpEntry | HelperEntry | KernelEntry

_FIGURE_TITLES = ("launches", "registers", "shared bytes", "spilled bytes", "code bytes")


def inspect(folder: Path, patterns: Sequence[str]) -> None:
    manifest = read_manifest(folder)
    console = Console(width=160, highlight=False, markup=False)
    functions: list[Function] = [*manifest.ops, *manifest.helpers, *manifest.kernels]
    entries = {entry.name: entry for entry in functions}
    for name in matching_names(list(entries), patterns):
        parameters = ", ".join(_parameters_to_show(entries[name]))
        console.print(f"{name}({parameters})", soft_wrap=True)
        console.print(_variant_table(entries[name].algos))

    # The summary covers the whole library, whatever the patterns select.
    variants = [variant for entry in functions for algo in entry.algos for variant in algo.variants]
    cubins = {cubin.file: cubin for variant in variants for cubin in variant.cubins}
    toolchains = "; ".join(sorted({cubin.toolchain for cubin in cubins.values()}))
    console.print(f"{len(entries)} functions, {len(variants)} variants, {len(cubins)} kernels")
    console.print(f"Built by aotgemm {manifest.aotgemm} with {toolchains}")
    for path in sorted(folder.glob(f"lib/lib{manifest.name}.*")):
        if not path.is_symlink():
            console.print(f"{path.relative_to(folder)}: {path.stat().st_size / 1e6:.2f} MB")


def _parameters_to_show(entry: Function) -> list[str]:
    if isinstance(entry, KernelEntry):
        return [f"{parameter.name}: {parameter.type}" for parameter in entry.parameters]
    shown = []
    for operand in entry.operands:
        if operand.kind not in ("integer", "bytes"):
            type_name = f"packed {operand.dtype}" if operand.packing else operand.dtype
            shown.append(f"{operand.name}: {type_name}")
    return shown


def _variant_table(algos: Sequence[AlgoEntry]) -> Table:
    figure_columns = [Column(title, justify="right") for title in _FIGURE_TITLES]
    table = Table(
        Column("id", justify="right"), "algo", "arch", "layout", *figure_columns, box=SIMPLE_HEAD
    )
    for algo in algos:
        for variant in algo.variants:
            layout = "any" if algo.name.endswith("fallback") else (variant.layout or "")
            figures = [str(figure) for figure in _figures(variant)]
            table.add_row(str(algo.id), algo.name, variant.arch, layout, *figures)
    return table


def _figures(variant: VariantEntry) -> list[int]:
    """Returns a number for each of _FIGURE_TITLES."""
    cubins = variant.cubins
    return [
        len(cubins),
        max(cubin.registers for cubin in cubins),
        max(cubin.shared_bytes for cubin in cubins),
        max(cubin.stack_bytes for cubin in cubins),
        sum(cubin.image_bytes for cubin in cubins),
    ]
