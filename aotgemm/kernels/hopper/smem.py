"""The layout of shared memory, for the planner and for the kernel."""

from typing import NamedTuple

from aotgemm.kernels.hopper.geometry import SLAB_BYTES, Box, Geometry

HANDED_OVER_BYTES = 32  # of a tile's assignment
SPILL_BYTES = 16  # of a row's slab that lie past its place, until it is realigned

_PER_SM = 233472
_RESERVED = 1024  # by the driver, for each CTA


def budget(resident: int) -> int:
    """The bytes that each of that many CTAs on an SM can have."""
    return _PER_SM // resident - _RESERVED


class Extras(NamedTuple):
    """What takes the room that the stages leave. The defaults are the least."""

    sub_cols: int = 16  # that the epilogue takes at once
    input_buffers: int = 2  # for each matrix that it loads with TMA
    output_buffers: int = 2  # and that it stores
    hands_over: bool = False  # the producer tells the consumers each tile's place


class SmemLayout:
    """`offsets` says where each region starts."""

    def __init__(self, geometry: Geometry, extras: Extras) -> None:
        self.geometry = geometry
        self.sub_cols, self.input_buffers, self.output_buffers, self.hands_over = extras
        tile, warpgroups = geometry.tile, geometry.warpgroups
        self.a_stage_bytes = tile.m * geometry.slabs * SLAB_BYTES
        self.w_stage_bytes = tile.n * geometry.slabs * SLAB_BYTES
        if geometry.converts:
            self.w_stage_bytes = geometry.chunks * geometry.panels * geometry.chunk_bytes
        self.ring_bytes = tile.stages * (self.a_stage_bytes + self.w_stage_bytes)
        self.warpgroup_buffer_bytes = self._bytes_of(geometry.staged)
        self.warpgroup_vector_bytes = len(geometry.col_vectors) * geometry.own_cols * 4
        self.crossing_bytes = geometry.crossing_words * self.sub_cols * 4
        per_stage = {
            "a": self.a_stage_bytes,
            "w": self.w_stage_bytes,
            "scales": geometry.blocks * geometry.block_scales * 4,
            "spills": (tile.m + tile.n) * geometry.slabs * SPILL_BYTES * tile.unaligned,
            "assignments": HANDED_OVER_BYTES * self.hands_over,
            "barriers": 2 * 8,
        }
        self.stage_bytes = sum(per_stage.values())
        sizes = {
            "a": tile.stages * per_stage["a"],
            "w": tile.stages * per_stage["w"],
            "buffers": warpgroups * self.warpgroup_buffer_bytes,
            "spills": tile.stages * per_stage["spills"],
            "assignments": tile.stages * per_stage["assignments"],
            "exchange": geometry.exchange_bytes if geometry.exchanges_async else 0,
            "vectors": warpgroups * self.warpgroup_vector_bytes,
            "crossing": self.crossing_bytes * (2 if tile.pingpong else 1),
            "scales": tile.stages * per_stage["scales"],
            "ring_barriers": tile.stages * per_stage["barriers"],
            "start_barrier": 8,
            "exchange_barrier": 8 if geometry.exchanges_async else 0,
            "buffer_barriers": warpgroups * self.input_buffers * 8,
        }
        self.offsets, self.bytes = {}, 0
        for region, size in sizes.items():
            if region == "buffers" and size:  # their swizzle counts from a multiple of 1024
                self.bytes += -self.bytes % 1024
            self.offsets[region] = self.bytes
            self.bytes += size

    @property
    def sub_tiles(self) -> int:
        """Of a warpgroup."""
        return self.geometry.out_atoms * self.geometry.own_cols // self.sub_cols

    @property
    def waiting_stores(self) -> int:
        """The sub-tiles that have to wait for an earlier one's buffer."""
        return max(0, self.sub_tiles - self.output_buffers) if self.geometry.staged else 0

    def buffers(self, slot: int) -> int:
        output = self.geometry.program.operands[slot].output
        return self.output_buffers if output else self.input_buffers

    def buffer_bytes(self, slot: int) -> int:
        return 64 * self.sub_cols * self.geometry.program.operands[slot].size

    def buffer_offset(self, slot: int, sub_tile: int) -> int:
        """Among a warpgroup's buffers."""
        earlier = self.geometry.staged[: self.geometry.staged.index(slot)]
        return self._bytes_of(earlier) + sub_tile % self.buffers(slot) * self.buffer_bytes(slot)

    def _bytes_of(self, slots: list[int]) -> int:
        return sum(self.buffers(slot) * self.buffer_bytes(slot) for slot in slots)

    def box(self, slot: int) -> Box:
        operand = self.geometry.program.operands[slot]
        if operand.kind != "matrix":
            return self.geometry.factor_box(slot)
        rows, cols = (self.sub_cols, 64) if self.geometry.tile.swap_ab else (64, self.sub_cols)
        return Box(rows, min(cols, SLAB_BYTES // operand.size))
