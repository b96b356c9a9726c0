"""Runs the C runtime's own cost model and test of alignment while a build is planned.

So the planner and the library that it plans always agree. templates/planner.c has the entry points.
"""

import ctypes
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotgemm.formats.launch import Needs, mask
from aotgemm.formats.work import Work
from aotgemm.ir.archs import ARCHS
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import Program
from aotgemm.kernels.families import WORK_CLASSES
from aotgemm.system.native import loadable_copy
from aotgemm.system.toolchain import C_FLAGS, TEMPLATES, host_cc

# The names of each family's details, in the order of its C struct.
_DETAIL_NAMES = {family: details.field_names() for family, details in WORK_CLASSES.items()}
# In `aot_work` those structs are in a union, which is as long as the longest of them.
_UNION_LENGTH = max(len(names) for names in _DETAIL_NAMES.values())


@cache
def model() -> ctypes.CDLL:
    """Compiles templates/planner.c and loads it."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "planner.so"
        host_cc(*C_FLAGS, "-shared", TEMPLATES / "planner.c", "-o", library)
        return ctypes.CDLL(loadable_copy(library.read_bytes()))


def pointers(*arrays: NDArray[Any]) -> list[ctypes.c_void_p]:
    """Returns the arrays' addresses. The caller has to keep the arrays alive while C uses them."""
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]


def work_row(work: Work) -> tuple[int, ...]:
    """Returns the ints of the work's `aot_work`, in order."""
    family_number = list(WORK_CLASSES).index(work.family)
    details = [work.details.get(name, 0) for name in _DETAIL_NAMES[work.family]]
    padding = [0] * (_UNION_LENGTH - len(details))
    return (*work.shared_values().values(), family_number, *details, *padding)


def machine(arch: int) -> NDArray[np.int32]:
    """Returns the `aot_machine` of the card that stands for an architecture."""
    card = ARCHS[arch]
    return np.array([arch, card.sms, card.l2_bytes, card.dram_gb_per_s], np.int32)


def costs(
    works: Sequence[Work],
    arch: int,
    shapes: Sequence[Shape],
    static_weights: bool,
    fitting: NDArray[np.bool_] | None = None,
    may_relay: bool | Sequence[bool] = False,
) -> NDArray[np.float32]:
    """Returns microseconds, with a row for each work and a column for each shape.

    `fitting` is a table from `fits`. Where it is false, the cost is infinite. `may_relay` says, for
    all shapes or for each, whether the call brings enough workspace to relay its last tiles.
    """
    table = np.empty((len(works), len(shapes)), np.float32)
    if fitting is None:
        fitting = np.ones(table.shape, np.bool_)
    c_works = np.array([work_row(work) for work in works], np.int32)
    c_machine = machine(arch)
    c_shapes = np.array([(*shape, static_weights, 0) for shape in shapes], np.int64).reshape(-1, 6)
    c_shapes[:, -1] = may_relay
    addresses = pointers(c_works, c_machine, c_shapes, fitting, table)
    model().cost_table(len(works), len(shapes), *addresses)
    table[~fitting] = np.inf
    return table


def fits(needs: Sequence[Needs], program: Program, shapes: Sequence[Shape]) -> NDArray[np.bool_]:
    """Returns whether each variant takes each shape, with a row for each variant's needs.

    The operands are taken to be dense, and to have the program's layout.
    """
    table = np.empty((len(needs), len(shapes)), np.bool_)
    c_needs = np.array([_needs_row(variant_needs) for variant_needs in needs], np.uint32)
    operand_rows = [
        (*operand.extent(*shape), operand.size, program.transposed(slot))
        for shape in shapes
        for slot, operand in enumerate(program.operands)
    ]
    c_operands = np.array(operand_rows, np.int64)
    addresses = pointers(c_needs, c_operands, table)
    model().fit_table(len(needs), len(shapes), len(program.operands), *addresses)
    return table


def _needs_row(needs: Needs) -> tuple[int, ...]:
    """Returns the integers of an `aot_needs`, in order."""
    return (
        mask(needs.aligned),
        mask(needs.whole),
        mask(needs.transposed),
        mask(needs.contiguous),
        needs.max_k,
        needs.max_m,
    )
