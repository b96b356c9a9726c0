"""Runs the runtime's own cost model and test of alignment while a build is planned."""

import ctypes
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotgemm.ir.archs import ARCHS
from aotgemm.formats.launch import Needs, Work, mask
from aotgemm.ir.program import Program, Shape, W
from aotgemm.system.native import loadable_copy
from aotgemm.kernels.hopper import geometry as hopper
from aotgemm.kernels.portable import rules as portable
from aotgemm.formats.tile import Tile
from aotgemm.system.toolchain import C_FLAGS, TEMPLATES, host_cc

# Instruction slots for one element; the special-function unit runs at an eighth of the rate.
_OPERATIONS = {"product": 0, "up": 0, "const": 0, "k": 0, "tanh": 20, "erf": 24, "log": 24}
_OPERATIONS |= dict.fromkeys(("exp2", "rcp", "rsqrt", "sqrt", "div"), 6) | {"reduce_lse": 10}
_FP32_PASSES = {"tf32": 1, "tf32x3": 3, "ieee": 8}


def work_of(tile: Tile, program: Program, arch: int) -> Work:
    size, factor = program.operands[W].size, portable.factor_size(program, arch)
    if tile.backend == "cute":
        geometry = hopper.Geometry(tile, program)
        resident, persistent = geometry.resident, geometry.persistent
        sub_cols = 0 if tile.direct else geometry.sub_cols
        copy_bytes = geometry.box(W).cols * size
        promotes = geometry.blocks * geometry.parts * program.promotes
        scales = promotes * geometry.scale_registers(geometry.part_cols)
    else:
        by_memory = ARCHS[arch].shared_bytes // portable.shared_bytes(tile, program, arch)
        by_registers = 65536 // (tile.m * tile.n + tile.warps * 32 * 80)
        resident, persistent = max(1, min(by_memory, by_registers)), False
        sub_cols, copy_bytes, promotes, scales = 0, hopper.SLAB_BYTES, 0, 0
    return Work(
        tma=int(tile.backend == "cute"),
        m=tile.m,
        n=tile.n,
        k=tile.k,
        stages=tile.stages,
        warps=tile.warps,
        split_k=tile.split_k,
        cluster_m=tile.cluster[0],
        cluster_n=tile.cluster[1],
        band=tile.band,
        sub_cols=sub_cols,
        resident=resident,
        persistent=int(persistent),
        pingpong=int(tile.pingpong),
        swap_ab=int(tile.swap_ab),
        direct=int(tile.direct),
        fallback=int(tile.fallback),
        products=len(program.weights),
        input_size=size,
        copy_bytes=copy_bytes,
        transposed=int(program.transposed(W)),
        passes=factor // size * (_FP32_PASSES[program.product.precision] if factor == 4 else 1),
        promotes=promotes,
        scales=scales,
        grouped=int(program.grouped),
        matrix_bytes=sum(program.operands[slot].size for slot in program.slots("matrix")),
        operations=sum(_OPERATIONS.get(node.op, 1) for node in program.nodes),
    )


@cache
def model() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "planner.so"
        host_cc(*C_FLAGS, "-shared", TEMPLATES / "planner.c", "-o", library)
        return ctypes.CDLL(loadable_copy(library.read_bytes()))


def costs(
    works: Sequence[Work],
    arch: int,
    shapes: Sequence[Shape],
    static_weights: bool,
) -> NDArray[np.float32]:
    """Microseconds by work and shape, on the card that stands for `arch`."""
    card = ARCHS[arch]
    table = np.empty((len(works), len(shapes)), np.float32)
    arrays = (
        np.array([tuple(vars(work).values()) for work in works], np.int32),
        np.array([arch, card.sms, card.l2_bytes, card.dram_gb_per_s], np.int32),
        np.array([(*shape, static_weights) for shape in shapes], np.int64),
        table,
    )
    model().cost_table(*table.shape, *_pointers(*arrays))
    return table


def fits(needs: Sequence[Needs], program: Program, shapes: Sequence[Shape]) -> NDArray[np.bool_]:
    """By variant and shape: whether packed operands in the program's layout meet those needs."""
    table = np.empty((len(needs), len(shapes)), np.bool_)
    masks = [(mask(each.aligned), mask(each.whole), mask(each.transposed)) for each in needs]
    operands = [
        (*operand.extent(*shape), operand.size, program.transposed(slot))
        for shape in shapes
        for slot, operand in enumerate(program.operands)
    ]
    arrays = (np.array(masks, np.uint32), np.array(operands, np.int64), table)
    model().fit_table(*table.shape, len(program.operands), *_pointers(*arrays))
    return table


def _pointers(*arrays: NDArray[Any]) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]
