"""Converts weights of 3 to 8 bits in shared memory into wgmma's A fragments, in registers.

ir/weight_formats/base.py defines chunks, fragments and pairs. This module loads a thread's share of
a chunk, and provides the instructions with which the weights' format decodes it.
"""

from cutlass import Int32

from aotgemm.ir.dtypes import Dtype, bytes_of
from aotgemm.ir.program import W
from aotgemm.ir.weight_formats.base import MAGIC, Field, WeightFormat
from aotgemm.ir.weight_formats.planes import THREADS, first_bit_of, words_of
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.cta import Cta

_PTX_PAIR_TYPES: dict[Dtype, str] = {"bf16": "bf16x2", "fp16": "f16x2"}


class Pairs:
    """Implements `PairInstructions`, whose docstrings say what each method does, in PTX."""

    def __init__(self, dtype: Dtype) -> None:
        self.dtype = dtype

    def constant(self, bits: int) -> Int32:
        return self.word(bits | bits << 16)

    def word(self, bits: int) -> Int32:
        return Int32(bits - (1 << 32) if bits >> 31 else bits)

    def in_register(self, bits: int) -> Int32:
        """Each lane picks the first byte from one of two equal words, by a bit of its number. So
        ptxas takes the result for a value that differs between threads."""
        text = "{ .reg .b32 picks; mov.u32 picks, %laneid; lop3.b32 picks, picks, 4, 0x3210, 0xea; "
        text += f"prmt.b32 $0, {bits}, {bits}, picks; }}"
        return ptx.asm(text, out=[Int32], pure=True)

    def shifted(self, word: Int32, left: int) -> Int32:
        if not left:
            return word
        name = "shl" if left > 0 else "shr"
        return ptx.asm(f"{name}.b32 $0, $1, {abs(left)};", word, out=[Int32], pure=True)

    def masked(self, word: Int32, mask: int, others: Int32) -> Int32:
        text = "lop3.b32 $0, $1, $2, $3, 0xea;"  # 0xea is the truth table of a & b | c
        return ptx.asm(text, word, self.constant(mask), others, out=[Int32], pure=True)

    def xor(self, a: Int32, b: Int32) -> Int32:
        return a ^ b

    def masked_xor(self, word: Int32, mask: int, other: Int32) -> Int32:
        text = "lop3.b32 $0, $1, $2, $3, 0x6a;"  # 0x6a is the truth table of a & b ^ c
        return ptx.asm(text, word, self.word(mask), other, out=[Int32])

    def high_half(self, word: Int32) -> Int32:
        """This is the dot product of the two halves with the bytes 0 and 1."""
        return ptx.asm("dp2a.lo.u32.u32 $0, $1, 0x100, 0;", word, out=[Int32], pure=True)

    def byte(self, word: Int32, number: int) -> Int32:
        """This is the dot product of the four bytes with a 1 and three zeros."""
        text = f"dp4a.u32.u32 $0, $1, {1 << 8 * number}, 0;"
        return ptx.asm(text, word, out=[Int32], pure=True)

    def multiply_add(self, word: Int32, factor: int, addend: int) -> Int32:
        """Only one of the two constants can be an immediate."""
        text = f"mad.lo.u32 $0, $1, {factor}, $2;"
        return ptx.asm(text, word, self.in_register(addend), out=[Int32], pure=True)

    def to_e4m3(self, first: Int32, second: Int32) -> Int32:
        text = "{ .reg .b16 h0, h1; cvt.rn.satfinite.e4m3x2.f16x2 h0, $1; "
        text += "cvt.rn.satfinite.e4m3x2.f16x2 h1, $2; mov.b32 $0, {h0, h1}; }"
        return ptx.asm(text, first, second, out=[Int32], pure=True)

    def pick_bytes(self, first: Int32 | int, second: Int32 | int, picks: Int32 | int) -> Int32:
        registers: list[Int32] = []
        operands = []
        for operand in (first, second, picks):
            if isinstance(operand, int):
                operands.append(str(operand))
            else:
                registers.append(operand)
                operands.append(f"${len(registers)}")
        return ptx.asm(f"prmt.b32 $0, {', '.join(operands)};", *registers, out=[Int32], pure=True)

    def halves(self, word: Int32) -> list[Int32]:
        """This costs nothing, as ptxas turns it into a modifier of the instruction that uses it."""
        text = "{{ .reg .b16 h0, h1; mov.b32 {{h0, h1}}, $1; mov.b32 $0, {{h{0}, h{0}}}; }}"
        return [ptx.asm(text.format(half), word, out=[Int32], pure=True) for half in (0, 1)]

    def from_bytes(self, word: Int32, half: int, dtype: Dtype) -> Int32:
        if dtype == "int8":
            return self._from_int8(word, half)
        text = "{ .reg .b16 h0, h1; .reg .b32 x, y; mov.b32 {h0, h1}, $1;"
        text += f"cvt.rn.f16x2.{dtype}x2 $0, h{half};"
        if self.dtype == "bf16":
            # Hopper cannot convert FP8 to bf16. So the values go on from fp16 to fp32, whose upper
            # half holds all of an FP8's bits.
            text += "mov.b32 {h0, h1}, $0; cvt.f32.f16 x, h0; cvt.f32.f16 y, h1; "
            text += "prmt.b32 $0, x, y, 0x7632;"
        return ptx.asm(text + " }", word, out=[Int32])

    def _from_int8(self, word: Int32, half: int) -> Int32:
        """A signed byte is its low seven bits, less 128 if its top bit is set."""
        one_in_each_half = self.pick_bytes(word, 0, 0x4342 if half else 0x4140)
        low_bits = self.masked(one_in_each_half, 0x7F, self.constant(MAGIC[self.dtype]))
        top_bit = self.masked(one_in_each_half, 0x80, self.constant(MAGIC[self.dtype]))
        return self.subtract(low_bits, top_bit)

    def add(self, a: Int32, b: Int32) -> Int32:
        return self._arithmetic("add", a, b)

    def subtract(self, a: Int32, b: Int32) -> Int32:
        return self._arithmetic("sub", a, b)

    def multiply(self, a: Int32, b: Int32) -> Int32:
        return self._arithmetic("mul", a, b)

    def fma(self, a: Int32, b: Int32, c: Int32) -> Int32:
        return self._arithmetic("fma", a, b, c)

    def _arithmetic(self, name: str, *pairs: Int32) -> Int32:
        """The instruction is not marked as pure, so that it stays before the wgmma fence."""
        operands = ", ".join(f"${i}" for i in range(len(pairs) + 1))
        return ptx.asm(f"{name}.rn.{_PTX_PAIR_TYPES[self.dtype]} {operands};", *pairs, out=[Int32])


