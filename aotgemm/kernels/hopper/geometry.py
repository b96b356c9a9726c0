"""How the CuTe kernel lays a tile out over warpgroups and shared memory.

wgmma multiplies 64 rows by 8 to 256 columns. "Rows" and "columns" here are wgmma's: rows run over
M and columns over N, or the other way round with `swap_ab`.
"""

from functools import cached_property
from math import gcd
from typing import NamedTuple

from aotgemm.ir.program import SCALE_BLOCK, A, Kind, Program
from aotgemm.formats.tile import Tile

SLAB_BYTES = 128  # of K in one swizzled row
SHARED_PER_SM = 233472
SHARED_RESERVED = 1024  # by the driver, for each block
BUFFERS = 2  # for each matrix that the epilogue moves with TMA
MOST_INPUT_BUFFERS = 4
MOST_REGISTERS = {1: 208, 2: 208, 3: 136}  # for a thread's sums and scales, by warpgroups


class Box(NamedTuple):
    """The part of a matrix that one TMA copy moves, with its contiguous axis as the columns."""

    rows: int
    cols: int


class Geometry:
    def __init__(self, tile: Tile, program: Program) -> None:
        self.tile, self.program = tile, program
        self.rows, self.cols = (tile.n, tile.m) if tile.swap_ab else (tile.m, tile.n)
        self.groups = tile.warps // 4
        self.sharing = 1 if tile.pingpong else max(1, self.groups)  # warpgroups on one tile
        self.blocks = self.rows // (64 * self.sharing)  # 64-row blocks in a warpgroup
        self.accumulators = self.blocks * self.cols // 2  # registers in a thread
        self.multicast = tile.cluster[0] * tile.cluster[1]
        self.cluster_size = self.multicast * tile.split_k

        self.products = len(program.weights)
        self.out_n = tile.n // self.products
        self.out_blocks = self.blocks // self.products if tile.swap_ab else self.blocks
        self.out_cols = self.cols if tile.swap_ab else self.out_n
        self.step = 8 if tile.direct else 16  # columns that the epilogue takes at once

        self.slab_k = SLAB_BYTES // program.operands[A].size
        self.slabs = tile.k // self.slab_k
        self.a_stage_bytes = tile.m * self.slabs * SLAB_BYTES
        self.w_stage_bytes = tile.n * self.slabs * SLAB_BYTES
        self.stage_bytes = self.a_stage_bytes + self.w_stage_bytes
        self.ring_bytes = tile.stages * self.stage_bytes

        # A slab's block scales. No block of W begins inside a segment of the tile.
        self.segment = gcd(self.out_n, SCALE_BLOCK)
        self.a_scales = tile.m if program.slots("a_blocks") else 0
        self.w_scales = tile.n // self.segment if program.slots("w_blocks") else 0
        self.slab_scales = self.a_scales + self.w_scales + self.w_scales % 2
        self.stage_scale_bytes = self.slabs * self.slab_scales * 4

        self.along_cols: Kind = "per_row" if tile.swap_ab else "per_col"
        self.col_vectors = program.slots(self.along_cols, output=False)
        self.staged = [] if tile.direct else program.slots("matrix")

    @cached_property
    def parts(self) -> int:
        """The wgmmas that share out the columns, so that a spare set of their sums fits."""
        fits = self._registers(self.cols, 1) <= MOST_REGISTERS.get(self.groups, 0)
        return 2 if self.program.promotes and not fits and self.cols % 16 == 0 else 1

    @property
    def part_cols(self) -> int:
        return self.cols // self.parts

    @cached_property
    def spares(self) -> int:
        """With two, the tensor cores work on one part while the last one is being added."""
        if not self.program.promotes:
            return 0
        several = self.slabs * self.blocks * self.parts > 1
        room = MOST_REGISTERS.get(self.groups, 0) - 8
        return 2 if several and self._registers(self.part_cols, 2) <= room else 1

    def scale_registers(self, cols: int) -> int:
        """The different scales among a thread's sums in this many columns."""
        if self.tile.swap_ab:
            return cols // 4 if self.a_scales else bool(self.w_scales)
        segments = -(-cols // self.segment) if self.w_scales else bool(self.a_scales)
        return segments * (2 if self.a_scales else 1)

    def _registers(self, part_cols: int, spares: int) -> int:
        return self.accumulators + spares * (part_cols // 2 + self.scale_registers(part_cols))

    @property
    def registers(self) -> int:
        return self._registers(self.part_cols, self.spares)

    @cached_property
    def owners(self) -> int:
        """With split-K, the blocks of a cluster that each finish a share of the columns."""
        steps = self.out_cols // self.step
        return max(count for count in range(1, self.tile.split_k + 1) if steps % count == 0)

    @property
    def own_cols(self) -> int:
        return self.out_cols // self.owners

    @property
    def partial_bytes(self) -> int:
        """The split-K sums that one owner receives."""
        return self.tile.split_k * self.rows * self.cols // self.owners * 4

    @property
    def reduction_width(self) -> int:
        """How much of N one partial result of a row reduction covers."""
        return 16 if self.tile.swap_ab else self.own_cols

    @cached_property
    def sub_cols(self) -> int:
        """Columns in a sub-tile: the most whose buffers cost no stage and no resident block."""
        if self.tile.direct:
            return 16 if self.own_cols % 16 == 0 else 8
        return next(
            (
                cols
                for cols in (64, 32)
                if self.own_cols % cols == 0 and self._bytes(cols) <= shared_budget(self.resident)
            ),
            16,
        )

    @cached_property
    def input_buffers(self) -> int:
        """With room to spare, more of a matrix operand is there when the main loop ends."""
        if not set(self.staged) & set(self.program.slots("matrix", output=False)):
            return 0
        sub_tiles = self.out_blocks * self.own_cols // self.sub_cols
        counts = range(min(sub_tiles, MOST_INPUT_BUFFERS), BUFFERS, -1)
        budget = shared_budget(self.resident)
        return next((n for n in counts if self._bytes(self.sub_cols, n) <= budget), BUFFERS)

    def buffers(self, slot: int) -> int:
        return BUFFERS if self.program.operands[slot].output else self.input_buffers

    def buffer_bytes(self, slot: int, sub_cols: int) -> int:
        return 64 * sub_cols * self.program.operands[slot].size

    def box(self, slot: int) -> Box:
        operand = self.program.operands[slot]
        along_m, along_n = self.tile.cluster
        if operand.kind != "matrix":
            rows, peers = (self.tile.m, along_n) if slot == A else (self.out_n, along_m)
            if self.program.transposed(slot):
                return Box(self.slab_k // peers, gcd(rows, self.slab_k))
            return Box(rows // peers, self.slab_k)
        rows, cols = (self.sub_cols, 64) if self.tile.swap_ab else (64, self.sub_cols)
        return Box(rows, min(cols, SLAB_BYTES // operand.size))

    def has_edge(self, slot: int) -> bool:
        """Whether the operand's last rows come through a second map, with a shorter box."""
        if self.program.transposed(slot) or (slot == A and self.program.grouped):
            return False
        return self.program.operands[slot].kind != "matrix"

    # Shared memory holds the ring, each warpgroup's buffers, its vectors, the scales, the barriers.

    @property
    def group_buffer_bytes(self) -> int:
        return self._buffers_bytes(self.sub_cols, self.input_buffers)

    def _buffers_bytes(self, sub_cols: int, input_buffers: int) -> int:
        return sum(
            self.buffer_bytes(slot, sub_cols)
            * (BUFFERS if self.program.operands[slot].output else input_buffers)
            for slot in self.staged
        )

    @property
    def group_vector_bytes(self) -> int:
        return len(self.col_vectors) * self.own_cols * 4

    def _bytes(self, sub_cols: int, input_buffers: int = BUFFERS) -> int:
        group = self._buffers_bytes(sub_cols, input_buffers) + self.group_vector_bytes
        barriers = 2 * self.tile.stages + 1 + self.groups * input_buffers
        scales = self.tile.stages * self.stage_scale_bytes
        return self.ring_bytes + self.groups * group + scales + barriers * 8

    @property
    def least_shared_bytes(self) -> int:
        return self._bytes(16)

    @property
    def shared_bytes(self) -> int:
        return self._bytes(self.sub_cols, self.input_buffers)

    @cached_property
    def resident(self) -> int:
        """Blocks that fit on one SM, by shared memory and by registers."""
        by_memory = SHARED_PER_SM // (self.least_shared_bytes + SHARED_RESERVED)
        need = self.registers + 48
        warps = self.tile.warps + 1 + bool(self.slab_scales)
        # Each quarter of an SM has 512 registers a lane, for a quarter of the warps.
        fits = [n for n in (2, 3, 4) if n <= by_memory and -(-n * warps // 4) * need <= 512]
        return max(fits, default=1)

    @property
    def moves_registers(self) -> bool:
        """Whether the producer is a whole warpgroup that gives its registers to the others."""
        return self.groups > 1 and self.resident == 1

    @property
    def threads(self) -> int:
        return self.groups * 128 + (128 if self.moves_registers else 32 * len(self.helpers))

    @property
    def helpers(self) -> list[str]:
        """What each warp does that does not multiply.

        One may prefetch weights for as long as the producer has to wait. Larger tiles are not
        limited by DRAM, and blocks that share an SM start so early that they would take it from
        the kernel before.
        """
        prefetches = self.tile.m <= 64 and self.resident == 1 and not self.program.grouped
        return ["produce", *["prefetch"] * prefetches, *["scales"] * bool(self.slab_scales)]

    @property
    def persistent(self) -> bool:
        """Larger clusters are left to the hardware: how many fit at once varies by chip."""
        return self.tile.split_k == 1 and self.resident == 1 and self.cluster_size <= 2


def shared_budget(resident: int) -> int:
    return SHARED_PER_SM // resident - SHARED_RESERVED
