"""Chooses how to round the scale and the offset of a GGUF group that has both.

Rounding either one moves all of a group's weights together, and such errors add up in a product
whose activations share a sign. Rounding each to the nearest value gives up to nine times the
squared error of rounding each weight once. So the packer tries both neighbours of the scale with
both neighbours of the offset, and keeps the pair whose errors cancel best.
"""

import triton
import triton.language as tl

from aotgemm.kernels.triton_support import checkpoints
from aotgemm.kernels.triton_support.checkpoints import Place


@triton.jit
def _neighbour(value, FARTHER: tl.constexpr, TYPE: tl.constexpr):
    """Returns the nearest number in TYPE as fp32, or if FARTHER the one on the value's other side.

    A value that TYPE holds is its own only neighbour. A value that rounds to infinity or NaN has no
    other neighbour either, so that no finite number can hide it.
    """
    nearest = value.to(TYPE)
    if FARTHER:
        # Adding 1 to a float's bits gives the next larger magnitude. That holds for zero too.
        magnitude = tl.abs(nearest.to(tl.float32))
        step = (magnitude < tl.abs(value)).to(tl.int16) - (magnitude > tl.abs(value)).to(tl.int16)
        step = tl.where(magnitude < float("inf"), step, 0).to(tl.int16)
        nearest = (nearest.to(tl.int16, bitcast=True) + step).to(TYPE, bitcast=True)
    return nearest.to(tl.float32)


@triton.jit
def _cost(steps, exact, mask, scale, offset, TYPE: tl.constexpr):
    """Measures each group's errors, with its weights computed as a kernel will compute them.

    With independent activations of mean u and variance v, the expected squared error of a product
    is u^2 (sum of errors)^2 + v (sum of squared errors). This weighs the two terms equally.
    """
    weights = (steps * scale[:, :, None] + offset[:, :, None]).to(TYPE).to(tl.float32)
    errors = tl.where(mask, weights - exact, 0.0)
    total = tl.sum(errors, 2)
    return total * total + tl.sum(errors * errors, 2)


@triton.jit
def best_scale_and_offset(
    source, at, chunk, scale, offset, TYPE: tl.constexpr, PACKED: tl.constexpr
):
    """Rounds each group's scale, and the weight of its middle code, to values that TYPE holds.

    `at` has the first weight of each group, as [rows, groups]. The groups' weights go along a third
    axis here.
    """
    cols = at.col[:, :, None] + tl.arange(0, PACKED.group)[None, None, :]
    mask = at.mask[:, :, None] & (cols < chunk.first_col + chunk.k)
    codes = checkpoints.read_gguf_code(
        source, Place(at.expert, at.row[:, :, None], cols, mask), PACKED, ONLY_WITH_OFFSETS=True
    )
    steps = (codes - checkpoints.middle_code(source, PACKED)).to(tl.float32)
    exact = steps * scale[:, :, None] + offset[:, :, None]

    # The nearest values win a tie. They also stay if their cost is NaN, as nothing is less.
    best_scale = _neighbour(scale, False, TYPE)
    best_offset = _neighbour(offset, False, TYPE)
    best_cost = _cost(steps, exact, mask, best_scale, best_offset, TYPE)
    for choice in tl.static_range(1, 4):
        new_scale = _neighbour(scale, choice // 2, TYPE)
        new_offset = _neighbour(offset, choice % 2, TYPE)
        cost = _cost(steps, exact, mask, new_scale, new_offset, TYPE)
        is_better = cost < best_cost
        best_scale = tl.where(is_better, new_scale, best_scale)
        best_offset = tl.where(is_better, new_offset, best_offset)
        best_cost = tl.where(is_better, cost, best_cost)
    return best_scale, best_offset
