"""MXFP4: e2m1 codes, with a power of two as the scale of each 32."""

from collections.abc import Sequence

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.weight_formats.base import Array, Fragment, PairInstructions, Sample, Word
from aotgemm.ir.weight_formats.e2m1 import E2m1Format

# The bits of 2^126 and of 2^14, which is how much too small a code is after its bits are moved.
CODE_FACTOR: dict[Dtype, int] = {"bf16": 0x7E80, "fp16": 0x7400}


class Mxfp4(E2m1Format):
    name = "mxfp4"
    group_sizes = (32,)
    checkpoints = (Format.MXFP4, Format.GGUF_MXFP4)
    cute_instructions = 20
    triton_instructions = 20

    @property
    def scale_bytes(self) -> int:
        """A checkpoint's scale is an e8m0 byte, which is just a bf16's exponent. So for bf16 it is
        stored as it is, and for fp16 the packer converts it."""
        return 1 if self.mma_type == "bf16" else 2

    def quantize(self, wanted: Array, scales: Array, sample: Sample) -> Array:
        import numpy as np

        exponents = np.rint(np.log2(scales))
        sample.tensors["scales"] = ((exponents + 127).astype(np.uint8).view(np.int8), "int8")
        return self.quantize_codes(wanted, 2.0**exponents, sample)

    def cute_scales(self, pairs: PairInstructions, words: Sequence[Word], group: int) -> list[Word]:
        if self.scale_bytes == 2:
            return super().cute_scales(pairs, words, group)
        return self.cute_byte_scales(pairs, words, group, left=7, top_bits=0)

    def cute_codes(
        self, pairs: PairInstructions, fragment: Fragment, pair: int, zero: Word
    ) -> Word:
        too_small = super().cute_codes(pairs, fragment, pair, zero)
        return pairs.multiply(too_small, pairs.constant(CODE_FACTOR[self.mma_type]))


FORMAT = Mxfp4
