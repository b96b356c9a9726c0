"""Lists a spread of typical shapes, from decode to prefill and from small models to large ones.

An op has to run any shape, and not only those that its spec lists. So `tiles: auto` chooses its
tiles for these shapes too.
"""

from collections.abc import Sequence

from aotgemm.ir.operand import Shape
from aotgemm.ir.program import A, Program

_BATCHES = (4, 8, 32, 128)


def _positions(index: int) -> tuple[float, float, float]:
    """Gives M, N and K each a position from 0 to 1 in its range, on a logarithmic scale.

    From one index to the next, the three positions move by different irrational strides, and wrap
    around. So the shapes cover all combinations evenly, with no random numbers.
    """
    return (0.2 + index * 0.8191725134) % 1, index * 0.6710436067 % 1, index * 0.5497004779 % 1


def _spread_shape(index: int) -> Shape:
    """Returns a shape with M from 1 to 8192, N from 640 to 32000, and K from 640 to 19200."""
    m_position, n_position, k_position = _positions(index)
    return Shape(
        m=round(8192 ** (m_position**0.85)),  # the power gives the larger M a little more weight
        n=round(5 * 50**n_position) * 128,
        k=round(5 * 30**k_position) * 128,
    )


def _few_waves_shape(index: int) -> Shape:
    """Returns a shape with M from 128 to 1536, N from 1024 to 8192, and K from 4096 to 32768.

    These take at most a few waves, so their speed depends most on having a tile of the right size.
    """
    m_position, n_position, k_position = _positions(index)
    return Shape(
        m=round(128 * 12**m_position),
        n=round(8 * 8**n_position) * 128,
        k=round(32 * 8**k_position) * 128,
    )


_SPREAD = [_spread_shape(index) for index in range(500)]
_FEW_WAVES = [_few_waves_shape(index) for index in range(150)]
# With a vocabulary of this size, the rows of a dense D are not aligned to 16 bytes.
_UNALIGNED_D = [Shape(m, 32001, 2048) for m in (4, 60, 1000)]
# And with these values of K, those of a dense A and W are not.
_UNALIGNED_INPUTS = [
    Shape(m, n, k) for m in (4, 48, 400, 3000) for n, k in ((1152, 588), (4096, 1001), (5120, 4100))
]
# The unaligned shapes come last in `typical_shapes`.
UNALIGNED_COUNT = len(_UNALIGNED_D) + len(_UNALIGNED_INPUTS)


def typical_shapes(program: Program) -> list[Shape]:
    few_waves = _FEW_WAVES if program.batching == "none" else []
    shapes = _SPREAD + few_waves + _UNALIGNED_D + _UNALIGNED_INPUTS
    if program.transposed(A):
        # M is then the length of A's columns. Unless those are aligned, only the fallback fits.
        shapes = [shape._replace(m=shape.m + -shape.m % 16) for shape in shapes]
    if program.batching == "none":
        return shapes
    # In a grouped op, M counts the rows of all groups, and a token goes to about 8 experts.
    rows_per_token = 8 if program.grouped else 1
    return [
        shape._replace(m=shape.m * rows_per_token, batch=_BATCHES[index % len(_BATCHES)])
        for index, shape in enumerate(shapes)
    ]


def shorter_prompts(listed: Sequence[Shape], program: Program) -> list[Shape]:
    """Returns each listed shape of prefill with about two thirds of its M. A spec lists round
    values of M, but a prompt has any length, and may need another tile."""
    if program.batching != "none" or program.transposed(A):
        return []
    return [shape._replace(m=shape.m * 2 // 3) for shape in listed if shape.m >= 512]
