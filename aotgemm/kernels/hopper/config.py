"""All that follows from a tile and a program: geometry, registers, shared memory and warps."""

from functools import cached_property

from aotgemm.formats.tile import Tile
from aotgemm.ir.program import Program
from aotgemm.kernels.hopper.geometry import COPY_WARPS, GATHER_WARPS, Geometry
from aotgemm.kernels.hopper.registers import Registers
from aotgemm.kernels.hopper.smem import Extras, SmemLayout, budget

_MOST_INPUT_BUFFERS = 4


class Config:
    def __init__(self, tile: Tile, program: Program) -> None:
        self.tile, self.program = tile, program
        self.geometry = Geometry(tile, program)
        self.registers = Registers(self.geometry)

    @cached_property
    def least_smem(self) -> SmemLayout:
        return SmemLayout(self.geometry, Extras())

    @cached_property
    def resident(self) -> int:
        """The CTAs that fit on one SM."""
        by_memory = (ctas for ctas in (2, 3, 4) if self.least_smem.bytes <= budget(ctas))
        return max(filter(self.registers.allow, by_memory), default=1)

    @cached_property
    def smem(self) -> SmemLayout:
        """The extras grow into room that costs no stage and no resident CTA."""
        extras = Extras()
        for options in (self._sub_cols, self._hand_over, self._input_buffers, self._output_buffers):
            extras = next(filter(self._fits, options(extras)), extras)
        return SmemLayout(self.geometry, extras)

    def _fits(self, extras: Extras) -> bool:
        fits = SmemLayout(self.geometry, extras).bytes <= budget(self.resident)
        return fits or (self.tile.direct and not extras.hands_over)

    def _sub_cols(self, extras: Extras) -> list[Extras]:
        own_cols = self.geometry.own_cols
        if self.tile.direct:
            return [extras._replace(sub_cols=16 if own_cols % 16 == 0 else 8)]
        sizes = (cols for cols in (64, 32) if cols <= self.geometry.most_sub_cols)
        return [extras._replace(sub_cols=cols) for cols in sizes if own_cols % cols == 0]

    def _hand_over(self, extras: Extras) -> list[Extras]:
        """Finding a tile's group takes a microsecond, which only pingpong would hide."""
        helps = self.program.grouped and self.persistent and not self.tile.pingpong
        helps &= "produce" in self.producer_warps  # the warp that does the handing over
        return [extras._replace(hands_over=helps)]

    def _input_buffers(self, extras: Extras) -> list[Extras]:
        """With more of them, more of a matrix operand has arrived when the main loop ends."""
        if not set(self.geometry.staged) & set(self.program.slots("matrix", output=False)):
            return [extras._replace(input_buffers=0)]
        most = min(SmemLayout(self.geometry, extras).sub_tiles, _MOST_INPUT_BUFFERS)
        return [extras._replace(input_buffers=count) for count in range(most, 2, -1)]

    def _output_buffers(self, extras: Extras) -> list[Extras]:
        """What they hold of D leaves for L2 while the next tile's main loop runs."""
        most = SmemLayout(self.geometry, extras).sub_tiles
        return [extras._replace(output_buffers=count) for count in range(most, 2, -1)]

    @property
    def moves_registers(self) -> bool:
        """Whether the producer is a whole warpgroup that gives its registers to the consumers."""
        return self.geometry.warpgroups > 1 and self.resident == 1

    @property
    def producer_warps(self) -> list[str]:
        """What each warp does that does not multiply."""
        if self.tile.unaligned:
            return ["copy"] * COPY_WARPS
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
