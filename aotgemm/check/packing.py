"""Fills packed weights through the library's own pack function, which is thus checked with them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from aotgemm.binding.calls import run_pack
from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.binding.library import Helper
from aotgemm.check.gpu import gpu
from aotgemm.check.matrix import Matrix, View
from aotgemm.check.quantized import Quantized
from aotgemm.ir.dtypes import FP4
from aotgemm.ir.operand import Shape


def pack(
    helper: Helper, weights: Quantized, n: int, targets: Sequence[View], cuts: Sequence[int] = ()
) -> None:
    """The weights' rows repeat down to `n`. At each of `cuts`, another part begins."""
    tensors = {
        name: Matrix((1 if name == "global_scale" else n, values.shape[1]), dtype).fill(values)
        for name, (values, dtype) in weights.tensors.items()
    }
    codes = weights.packing.codes
    addresses: dict[str, Any] = {name: own.address for name, own in tensors.items()}
    whole = Checkpoint(codes if codes in FP4 else "plain", n, weights.k, **addresses)
    parts = [replace(whole, first_row=top, rows=end - top) for top, end in pairwise((0, *cuts, n))]
    shape = Shape(1, n, weights.values.shape[1])
    for target in targets:
        status = run_pack(helper, gpu().stream, parts, ["fp32"] * len(parts), shape, target.address)
        helper.library.require(status)
    gpu().synchronise()
