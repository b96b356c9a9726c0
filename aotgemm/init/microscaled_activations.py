"""Chooses microscaled activations for FP4 weights, which --quantize-activations does on Blackwell.

ir/microscaling.py describes these types. Other GPUs can only emulate them in bf16, so a spec gets
them only if all its architectures multiply them on their block-scaled tensor cores.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from aotgemm.init.model.projection import Matrix, Projection
from aotgemm.init.weights.inventory import Inventory
from aotgemm.ir.archs import GPU_ARCHS, arch_name, has_tensor_memory
from aotgemm.ir.dtypes import Dtype

_BLACKWELL = [arch for arch, facts in GPU_ARCHS.items() if facts.has_block_scaled_mma]
_HOW_TO_ASK = f"give --arch only Blackwell GPUs ({', '.join(map(arch_name, _BLACKWELL))})"
_GLOBAL_SCALE_TENSOR = re.compile(r"[._]input_(global_)?scale$")


@dataclass(frozen=True)
class MicroscaledChoice:
    """Decides which of one model's matrices can take a microscaled A, and of which type."""

    archs: Sequence[int]
    inventory: Inventory

    @property
    def is_all_blackwell(self) -> bool:
        return all(arch in _BLACKWELL for arch in self.archs)

    def a_type(self, matrix: Matrix) -> Dtype | None:
        """Returns None if the matrix should not take a microscaled A."""
        if not self.is_all_blackwell:
            return None
        if self.is_made_for_fp4(matrix):
            return matrix.format.checkpoint_fp4_a
        if matrix.format.w == "mxfp4" and not self._archs_that_widen_mxfp8():
            return "mxfp8"
        return None

    def why_none(self, matrix: Matrix) -> str:
        """Returns the comment for a matrix that takes no microscaled A, or "" if it needs none."""
        w = matrix.format.w
        if w == "nvfp4" and not self.is_made_for_fp4(matrix):
            return (
                "These ops keep 16-bit activations, as NVFP4 ones need a calibrated global scale, "
                "and the checkpoint has none."
            )
        if w == "nvfp4":
            return (
                "These ops keep 16-bit activations, as only Blackwell has tensor cores for NVFP4.\n"
                f"For NVFP4 activations, {_HOW_TO_ASK}."
            )
        if self.is_made_for_fp4(matrix):
            return f"For the MXFP4 activations that the checkpoint is made for, {_HOW_TO_ASK}."
        if w == "mxfp4" and self.is_all_blackwell:
            archs = " and ".join(map(arch_name, self._archs_that_widen_mxfp8()))
            return f"A is e4m3 and not MXFP8, which would be multiplied as bf16 on {archs}."
        return ""

    def is_made_for_fp4(self, matrix: Matrix) -> bool:
        """Whether the checkpoint asks for FP4 activations, and has all that they need."""
        a_type = matrix.format.checkpoint_fp4_a
        if a_type != "nvfp4" or not matrix.stored_as:
            return a_type is not None
        tensors = self.inventory.tensors_of[matrix.stored_as]
        return any(_GLOBAL_SCALE_TENSOR.search(name) for name in tensors)

    def _archs_that_widen_mxfp8(self) -> list[int]:
        """Triton has an instruction for MXFP8 by MXFP4 only where there is tensor memory. On the
        other Blackwell GPUs, only an A of e4m3 gets the FP8 tensor cores."""
        return [arch for arch in dict.fromkeys(self.archs) if not has_tensor_memory(arch)]


def global_scale_notes(projections: Sequence[Projection]) -> Iterator[str]:
    """Yields the comments on how to find one global scale for an op that has several matrices."""
    in_nvfp4 = [each for each in projections if each.format.microscaled_a == "nvfp4"]
    if any(len(projection.matrices) > 1 for projection in in_nvfp4):
        yield (
            "Matrices that share an op, as q, k and v do, or a gate and its up, share its "
            "a_global_scale. Find each one's value, and pass the largest, so that A is not clipped."
        )
    if any(projection.experts for projection in in_nvfp4):
        yield (
            "An op for experts has one a_global_scale for all of them. Find the value of each "
            "expert's matrices, and pass the largest, so that A is not clipped."
        )
