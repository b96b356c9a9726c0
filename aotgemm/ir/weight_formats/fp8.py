"""What the formats for e4m3 activations share. They decode 4-bit codes to e4m3.

A group's scale is folded into its e4m3 weights, so the tensor cores can sum over all of K without
stopping after each group to scale the sums. But e4m3 has a narrow range. So the panel's header has
an fp32 scale for each row, which the packer derives from the row's largest group scale, and each
group stores a *relative scale*.

A kernel makes a small *table* of e4m3 values from a relative scale, and looks the codes up in it
with PTX's prmt. One look-up gives a register of four neighbouring weights.

The layout is that of `base.py`, except for the columns that a thread holds. Pair p of lane l keeps
its row from `base.py`, and its two weights are at `column` and `column + 1`:

    column = 4 * (l % 4) + 2 * (p // 2)

So a fragment is two registers, one for each row of the row pair, and two fragments make the operand
of one wgmma.
"""

from abc import abstractmethod
from collections.abc import Sequence

from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.weight_formats.base import Fragment, PairInstructions, WeightFormat, Word

SIGN_BITS = 0x80808080  # of four e4m3 values

Table = Sequence[Word]


class Fp8Format(WeightFormat):
    a_types = ("e4m3",)
    has_row_scales = True

    @property
    def scale_type(self) -> Dtype:
        return "fp16"

    @abstractmethod
    def cute_scales(
        self, pairs: PairInstructions, words: Sequence[Word], group: int
    ) -> list[Table]:
        """Returns a group's table for each of the thread's two rows."""

    @abstractmethod
    def cute_look_up(self, pairs: PairInstructions, word: Word, row: int, table: Table) -> Word:
        """Returns the four weights that a fragment's word has for row 0 or 1 of the row pair.

        What both rows compute alike, the compiler computes only once.
        """

    def cute_weights(
        self, pairs: PairInstructions, fragment: Fragment, register: int, scale: Table, zero: Word
    ) -> Word:
        return self.cute_look_up(pairs, fragment[0].words[0], register, scale)


def nibble_of(pair: int, second: bool) -> int:
    """Returns which nibble of a fragment's word has a weight's index into its table.

    prmt takes its four indexes from one half of a word, so each row of the row pair has a half.
    """
    return 4 * (pair % 2) + 2 * (pair // 2) + second
