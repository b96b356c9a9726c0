"""Brings the records of a format 1 header up to format 2, as JSON and before they are checked."""

from typing import Any

from aotgemm.ir.program import REDUCTIONS

# Format 1 wrote a quantizer as an op, whose A, W and D were x, a_scale and a.
QUANTIZER_PARAMETERS = ("m", "k", "x", "a", "a_scale")


def from_format_1(records: dict[str, Any]) -> None:
    """Raises LookupError, TypeError or AttributeError if they are damaged."""
    if "op" not in records or "variant" not in records:
        return
    op, variant = records["op"], records["variant"]
    grids = [launch["grid"] for _, launch in variant["launches"]]
    for grid in grids:
        grid["ctas"] = grid.pop("blocks", 1)
    if op.pop("quantizes", False):
        operands = records.pop("op")["program"]["operands"]
        helper = {"kind": "quantize", "operands": operands, "parameters": QUANTIZER_PARAMETERS}
        records["helper"] = op | {"helper": helper}
        variant["needs"]["most_k"] = variant.pop("work").get("k", 0)
        for grid in grids:
            grid["across_k"] = True
    elif variant["work"].pop("tma", 0):
        _describe_hopper(variant, op)


def _describe_hopper(variant: dict[str, Any], op: dict[str, Any]) -> None:
    """`tma` stood for all that was true of the Hopper kernel."""
    work = variant["work"]
    work["has_producer"] = work["split_in_cluster"] = 1
    cooperative = not work.get("swap_ab") and not work.get("pingpong")
    work["skips_empty_rows"] = int(cooperative and work.get("grouped", 0))
    reduces = any(node["op"] in REDUCTIONS for node in op["program"]["nodes"])
    if work["split_k"] == 1 and not reduces:
        variant["sum_order"] = "wgmma"
