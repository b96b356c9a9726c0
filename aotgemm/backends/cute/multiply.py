"""The wgmmas of one stage, in two ways: straight into the sums, or by way of fp32 additions."""

from collections.abc import Callable
from itertools import product

import cutlass
import cutlass.cute as cute
import cutlass.utils.hopper_helpers as hopper
from cutlass import AddressSpace, Float32, Int32
from cutlass.cute.nvgpu import OperandMajorMode, warpgroup

from aotgemm.backends.cute import ptx
from aotgemm.backends.cute.block import Block
from aotgemm.backends.cute.scales import SlabScales
from aotgemm.epilogue.program import A, W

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
        geometry, ahead = self.geometry, len(self.spares) - 1
        parts = list(product(range(geometry.slabs), range(geometry.blocks), range(geometry.parts)))
        scales = [SlabScales(self.block, stage, slab) for slab in range(geometry.slabs)]
        for index, (slab, block, part) in enumerate(parts):
            for early in range(index + ahead if index else 0, min(index + ahead + 1, len(parts))):
                self._start(stage, *parts[early], self.spares[early % len(self.spares)])
            cols = range(part * geometry.part_cols, (part + 1) * geometry.part_cols)
            factors = scales[slab].of(block, cols) if geometry.slab_scales else None
            warpgroup.wait_group(min(ahead, len(parts) - 1 - index))
            if index == len(parts) - 1:
                release(0)
            spare = self.spares[index % len(self.spares)]
            for i in range(geometry.part_cols // 2):
                at, factor = (i, block, part), factors[i] if factors else None
                self.sums[at] = ptx.add_in_order(self.sums[at], spare[i], factor)

    def _start(self, stage: Int32, slab: int, block: int, part: int, spare: cute.Tensor) -> None:
        warpgroup.fence()
        for step in range(_WGMMAS_IN_SLAB):
            at = (step, stage * self.geometry.slabs + slab)
            rows = cute.append_ones(self.rows[None, block, *at], up_to_rank=2)
            cols = cute.append_ones(self.cols[None, part, *at], up_to_rank=2)
            cute.gemm(self.mma if step else self.first_mma, spare, rows, cols, spare)
        warpgroup.commit_group()
