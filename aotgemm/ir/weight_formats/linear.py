"""What the integer formats and e4m3 share: their weights are `(code - zero) * scale + offset`."""

from abc import abstractmethod
from typing import ClassVar

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.weight_formats.base import Array, Sample, WeightFormat

# The checkpoints that can have integer codes of 4 bits.
INT4_CHECKPOINTS = (
    Format.PLAIN,
    Format.GPTQ,
    Format.GPTQ_V2,
    Format.AWQ,
    Format.COMPRESSED_TENSORS,
    Format.GGUF_Q4_0,
    Format.GGUF_Q4_1,
    Format.GGUF_Q4_K,
)

# The GGUF types whose codes are integers of up to 5 bits, and of up to 6. A wider format holds the
# narrower codes too, so that matrices of different types can be joined.
GGUF_UP_TO_5_BITS = (
    Format.GGUF_Q3_K,
    Format.GGUF_Q4_0,
    Format.GGUF_Q4_1,
    Format.GGUF_Q4_K,
    Format.GGUF_Q5_0,
    Format.GGUF_Q5_1,
    Format.GGUF_Q5_K,
)
GGUF_UP_TO_6_BITS = (*GGUF_UP_TO_5_BITS, Format.GGUF_Q6_K)


class LinearFormat(WeightFormat):
    # The type of an AOTGEMM_PLAIN checkpoint's codes, each of which has a byte to itself.
    plain_type: ClassVar[Dtype] = "int8"

    @abstractmethod
    def nearest_codes(self, values: Array, sample: Sample) -> Array:
        """Rounds numbers to the nearest ones that are codes."""

    def quantize(self, wanted: Array, scales: Array, sample: Sample) -> Array:
        import numpy as np

        scales = sample.rounded(scales, self.scale_type)
        zeros = np.full(scales.shape, float(self.middle_code))
        offsets = np.zeros(scales.shape)
        if self.zero_points != "none":
            zeros = np.rint(zeros + 3 * (sample.random_factors(0, 2) - 1))
            if self.zero_points == "float":
                # A float zero point is an offset, which is added after the scale is applied.
                offsets = -zeros * scales * sample.random_factors(0.9, 1.1)
                offsets = sample.rounded(offsets, self.scale_type)
                zeros = np.zeros(scales.shape)
            sample.tensors["zeros"] = (zeros + offsets, "fp32")  # one of the two is all 0

        scale = sample.per_weight(scales)
        zero = sample.per_weight(zeros)
        offset = sample.per_weight(offsets)
        codes = self.nearest_codes((wanted - offset) / scale + zero, sample)
        sample.tensors["codes"] = (codes, self.plain_type)
        sample.tensors["scales"] = (scales, "fp32")
        if self.zero_points == "float":
            # The packer stores the weight of the middle code as the offset, and rounds that.
            zero = self.middle_code
            offset = sample.rounded(offset + zero * scale, self.scale_type)
        return sample.rounded((codes - zero) * scale + offset, self.mma_type)
