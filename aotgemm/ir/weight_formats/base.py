"""`WeightFormat`, the one object that says what a format of packed weights is.

A weight is stored as a small *code*. The codes of a *group*, which is a run along K in one row,
share a scale and perhaps a zero point. The *packer* copies these from a checkpoint into the layout
below, and a GEMM kernel *decodes* them in registers, into the type that its tensor cores take.

The layout
----------
A matrix is a sequence of *panels* of 64 rows. A panel is a header, which is empty in most formats,
and then a *chunk* for each 128 of K. A chunk has its codes first, and then its scales. The columns
that pad the last chunk have the code 0, and so do the rows that pad N to a multiple of 16. A group
that is all padding has the scale 0. The last panel's remaining rows are never written, and may hold
anything. In a partly filled group the padding's weight need not be 0, so a kernel has to read A as
0 past K. A format needs no code for the weight 0.

The codes are in the order in which a warpgroup of 128 threads holds wgmma's register operand. For
each 16 of K, a thread holds a *fragment* of 8 weights, as four *pairs* of neighbours. Pair p of
lane l in warp w is in this row, at this column and the next:

    row    = 16 * w + l // 4 + 8 * (p % 2)
    column = 2 * (l % 4) + 8 * (p // 2)

So a thread has weights of only two rows, its *row pair*. With e4m3 activations it holds other
columns of those rows, which `fp8.py` gives.

A chunk's codes are stored as one or two *planes*, of 8, 4, 2 or 1 bits for each weight. So codes of
5 bits take a plane of 4 bits and then a plane of 1. The planes only provide the room: a format's
`stored_bits`, which usually follow from its `bit_moves`, say where each bit of each code goes.
`planes.py` says how a plane is laid out. A *half* is the low or the high 16 bits of a 32-bit word.

The scales are ordered by row pair, and within a row pair by group. They are read as 32-bit words.

- With scales of 2 bytes, a word has one group's scales for the two rows. If there are zero points,
  the next word has those.
- With scales of 1 byte, a word has two groups' scales: the first row's two, then the second row's.

With `zero_points: float`, a kernel computes (code - middle) * scale + offset, where the middle is 8
for 4-bit codes and 0 for signed bytes. So the stored offset is the weight of the middle code, which
is small. A checkpoint's offset is the weight of code 0, about -8 times the scale. Rounding that one
to bf16 would shift a whole group the same way, and such errors add up where activations share a
sign.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.dtypes import BITS, HALVES, Dtype
from aotgemm.ir.weight_formats.planes import CHUNK_K, PANEL_ROWS, Plane, planes_for

WHOLE_ROW = 0  # the group size of weights that have one scale for each row

ZeroPoints = Literal["none", "integer", "float"]
Word = Any  # a 32-bit register of a kernel that is being traced
Array = Any  # a NumPy array

# The bits of a power of two whose last bit is worth 1: 128 in bf16, and 1024 in fp16. Or-ing a
# small integer into them gives that power plus the integer, with no conversion instruction.
MAGIC: dict[Dtype, int] = {"bf16": 0x4300, "fp16": 0x6400}


class BitMove(NamedTuple):
    """Shifts a fragment's bits in one plane to the left, or to the right if `left` is negative, and
    then masks each half. Before the shift, the fragment's bits are the lowest of each half."""

    mask: int
    left: int
    plane: int = 0  # an index into the format's `planes`


BitMoves = tuple[tuple[BitMove, ...], ...]  # for each of a fragment's four pairs


class StoredBit(NamedTuple):
    """Where one bit of a code is stored."""

    plane: int  # an index into the format's `planes`
    place: int  # in the word, from 0 to 31, if the fragment is the first one in that word


class Field(NamedTuple):
    """A fragment's share of one plane, in a CuTe kernel's registers."""

    words: Sequence[Word]  # there are two in a plane of 8 bits, and one in any other
    first_bit: int  # where the fragment's bits start in each half of the word


