"""The formats in which checkpoints store quantized weights.

These are what a packer reads. What it writes is a *weight format*, as in `weight_formats`. The
numbers are those of the constants in the C header, such as AOTGEMM_GPTQ.
"""

from enum import IntEnum


class Format(IntEnum):
    # Our own simplest format. `codes` is [N, K], with a byte for each code. A narrower code is in
    # the byte's low bits, and an int8 code is signed. `scales` and any `zeros` have a column for
    # each group.
    PLAIN = 1
    GPTQ = 2
    GPTQ_V2 = 3
    AWQ = 4
    COMPRESSED_TENSORS = 5
    MXFP4 = 6
    NVFP4 = 7
    NVFP4_DIVIDED = 8
    GGUF_Q4_0 = 9
    GGUF_Q4_K = 10
    GGUF_Q5_K = 11
    GGUF_Q6_K = 12
    GGUF_Q8_0 = 13
    GGUF_MXFP4 = 14
    GGUF_Q4_1 = 15
    GGUF_Q5_0 = 16
    GGUF_Q5_1 = 17
    GGUF_Q3_K = 18
    GGUF_IQ4_NL = 19
    GGUF_IQ4_XS = 20


# The numbers of AOTGEMM_FP16, AOTGEMM_BF16 and AOTGEMM_FP32, the types that scales can have.
SCALE_TYPES = {"fp16": 1, "bf16": 2, "fp32": 3}

# GGUF stores weights in blocks, which hold both codes and scales. Each entry has the number of
# weights in a block, and then the block's size in bytes.
GGUF_BLOCKS = {
    Format.GGUF_Q4_0: (32, 18),
    Format.GGUF_Q4_K: (256, 144),
    Format.GGUF_Q5_K: (256, 176),
    Format.GGUF_Q6_K: (256, 210),
    Format.GGUF_Q8_0: (32, 34),
    Format.GGUF_MXFP4: (32, 17),
    Format.GGUF_Q4_1: (32, 20),
    Format.GGUF_Q5_0: (32, 22),
    Format.GGUF_Q5_1: (32, 24),
    Format.GGUF_Q3_K: (256, 110),
    Format.GGUF_IQ4_NL: (32, 18),
    Format.GGUF_IQ4_XS: (256, 136),
}

# What each code of IQ4_NL and IQ4_XS stands for, before it is scaled.
IQ4_VALUES = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
