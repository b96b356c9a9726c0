"""Runs an op's program on a tile."""

import triton
import triton.language as tl

from aotgemm.kernels.common.elements import narrow, widen
from aotgemm.kernels.common.operands import addresses, present, whole
from aotgemm.kernels.common.reductions import maximum_with_nan, reduce_rows


@triton.jit
def _elements(operand, FACTS: tl.constexpr, rows, cols, m, n):
    """Pointers and their mask, shaped to broadcast over the tile."""
    if FACTS.nullable:  # a null operand has no elements
        m, n = tl.where(present(operand), m, 0), tl.where(present(operand), n, 0)
    if FACTS.kind == "matrix":
        pointers, _ = addresses(operand, FACTS, rows[:, None], cols[None, :])
        inside = (rows < m)[:, None] & (cols < whole(n, FACTS.vector))[None, :]
    elif FACTS.kind == "per_row":
        pointers, inside = operand[0] + rows.to(tl.int64)[:, None] * operand[1], (rows < m)[:, None]
    elif FACTS.kind == "per_col":
        pointers, inside = operand[0] + cols.to(tl.int64)[None, :] * operand[2], (cols < n)[None, :]
    else:
        pointers, inside = operand[0], m > 0
    return pointers, inside


@triton.jit
def _tanh(x):
    square = x * x
    near_zero = x + x * square * (-1 / 3 + square * (2 / 15 - 17 / 315 * square))
    return tl.where(tl.abs(x) < 0.25, near_zero, 1 - 2 / (tl.exp(2 * x) + 1))


@triton.jit
def _unary(OP: tl.constexpr, x):
    if OP == "abs":
        return tl.abs(x)
    elif OP == "exp2":
        return tl.exp2(x)
    elif OP == "log":
        return tl.log(x)
    elif OP == "sqrt":
        return tl.sqrt(x)
    elif OP == "rsqrt":
        return tl.rsqrt(x)
    elif OP == "rcp":
        return 1 / x
    elif OP == "erf":
        return tl.erf(x)
    else:
        tl.static_assert(OP == "tanh")
        return _tanh(x)


@triton.jit
def _binary(OP: tl.constexpr, x, y):
    if OP == "add":
        return x + y
    elif OP == "sub":
        return x - y
    elif OP == "mul":
        return x * y
    elif OP == "div":
        return x / y
    elif OP == "min":
        return tl.minimum(x, y, tl.PropagateNan.ALL)
    else:
        tl.static_assert(OP == "max")
        return maximum_with_nan(x, y)


@triton.jit
def _run_node(operands, values, product, up, place, FACTS: tl.constexpr, NODE: tl.constexpr):
    rows, cols, tile_n, m, n, k = place
    OP: tl.constexpr = NODE[0]
    INPUTS: tl.constexpr = NODE[1]
    SLOT: tl.constexpr = NODE[2]
    operand = operands[SLOT]
    value = product  # also stands in for the nodes that have no value
    if OP == "up":
        value = up
    elif OP == "const":
        value = tl.full((1, 1), NODE[3], product.dtype)
    elif OP == "k":
        value = tl.full((1, 1), k.to(tl.float32), tl.float32)
    elif OP == "load":
        if FACTS[SLOT].kind == "scalar":
            value = tl.full((1, 1), operand[0], product.dtype)
        else:
            pointers, inside = _elements(operand, FACTS[SLOT], rows, cols, m, n)
            value = widen(tl.load(pointers, inside, 0.0), FACTS[SLOT].element).to(product.dtype)
    elif OP == "barrier":
        tl.debug_barrier()
    elif OP == "if_present":
        value = tl.where(present(operand), values[INPUTS[0]], values[INPUTS[1]])
    elif OP == "store":
        pointers, inside = _elements(operand, FACTS[SLOT], rows, cols, m, n)
        tl.store(pointers, narrow(values[INPUTS[0]], pointers, FACTS[SLOT].element), inside)
    elif OP == "reduce_sum" or OP == "reduce_max" or OP == "reduce_lse":
        NEUTRAL: tl.constexpr = 0.0 if OP == "reduce_sum" else float("-inf")
        kept = tl.where((rows < m)[:, None] & (cols < n)[None, :], values[INPUTS[0]], NEUTRAL)
        pointers = operand[0] + rows.to(tl.int64) * operand[1] + tile_n
        tl.store(pointers, reduce_rows(OP, kept), rows < tl.where(present(operand), m, 0))
    elif len(INPUTS) == 1:
        value = _unary(OP, values[INPUTS[0]])
    elif len(INPUTS) == 2:
        value = _binary(OP, values[INPUTS[0]], values[INPUTS[1]])
    elif OP == "fma":
        value = tl.fma(values[INPUTS[0]], values[INPUTS[1]], values[INPUTS[2]])
    return value


@triton.jit
def run_program(operands, product, up, rows, tile_n, m, n, k, OP: tl.constexpr):
    if OP.in_fp64:
        product, up = product.to(tl.float64), up.to(tl.float64)
    elif not OP.exact:
        product, up = product.to(tl.float32), up.to(tl.float32)
    cols = tile_n * product.shape[1] + tl.arange(0, product.shape[1])
    place = (rows, cols, tile_n, m, n, k)
    values = ()
    for i in tl.static_range(len(OP.nodes)):
        value = _run_node(operands, values, product, up, place, OP.operands, OP.nodes[i])
        values += (value,)  # type: ignore[assignment]
