"""Handles operands that have one value for each part of a row, such as its sum of squares.

A *part* is a fixed number of neighbouring columns. `store_parts` writes such values for D. The op
that takes D as its A can then add them up with `sum_parts`, which gives it each row's total.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from cutlass import Boolean, Float32, Int32, Int64

from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.arithmetic import add
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.elements import from_bits, to_bits
from aotgemm.kernels.hopper.device.flow import ceil_div, divide, fold, if_else_values
from aotgemm.kernels.hopper.device.fragment import Fragment, SubTile

_MOST_WORDS_IN_FLIGHT = 64  # that one thread loads at once


def store_parts(fragment: Fragment, slot: int, sub: SubTile, values: list[Float32]) -> None:
    """All columns of a part have the same value. The thread that has its first column writes it."""
    cta = fragment.cta
    width = cta.program.operands[slot].axes[1].per
    # Only elements at such distances can be a part's first. In a swapped tile, the first element of
    # any atom can, as it depends on the warpgroup where the atom lies.
    spacing = 64 if cta.tile.swap_ab else width
    for at, value in zip(sub.elements, values, strict=True):
        if fragment.along_n(at) % spacing == 0:
            m, n = fragment.m_and_n(at)
            part, in_part = divide(n, width)
            writes = (in_part == 0) & fragment.has(at) & cta.present(slot)
            address = cta.address(slot, fragment.work.batch, m, part)
            ptx.store_bits(address, to_bits(value, "fp32"), 4, writes)


def sum_parts(fragment: Fragment, slot: int, rows: list[Int32]) -> list[Float32]:
    """The total of each of these rows of the operand.

    Four neighbouring lanes share a row, and each loads four consecutive parts at a time. So the
    order of the additions is the same for every tile, and for any strides.
    """
    cta = fragment.cta
    part_count = ceil_div(cta.k, cta.program.operands[slot].axes[1].per)
    fours_at_once = min(4, _MOST_WORDS_IN_FLIGHT // (4 * len(rows)))  # of each row, in one lane
    assert fours_at_once > 0, "no tile gives a lane more than 16 rows"

    def exists(row: Int32, part: Int32) -> Boolean:
        return (row < fragment.work.m_end) & (part < part_count) & Boolean(cta.present(slot))

    def address(row: Int32, part: Int32 | None) -> Int64:
        return cta.address(slot, fragment.work.batch, row, part)

    def load_four_at_once(row: Int32, first: Int32) -> list[Int32]:
        return ptx.load_four_words(address(row, None) + Int64(first * 4), exists(row, first))

    def load_four_one_by_one(row: Int32, first: Int32) -> list[Int32]:
        parts = [first + i for i in range(4)]
        return [ptx.load_bits(address(row, part), 4, exists(row, part)) for part in parts]

    def totals_with(load_four: Callable[[Int32, Int32], list[Int32]]) -> list[Float32]:
        def add_parts_from(first: Int32, totals: Sequence[Float32]) -> list[Float32]:
            starts = [first + (cta.lane & 3) * 4 + 16 * i for i in range(fours_at_once)]
            loaded = [[word for at in starts for word in load_four(row, at)] for row in rows]
            return [
                reduce(add, (from_bits(word, "fp32") for word in words), total)
                for total, words in zip(totals, loaded, strict=True)
            ]

        return fold(0, part_count, 16 * fours_at_once, [Float32(0)] * len(rows), add_parts_from)

    # Global loads pass through L1, which shares its bandwidth with wgmma's reads of shared memory.
    # So many narrow loads slow the tensor cores down, even where pingpong hides their latency.
    totals = if_else_values(
        _allows_wide_loads(cta, slot, part_count),
        [Float32] * len(rows),
        then=lambda: totals_with(load_four_at_once),
        otherwise=lambda: totals_with(load_four_one_by_one),
    )
    for distance in (1, 2):
        totals = [add(total, ptx.shuffle_xor(total, distance)) for total in totals]
    return totals


def _allows_wide_loads(cta: Cta, slot: int, part_count: Int32) -> Boolean:
    """Whether every row is contiguous, is aligned to 16 bytes, and has a multiple of four parts."""
    strides = cta.arg("row_stride", slot)
    if cta.program.is_batched(slot):
        strides |= cta.arg("batch_stride", slot)
    is_aligned = ((cta.arg("pointer", slot) & 15) == 0) & ((strides & 3) == 0)
    return is_aligned & (cta.arg("col_stride", slot) == 1) & ((part_count & 3) == 0)
