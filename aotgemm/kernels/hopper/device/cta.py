"""Holds what all of the kernel needs: its arguments, the thread's and the CTA's indexes, and the
addresses of the regions of shared memory."""

from collections.abc import Sequence
from enum import IntEnum

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Int8, Int32, Int64, Numeric

from aotgemm.formats.launch import MAP_KINDS, Arg
from aotgemm.kernels.hopper.config import Config
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.barriers import NamedBarrier
from aotgemm.kernels.hopper.device.flow import divide, select


class Flag(IntEnum):
    """The bits of a call's flags that the kernel reads. In C, their names start with AOTGEMM_."""

    STATIC_WEIGHTS = 1
    STATIC_OFFSETS = 8


class Cta:
    def __init__(self, config: Config, args: Sequence[Arg], values: Sequence[Numeric]) -> None:
        self.config = config
        self.tile = config.tile
        self.program = config.program
        self.geometry = geometry = config.geometry
        self.registers = config.registers
        self.smem = config.smem

        self._args = {(arg.kind, arg.value): value for arg, value in zip(args, values, strict=True)}
        for value in values:
            ptx.keep(value)
        self.m, self.n, self.k = self.arg("m"), self.arg("n"), self.arg("k")
        self.tile_m = self.arg("tile_m") if self.tile.flex else self.tile.m

        self.thread = Int32(cute.arch.thread_idx()[0])
        self.warp = Int32(cute.arch.make_warp_uniform(self.thread >> 5))
        self.warpgroup = self.warp >> 2
        self.lane = self.thread & 31
        self.in_warpgroup = self.thread & 127

        # `cluster` is the index of this CTA's cluster, `clusters` their number, and `rank` the
        # CTA's index in its cluster. The ranks run over M first, then over N, then over K.
        self.cluster, self.rank = divide(Int32(cute.arch.block_idx()[0]), geometry.cluster_size)
        self.clusters = divide(Int32(cute.arch.grid_dim()[0]), geometry.cluster_size)[0]
        self.rank_k, in_plane = divide(self.rank, geometry.multicast)
        self.rank_n, self.rank_m = divide(in_plane, self.tile.cluster[0])

        # The ring is at the start of shared memory. Unless its address is pinned, ptxas reads a
        # slow special register for it in each iteration of the main loop.
        self.ring = ptx.pinned(Int32(cute.arch.get_dyn_smem(Int8, alignment=1024).toint()))
        self.regions = {name: self.ring + offset for name, offset in self.smem.offsets.items()}

    def arg(self, kind: str, value: int = 0) -> Numeric:
        """The kernel's argument for `Arg(kind, value)`. For most kinds, `value` is a slot."""
        return self._args[kind, value]  # type: ignore[index]

    def has_flag(self, flag: Flag) -> Boolean:
        return (self.arg("flags") & flag.value) != 0

    def tensor_maps(self) -> list[Int64]:
        return [value for (kind, _), value in self._args.items() if kind in MAP_KINDS]

    def present(self, slot: int) -> Boolean | bool:
        """Whether the caller passed the operand. Only a nullable one is tested at run time."""
        return self.arg("pointer", slot) != 0 if self.program.operands[slot].nullable else True

    def address(self, slot: int, batch: Int32, row: Int32 | None, col: Int32 | None) -> Int64:
        """The global address of an operand's element. `row` and `col` are the operand's, whether or
        not the tile is swapped, and None stands for 0."""
        offset = Int64(0)
        if self.program.is_batched(slot):
            offset += Int64(batch) * self.arg("batch_stride", slot)
        if row is not None:
            offset += Int64(row) * self.arg("row_stride", slot)
        if col is not None:
            offset += Int64(col) * self.arg("col_stride", slot)
        return self.arg("pointer", slot) + offset * self.program.operands[slot].size

    def integer(self, slot: int) -> Int32:
        return Int32(self.arg("integer", slot))

    def read_index(self, slot: int, row: Int32, exists: Boolean) -> Int32:
        """Loads a row's entry of an index list, or gives -1 if the row does not exist."""
        size = self.program.operands[slot].size
        return ptx.load_index(self.arg("pointer", slot) + Int64(row) * size, size, exists)

    def source_row(self, slot: int, row: Int32, exists: Boolean) -> Int32:
        """The row of an input that belongs to this row of D. If an index list picks it, the index
        is clamped, so that it cannot lead outside the input."""
        operand = self.program.operands[slot]
        if not (operand.index and operand.row_count):
            return row
        given = self.read_index(operand.index, row, exists)
        return cutlass.min(cutlass.max(given, 0), self.integer(operand.row_count) - 1)

    def batch_coordinate(self, slot: int, batch: Int32) -> list[Int32]:
        """A map's third coordinate, if it has one. A broadcast operand's map has one matrix."""
        if not self.program.is_batched(slot):
            return []
        return [select(self.arg("batch_stride", slot) != 0, batch, Int32(0))]

    def sync_warpgroup(self) -> None:
        ptx.sync(NamedBarrier.WARPGROUP_0 + self.warpgroup, 128)

    def sync_consumers(self) -> None:
        """A pingpong tile must not call this, as it uses the same barrier for its turns."""
        ptx.sync(NamedBarrier.CONSUMERS, self.geometry.warpgroups * 128)

    def leads_warpgroup(self) -> Boolean:
        """True in one thread of each warpgroup."""
        return ((self.warp & 3) == 0) & ptx.elect()
