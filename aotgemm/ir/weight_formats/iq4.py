"""iq4: a 4-bit code picks one of the 16 signed bytes in the table of GGUF's IQ4_NL and IQ4_XS.

A kernel looks the codes up with PTX's prmt, which does four look-ups at once, but in a table of
only eight bytes. The top bit of each 4-bit index is a flag instead. With that flag, prmt gives not
the byte, but eight copies of the byte's top bit.

So the table is split into its even and its odd entries, and a code is stored with its lowest bit in
the place of the flag. A kernel looks each code up in the table of even entries. It then flips the
flags, looks the code up in the table of odd entries, and xors the two results.

- For an even code, that gives its entry, xor copies of the top bit of the next odd entry.
- For an odd code, that gives its entry, xor copies of the top bit of the even entry before it.

The tables are made so that those copies do no harm. An entry is its value plus 128, and then each
even entry has the same top bit as the next odd one. Where that bit is set, the odd entry is stored
inverted. So every odd entry has a top bit of 0, and the even entry's copies undo the inversion.
"""

from aotgemm.ir.checkpoint import IQ4_VALUES, Format
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.weight_formats.base import (
    MAGIC,
    Array,
    Fragment,
    PairInstructions,
    Sample,
    StoredBit,
    WeightFormat,
    Word,
)

FLAGS = 0x8888  # the top bit of each index


def _two_words(entries: list[int]) -> tuple[int, int]:
    return int.from_bytes(entries[:4], "little"), int.from_bytes(entries[4:], "little")


_ENTRIES = [value + 128 for value in IQ4_VALUES]
EVEN_TABLE = _two_words(_ENTRIES[0::2])
ODD_TABLE = _two_words([entry ^ 0xFF if entry >= 128 else entry for entry in _ENTRIES[1::2]])

# bf16 has only 7 bits of mantissa, so MAGIC cannot take a whole byte. But with a high byte of 0, a
# bf16 is its low byte times 2^-133, both as a subnormal and just above. One fma with 2^127 and -2
# turns such an entry into its value over 64, and the packer multiplies each scale by 64.
BF16_FACTOR = 0x7F00
BF16_ADDEND = 0xC000
SCALE_FACTOR: dict[Dtype, float] = {"bf16": 64.0, "fp16": 1.0}
HIGH_BYTE: dict[Dtype, int] = {"bf16": 0, "fp16": MAGIC["fp16"]}


class Iq4(WeightFormat):
    name = "iq4"
    group_sizes = (32,)
    checkpoints = (Format.PLAIN, Format.GGUF_IQ4_NL, Format.GGUF_IQ4_XS)
    largest_code = 113
    cute_instructions = 21
    triton_instructions = 21

    def stored_bits(self, pair: int, second: bool) -> tuple[StoredBit, ...]:
        """One look-up takes the low half of a word, which therefore has both codes of two pairs.
        A pair's codes are two nibbles apart, so that their entries land in different halves."""
        nibble = pair // 2 * 4 + pair % 2 + (2 if second else 0)
        return tuple(StoredBit(0, 4 * nibble + place) for place in (3, 0, 1, 2))

    def quantize(self, wanted: Array, scales: Array, sample: Sample) -> Array:
        import numpy as np

        values = np.array(IQ4_VALUES, np.float64)
        midpoints = (values[:-1] + values[1:]) / 2
        scales = sample.rounded(scales, self.scale_type)
        scale = sample.per_weight(scales)
        codes = np.searchsorted(midpoints, wanted / scale)
        sample.tensors["codes"] = (codes, "int8")
        sample.tensors["scales"] = (scales, "fp32")
        return sample.rounded(values[codes] * scale, self.mma_type)

    def cute_codes(
        self, pairs: PairInstructions, fragment: Fragment, pair: int, zero: Word
    ) -> Word:
        """Two pairs share each look-up, and the compiler does it only once."""
        indexes = pairs.shifted(fragment[0].words[0], -16 * (pair // 2))
        flipped = pairs.xor(indexes, pairs.constant(FLAGS))
        # Only one of prmt's operands can be an immediate.
        even = pairs.pick_bytes(pairs.in_register(EVEN_TABLE[0]), EVEN_TABLE[1], indexes)
        odd = pairs.pick_bytes(pairs.in_register(ODD_TABLE[0]), ODD_TABLE[1], flipped)
        entries = pairs.xor(even, odd)
        high_byte = pairs.constant(HIGH_BYTE[self.mma_type])
        # An even pair's entries are bytes 0 and 2, and an odd pair's are bytes 1 and 3. Each
        # becomes the low byte of a half.
        if pair % 2 == 0:
            floats = pairs.masked(entries, 0xFF, high_byte)
        else:
            floats = pairs.pick_bytes(entries, high_byte, 0x5351)
        if self.mma_type == "bf16":
            return pairs.fma(floats, pairs.constant(BF16_FACTOR), pairs.constant(BF16_ADDEND))
        return pairs.subtract(floats, pairs.constant(MAGIC["fp16"] + 128))


FORMAT = Iq4
