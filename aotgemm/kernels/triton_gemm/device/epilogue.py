"""Runs an op's program on a tile's sums. This is the Triton GEMM's interpreter of the nodes.

It interprets them at compile time, so the kernel has only the code of its op's nodes. Each chain
of tests on a node's kind ends in an assertion, which makes an unknown kind a compile error.

A kernel can use a global only if that is a constexpr or a module, and so it reaches `NodeKind`
through the module `nodes`.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.ir import nodes
from aotgemm.kernels.triton_gemm.device import columns
from aotgemm.kernels.triton_gemm.device.facts import D_SLOT
from aotgemm.kernels.triton_support.elements import narrow, widen
from aotgemm.kernels.triton_support.microscaling import write_microscaled
from aotgemm.kernels.triton_support.operands import (
    addresses,
    as_multiple_of,
    present,
    read_index,
    source_rows,
)
from aotgemm.kernels.triton_support.reductions import key_of, maximum_with_nan, neutral, reduce_rows


class _Area(NamedTuple):
    """The rows and columns of D in one slice of a tile, and the problem's sizes."""

    rows: Any
    cols: Any
    number: Any  # its place along N, counted in slices
    m: Any
    end: Any  # where the rows of its matrix or group end
    n: Any
    k: Any


@triton.jit
def _elements(operands, SLOT: tl.constexpr, area, OP: tl.constexpr):
    """Returns pointers to an operand's elements, and their mask. Both broadcast over a slice."""
    FACTS: tl.constexpr = OP.operands[SLOT]
    operand = operands[SLOT]
    rows = area.rows
    cols = area.cols
    end = area.end
    n = area.n
    if FACTS.nullable:  # a null operand has no elements
        end = tl.where(present(operand), end, 0)
        n = tl.where(present(operand), n, 0)

    if FACTS.kind == "matrix":
        if FACTS.index_slot:
            # A scatter may write to any of the m rows. A negative index is masked off.
            rows = read_index(operands[FACTS.index_slot], rows, end)
            rows = tl.where(rows < 0, area.m, rows)
            end = area.m
        pointers, _ = addresses(operand, FACTS, rows[:, None], cols[None, :])
        inside = (rows < end)[:, None] & (cols < as_multiple_of(n, FACTS.vector))[None, :]
    elif FACTS.kind == "per_row":
        indexes = source_rows(operands, FACTS, rows, end).to(tl.int64)
        pointers = operand.pointer + indexes[:, None] * operand.row_stride
        inside = (rows < end)[:, None]
    elif FACTS.kind == "per_col" or FACTS.kind == "per_head":
        indexes = cols if FACTS.kind == "per_col" else cols % OP.heads.dim
        pointers = operand.pointer + indexes.to(tl.int64)[None, :] * operand.col_stride
        inside = (cols < n)[None, :]
    else:  # a scalar in device memory
        pointers = operand.pointer
        inside = end > 0
    return pointers, inside


@triton.jit
def _load(operands, SLOT: tl.constexpr, area, TYPE: tl.constexpr, OP: tl.constexpr):
    FACTS: tl.constexpr = OP.operands[SLOT]
    operand = operands[SLOT]
    if FACTS.kind == "scalar":
        return tl.full((1, 1), operand.value, TYPE)
    elif FACTS.kind == "table":
        rows = area.rows[:, None]
        cols = area.cols[None, :]
        return columns.read_table(operands, SLOT, rows, cols, area.end, FACTS, OP.heads)
    elif FACTS.kind == "k_parts":
        end = tl.where(present(operand), area.end, 0)
        return columns.sum_parts(operand, area.rows[:, None], end, tl.cdiv(area.k, FACTS.width))
    else:
        pointers, inside = _elements(operands, SLOT, area, OP)
        return widen(tl.load(pointers, inside, 0.0), FACTS.element).to(TYPE)


@triton.jit
def _store_pieces(pieces, x, area, KIND: tl.constexpr):
    """Reduces each row of the slice to its piece, for the second launch to finish."""
    rows = area.rows
    cols = area.cols
    if KIND == nodes.NodeKind.REDUCE_ARGMAX:
        x = key_of(x, cols[None, :])
    terms = tl.where((rows < area.end)[:, None] & (cols < area.n)[None, :], x, neutral(KIND))
    pointers = pieces.pointer + rows.to(tl.int64) * pieces.per_row + area.number
    # A tile's last slices may lie past N, where there are no pieces.
    is_wanted = present(pieces) & (area.number < pieces.per_row)
    tl.store(pointers, reduce_rows(KIND, terms), rows < tl.where(is_wanted, area.end, 0))


