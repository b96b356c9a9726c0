"""This module fills packed weights by calling the library's pack function.

So the check of an op with packed weights also checks that function.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from aotgemm.binding.calls import run_pack
from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.binding.library import Helper
from aotgemm.check.gpu import gpu
from aotgemm.check.matrix import Matrix, View
from aotgemm.check.quantized_weights import QuantizedWeights
from aotgemm.ir.operand import Shape


def pack(
    helper: Helper,
    weights: QuantizedWeights,
    n: int,
    targets: Sequence[View],
    cuts: Sequence[int] = (),
) -> None:
    """Packs the weights into each target, with their rows repeated until there are `n`.

    The pack function gets the checkpoint in parts, and `cuts` are the rows where a new part begins.
    """
    tensors = {}
    for name, (values, dtype) in weights.tensors.items():
        rows = 1 if name == "global_scale" else n
        tensors[name] = Matrix((rows, values.shape[1]), dtype).fill(values)
    addresses: dict[str, Any] = {name: tensor.address for name, tensor in tensors.items()}

    checkpoint_format = weights.packing.format.checkpoints[0].name.lower()
    whole = Checkpoint(checkpoint_format, n, weights.padded_k, **addresses)
    parts = [
        replace(whole, first_row=start, rows=stop - start)
        for start, stop in pairwise((0, *cuts, n))
    ]
    scale_types = ["fp32"] * len(parts)
    shape = Shape(m=1, n=n, k=weights.values.shape[1])
    for target in targets:
        status = run_pack(helper, gpu().stream, parts, scale_types, shape, target.address)
        helper.library.raise_on_error(status)
    gpu().synchronise()  # the kernels read `tensors`, which are freed on return
