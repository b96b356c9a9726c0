"""Works out how a tile is divided among warpgroups, wgmmas and the CTAs of a cluster.

These words have one meaning in all of the Hopper kernel:

- *Rows* and *columns* are wgmma's, unless they are said to be those of A, W or D. Rows run over M
  and columns over N, or the other way round in a *swapped* tile (`swap_ab`).
- An *atom* is the 64 rows that one wgmma multiplies, by 8 to 256 columns.
- The *ring* is the stages in shared memory, and a *k-tile* is the range of K that fills one stage.
- A *slab* is the 128 bytes of K that one swizzled row of shared memory holds. A stage has 1 to 4.
- The *factors* are A and the weights. A *matrix operand* has the shape of D, as a residual does.
- A *sub-tile* is what a warpgroup takes through the epilogue at once: one atom by up to 64 columns.
- A *part* is a fixed number of neighbouring columns in a row of D or of A that have one value in
  common, such as their sum of squares or their scale.
- With split-K, an *owner* is a CTA that adds up the cluster's sums for some of the tile's columns,
  and runs the epilogue on them. Without split-K, a CTA owns all columns of its tile.
"""

from math import gcd
from typing import NamedTuple

from aotgemm.ir.nodes import ACROSS, NodeKind
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.packing import CHUNK_K, PANEL_ROWS
from aotgemm.ir.program import A, Program
from aotgemm.kernels.hopper.tile import FLEX_SPAN, HopperTile

SLAB_BYTES = 128
WGMMAS_IN_SLAB = 4
_MOST_ASYNC_EXCHANGE_BYTES = 16 << 10  # more would cost the ring too many stages


class Box(NamedTuple):
    """The rectangle that one TMA copy moves. Its columns run along the contiguous axis."""

    rows: int
    cols: int


def epilogue_indexes(program: Program) -> list[int]:
    """The slots of the index lists that the epilogue reads, which are all but the gather's."""
    return [slot for slot in program.slots("list") if slot != program.operands[A].index]


def _column_vectors(tile: HopperTile, program: Program) -> list[int]:
    """The slots of the inputs that have one value for each of wgmma's columns."""
    if not tile.swap_ab:
        return program.slots("per_col", output=False)
    per_row = program.slots("per_row", output=False)
    return per_row + program.slots("k_parts") + epilogue_indexes(program)


