"""`aotgemm inspect`: what a build holds."""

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
    matching,
    read_manifest,
)

Function = OpEntry | HelperEntry | KernelEntry

_NUMBERS = ("launches", "registers", "shared bytes", "spilled bytes", "code bytes")


def inspect(folder: Path, patterns: Sequence[str]) -> None:
    manifest, console = read_manifest(folder), Console(width=160, highlight=False, markup=False)
    functions: list[Function] = [*manifest.ops, *manifest.helpers, *manifest.kernels]
    entries = {entry.name: entry for entry in functions}
    for name in matching(list(entries), patterns):
        console.print(f"{name}({', '.join(_operands(entries[name]))})", soft_wrap=True)
        console.print(_table(entries[name].algos))
    variants = [variant for entry in functions for algo in entry.algos for variant in algo.variants]
    cubins = {cubin.file: cubin for variant in variants for cubin in variant.cubins}
    toolchains = "; ".join(sorted({cubin.toolchain for cubin in cubins.values()}))
    console.print(f"{len(entries)} functions, {len(variants)} variants, {len(cubins)} kernels")
    console.print(f"Built by aotgemm {manifest.aotgemm} with {toolchains}")
    for path in sorted(folder.glob(f"lib/lib{manifest.name}.*")):
        console.print(f"{path.relative_to(folder)}: {path.stat().st_size / 1e6:.2f} MB")


def _operands(entry: Function) -> list[str]:
    if isinstance(entry, KernelEntry):
        return [f"{each.name}: {each.type}" for each in entry.parameters]
    shown = (each for each in entry.operands if each.kind not in ("integer", "bytes"))
    return [f"{each.name}: {'packed ' if each.packing else ''}{each.dtype}" for each in shown]


def _table(algos: Sequence[AlgoEntry]) -> Table:
    numbers = [Column(title, justify="right") for title in _NUMBERS]
    table = Table(
        Column("id", justify="right"), "algo", "arch", "layout", *numbers, box=SIMPLE_HEAD
    )
    for algo in algos:
        for variant in algo.variants:
            cubins = variant.cubins
            layout = "any" if algo.name.endswith("fallback") else variant.layout or ""
            figures = (
                len(cubins),
                max(cubin.registers for cubin in cubins),
                max(cubin.shared_bytes for cubin in cubins),
                max(cubin.stack_bytes for cubin in cubins),
                sum(cubin.image_bytes for cubin in cubins),
            )
            table.add_row(*map(str, (algo.id, algo.name, variant.arch, layout, *figures)))
    return table
