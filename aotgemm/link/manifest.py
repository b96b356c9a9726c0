"""manifest.json: all that tools and bindings need to know about a library."""

import json
from dataclasses import asdict
from typing import Any

from aotgemm import __version__
from aotgemm.archs import arch_name
from aotgemm.epilogue.program import FIRST_FIELD
from aotgemm.link.records import CustomRecord, VariantRecord
from aotgemm.link.tables import CustomTable, OpTable
from aotgemm.manifest import FORMAT


def manifest_text(name: str, ops: list[OpTable], kernels: list[CustomTable]) -> str:
    manifest = {
        "format": FORMAT,
        "aotgemm": __version__,
        "name": name,
        "ops": [_entry(op, **_gemm(op)) for op in ops if not op.quantizes],
        "quantizers": [_entry(op, operands=_operands(op)) for op in ops if op.quantizes],
        "kernels": [
            _entry(kernel, parameters=[asdict(p) | {"c_type": p.c_type} for p in kernel.parameters])
            for kernel in kernels
        ],
    }
    return json.dumps(manifest, separators=(",", ":")) + "\n"


def _entry(table: OpTable | CustomTable, **facts: Any) -> dict[str, Any]:
    algos: list[dict[str, Any]] = [
        {"id": index, "name": name, "variants": []} for name, index in table.algos.items()
    ]
    for variant in table.variants:
        algos[table.algos[variant.algo]]["variants"].append(_variant(variant))
    return {"name": table.name, **facts, "algos": algos}


def _operands(op: OpTable) -> list[dict[str, Any]]:
    return [asdict(operand) for operand in op.program.operands]


def _gemm(op: OpTable) -> dict[str, Any]:
    operands = _operands(op)
    return {
        "problem": operands[:FIRST_FIELD],
        "params": [
            operand | {"c_type": field.c_type, "offset": field.offset}
            for operand, field in zip(operands[FIRST_FIELD:], op.fields, strict=True)
        ],
        "product": asdict(op.program.product),
        "batching": op.program.batching,
        "nodes": [asdict(node) for node in op.program.nodes],
        "shapes": op.shapes,
        "layouts": op.layouts,
    }


def _variant(variant: VariantRecord | CustomRecord) -> dict[str, Any]:
    entry = {"arch": arch_name(variant.arch), "cubins": list(map(asdict, variant.kernels))}
    if isinstance(variant, CustomRecord):
        return entry
    return entry | {"layout": variant.layout, "promising": variant.promising}