Fragment = Sequence[Field]  # it has a field for each plane


class PairInstructions(Protocol):
    """What a CuTe kernel gives a format to decode with, so that the format imports no compiler.

    These work on pairs, which are two 16-bit values in one word. The arithmetic is in the format's
    `scale_type`. kernels/hopper/device/convert.py implements them.
    """

    def constant(self, bits: int) -> Word:
        """Returns a word with these 16 bits in each half."""

    def word(self, bits: int) -> Word:
        """Returns a word with these 32 bits."""

    def in_register(self, bits: int) -> Word:
        """Returns a word with these 32 bits, which stays in a register through the main loop. A
        plain constant would be made again for each instruction that cannot have it as an immediate.
        """

    def shifted(self, word: Word, left: int) -> Word:
        """Shifts the whole word. A negative `left` shifts it to the right, and zeros come in."""

    def masked(self, word: Word, mask: int, others: Word) -> Word:
        """Returns `word & mask | others`, where the 16-bit mask applies to each half."""

    def xor(self, a: Word, b: Word) -> Word: ...

    def masked_xor(self, word: Word, mask: int, other: Word) -> Word:
        """Returns `word & mask ^ other`, with a mask of 32 bits. It can be the last instruction of
        a decoder, as it stays before the wgmma fence."""

    def high_half(self, word: Word) -> Word:
        """Returns `word >> 16`. This and the next two run on the multiplier. prmt and the logical
        instructions all share another unit, which limits a decoder that looks its codes up."""

    def byte(self, word: Word, number: int) -> Word:
        """Returns one of the word's bytes, as an unsigned number."""

    def multiply_add(self, word: Word, factor: int, addend: int) -> Word:
        """Returns `word * factor + addend`, in integers."""

    def to_e4m3(self, first: Word, second: Word) -> Word:
        """Rounds two pairs of fp16 to the nearest e4m3 values. The first gives the low bytes."""

    def pick_bytes(self, first: Word | int, second: Word | int, picks: Word | int) -> Word:
        """PTX's prmt. Each of the four low nibbles of `picks` selects one of the two words' eight
        bytes, so this also does four look-ups in a table of eight bytes."""

    def halves(self, word: Word) -> list[Word]:
        """Returns two words: one with the low half twice, and one with the high half twice."""

    def from_bytes(self, word: Word, half: int, dtype: Dtype) -> Word:
        """Converts the two int8, e4m3 or e5m2 values in one half of a word, exactly."""

    def add(self, a: Word, b: Word) -> Word: ...

    def subtract(self, a: Word, b: Word) -> Word: ...

    def multiply(self, a: Word, b: Word) -> Word: ...

    def fma(self, a: Word, b: Word, c: Word) -> Word: ...


class Sample(Protocol):
    """A checkpoint that is being made up for a check. check/quantized_weights.py implements it."""

    # Maps a field of `aotgemm_checkpoint` (templates/types_2.h) to its 2-D values and their dtype.
    # A plain checkpoint has `codes` of [rows, K] in "int8", one to a byte, with a narrower code in
    # the byte's low bits. Give its `scales`, of [rows, groups], as "fp32". The packer rounds them
    # to `scale_type`, so round them likewise before you compute the reference.
    tensors: dict[str, tuple[Array, Any]]

    def random_factors(self, low: float, high: float) -> Array:
        """Returns a random number for each group, or ones if the check needs equal groups."""

    def per_weight(self, per_group: Array) -> Array:
        """Repeats each group's value for all the group's weights."""

    def rounded(self, values: Array, dtype: Dtype) -> Array:
        """Returns the nearest values that the type holds, as float64."""


