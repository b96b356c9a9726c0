"""All that follows from a tile and a program: geometry, registers, shared memory and warps."""

from functools import cached_property

from aotgemm.formats.tile import Tile
from aotgemm.ir.program import Program
from aotgemm.kernels.hopper.geometry import GATHER_WARPS, Geometry
from aotgemm.kernels.hopper.registers import Registers
from aotgemm.kernels.hopper.smem import SmemLayout, budget

_LEAST_INPUT_BUFFERS, _MOST_INPUT_BUFFERS = 2, 4


class Config:
    def __init__(self, tile: Tile, program: Program) -> None:
        self.tile, self.program = tile, program
        self.geometry = Geometry(tile, program)
        self.registers = Registers(self.geometry)

    @cached_property
    def least_smem(self) -> SmemLayout:
        return SmemLayout(self.geometry, 16, _LEAST_INPUT_BUFFERS)

    @cached_property
    def resident(self) -> int:
        """The CTAs that fit on one SM."""
        by_memory = (ctas for ctas in (2, 3, 4) if self.least_smem.bytes <= budget(ctas))
        return max(filter(self.registers.allow, by_memory), default=1)

    @cached_property
    def smem(self) -> SmemLayout:
        """The epilogue's buffers grow into room that costs no stage and no resident CTA."""
        sub_cols = self._sub_cols()
        return SmemLayout(self.geometry, sub_cols, self._input_buffers(sub_cols))

    def _fits(self, sub_cols: int, input_buffers: int = _LEAST_INPUT_BUFFERS) -> bool:
        return SmemLayout(self.geometry, sub_cols, input_buffers).bytes <= budget(self.resident)

    def _sub_cols(self) -> int:
        own_cols = self.geometry.own_cols
        if self.tile.direct:
            return 16 if own_cols % 16 == 0 else 8
        sizes = (cols for cols in (64, 32) if cols <= self.geometry.most_sub_cols)
        return next((cols for cols in sizes if own_cols % cols == 0 and self._fits(cols)), 16)

    def _input_buffers(self, sub_cols: int) -> int:
        """With more of them, more of a matrix operand has arrived when the main loop ends."""
        geometry = self.geometry
        if not set(geometry.staged) & set(self.program.slots("matrix", output=False)):
            return 0
        sub_tiles = geometry.out_atoms * geometry.own_cols // sub_cols
        counts = range(min(sub_tiles, _MOST_INPUT_BUFFERS), _LEAST_INPUT_BUFFERS, -1)
        return next((n for n in counts if self._fits(sub_cols, n)), _LEAST_INPUT_BUFFERS)

    @property
    def moves_registers(self) -> bool:
        """Whether the producer is a whole warpgroup that gives its registers to the consumers."""
        return self.geometry.warpgroups > 1 and self.resident == 1

    @property
    def producer_warps(self) -> list[str]:
        """What each warp does that does not multiply."""
        warps = ["produce"]
        fetches_early = not self.program.grouped
        if fetches_early and self.geometry.converts:
            warps.append("watch")
        # Larger tiles are not limited by DRAM. CTAs that share an SM start so early that they
        # would take DRAM's time from the kernel before.
        elif fetches_early and self.tile.m <= 64 and self.resident == 1:
            warps.append("prefetch")
        if self.geometry.block_scales:
            warps.append("scales")
        return warps + ["gather"] * GATHER_WARPS * self.program.gathers

    @property
    def threads(self) -> int:
        producers = 128 if self.moves_registers else 32 * len(self.producer_warps)
        return self.geometry.warpgroups * 128 + producers

    @property
    def persistent(self) -> bool:
        """Larger clusters are left to the hardware: how many fit at once varies by chip."""
        geometry = self.geometry
        return geometry.shares_of_k == 1 and self.resident == 1 and geometry.cluster_size <= 2