@triton.jit
def _store_microscaled(operands, values, area, OP: tl.constexpr, NODE: tl.constexpr):
    TYPE: tl.constexpr = OP.microscaled_d[0]
    SHAPE: tl.constexpr = (area.rows.shape[0], area.cols.shape[0])
    global_scale = values[NODE.inputs[1]] if TYPE.has_global_scale else 1.0
    write_microscaled(
        values=values[NODE.inputs[0]].broadcast_to(SHAPE),
        codes=operands[D_SLOT],
        CODES=OP.operands[D_SLOT],
        scales=operands[NODE.slot],
        global_scale=global_scale,
        rows=area.rows[:, None],
        first_col=area.number * SHAPE[1],
        row_end=area.end,
        col_end=area.n,
        TYPE=TYPE,
    )


@triton.constexpr_function
def _is_reduction(kind):
    return kind in nodes.REDUCTIONS


@triton.constexpr_function
def _is_column_node(kind):
    """Returns whether a node of this kind works on heads, or on runs of columns."""
    return kind in (
        *nodes.ACROSS,
        nodes.NodeKind.BY_HEAD,
        nodes.NodeKind.IF_ROTATED,
        nodes.NodeKind.STORE_PARTS,
        nodes.NodeKind.STORE_CACHE,
    )


@triton.jit
def _run_column_node(operands, values, area, OP: tl.constexpr, NODE: tl.constexpr):
    FACTS: tl.constexpr = OP.operands[NODE.slot]
    rows = area.rows[:, None]
    cols = area.cols[None, :]
    inside = (rows < area.end) & (cols < area.n)
    x = values[NODE.inputs[0]]
    if NODE.kind == nodes.NodeKind.BY_HEAD:
        in_k = values[NODE.inputs[1]]
        in_v = values[NODE.inputs[2]]
        x = columns.by_head(operands, cols, x, in_k, in_v, OP.heads)
    elif NODE.kind == nodes.NodeKind.PARTNER:
        x = columns.partner(x, inside.shape, OP.heads)
    elif NODE.kind == nodes.NodeKind.IF_ROTATED:
        x = tl.where(columns.is_rotated(cols, OP.heads), x, values[NODE.inputs[1]])
    elif NODE.kind == nodes.NodeKind.STORE_CACHE:
        columns.store_cache(
            operands, NODE.slot, x, rows, cols, area.end, area.n, FACTS.element, OP.heads
        )
    elif NODE.kind == nodes.NodeKind.STORE_PARTS:
        output = operands[NODE.slot]
        columns.store_parts(output, x, rows, cols, inside & present(output), FACTS.width)
    else:
        x = columns.reduce_across(NODE.kind, x, inside, NODE.width)
    return x


@triton.jit
def _tanh(x):
    """Near zero the formula with exp loses its precision, so the Taylor series takes over."""
    square = x * x
    near_zero = x + x * square * (-1 / 3 + square * (2 / 15 - 17 / 315 * square))
    return tl.where(tl.abs(x) < 0.25, near_zero, 1 - 2 / (tl.exp(2 * x) + 1))


@triton.jit
def _unary(KIND: tl.constexpr, x):
    if KIND == nodes.NodeKind.ABS:
        return tl.abs(x)
    elif KIND == nodes.NodeKind.EXP2:
        return tl.exp2(x)
    elif KIND == nodes.NodeKind.LOG:
        return tl.log(x)
    elif KIND == nodes.NodeKind.SQRT:
        return tl.sqrt(x)
    elif KIND == nodes.NodeKind.RSQRT:
        return tl.rsqrt(x)
    elif KIND == nodes.NodeKind.RCP:
        return 1 / x
    elif KIND == nodes.NodeKind.ERF:
        return tl.erf(x)
    else:
        tl.static_assert(KIND == nodes.NodeKind.TANH, "unknown kind of node")
        return _tanh(x)


