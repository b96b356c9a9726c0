"""Converts the records of a header from an older format to the current one, a format at a time.

It works on the parsed JSON, before that is checked against the models in `records.py`. It describes
files that exist, so it spells out their keys, and takes none from today's classes.
"""

from typing import Any

from aotgemm.ir.nodes import REDUCTIONS

# Format 1 wrote a quantizer as an op, whose A was x, whose W was a_scale, and whose D was a. These
# are its C function's parameters, in their order.
QUANTIZER_PARAMETERS = ("m", "k", "x", "a", "a_scale")

OLDER_FORMATS = ("1", "2")

# The keys of format 2's `work` that all families share, each with its name in format 3.
_SHARED_WORK_KEYS = {
    "m": "m",
    "n": "n",
    "k": "k",
    "stages": "stages",
    "warps": "warps",
    "split_k": "split_k",
    "cluster_m": "cluster_m",
    "cluster_n": "cluster_n",
    "band": "band",
    "resident": "resident",
    "products": "products",
    "input_size": "input_size",
    "copy_bytes": "copy_bytes",
    "matrix_bytes": "matrix_bytes",
    "operations": "operations",
    "passes": "mma_passes",
    "row_bytes": "stored_chunk_bytes",
    "converts": "conversion_instructions",
    "least_m": "min_m",
    "m_step": "m_step",
    "persistent": "persistent",
    "swap_ab": "swap_ab",
    "direct": "direct",
    "fallback": "fallback",
    "transposed": "transposed",
    "grouped": "grouped",
}
# The keys that become a family's details.
_HOPPER_WORK_KEYS = {
    "pingpong": "pingpong",
    "realigns": "unaligned",
    "split_async": "exchanges_async",
    "warps_share_k": "warpgroups_share_k",
    "skips_empty_rows": "skips_empty_rows",
    "promotes": "promotions",
    "scales": "scale_reads",
    "sub_cols": "sub_tile_cols",
    "waiting_stores": "waiting_stores",
}
_TRITON_WORK_KEYS = {
    "tma": "tma",
    "warp_mma": "warp_mma",
    "scalar": "scalar_fmas",
    "promotes": "promotes",
}

# The numbers of the checkpoint formats that format 2's packers read, by their weight format.
_CHECKPOINTS_OF_PACKERS = {
    "int4": [1, 2, 3, 4, 5, 9, 10],
    "int8": [1, 2, 3, 4, 5, 9, 10, 11, 12, 13],
    "e4m3": [1],
    "mxfp4": [6, 14],
    "nvfp4": [7, 8],
}


def migrate(records: dict[str, Any], old_format: str) -> None:
    """Changes the records in place. `old_format` is one of OLDER_FORMATS.

    Raises LookupError, TypeError, ValueError or AttributeError if they are damaged.
    """
    if "variant" not in records:
        return  # No other record has changed, except together with a variant's.
    if old_format == "1" and "op" in records:
        _from_format_1(records)
    _from_format_2(records["variant"])
    if "helper" in records and records["helper"]["helper"]["kind"] == "pack":
        _list_checkpoints(records["helper"])


def _list_checkpoints(packer: dict[str, Any]) -> None:
    """In format 2, a packer's weight format implied which checkpoints it reads."""
    packing = packer["helper"]["operands"][0]["packing"]
    packer["checkpoints"] = _CHECKPOINTS_OF_PACKERS[packing["codes"]]


def _from_format_2(variant: dict[str, Any]) -> None:
    """Format 2 had one flat `work` for all families, and it left out every value of 0."""
    needs = variant["needs"]
    needs["max_k"] = needs.pop("most_k", 0)
    needs["max_m"] = needs.pop("most_m", 0)

    old_work = variant.get("work")
    if old_work is None:  # a helper has none
        return
    work = _renamed(old_work, _SHARED_WORK_KEYS)
    if old_work.get("has_producer"):
        work["family"] = "hopper"
        details = _renamed(old_work, _HOPPER_WORK_KEYS)
    else:
        work["family"] = "triton"
        details = _renamed(old_work, _TRITON_WORK_KEYS)
        splits = work["split_k"] != 1
        details["sums_in_second_launch"] = int(splits and not old_work.get("split_in_kernel"))
    work["details"] = {name: value for name, value in details.items() if value}
    variant["work"] = work
    if work["min_m"]:
        _describe_chosen_rows(variant)


def _renamed(old_work: dict[str, Any], new_keys: dict[str, str]) -> dict[str, Any]:
    return {new_key: old_work.get(old_key, 0) for old_key, new_key in new_keys.items()}


def _describe_chosen_rows(variant: dict[str, Any]) -> None:
    """In format 2, `least_m` implied that a call's rows change the first launch's grid, and the
    boxes of its maps of A. In format 3 the launch says so."""
    work = variant["work"]
    _kernel, launch = variant["launches"][0]
    launch["grid"]["tile_m_factor"] = work["cluster_m"]
    for arg in launch["args"]:
        is_map_of_a = "box" in arg and arg.get("value", 0) == 0
        if is_map_of_a:
            arg["tile_m_divisor"] = work["cluster_n"]


def _from_format_1(records: dict[str, Any]) -> None:
    op = records["op"]
    variant = records["variant"]
    for grid in _grids(variant):
        grid["ctas"] = grid.pop("blocks", 1)
    if op.pop("quantizes", False):
        _convert_quantizer_to_helper(records)
    elif variant["work"].pop("tma", 0):
        _describe_hopper_kernel(variant, op)


def _grids(variant: dict[str, Any]) -> list[dict[str, Any]]:
    return [launch["grid"] for _, launch in variant["launches"]]


def _convert_quantizer_to_helper(records: dict[str, Any]) -> None:
    op = records.pop("op")
    helper = {
        "kind": "quantize",
        "operands": op["program"]["operands"],
        "parameters": QUANTIZER_PARAMETERS,
    }
    records["helper"] = op | {"helper": helper}

    variant = records["variant"]
    work = variant.pop("work")
    variant["needs"]["most_k"] = work.get("k", 0)
    for grid in _grids(variant):
        grid["across_k"] = True


def _describe_hopper_kernel(variant: dict[str, Any], op: dict[str, Any]) -> None:
    """In format 1, the one flag `tma` meant the Hopper kernel. Format 2 has a field per trait."""
    work = variant["work"]
    work["has_producer"] = 1
    cooperative = not work.get("swap_ab") and not work.get("pingpong")
    work["skips_empty_rows"] = int(cooperative and work.get("grouped", 0))
    reduces = any(node["op"] in REDUCTIONS for node in op["program"]["nodes"])
    if work["split_k"] == 1 and not reduces:
        variant["sum_order"] = "wgmma"
