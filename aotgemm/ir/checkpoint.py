"""The formats that checkpoints store quantized weights in, numbered as in the C header."""

from enum import IntEnum


class Format(IntEnum):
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


SCALE_TYPES = {"fp16": 1, "bf16": 2, "fp32": 3}

# GGUF keeps the scales among the codes: so many weights take so many bytes.
GGUF_BLOCKS = {
    Format.GGUF_Q4_0: (32, 18),
    Format.GGUF_Q4_K: (256, 144),
    Format.GGUF_Q5_K: (256, 176),
    Format.GGUF_Q6_K: (256, 210),
    Format.GGUF_Q8_0: (32, 34),
    Format.GGUF_MXFP4: (32, 17),
}