@dataclass(frozen=True)
class WeightFormat(ABC):
    """A subclass is a format, and an instance is that format with the options of a spec's dtype.

    A subclass sets each class variable that has no default, and implements `quantize` and
    `cute_codes`. The other defaults are for a format with 16-bit scales.

    Triton code cannot be defined without importing Triton, which a spec must not need. So the
    format's packing, and its decoding in the Triton family, are in the file with the same name in
    kernels/triton_support/weight_formats.

    The code that all formats share handles codes of 3, 4, 5, 6 or 8 bits with a 16-bit `mma_type`,
    and codes of 4 bits with e4m3. It is in `PackedChunk` for Hopper, and in `unpack` and the
    packer's `_write_codes` for Triton.
    """

    group_size: int
    zero_points: ZeroPoints
    a_type: Dtype

    name: ClassVar[Dtype]  # a spec's `w`
    group_sizes: ClassVar[tuple[int, ...]]  # the default comes first
    takes_zero_points: ClassVar[bool] = False
    a_types: ClassVar[tuple[Dtype, ...]] = HALVES
    # The checkpoints that it can be packed from. `quantize` makes up one in the first of these.
    checkpoints: ClassVar[tuple[Format, ...]]
    # The largest positive value that a code stands for, before it is scaled.
    largest_code: ClassVar[float]
    # For the cost model: how many instructions each family needs to decode and scale 8 weights,
    # without the loads. int4 has 3 shifts, 4 masks, 4 subtractions and 4 multiplications.
    cute_instructions: ClassVar[int]
    triton_instructions: ClassVar[int]
    # Whether a panel's header has an fp32 scale for each row, which multiplies the row's sums.
    has_row_scales: ClassVar[bool] = False
    # Whether a chunk has the order of `microscaled.py`, in place of the one described above.
    is_row_major: ClassVar[bool] = False

    @property
    def file_name(self) -> str:
        """The name that the format's two files have, without `.py`."""
        return type(self).__module__.rpartition(".")[2]

    @property
    def accepts_zeros(self) -> bool:
        """Whether a checkpoint may come with zero points. If the dtype has none, they all have to
        be the middle code, as in a symmetric GPTQ checkpoint."""
        return self.takes_zero_points

    # The types.

    @property
    def mma_type(self) -> Dtype:
        """The type that the weights are decoded to, and that the tensor cores multiply."""
        return self.a_type

    @property
    def scale_type(self) -> Dtype:
        """The type in which scales of 2 bytes and zero points are stored."""
        return self.a_type

    # The layout.

    @property
    def revision(self) -> int:
        """Raise this when the format's packed bytes change. The linker refuses to put a packer
        and an op of different revisions into one library.

        In revision 2, an offset is the weight of the middle code. In revision 1 it is that of
        code 0.
        """
        return 2 if self.zero_points == "float" else 1

    @property
    def bits(self) -> int:
        """The bits of one code."""
        return BITS[self.name]

    @property
    def middle_code(self) -> int:
        """The code that stands for 0 in a format of integers that has no zero points.

        Most formats store that code as it is. int4 for e4m3 activations does not, because its
        `stored_code` turns each code into an index of its table.
        """
        return 0

    @property
    def planes(self) -> tuple[Plane, ...]:
        return planes_for(self.bits)

    @property
    def scale_bytes(self) -> int:
        """The bytes of one stored scale: 2 or 1."""
        return 2

    @property
    def group(self) -> int:
        """The columns that share a stored scale. A whole row's scale is stored in each chunk."""
        return self.group_size or CHUNK_K

    @property
    def header_bytes(self) -> int:
        return PANEL_ROWS * 4 if self.has_row_scales else 0

    @property
    def code_bytes(self) -> int:
        """The bytes of one chunk's codes."""
        return PANEL_ROWS * CHUNK_K * self.bits // 8

    @property
    def group_bytes(self) -> int:
        """The bytes of one group's scales and zero points, for the two rows of a row pair."""
        return 2 * self.scale_bytes + (0 if self.zero_points == "none" else 4)

    @property
    def row_pair_bytes(self) -> int:
        """The bytes of a row pair's scales and zero points in one chunk."""
        return CHUNK_K // self.group * self.group_bytes

    @property
    def chunk_bytes(self) -> int:
        return self.code_bytes + PANEL_ROWS // 2 * self.row_pair_bytes

    @property
    def bit_moves(self) -> BitMoves:
        """Where the bits of codes narrower than a byte lie, as the moves that extract each pair.

        Each half of a word has one code of each pair. The moves of a pair, or-ed together, bring
        its two codes to where the decoder wants them. A pair's masks together have as many bits as
        a code. From lowest to highest, those receive the code's bits, and the packer stores each
        bit where its move will fetch it. The default is for 4 bits: pair p is nibble p of each
        half, and ends up in the low four bits.
        """
        return tuple((BitMove(0xF, -4 * pair),) for pair in range(4))

    def stored_bits(self, pair: int, second: bool) -> tuple[StoredBit, ...]:
        """Returns where the packer stores a pair's first or second code, lowest bit first.

        A format whose decoder does not use `bit_moves` can override this.
        """
        return tuple(
            StoredBit(move.plane, bit - move.left + (16 if second else 0))
            for bit in range(16)
            for move in self.bit_moves[pair]
            if move.mask >> bit & 1
        )

    # The reference.

    @abstractmethod
    def quantize(self, wanted: Array, scales: Array, sample: Sample) -> Array:
        """Sets the sample's tensors to a checkpoint whose weights are near `wanted`.

        `scales` suggests a scale for each group. The result is the reference: the weights, in
        float64, that every kernel has to make of that checkpoint, with any rounding included.

        Where `random_factors` returns ones, weights of 1 and -1 have to come back exactly. The
        suggested scale is then a power of two. Choose another if the codes cannot make 1 with it.

        Import NumPy inside this method. Every command loads the formats, and few need NumPy.
        """

    # Decoding in a CuTe kernel. The DSL traces these methods as plain Python.

    def cute_scales(self, pairs: PairInstructions, words: Sequence[Word], group: int) -> list[Word]:
        """Returns a group's scale for each of the thread's two rows, in both halves of a word.

        `words` are the row pair's scales and zero points, and `group` counts within the chunk.
        """
        return pairs.halves(words[group * self.group_bytes // 4])

    def cute_zeros(self, pairs: PairInstructions, words: Sequence[Word], group: int) -> list[Word]:
        """Returns a group's zero points or offsets, as `cute_scales` returns its scales."""
        if self.zero_points == "none":
            return [None, None]
        return pairs.halves(words[2 * group + 1])

    def cute_codes(
        self, pairs: PairInstructions, fragment: Fragment, pair: int, zero: Word
    ) -> Word:
        """Returns the unscaled values of one of a fragment's pairs, less any integer zero point.

        With 8-bit codes, each half of the fragment's two words is a pair. Only a format that
        overrides `cute_weights` can do without this.
        """
        raise NotImplementedError(f"{type(self).__name__} has no decoder for the Hopper kernel")

    def cute_weights(
        self, pairs: PairInstructions, fragment: Fragment, register: int, scale: Word, zero: Word
    ) -> Word:
        """Returns one of a fragment's registers as the tensor cores take it. The even ones belong
        to the row pair's first row. With a 16-bit `mma_type`, register p is pair p."""
        values = self.cute_codes(pairs, fragment, register, zero)
        if self.zero_points == "float":
            return pairs.fma(values, scale, zero)
        return pairs.multiply(values, scale)

    def cute_moved_bits(
        self, pairs: PairInstructions, fragment: Fragment, pair: int, others: Word
    ) -> Word:
        """Applies a pair's `bit_moves` to a fragment, and ors in `others`."""
        for move in self.bit_moves[pair]:
            field = fragment[move.plane]
            shifted = pairs.shifted(field.words[0], move.left - field.first_bit)
            others = pairs.masked(shifted, move.mask, others)
        return others
