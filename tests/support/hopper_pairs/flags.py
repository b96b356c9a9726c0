"""Lists what the Hopper kernel's code branches on, as named flags with a few values each."""

import inspect
from dataclasses import fields
from functools import cached_property

from aotgemm.ir.nodes import ACROSS, NodeKind
from aotgemm.ir.program import A, D, W
from aotgemm.kernels.hopper.warps import Role


def _weights(config):
    program = config.program
    if program.packing and program.fp8:  # these have decoders of their own
        return f"packed {program.operands[W].dtype} with fp8"
    if program.narrow_weights:
        return ("packed " if program.packing else "converted ") + program.operands[W].dtype
    return {1: "fp8" if program.fp8 else "int8", 2: "16-bit", 4: "tf32"}[program.operands[W].size]


def _reduction(config):
    return "+".join(sorted(config.program.reductions.values()))


def _rope(config):
    heads = config.program.heads
    if not heads or not heads.rotary_dim:
        return None
    return "interleaved" if heads.interleaved else "half"


def _has_node(*ops):
    return lambda config: any(node.op in ops for node in config.program.nodes)


def _has_input(kind):
    return lambda config: bool(config.program.slots(kind, output=False))


def _has_warp(role):
    return lambda config: role in config.producer_warps


def _of_packing(read):
    return lambda config: config.program.packing and read(config.program.packing)


# A flag that is named `owner.attribute` accounts for that attribute in `unaccounted`.
FLAGS = {
    # The tile. Its boolean fields are flags without being named here.
    "tile.warps": lambda config: config.tile.warps,
    "tile.split_k": lambda config: config.tile.split_k > 1,
    "tile.cluster": lambda config: tuple(ctas > 1 for ctas in config.tile.cluster),
    "tile.k": lambda config: config.geometry.slabs > 1,
    # The types.
    "weights": _weights,
    "fp16 activations": lambda config: config.program.operands[A].dtype == "fp16",
    "bytes of an output": lambda config: config.program.operands[D].size,
    "product.a_scaling": lambda config: bool(config.geometry.a_scales),
    "product.w_scaling": lambda config: bool(config.geometry.w_scales),
    "packing.zero_points": _of_packing(lambda packing: packing.zero_points),
    "packing.group_size": _of_packing(lambda packing: packing.group < 128),
    "program.exact": lambda config: config.program.exact,
    # How the sums are promoted: through how many sets of partial sums, and in how many slices.
    "program.promotes": lambda config: min(config.registers.partials, 2),
    "slices of a promotion": lambda config: config.registers.col_slices,
    # The matrices.
    "program.layout": lambda config: config.program.layout,
    "program.batching": lambda config: config.program.batching,
    "program.gathers": lambda config: config.program.gathers,
    "program.scatters": lambda config: config.program.scatters,
    # The epilogue.
    "program.gated": lambda config: config.program.gated,
    "reduction": _reduction,
    "matrix input": _has_input("matrix"),
    "column vector": _has_input("per_col"),
    "row vector": _has_input("per_row"),
    "parts of K": _has_input("k_parts"),
    "optional step": _has_node(NodeKind.IF_PRESENT),
    "second output": lambda config: len(config.program.slots("matrix", output=True)) > 1,
    "sum across columns": _has_node(NodeKind.SUM_ACROSS),
    "maximum across columns": _has_node(NodeKind.MAX_ACROSS),
    "stores parts": _has_node(NodeKind.STORE_PARTS),
    "program.heads": lambda config: bool(config.program.heads),
    "heads.interleaved": _rope,
    "cache": _has_node(NodeKind.STORE_CACHE),
    "several passes": _has_node(*ACROSS),
    # What `Config` derives.
    "several atoms": lambda config: config.geometry.atoms > 1,
    "narrow wgmma": lambda config: config.geometry.cols <= 32,
    "warpgroups share K": lambda config: config.geometry.sharing_k > 1,
    "several owners of a split": lambda config: config.geometry.owners > 1,
    "geometry.uses_mma_sync": lambda config: config.geometry.uses_mma_sync,
    "geometry.exchanges_async": lambda config: config.geometry.exchanges_async,
    "geometry.skips_empty_rows": lambda config: config.geometry.skips_empty_rows,
    "geometry.group_width_step": lambda config: config.geometry.group_width_step > 0,
    "config.moves_registers": lambda config: config.moves_registers,
    "config.persistent": lambda config: config.persistent,
    "config.can_relay": lambda config: config.can_relay,
    "shares an SM": lambda config: config.resident > 1,
    "smem.hands_over": lambda config: config.smem.hands_over,
    "prefetching warp": _has_warp(Role.PREFETCH),
    "paced stages": lambda config: config.early_fetch.fills_while_paced,
}

# The attributes that need no flag of their own, by reason.
NOT_FLAGS = {
    "the rules refuse it, or it never varies": {
        "product.precision",
        "program.in_fp64",
    },
    "the code is the same for every value": {
        "tile.m",
        "tile.n",
        "tile.stages",
        "tile.swizzle",
        "heads.dim",
        "heads.counts",
        "registers.spills",
        "registers.epilogue_spills",
    },
    "other flags decide it": {
        "program.operands",
        "program.nodes",
        "program.product",
        "program.fp8",
        "program.grouped",
        "program.stacked",
        "program.narrow_weights",
        "product.acc",
        "product.fast_accum",
        "packing.codes",
        "packing.scale_type",
        "heads.rotary_dim",
        "geometry.converts",
        "geometry.integers",
        "geometry.ragged",
    },
}
_NEED_NO_FLAG = set().union(*NOT_FLAGS.values())


def values_of(config):
    """Each flag's name with its value, in a fixed order."""
    values = {name: read(config) for name, read in FLAGS.items()}
    for field in fields(config.tile):
        if field.type is bool and f"tile.{field.name}" not in _NEED_NO_FLAG:
            values[f"tile.{field.name}"] = getattr(config.tile, field.name)
    return tuple((name, str(value)) for name, value in values.items())


def unaccounted(config):
    """The fields of its tile and program, and the booleans derived from them, that are neither
    flags nor in NOT_FLAGS. Each of those could be a branch of the kernel that nothing compiles."""
    program = config.program
    records = {"tile": config.tile, "program": program, "product": program.product}
    records |= {"packing": program.packing, "heads": program.heads}
    derived = {"config": config, "geometry": config.geometry, "registers": config.registers}
    derived |= {"smem": config.smem, "program": program}
    names = {
        f"{owner}.{field.name}"
        for owner, record in records.items()
        for field in (fields(record) if record else ())
    }
    names |= {f"{owner}.{name}" for owner in derived for name in _booleans(derived[owner])}
    return names - dict(values_of(config)).keys() - _NEED_NO_FLAG


def _booleans(instance):
    members = inspect.getmembers(type(instance))
    kinds = property | cached_property
    properties = [name for name, member in members if isinstance(member, kinds)]
    names = [*vars(instance), *properties]
    return [name for name in names if isinstance(getattr(instance, name), bool)]
