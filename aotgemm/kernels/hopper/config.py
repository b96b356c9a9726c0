"""Works out all that follows from a tile and a program: geometry, registers, shared memory and
warps. The planner and the kernel both read it, so they cannot disagree."""

from functools import cached_property

from aotgemm.ir.program import Program
from aotgemm.kernels.hopper.early_fetch import EarlyFetch, plan_early_fetch
from aotgemm.kernels.hopper.geometry import Geometry
from aotgemm.kernels.hopper.registers import Registers
from aotgemm.kernels.hopper.smem import Extras, SmemLayout, budget
from aotgemm.kernels.hopper.tile import HopperTile
from aotgemm.kernels.hopper.warps import Role, producer_warps

_MOST_INPUT_BUFFERS = 4
RELAY_SIGNAL_BYTES = 256  # the room for one CTA's signals in the workspace; see device/relay.py
# Tiles of at most this many elements seldom win a call of several waves, so they never relay.
_LARGEST_UNRELAYED_TILE = 64 * 128


class Config:
    def __init__(self, tile: HopperTile, program: Program) -> None:
        self.tile = tile
        self.program = program
        self.geometry = Geometry(tile, program)
        self.registers = Registers(self.geometry)

    @cached_property
    def least_smem(self) -> SmemLayout:
        """The smallest layout of shared memory with which the kernel works."""
        return SmemLayout(self.geometry, Extras())

    @cached_property
    def resident(self) -> int:
        """The number of CTAs that fit on one SM."""
        for ctas in (4, 3, 2):
            if self.least_smem.bytes <= budget(ctas) and self.registers.suffice_for(ctas):
                return ctas
        return 1

    @cached_property
    def smem(self) -> SmemLayout:
        """The layout that the kernel uses. Its extras grow into whatever room is left, so they
        cost no stage and no resident CTA. Each in turn takes the best of its options that fits."""
        extras = Extras()
        for options in (
            self._sub_cols_options,
            self._hand_over_options,
            self._input_buffer_options,
            self._output_buffer_options,
        ):
            extras = next(filter(self._fits, options(extras)), extras)
        return SmemLayout(self.geometry, extras)

    def _fits(self, extras: Extras) -> bool:
        if self.tile.direct and not extras.hands_over:
            return True  # a direct tile has no buffers, so its other extras are always granted
        return SmemLayout(self.geometry, extras).bytes <= budget(self.resident)

    def _sub_cols_options(self, extras: Extras) -> list[Extras]:
        owned_cols = self.geometry.owned_cols
        if self.tile.direct:
            return [extras._replace(sub_cols=16 if owned_cols % 16 == 0 else 8)]
        sizes = (cols for cols in (64, 32) if cols <= self.geometry.most_sub_cols)
        return [extras._replace(sub_cols=cols) for cols in sizes if owned_cols % cols == 0]

    def _hand_over_options(self, extras: Extras) -> list[Extras]:
        """Finding a tile's group takes a microsecond. Pingpong hides that time; without it, the
        consumers are better off if the TMA warp tells them what it found."""
        helps = self.program.grouped and self.persistent and not self.tile.pingpong
        return [extras._replace(hands_over=helps and Role.TMA in self.producer_warps)]

    def _input_buffer_options(self, extras: Extras) -> list[Extras]:
        """With more input buffers, more of a matrix operand has arrived when the main loop ends."""
        if not set(self.geometry.staged) & set(self.program.slots("matrix", output=False)):
            return [extras._replace(input_buffers=0)]
        most = min(SmemLayout(self.geometry, extras).sub_tiles, _MOST_INPUT_BUFFERS)
        return [extras._replace(input_buffers=count) for count in range(most, 2, -1)]

    def _output_buffer_options(self, extras: Extras) -> list[Extras]:
        """With more output buffers, more of D is stored while the next tile's main loop runs."""
        most = SmemLayout(self.geometry, extras).sub_tiles
        return [extras._replace(output_buffers=count) for count in range(most, 2, -1)]

    @property
    def moves_registers(self) -> bool:
        """Whether the producer is a whole warpgroup that gives its registers to the consumers."""
        return self.geometry.warpgroups > 1 and self.resident == 1

    @property
    def producer_warps(self) -> list[Role]:
        return producer_warps(self.geometry, shares_sm=self.resident > 1)

    @property
    def k_tile_bytes(self) -> int:
        """The bytes of weights that a CTA itself requests for one k-tile."""
        return self.smem.w_stage_bytes // self.tile.cluster[0]

    @property
    def early_fetch(self) -> EarlyFetch:
        return plan_early_fetch(self.geometry, self.resident > 1, self.k_tile_bytes)

    @property
    def threads(self) -> int:
        producers = 128 if self.moves_registers else 32 * len(self.producer_warps)
        return self.geometry.warpgroups * 128 + producers

    @property
    def persistent(self) -> bool:
        """Whether each CTA loops over several tiles. Clusters of more than two CTAs are left to the
        hardware to schedule, because the number that fit at once varies from chip to chip."""
        geometry = self.geometry
        return geometry.shares_of_k == 1 and self.resident == 1 and geometry.cluster_size <= 2

    @property
    def can_relay(self) -> bool:
        """Whether a call that brings a workspace may cut its last tiles along K, so that all CTAs
        get the same work. `device/relay_schedule.py` explains how. The host does not know a grouped
        op's tiles, and the other kinds that are left out are too rare to be worth the code."""
        tile, program = self.tile, self.program
        if program.batching != "none" or program.gathers or tile.unaligned or tile.direct:
            return False
        return self.persistent and tile.m * tile.n > _LARGEST_UNRELAYED_TILE

    @property
    def relay_bytes(self) -> int:
        """The workspace that each CTA takes if a call relays, or 0 if none can."""
        return RELAY_SIGNAL_BYTES + self.tile.m * self.tile.n * 4 if self.can_relay else 0
