"""What a consumer thread keeps in registers, and every limit on that."""

from aotgemm.formats.tile import TileError
from aotgemm.ir.dtypes import BITS
from aotgemm.ir.program import W
from aotgemm.kernels.hopper.geometry import COPY_WARPS, GATHER_WARPS, Geometry

REALIGNED_AT_ONCE = 4  # pieces of 16 bytes, by one thread

_PER_LANE = 512  # in each quarter of an SM, which runs a quarter of its warps
_OTHERS = 48  # that a thread needs for addresses, counters and the epilogue

# By warpgroups: for the accumulators; for all that the main loop holds; and for that in a grouped
# op, where finding a tile's group takes registers too.
_MOST_ACCUMULATORS = {1: 208, 2: 208, 3: 96}
_MOST_HELD = {1: 208, 2: 208, 3: 136}
_MOST_HELD_GROUPED = {1: 196, 2: 196, 3: 127}


class Registers:
    """A kernel that promotes its sums multiplies a part of the columns at a time, into partial
    accumulators. With two sets of those, one is multiplied into while the other is being added."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry, promotes = geometry, geometry.program.promotes
        self.accumulators = geometry.atoms * geometry.cols // 2
        most = _MOST_HELD.get(geometry.warpgroups, 0)
        too_wide = self._held(geometry.cols, 1) > most and not geometry.converts
        self.parts = 2 if promotes and too_wide and geometry.cols % 16 == 0 else 1
        self.part_cols = geometry.cols // self.parts
        self.partials = 1 if promotes else 0
        several = geometry.slabs * geometry.atoms * self.parts > 1
        if promotes and geometry.converts:  # their atoms are multiplied side by side
            self.partials = geometry.atoms
        elif promotes and several and self._held(self.part_cols, 2) <= most - 8:
            self.partials = 2
        self.held = self._held(self.part_cols, self.partials)
        if geometry.converts and not geometry.uses_mma_sync:
            self.held += 2 * self.batch * 4
        if geometry.tile.unaligned:
            self.held += REALIGNED_AT_ONCE * 8

    @property
    def batch(self) -> int:
        """The fragments of narrow weights that are converted while as many are multiplied."""
        geometry = self.geometry
        alone = geometry.warpgroups == 1 and geometry.cols <= 32
        wide = geometry.atoms > 1 and 64 < self.accumulators <= 128
        return 4 if alone or wide else 2

    @property
    def loads_ahead(self) -> int:
        """The fragments whose codes are on their way from shared memory: eight registers' worth."""
        return 32 // BITS[self.geometry.program.operands[W].dtype]

    def _held(self, part_cols: int, partials: int) -> int:
        return self.accumulators + partials * (part_cols // 2 + self.scales(part_cols))

    def scales(self, cols: int) -> int:
        """The different block scales among a thread's sums in this many columns."""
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
        most = _MOST_HELD_GROUPED[self.geometry.warpgroups]
        return self.geometry.program.grouped and self.held > most

    def allow(self, ctas: int) -> bool:
        """Whether that many CTAs fit on one SM."""
        geometry = self.geometry
        warps = geometry.tile.warps + 1 + bool(geometry.block_scales) + geometry.converts
        warps += GATHER_WARPS * geometry.program.gathers
        warps += (COPY_WARPS - 1) * geometry.tile.unaligned
        return -(-ctas * warps // 4) * (self.held + _OTHERS) <= _PER_LANE

    @property
    def shares(self) -> tuple[int, int]:
        """What `setmaxnreg` gives a thread of the producer warpgroup, and of a consumer."""
        program = self.geometry.program
        if self.geometry.tile.unaligned:
            return (56, 152) if self.geometry.warpgroups == 3 else (72, 216)
        if self.geometry.warpgroups == 3:
            return (40, 152) if program.grouped and not self.spills else (32, 160)
        busy_producer = program.grouped or program.block_scales
        return (24, 240) if self.held > 160 and not busy_producer else (40, 232)
