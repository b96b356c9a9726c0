"""The wgmmas of one stage, in two ways: straight into the sums, or by way of fp32 additions."""

from collections import deque
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import cutlass
import cutlass.cute as cute
import cutlass.utils.hopper_helpers as hopper
from cutlass import AddressSpace, Float32, Int32
from cutlass.cute.nvgpu import OperandMajorMode, warpgroup

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.cta import Block
from aotgemm.kernels.hopper.code.scales import SlabScales
from aotgemm.ir.program import A, W

_ELEMENTS = {
    "fp16": cutlass.Float16,
    "bf16": cutlass.BFloat16,
    "e4m3": cutlass.Float8E4M3FN,
    "e5m2": cutlass.Float8E5M2,
}
_WGMMAS_IN_SLAB = 4

# Hands back the stage that many before the present one.
Release = Callable[[int], None]


class Chained:
    """The tensor cores add to the sums themselves."""

    def __init__(self, block: Block) -> None:
        self.block, self.geometry = block, block.geometry
        geometry = self.geometry
        self.sides = (W, A) if block.tile.swap_ab else (A, W)
        self.mma = self._mma(accumulate=True)
        part = self.mma.get_slice(block.group * 128 if geometry.sharing > 1 else 0)
        self.rows = self.mma.make_fragment_A(part.partition_A(self._staged(self.sides[0])))
        self.cols = self.mma.make_fragment_B(part.partition_B(self._staged(self.sides[1])))
        shape = self.mma.partition_shape_C((geometry.rows, geometry.cols))
        self.sums = cute.make_rmem_tensor(shape, Float32)
        # Wide tiles keep one k-tile of wgmmas in flight. Narrow ones wait on memory, and gain
        # more by handing each stage back at once.
        self.in_flight = 1 if geometry.cols > 32 else 0

    def _mma(self, accumulate: bool) -> cute.TiledMma:
        program, modes = self.block.program, OperandMajorMode
        mma = hopper.make_trivial_tiled_mma(
            *(_ELEMENTS[program.operands[slot].dtype] for slot in self.sides),
            *(modes.MN if program.transposed(slot) else modes.K for slot in self.sides),
            Float32,
            (self.geometry.sharing, 1, 1),
            (64, self.geometry.part_cols),
        )
        mma.set(warpgroup.Field.ACCUMULATE, accumulate)
        return mma

    def _staged(self, slot: int) -> cute.Tensor:
        """The ring's slabs of one operand, swizzled as TMA writes them."""
        geometry, tile, program = self.geometry, self.block.tile, self.block.program
        operand, transposed = program.operands[slot], program.transposed(slot)
        swizzle = f"{'MN' if transposed else 'K'}_SW{geometry.box(slot).cols * operand.size}"
        element = _ELEMENTS[operand.dtype]
        atom = warpgroup.make_smem_layout_atom(warpgroup.SmemLayoutAtomKind[swizzle], element)
        shape = (tile.m if slot == A else tile.n, geometry.slab_k, tile.stages * geometry.slabs)
        layout = cute.tile_to_shape(atom, shape, order=(1, 0, 2) if transposed else (0, 1, 2))
        address = self.block.ring + (0 if slot == A else tile.stages * geometry.a_stage_bytes)
        pointer = cute.make_ptr(element, address, AddressSpace.smem, assumed_align=1024)
        return cute.make_tensor(cute.recast_ptr(pointer, layout.inner, element), layout.outer)

    def add(self, stage: Int32, release: Release) -> None:
        slabs = self.geometry.slabs
        warpgroup.fence()
        for slab, step in product(range(slabs), range(_WGMMAS_IN_SLAB)):
            at = (None, None, step, stage * slabs + slab)
            cute.gemm(self.mma, self.sums, self.rows[at], self.cols[at], self.sums)
        warpgroup.commit_group()
        warpgroup.wait_group(self.in_flight)
        release(self.in_flight)

    def value(self, block: int, index: int) -> Float32:
        return self.sums[self._place(block, index)]

    def _place(self, block: int, index: int) -> tuple[int, int, int]:
        part, index = divmod(index, self.geometry.part_cols // 2)
        return index, block, part


class _Part(NamedTuple):
    block: int
    number: int  # along the columns
    sums: cute.Tensor
    scales: list[Float32] | None


class Promoted(Chained):
    """fp8 tensor cores keep only about 14 bits of a sum, and know no block scales. So each slab's
    sums start from zero in spare registers, a part of the tile at a time, and are then added."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.in_flight, self.first_mma = 0, self._mma(accumulate=False)
        shape = self.mma.partition_shape_C((64 * self.geometry.sharing, self.geometry.part_cols))
        self.spares = [cute.make_rmem_tensor(shape, Float32) for _ in range(self.geometry.spares)]
        for spare in self.spares:
            spare.fill(0.0)

    def add(self, stage: Int32, release: Release) -> None:
        geometry, spares = self.geometry, self.spares
        parts = list(product(range(geometry.slabs), range(geometry.blocks), range(geometry.parts)))
        scales = [SlabScales(self.block, stage, slab) for slab in range(geometry.slabs)]
        running: deque[_Part] = deque()
        for index, (slab, block, part) in enumerate(parts):
            if len(running) == len(spares):
                warpgroup.wait_group(len(running) - 1)
                self._promote(running.popleft())
            # Read any later, the scales would stall the wgmmas.
            cols = range(part * geometry.part_cols, (part + 1) * geometry.part_cols)
            factors = scales[slab].of(block, cols) if geometry.slab_scales else None
            running.append(_Part(block, part, spares[index % len(spares)], factors))
            self._start(stage * geometry.slabs + slab, running[-1])
        while running:
            warpgroup.wait_group(len(running) - 1)
            if len(running) == 1:
                release(0)
            self._promote(running.popleft())

    def _start(self, slab: Int32, part: _Part) -> None:
        warpgroup.fence()
        for step in range(_WGMMAS_IN_SLAB):
            rows = cute.append_ones(self.rows[None, part.block, step, slab], up_to_rank=2)
            cols = cute.append_ones(self.cols[None, part.number, step, slab], up_to_rank=2)
            cute.gemm(self.mma if step else self.first_mma, part.sums, rows, cols, part.sums)
        warpgroup.commit_group()

    def _promote(self, part: _Part) -> None:
        for i in range(self.geometry.part_cols // 2):
            at, factor = (i, part.block, part.number), part.scales[i] if part.scales else None
            self.sums[at] = ptx.add_in_order(self.sums[at], part.sums[i], factor)
