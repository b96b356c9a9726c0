"""This module checks the codes and scales that a kernel wrote for a microscaled matrix.

Other outputs are checked on the GPU, where each element is compared with fixed bounds. But a byte
has two codes here, and their bounds depend on the scales that the kernel chose. So this check runs
on the host.
"""

import numpy as np

from aotgemm.check import microscaling
from aotgemm.check.intervals import Bounded
from aotgemm.check.matrix import View
from aotgemm.ir.microscaling import Microscaling

_POISON_ELEMENT = np.array([[-1.0]])


def microscaled_fault(
    codes: View | None,
    scales: View,
    x: Bounded,
    columns: int,
    kind: Microscaling,
    global_scale: float,
) -> str | None:
    """Says what is wrong in the two views, if anything, and poisons their elements.

    `x` is the pattern of the values that were quantized, which repeats over the matrix. `codes` is
    None if the call left that output out.
    """
    if not scales.span:
        return None
    views = [scales] if codes is None else [scales, codes]
    stored = [view.read_bits() for view in views]
    for view in views:
        view.fill(_POISON_ELEMENT)

    # The expected values repeat every `period` rows. So row r needs no check of its own if it has
    # the same bytes as its *twin*, which is row r % period.
    period, pattern_columns = x.value.shape
    twins = np.arange(scales.shape[0]) % period
    needs_check = np.arange(scales.shape[0]) < period
    for bits in stored:
        needs_check |= (bits != bits[twins]).any(axis=1)

    places = np.ix_(twins[needs_check], np.arange(columns) % pattern_columns)
    got_scales = microscaling.from_words(stored[0][needs_check])
    got_codes = None
    if codes is not None:
        got_codes = microscaling.from_bytes(stored[1][needs_check], columns, kind)
    expected = x.map(lambda array: array[places])
    return microscaling.quantizing_fault(got_codes, got_scales, expected, kind, global_scale)
