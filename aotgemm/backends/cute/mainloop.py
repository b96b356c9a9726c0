"""A consumer warpgroup's wgmma loop over K."""

from collections.abc import Callable

import cutlass.cute as cute
import cutlass.utils.hopper_helpers as hopper
from cutlass import AddressSpace, BFloat16, Boolean, Float16, Float32, Int32
from cutlass.cute.nvgpu import OperandMajorMode, warpgroup

from aotgemm.backends.cute import ptx
from aotgemm.backends.cute.flow import loop, when
from aotgemm.backends.cute.pipeline import Pipeline
from aotgemm.backends.cute.scheduler import Assignment, Scheduler
from aotgemm.epilogue.program import A

# A thread's sums by product (gate, up) and 64-row block. Each run of four covers 8 columns: two
# neighbours in one row, then the two that are 8 rows further down.
Sums = list[list[list[Float32]]]

_ELEMENTS = {"fp16": Float16, "bf16": BFloat16}
_WGMMAS_IN_SLAB = 4
_TURN_BARRIER = 4  # and the next; 0 is the block's, and 1 to 3 are the warpgroups'


class MainLoop:
    def __init__(self, scheduler: Scheduler, pipeline: Pipeline) -> None:
        self.scheduler, self.pipeline = scheduler, pipeline
        self.block = block = scheduler.block
        self.geometry = geometry = block.geometry
        tile, major = block.tile, OperandMajorMode.K
        self.element = _ELEMENTS[block.program.operands[A].dtype]
        self.mma = hopper.make_trivial_tiled_mma(
            *(self.element, self.element, major, major, Float32),
            (geometry.sharing, 1, 1),
            (64, geometry.cols),
        )
        self.mma.set(warpgroup.Field.ACCUMULATE, True)
        activations = self._staged(0, tile.m)
        weights = self._staged(tile.stages * geometry.a_stage_bytes, tile.n)
        rows, cols = (weights, activations) if tile.swap_ab else (activations, weights)
        part = self.mma.get_slice(block.group * 128 if geometry.sharing > 1 else 0)
        self.rows = self.mma.make_fragment_A(part.partition_A(rows))
        self.cols = self.mma.make_fragment_B(part.partition_B(cols))
        shape = self.mma.partition_shape_C((geometry.rows, geometry.cols))
        self.accumulators = cute.make_rmem_tensor(shape, Float32)

    def _staged(self, offset: int, rows: int) -> cute.Tensor:
        """The ring's slabs of one operand, swizzled as TMA writes them."""
        geometry = self.geometry
        atom = warpgroup.make_smem_layout_atom(warpgroup.SmemLayoutAtomKind.K_SW128, self.element)
        shape = (rows, geometry.slab_k, self.pipeline.stages * geometry.slabs)
        layout = cute.tile_to_shape(atom, shape, order=(0, 1, 2))
        address = self.block.ring + offset
        pointer = cute.make_ptr(self.element, address, AddressSpace.smem, assumed_align=1024)
        return cute.make_tensor(cute.recast_ptr(pointer, layout.inner, self.element), layout.outer)

    def run(self, work: Assignment, midway: Callable[[Boolean], None]) -> Sums:
        """`midway` gets a condition that holds exactly once. By then the ring has filled, so
        what it fetches does not delay the first stages."""
        count = self.scheduler.k_tiles
        first = work.turn * count
        # Wide tiles keep one k-tile of wgmmas in flight. Narrow ones wait on memory, and gain
        # more by handing each stage back at once.
        in_flight = 1 if self.geometry.cols > 32 else 0
        self.accumulators.fill(0.0)
        midway(count == 0)
        self._await_turn(work)
        with loop(first, first + count) as position:
            self.pipeline.wait_until_full(position)
            self._multiply(self.pipeline.stage(position))
            warpgroup.wait_group(in_flight)
            self.pipeline.release(position - in_flight, position >= first + in_flight)
            midway(position == first + (count >> 2))
        self._pass_turn(work)
        if in_flight:
            warpgroup.wait_group(0)
            self.pipeline.release(first + count - 1, count > 0)
        return self._sums()

    def _multiply(self, stage: Int32) -> None:
        slabs, sums = self.geometry.slabs, self.accumulators
        warpgroup.fence()
        for slab in range(slabs):
            for step in range(_WGMMAS_IN_SLAB):
                at = (None, None, step, stage * slabs + slab)
                cute.gemm(self.mma, sums, self.rows[at], self.cols[at], sums)
        warpgroup.commit_group()

    # With pingpong, the two warpgroups take turns here, each while the other runs its epilogue.

    def _await_turn(self, work: Assignment) -> None:
        if self.block.tile.pingpong:
            with when(work.turn > 0):
                ptx.sync(_TURN_BARRIER + self.block.group, 256)

    def _pass_turn(self, work: Assignment) -> None:
        if self.block.tile.pingpong:
            with when(work.turn + 1 < self.scheduler.turns):
                ptx.arrive(_TURN_BARRIER + 1 - self.block.group, 256)

    def _sums(self) -> Sums:
        geometry = self.geometry
        in_block, count = geometry.cols // 2, geometry.out_cols // 2
        # The up weights follow the gate's: in later blocks when swapped, else in later columns.
        to_up = geometry.out_blocks * in_block if self.block.tile.swap_ab else count
        return [
            [
                [self.accumulators[product * to_up + block * in_block + i] for i in range(count)]
                for block in range(geometry.out_blocks)
            ]
            for product in range(geometry.products)
        ]
