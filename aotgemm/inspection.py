"""`aotgemm inspect`: what a build holds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Column, Table

from aotgemm.manifest import matching, read_manifest

_NUMBERS = ("launches", "registers", "shared bytes", "spilled bytes", "code bytes")


def inspect(folder: Path, patterns: Sequence[str]) -> None:
    manifest, console = read_manifest(folder), Console(width=160, highlight=False, markup=False)
    entries = {e["name"]: e for key in ("ops", "quantizers", "kernels") for e in manifest[key]}
    for name in matching(list(entries), patterns):
        console.print(f"{name}({', '.join(_operands(entries[name]))})", soft_wrap=True)
        console.print(_table(entries[name]["algos"]))
    variants = [v for e in entries.values() for algo in e["algos"] for v in algo["variants"]]
    cubins = {cubin["file"]: cubin for variant in variants for cubin in variant["cubins"]}
    toolchains = "; ".join(sorted({cubin["toolchain"] for cubin in cubins.values()}))
    console.print(f"{len(entries)} functions, {len(variants)} variants, {len(cubins)} kernels")
    console.print(f"Built by aotgemm {manifest['aotgemm']} with {toolchains}")
    for path in sorted(folder.glob(f"lib/lib{manifest['name']}.*")):
        console.print(f"{path.relative_to(folder)}: {path.stat().st_size / 1e6:.2f} MB")


def _operands(entry: dict[str, Any]) -> list[str]:
    keys = ("problem", "params", "operands", "parameters")
    operands = [operand for key in keys for operand in entry.get(key, ())]
    return [f"{each['name']}: {each.get('dtype') or each['type']}" for each in operands]


def _table(algos: list[dict[str, Any]]) -> Table:
    numbers = [Column(title, justify="right") for title in _NUMBERS]
    table = Table(
        Column("id", justify="right"), "algo", "arch", "layout", *numbers, box=SIMPLE_HEAD
    )
    for algo, variant in [(each, own) for each in algos for own in each["variants"]]:
        cubins = variant["cubins"]
        most = [max(c[key] for c in cubins) for key in ("registers", "shared_bytes", "stack_bytes")]
        layout = "any" if algo["name"].endswith("fallback") else variant.get("layout", "")
        row = (algo["id"], algo["name"], variant["arch"], layout, len(cubins), *most)
        table.add_row(*map(str, (*row, sum(cubin["image_bytes"] for cubin in cubins))))
    return table