class Geometry:
    def __init__(self, tile: HopperTile, program: Program) -> None:
        self.tile = tile
        self.program = program
        self.rows, self.cols = (tile.n, tile.m) if tile.swap_ab else (tile.m, tile.n)
        self.converts = program.narrow_weights  # weights of 3 to 8 bits, to the type of A
        self.integers = program.product.acc == "int32"
        self.col_step = 16 if self.integers else 8  # wgmma's widths come in steps of this

        # The consumer warpgroups divide a tile's rows among them (`cooperating`), or take whole
        # tiles in turn (pingpong). If converted weights fill only one atom of the output, two
        # warpgroups divide each stage's K instead (`sharing_k`).
        self.warpgroups = tile.warps // 4
        one_atom = self.converts and tile.n == 64 * len(program.weights) and not tile.pingpong
        self.sharing_k = 2 if one_atom and self.warpgroups == 2 else 1
        self.cooperating = 1 if tile.pingpong else max(1, self.warpgroups // self.sharing_k)
        self.atoms = self.rows // (64 * self.cooperating)  # in one warpgroup

        # In a cluster, the CTAs that work on the same range of K share their copies by multicast.
        self.multicast = tile.cluster[0] * tile.cluster[1]
        self.cluster_size = self.multicast * tile.split_k
        self.shares_of_k = self.sharing_k * tile.split_k  # the sums that add up to one element

        self.slab_k = SLAB_BYTES // program.operands[A].size  # the elements of K in a slab
        self.slabs = tile.k // self.slab_k  # in one stage

        # Converted weights pass through registers, one chunk of K of one 64-row panel at a time. A
        # wgmma from registers takes about 14 issue cycles however few columns it has, so mma.sync
        # is faster for 8 columns. In FP8 it is not, because Hopper only emulates that mma.sync.
        self.uses_mma_sync = self.converts and self.cols <= 8 and not program.fp8
        self.mma_k = self.slab_k // WGMMAS_IN_SLAB  # the elements of K in one MMA
        self.chunks = tile.k // CHUNK_K  # in one stage
        self.panels = tile.n // PANEL_ROWS
        self.chunk_bytes = program.packing.chunk_bytes if program.packing else PANEL_ROWS * CHUNK_K

        # A gated op makes one element of D from two products, so its output is half the tile.
        self.products = len(program.weights)
        self.out_n = tile.n // self.products
        self.out_atoms = self.atoms // self.products if tile.swap_ab else self.atoms
        self.out_cols = self.cols if tile.swap_ab else self.out_n
        self.least_sub_cols = 8 if tile.direct else 16  # the width of the narrowest sub-tile

        # Each block of K has one scale for each row of A, and one for each *segment* of W's rows.
        # A segment is short enough that it never reaches into the next block of W's rows.
        self.blocks = tile.k // SCALE_BLOCK  # in one stage
        self.segment = gcd(self.out_n, SCALE_BLOCK)
        self.a_scales = tile.m if program.slots("a_blocks") else 0
        self.w_scales = tile.n // self.segment if program.slots("w_blocks") else 0
        self.block_scales = self.a_scales + self.w_scales + self.w_scales % 2  # padded to be even

        self.col_vectors = _column_vectors(tile, program)
        # The slots of the matrix operands and outputs that pass through shared memory and TMA.
        self.staged = [] if tile.direct else program.slots("matrix")

    @property
    def widths(self) -> range:
        """The numbers of rows of A that a flex tile can have, which are its wgmmas' widths."""
        least = max(0, self.tile.m - FLEX_SPAN) + self.col_step
        return range(least, self.tile.m + 1, self.col_step)

    @property
    def group_width_step(self) -> int:
        """A group's last tile is seldom full, and a small group has no other tile. So with
        converted weights, a tile multiplies only as many quarters of its rows of A as it has. This
        is a quarter, rounded up to wgmma's step, or 0 if the tile always multiplies them all."""
        program = self.program
        if not (program.grouped and self.converts) or program.promotes or self.cols <= 16:
            return 0
        return -(-self.cols // (4 * self.col_step)) * self.col_step

    @property
    def ragged(self) -> bool:
        """Whether a tile can have fewer than `tile.m` rows of D even in the middle of D. Its stores
        must then stop short of the rows that belong to the next tile."""
        return self.program.grouped or self.tile.flex

    @property
    def owners(self) -> int:
        """The most CTAs of a split among which the columns divide evenly. No sub-tile is divided,
        and neither is a head or a part."""
        span_cols = 1 if self.tile.swap_ab else self.program.span
        units = self.out_cols // max(self.least_sub_cols, span_cols)
        return max(count for count in range(1, self.tile.split_k + 1) if units % count == 0)

    @property
    def owned_cols(self) -> int:
        """The columns on which one owner runs the epilogue."""
        return self.out_cols // self.owners

    @property
    def most_sub_cols(self) -> int:
        """The width of the widest sub-tile, which has to lie inside one head and one part."""
        heads = self.program.heads
        return 64 if self.tile.swap_ab or not heads else min(64, heads.dim)

    @property
    def cross_warp_words(self) -> int:
        """The words of shared memory, for each column of a sub-tile, through which warps exchange
        values. Only a swapped tile needs them, as there a head is spread over several warps. RoPE
        takes a word for every value, and a sum or a maximum takes one for each warp's total."""
        if not self.tile.swap_ab:
            return 0
        ops = {node.op for node in self.program.nodes}
        if NodeKind.PARTNER in ops:
            return self.out_n + 4  # padded, so that a warp's lanes meet different banks
        return self.out_n // 16 if ops.intersection(ACROSS) else 0

    @property
    def reduction_width(self) -> int:
        """How much of N one partial result of a row reduction covers."""
        return 16 if self.tile.swap_ab else self.owned_cols

    @property
    def skips_empty_rows(self) -> bool:
        """Whether a warpgroup that has no rows in a tile skips its wgmmas. That often happens in a
        group's last tile."""
        tile = self.tile
        return self.program.grouped and not (tile.swap_ab or tile.pingpong or tile.unaligned)

    @property
    def exchange_bytes(self) -> int:
        """The size of the sums that one owner receives, from all shares of K together."""
        return self.shares_of_k * self.rows * self.cols // self.owners * 4

    @property
    def exchanges_async(self) -> bool:
        """Whether split-K's sums get a region of shared memory to themselves, and do not reuse the
        ring. That saves two barriers of the whole cluster. It pays for converted weights and for
        ops with heads or parts; the others gain more from using the room for a stage."""
        small = self.exchange_bytes <= _MOST_ASYNC_EXCHANGE_BYTES
        pays = self.converts or self.program.span > 1
        return pays and self.tile.split_k > 1 and small

    def factor_box(self, slot: int) -> Box:
        """The box of A or of a weight matrix that one CTA copies. The CTAs that share the operand
        each copy a different box, and multicast it to the others."""
        along_m, along_n = self.tile.cluster
        rows, peers = (self.tile.m, along_n) if slot == A else (self.out_n, along_m)
        if self.program.transposed(slot):
            return Box(self.slab_k // peers, gcd(rows, self.slab_k))
        return Box(rows // peers, SLAB_BYTES // self.program.operands[slot].size)

    def has_edge(self, slot: int) -> bool:
        """Whether the operand's last rows come through a second map, with a shorter box."""
        if self.program.transposed(slot) or (slot == A and self.program.grouped):
            return False
        return self.program.operands[slot].kind != "matrix"
