"""Lays out a CTA's shared memory, both for the planner and for the kernel."""

from typing import NamedTuple

from aotgemm.kernels.hopper.geometry import SLAB_BYTES, Box, Geometry

HANDED_OVER_BYTES = 32  # the room for one tile's assignment; see device/handover.py
OVERFLOW_BYTES = 16  # the room for the end of an unaligned row's slab; see device/unaligned.py
MBARRIER_BYTES = 8

_PER_SM = 233472
_RESERVED = 1024  # the driver takes this much for each CTA


def budget(resident: int) -> int:
    """The bytes that each CTA can have if that many share an SM."""
    return _PER_SM // resident - _RESERVED


class Extras(NamedTuple):
    """The choices that use up the room that the stages leave. The defaults take the least."""

    sub_cols: int = 16  # the width of a sub-tile
    input_buffers: int = 2  # for each matrix operand that the epilogue loads with TMA
    output_buffers: int = 2  # for each output that it stores with TMA
    hands_over: bool = False  # whether the producer tells the consumers where each tile lies


class SmemLayout:
    """`offsets` says where each region starts, and `bytes` is the size of them all."""

    def __init__(self, geometry: Geometry, extras: Extras) -> None:
        self.geometry = geometry
        self.sub_cols = extras.sub_cols
        self.input_buffers = extras.input_buffers
        self.output_buffers = extras.output_buffers
        self.hands_over = extras.hands_over

        tile, warpgroups = geometry.tile, geometry.warpgroups
        self.a_stage_bytes = tile.m * geometry.slabs * SLAB_BYTES
        self.w_stage_bytes = tile.n * geometry.slabs * SLAB_BYTES
        if geometry.converts:
            self.w_stage_bytes = geometry.chunks * geometry.panels * geometry.chunk_bytes
        self.ring_bytes = tile.stages * (self.a_stage_bytes + self.w_stage_bytes)
        self.warpgroup_buffer_bytes = self._bytes_of(geometry.staged)
        self.warpgroup_vector_bytes = len(geometry.col_vectors) * geometry.owned_cols * 4
        self.cross_warp_bytes = geometry.cross_warp_words * self.sub_cols * 4

        unaligned_rows = tile.m + tile.n if tile.unaligned else 0
        per_stage = {
            "a": self.a_stage_bytes,
            "w": self.w_stage_bytes,
            "scales": geometry.blocks * geometry.block_scales * 4,
            "overflow": unaligned_rows * geometry.slabs * OVERFLOW_BYTES,
            "assignments": HANDED_OVER_BYTES if self.hands_over else 0,
            "barriers": 2 * MBARRIER_BYTES,  # "full" and "empty"
        }
        self.stage_bytes = sum(per_stage.values())
        sizes = {
            "a": tile.stages * per_stage["a"],
            "w": tile.stages * per_stage["w"],
            "buffers": warpgroups * self.warpgroup_buffer_bytes,  # the epilogue's TMA buffers
            "overflow": tile.stages * per_stage["overflow"],
            "assignments": tile.stages * per_stage["assignments"],
            "exchange": geometry.exchange_bytes if geometry.exchanges_async else 0,  # split-K's
            "vectors": warpgroups * self.warpgroup_vector_bytes,
            "cross_warp": self.cross_warp_bytes * (2 if tile.pingpong else 1),
            "scales": tile.stages * per_stage["scales"],
            "ring_barriers": tile.stages * per_stage["barriers"],
            "start_barrier": MBARRIER_BYTES,  # signals that the previous kernel has ended
            "claims": MBARRIER_BYTES if geometry.converts else 0,  # see device/producer.py
            "exchange_barrier": MBARRIER_BYTES if geometry.exchanges_async else 0,
            "buffer_barriers": warpgroups * self.input_buffers * MBARRIER_BYTES,
        }
        self.offsets: dict[str, int] = {}
        self.bytes = 0
        for region, size in sizes.items():
            if region == "buffers" and size:  # TMA's swizzle starts at a multiple of 1024 bytes
                self.bytes += -self.bytes % 1024
            self.offsets[region] = self.bytes
            self.bytes += size

    @property
    def sub_tiles(self) -> int:
        """How many sub-tiles one warpgroup has in a tile."""
        return self.geometry.out_atoms * self.geometry.owned_cols // self.sub_cols

    @property
    def waiting_stores(self) -> int:
        """How many sub-tiles have to wait for an earlier one to leave its output buffer."""
        return max(0, self.sub_tiles - self.output_buffers) if self.geometry.staged else 0

    def buffers(self, slot: int) -> int:
        output = self.geometry.program.operands[slot].output
        return self.output_buffers if output else self.input_buffers

    def buffer_bytes(self, slot: int) -> int:
        return 64 * self.sub_cols * self.geometry.program.operands[slot].size

    def buffer_offset(self, slot: int, sub_tile: int) -> int:
        """Where the operand's buffer for that sub-tile starts, among one warpgroup's buffers."""
        earlier = self.geometry.staged[: self.geometry.staged.index(slot)]
        return self._bytes_of(earlier) + sub_tile % self.buffers(slot) * self.buffer_bytes(slot)

    def _bytes_of(self, slots: list[int]) -> int:
        return sum(self.buffers(slot) * self.buffer_bytes(slot) for slot in slots)

    def box(self, slot: int) -> Box:
        """The box of the operand's tensor map."""
        operand = self.geometry.program.operands[slot]
        if operand.kind != "matrix":
            return self.geometry.factor_box(slot)
        rows, cols = (self.sub_cols, 64) if self.geometry.tile.swap_ab else (64, self.sub_cols)
        return Box(rows, min(cols, SLAB_BYTES // operand.size))
