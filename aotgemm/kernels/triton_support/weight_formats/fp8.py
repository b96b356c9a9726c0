"""`Fp8Functions`, which lists the Triton code of a format for e4m3 activations.

ir/weight_formats/fp8.py describes these formats. Their decoders have the axes that the `base.py` in
this folder lists, but axis 5 has a length of 1, and the last axis counts a register's four weights.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.kernels.triton_support.checkpoints import Place


@triton.jit
def along_rows(row_starts, cols, k):
    """Returns the `Place` of these packed columns, in the rows that start at `row_starts`."""
    expert, row, first_col, exists = row_starts
    cols = tl.expand_dims(cols, 0)
    return Place(expert, row, first_col + cols, exists & (cols < k))


class Fp8Functions(NamedTuple):
    """A format's `triton.jit` functions.

    `PACKED`, `source` and `at` are as in `TritonFunctions`.
    """

    # (words, scale_words, groups, HAS_FP8) returns registers of four e4m3 weights. `words` have the
    # fragments' codes, `scale_words` have the relative scales, and `groups` are the groups'
    # numbers. HAS_FP8 says whether the GPU can convert to e4m3.
    look_up: Any
    # (source, row_starts, k, PACKED) returns the fp32 scales of a strip's rows, as [16, 1].
    # `row_starts` is the `Place` of their first packed column, and k columns are packed.
    row_scales: Any
    # (code, source, at, row_scales, PACKED) returns the bits to store for a checkpoint's code.
    stored_code: Any
    # (address, source, at, row_scales, written, PACKED) stores the groups' relative scales.
    write_scales: Any