class PackedChunk:
    """A thread's share of one chunk of packed weights."""

    def __init__(self, cta: Cta, address: Int32, weight_format: WeightFormat) -> None:
        self.format = weight_format
        self.pairs = Pairs(weight_format.scale_type)
        self.plane_addresses = [
            address + cta.in_warpgroup * plane.run_bytes for plane in weight_format.planes
        ]
        # Four neighbouring threads have the same row pair.
        self.scale_address = (
            address
            + weight_format.code_bytes
            + (cta.in_warpgroup >> 2) * weight_format.row_pair_bytes
        )
        self.plane_words: list[list[Int32]] = [[] for _ in weight_format.planes]
        self.scale_words: list[Int32] = []
        self._scales_and_zeros: dict[int, tuple[list[Int32], list[Int32]]] = {}  # by group

    def request(self, number: int) -> None:
        """Starts the loads that a fragment needs. Call it for each of the 8 fragments in turn.

        A load takes up to 16 bytes, so most fragments find that theirs has already started.
        """
        for index, plane in enumerate(self.format.planes):
            earlier_bytes = number * plane.bits  # of this thread's earlier fragments
            if earlier_bytes % plane.run_bytes == 0:
                run = self.plane_addresses[index] + (plane.start + earlier_bytes * THREADS)
                self.plane_words[index] += ptx.load_shared(run, plane.run_bytes // 4, Int32)
        scale_bytes = self.format.row_pair_bytes
        loaded_bytes = len(self.scale_words) * 4
        if number * scale_bytes // 8 >= loaded_bytes:
            address = self.scale_address + loaded_bytes
            self.scale_words += ptx.load_shared(address, min(scale_bytes // 4, 4), Int32)

    def fragment(self, number: int) -> list[Int32]:
        """Returns the fragment's registers, decoded: four pairs, or two registers of FP8."""
        group = number * 16 // self.format.group
        if group not in self._scales_and_zeros:
            self._scales_and_zeros[group] = (
                self.format.cute_scales(self.pairs, self.scale_words, group),
                self.format.cute_zeros(self.pairs, self.scale_words, group),
            )
        scales, zeros = self._scales_and_zeros[group]
        fields = [
            Field(words[words_of(plane, number)], first_bit_of(plane, number))
            for plane, words in zip(self.format.planes, self.plane_words, strict=True)
        ]
        registers = bytes_of(self.format.mma_type, 8) // 4
        return [
            self.format.cute_weights(self.pairs, fields, index, scales[index % 2], zeros[index % 2])
            for index in range(registers)
        ]


class Fp8Chunk(PackedChunk):
    """The same for weights that become FP8. An MMA then takes two of the layout's fragments, so
    `number` counts the chunk's four MMAs."""

    def request(self, number: int) -> None:
        super().request(2 * number)
        super().request(2 * number + 1)

    def fragment(self, number: int) -> list[Int32]:
        return super().fragment(2 * number) + super().fragment(2 * number + 1)


class RowMajorChunk:
    """A thread's share of 8-bit weights that are not packed. It has `PackedChunk`'s methods.

    The chunk is 64 rows of 128 bytes, as TMA swizzles them.
    """

    def __init__(self, cta: Cta, address: Int32) -> None:
        self.dtype = cta.program.operands[W].dtype
        self.pairs = Pairs(cta.program.multiplied_as)
        self.fragments: list[list[Int32]] = []
        row = (cta.warp & 3) * 16 + (cta.lane >> 2)
        self.address = address + row * 128 + (cta.lane & 3) * 2
        self.swizzle = (cta.lane >> 2) << 4

    def request(self, number: int) -> None:
        address = self.address + (self.swizzle ^ (number << 4))
        offsets = [pair % 2 * 8 * 128 + pair // 2 * 8 for pair in range(4)]
        self.fragments.append([ptx.load_shared_bits(address + offset, 2) for offset in offsets])

    def fragment(self, number: int) -> list[Int32]:
        return [self.pairs.from_bytes(pair, 0, self.dtype) for pair in self.fragments[number]]


def chunk_at(cta: Cta, address: Int32) -> PackedChunk | RowMajorChunk:
    packing = cta.program.packing
    if not packing:
        return RowMajorChunk(cta, address)
    chunk_class = Fp8Chunk if cta.program.fp8 else PackedChunk
    return chunk_class(cta, address, packing.format)