@triton.jit
def _binary(KIND: tl.constexpr, x, y):
    if KIND == nodes.NodeKind.ADD:
        return x + y
    elif KIND == nodes.NodeKind.SUB:
        return x - y
    elif KIND == nodes.NodeKind.MUL:
        return x * y
    elif KIND == nodes.NodeKind.MUL_OR_0:
        return tl.where(x == 0, 0.0, x * y)
    elif KIND == nodes.NodeKind.DIV:
        return x / y
    elif KIND == nodes.NodeKind.MIN:
        return tl.minimum(x, y, tl.PropagateNan.ALL)
    else:
        tl.static_assert(KIND == nodes.NodeKind.MAX, "unknown kind of node")
        return maximum_with_nan(x, y)


@triton.jit
def _run_node(operands, values, product, up, area, OP: tl.constexpr, NODE: tl.constexpr):
    """Returns a node's value. `values` has those of the nodes before it.

    A node that writes an output has no value of its own, and returns its input as a placeholder.
    """
    KIND: tl.constexpr = NODE.kind
    INPUTS: tl.constexpr = NODE.inputs
    if NODE.after_barrier:
        tl.debug_barrier()

    if KIND == nodes.NodeKind.PRODUCT:
        value = product
    elif KIND == nodes.NodeKind.UP:
        value = up
    elif KIND == nodes.NodeKind.CONST:
        value = tl.full((1, 1), NODE.number, product.dtype)
    elif KIND == nodes.NodeKind.K:
        value = tl.full((1, 1), area.k.to(tl.float32), tl.float32)
    elif KIND == nodes.NodeKind.LOAD:
        value = _load(operands, NODE.slot, area, product.dtype, OP)
    elif KIND == nodes.NodeKind.IF_PRESENT:
        value = tl.where(present(operands[NODE.slot]), values[INPUTS[0]], values[INPUTS[1]])
    elif KIND == nodes.NodeKind.STORE:
        value = values[INPUTS[0]]
        pointers, inside = _elements(operands, NODE.slot, area, OP)
        tl.store(pointers, narrow(value, pointers, OP.operands[NODE.slot].element), inside)
    elif KIND == nodes.NodeKind.STORE_MICROSCALED:
        value = values[INPUTS[0]]
        _store_microscaled(operands, values, area, OP, NODE)
    elif _is_reduction(KIND):
        value = values[INPUTS[0]]
        _store_pieces(operands[NODE.slot], value, area, KIND)
    elif _is_column_node(KIND):
        value = _run_column_node(operands, values, area, OP, NODE)
    elif len(INPUTS) == 1:
        value = _unary(KIND, values[INPUTS[0]])
    elif len(INPUTS) == 2:
        value = _binary(KIND, values[INPUTS[0]], values[INPUTS[1]])
    else:
        tl.static_assert(KIND == nodes.NodeKind.FMA, "unknown kind of node")
        value = tl.fma(values[INPUTS[0]], values[INPUTS[1]], values[INPUTS[2]])
    return value


@triton.jit
def _run_program(operands, product, up, rows, number, m, end, n, k, OP: tl.constexpr):
    if OP.in_fp64:
        product = product.to(tl.float64)
        up = up.to(tl.float64)
    elif not OP.exact:
        product = product.to(tl.float32)
        up = up.to(tl.float32)
    cols = number * product.shape[1] + tl.arange(0, product.shape[1])
    area = _Area(rows, cols, number, m, end, n, k)
    values = ()
    for i in tl.static_range(len(OP.nodes)):
        value = _run_node(operands, values, product, up, area, OP, OP.nodes[i])
        values += (value,)  # type: ignore[assignment]


@triton.jit
def _left_and_right_halves(x):
    return x.reshape(x.shape[0], 2, x.shape[1] // 2).permute(0, 2, 1).split()


@triton.jit
def run_in_slices(
    operands, product, up, rows, number, m, end, n, k, OP: tl.constexpr, SLICES: tl.constexpr
):
    """Cuts the sums along N into SLICES, by halving them, and runs the program on each slice.

    A slice takes fewer registers than a whole tile, and less shared memory on its way to D.
    `number` is the place of these sums along N, in units of their width.
    """
    if SLICES == 1:
        _run_program(operands, product, up, rows, number, m, end, n, k, OP)
    else:
        products = _left_and_right_halves(product)
        ups = _left_and_right_halves(up)
        for i in tl.static_range(2):
            run_in_slices(
                operands, products[i], ups[i], rows, 2 * number + i, m, end, n, k, OP, SLICES // 2
            )
