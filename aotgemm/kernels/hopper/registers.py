"""Estimates the registers that a consumer thread needs, and has every limit on them."""

from typing import NamedTuple

from aotgemm.formats.tile import TileError
from aotgemm.ir.dtypes import BITS
from aotgemm.ir.program import W
from aotgemm.kernels.hopper.geometry import Geometry
from aotgemm.kernels.hopper.warps import warps_when_sharing_sm

REALIGNED_AT_ONCE = 4  # the pieces of 16 bytes that a thread of an unaligned tile shifts at once

# Each quarter of an SM runs a quarter of its warps, and has this many registers for each lane.
_PER_LANE = 512
# A thread needs about this many more for addresses, counters and the epilogue.
_OVERHEAD = 48
# Weights become FP8 by look-ups, in a table of up to four registers for each of a thread's 2 rows.
_TABLE_REGISTERS = 8

# The limits for a thread, by the number of consumer warpgroups.
_MOST_ACCUMULATORS = {1: 208, 2: 208, 3: 96}
_MOST_HELD = {1: 208, 2: 208, 3: 136}  # for all that the main loop holds
_MOST_HELD_GROUPED = {1: 196, 2: 196, 3: 127}  # lower, as finding a tile's group takes registers


class Allocation(NamedTuple):
    """The registers that `setmaxnreg` gives each thread."""

    producer: int
    consumer: int


class Registers:
    """`held` counts the registers that a thread keeps through the main loop.

    A kernel that *promotes* its sums multiplies into partial accumulators, and then adds those to
    the real ones in fp32. `partials` counts the sets of partial accumulators. With two sets, the
    tensor cores fill one while the thread adds the other. If a set for all columns does not fit,
    the columns are multiplied in two *slices*, one after the other. `col_slices` is the number of
    slices, and `slice_cols` their width.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.accumulators = geometry.atoms * geometry.cols // 2
        # The rules refuse other numbers of warpgroups, but only after this has been built.
        most_held = _MOST_HELD.get(geometry.warpgroups, 0)
        self.col_slices = self._count_slices(most_held)
        self.slice_cols = geometry.cols // self.col_slices
        self.partials = self._count_partials(most_held)
        self.held = self._held_for_sums(self.slice_cols, self.partials)
        if geometry.converts and not geometry.uses_mma_sync:
            self.held += 2 * self.batch * 4  # two batches of fragments, of four registers each
            if geometry.program.fp8:
                self.held += geometry.atoms * _TABLE_REGISTERS
        if geometry.tile.unaligned:
            self.held += REALIGNED_AT_ONCE * 8  # each piece with the one that follows it

    def _count_slices(self, most_held: int) -> int:
        geometry = self.geometry
        if not geometry.program.promotes or geometry.converts:
            return 1
        too_wide = self._held_for_sums(geometry.cols, partials=1) > most_held
        return 2 if too_wide and geometry.cols % 16 == 0 else 1

    def _count_partials(self, most_held: int) -> int:
        geometry = self.geometry
        if not geometry.program.promotes:
            return 0
        if geometry.converts:  # the atoms of converted weights are multiplied side by side
            return geometry.atoms
        promotions_in_stage = geometry.slabs * geometry.atoms * self.col_slices
        two_fit = self._held_for_sums(self.slice_cols, partials=2) <= most_held - 8
        return 2 if promotions_in_stage > 1 and two_fit else 1

    def _held_for_sums(self, slice_cols: int, partials: int) -> int:
        return self.accumulators + partials * (slice_cols // 2 + self.scales(slice_cols))

    @property
    def batch(self) -> int:
        """How many fragments of weights are converted while as many others are multiplied."""
        geometry = self.geometry
        alone = geometry.warpgroups == 1 and geometry.cols <= 32
        wide = geometry.atoms > 1 and 64 < self.accumulators <= 128
        # A stage needs an even number of batches. Otherwise the next stage's first batch would be
        # converted into the registers that the running wgmmas still read.
        fragments = geometry.atoms * geometry.tile.k // geometry.mma_k // geometry.sharing_k
        return 4 if (alone or wide) and fragments % 8 == 0 else 2

    @property
    def loads_ahead(self) -> int:
        """How many fragments ahead of their conversion the weights' codes are loaded from shared
        memory. That many fill eight registers."""
        fragment_bits = self.geometry.mma_k // 2 * BITS[self.geometry.program.operands[W].dtype]
        return 8 * 32 // fragment_bits

    def scales(self, cols: int) -> int:
        """How many different block scales apply to a thread's sums in this many columns."""
        geometry = self.geometry
        if not geometry.block_scales:
            return 0
        if geometry.tile.swap_ab:
            return cols // 4 if geometry.a_scales else 1
        segments = -(-cols // geometry.segment) if geometry.w_scales else 1
        return segments * (2 if geometry.a_scales else 1)

    def check(self) -> None:
        most = _MOST_ACCUMULATORS[self.geometry.warpgroups]
        if self.accumulators > most:
            raise TileError(f"it needs {self.accumulators} accumulators a thread; {most} fit")
        most = _MOST_HELD[self.geometry.warpgroups]
        if self.held > most:
            work = "converting W" if self.geometry.converts else "promoting its sums"
            raise TileError(f"{work} takes {self.held} registers; {most} fit")

    @property
    def spills(self) -> bool:
        """Whether a tile that passes `check` would still spill, because its op is grouped."""
        most = _MOST_HELD_GROUPED[self.geometry.warpgroups]
        return self.geometry.program.grouped and self.held > most

    @property
    def epilogue_spills(self) -> bool:
        """Whether a thread has too many accumulators for an epilogue that needs many registers.

        Two epilogues do. One reads RoPE's tables in a swapped tile. The other reads a matrix, such
        as a residual, and also combines a span of columns, such as a head. The two limits are the
        counts from which ptxas was seen to spill.
        """
        program = self.geometry.program
        if program.slots("table") and self.geometry.tile.swap_ab:
            return self.accumulators >= 160
        reads_matrix = bool(program.slots("matrix", output=False))
        return program.span > 1 and reads_matrix and self.accumulators >= 192

    def suffice_for(self, ctas: int) -> bool:
        """Whether one SM has enough registers for that many CTAs, which is two or more."""
        warps_in_quarter = -(-ctas * warps_when_sharing_sm(self.geometry) // 4)
        return warps_in_quarter * (self.held + _OVERHEAD) <= _PER_LANE

    @property
    def allocation(self) -> Allocation:
        program = self.geometry.program
        three_consumers = self.geometry.warpgroups == 3
        if self.geometry.tile.unaligned:
            return Allocation(56, 152) if three_consumers else Allocation(72, 216)
        if three_consumers:
            if program.grouped and not self.spills:
                return Allocation(40, 152)
            return Allocation(32, 160)
        busy_producer = program.grouped or program.block_scales
        if self.held > 160 and not busy_producer:
            return Allocation(24, 240)
        return Allocation(40, 232)
