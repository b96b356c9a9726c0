"""Runs the runtime's own cost model and test of alignment while a build is planned."""

import ctypes
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotgemm.formats.launch import Needs, Work, mask
from aotgemm.ir.archs import ARCHS
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import Program
from aotgemm.system.native import loadable_copy
from aotgemm.system.toolchain import C_FLAGS, TEMPLATES, host_cc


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
    fitting: NDArray[np.bool_] | None = None,
) -> NDArray[np.float32]:
    """Microseconds by work and shape; infinite where a work is not `fitting`."""
    table = np.empty((len(works), len(shapes)), np.float32)
    fitting = np.ones(table.shape, np.bool_) if fitting is None else fitting
    arrays = (
        np.array([tuple(vars(work).values()) for work in works], np.int32),
        machine(arch),
        np.array([(*shape, static_weights) for shape in shapes], np.int64),
        fitting,
        table,
    )
    model().cost_table(*table.shape, *pointers(*arrays))
    table[~fitting] = np.inf
    return table


def machine(arch: int) -> NDArray[np.int32]:
    """The card that stands for `arch`, as an `aot_machine`."""
    card = ARCHS[arch]
    return np.array([arch, card.sms, card.l2_bytes, card.dram_gb_per_s], np.int32)


def fits(needs: Sequence[Needs], program: Program, shapes: Sequence[Shape]) -> NDArray[np.bool_]:
    """By variant and shape: whether packed operands in the program's layout meet those needs."""
    table = np.empty((len(needs), len(shapes)), np.bool_)
    masks = [
        (*map(mask, (n.aligned, n.whole, n.transposed, n.contiguous)), n.most_k, n.most_m)
        for n in needs
    ]
    operands = [
        (*operand.extent(*shape), operand.size, program.transposed(slot))
        for shape in shapes
        for slot, operand in enumerate(program.operands)
    ]
    arrays = (np.array(masks, np.uint32), np.array(operands, np.int64), table)
    model().fit_table(*table.shape, len(program.operands), *pointers(*arrays))
    return table


def pointers(*arrays: NDArray[Any]) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]
