"""manifest.json: all that tools and bindings need to know about a library."""

import json
from dataclasses import asdict
from typing import Any

from aotgemm import __version__
from aotgemm.archs import arch_name
from aotgemm.epilogue.program import FIRST_FIELD
from aotgemm.link.records import VariantRecord
from aotgemm.link.tables import CustomTable, OpTable

FORMAT = 1


def manifest_text(name: str, ops: list[OpTable], kernels: list[CustomTable]) -> str:
    manifest = {
        "format": FORMAT,
        "aotgemm": __version__,
        "name": name,
        "ops": [_op(op) for op in ops if not op.quantizes],
        "quantizers": [_quantizer(op) for op in ops if op.quantizes],
        "kernels": [_kernel(kernel) for kernel in kernels],
    }
    return json.dumps(manifest, separators=(",", ":")) + "\n"


def _op(op: OpTable) -> dict[str, Any]:
    operands = [asdict(operand) for operand in op.program.operands]
    return {
        "name": op.name,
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
        "algos": [
            {
                "id": index,
                "name": algo,
                "variants": [_variant(each) for each in op.variants if each.algo == algo],
            }
            for algo, index in op.algos.items()
        ],
    }


def _quantizer(op: OpTable) -> dict[str, Any]:
    return {
        "name": op.name,
        "operands": [asdict(operand) for operand in op.program.operands],
        "variants": [_variant(variant) for variant in op.variants],
    }


def _kernel(kernel: CustomTable) -> dict[str, Any]:
    return {
        "name": kernel.name,
        "parameters": [asdict(each) | {"c_type": each.c_type} for each in kernel.parameters],
        "algos": [
            {
                "id": index,
                "name": algo,
                "variants": [
                    {"arch": arch_name(each.arch), "cubins": [asdict(each.kernel)]}
                    for each in kernel.variants
                    if each.algo == algo
                ],
            }
            for algo, index in kernel.algos.items()
        ],
    }


def _variant(variant: VariantRecord) -> dict[str, Any]:
    return {
        "arch": arch_name(variant.arch),
        "layout": variant.layout,
        "cubins": [asdict(kernel) for kernel, _ in variant.launches],
        "promising": variant.promising,
    }
