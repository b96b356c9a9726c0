"""Issues one stage's wgmmas, with both operands in shared memory. They add either straight into
the accumulators, or into partial accumulators that are then promoted to the real ones."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

import cutlass
import cutlass.cute as cute
import cutlass.utils.hopper_helpers as hopper
from cutlass import AddressSpace, Float32, Int32
from cutlass.cute.nvgpu import OperandMajorMode, warpgroup

from aotgemm.ir.program import A, W
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.scales import BlockScales, row_of_thread
from aotgemm.kernels.hopper.device.scheduler import Assignment
from aotgemm.kernels.hopper.geometry import WGMMAS_IN_SLAB

_ELEMENTS = {
    "fp16": cutlass.Float16,
    "bf16": cutlass.BFloat16,
    "e4m3": cutlass.Float8E4M3FN,
    "e5m2": cutlass.Float8E5M2,
    "int8": cutlass.Int8,
    "fp32": cutlass.TFloat32,
}

# Releases a stage to the producer. Its argument is 0 for the present stage, and 1 for the previous.
Release = Callable[[int], None]


class _Tf32Op(warpgroup.MmaF16BF16Op):  # type: ignore[misc]
    """The wgmma for tf32. The DSL's compiler supports it, but its Python has no class for it. So
    this is the class for 16-bit types, without the check of the type."""

    def _verify(self) -> None:
        pass


def tiled_mma(
    cta: Cta,
    sides: tuple[int, int],
    source: Any = warpgroup.OperandSource.SMEM,
    accumulate: bool = True,
    cols: int = 0,
) -> cute.TiledMma:
    """Describes the kernel's wgmma. `sides` are the slots whose types and layouts its two operands
    have. Without `accumulate`, it overwrites its accumulators. `cols` overrides its width."""
    program, modes = cta.program, OperandMajorMode
    types = [_ELEMENTS[program.operands[slot].dtype] for slot in sides]
    majors = [modes.MN if program.transposed(slot) else modes.K for slot in sides]
    warpgroups = (cta.geometry.cooperating, 1, 1)
    shape = (64, cols or cta.registers.slice_cols)
    if types[0] is cutlass.TFloat32:
        op = _Tf32Op(types[0], Float32, (*shape, 8), source, *majors)
        mma = cute.make_tiled_mma(cute.make_mma_atom(op), warpgroups)
    else:
        mma = hopper.make_trivial_tiled_mma(
            *types, *majors, sum_type(cta), warpgroups, shape, source
        )
    mma.set(warpgroup.Field.ACCUMULATE, accumulate)
    return mma


def sum_type(cta: Cta) -> type:
    return Int32 if cta.geometry.integers else Float32  # type: ignore[no-any-return]


def ring_tensor(cta: Cta, slot: int) -> cute.Tensor:
    """All of the ring's slabs of one operand as a tensor, swizzled as TMA writes them."""
    geometry, tile, program = cta.geometry, cta.tile, cta.program
    operand, transposed = program.operands[slot], program.transposed(slot)
    swizzle = f"{'MN' if transposed else 'K'}_SW{geometry.factor_box(slot).cols * operand.size}"
    element = _ELEMENTS[operand.dtype]
    layout_atom = warpgroup.make_smem_layout_atom(warpgroup.SmemLayoutAtomKind[swizzle], element)
    shape = (tile.m if slot == A else tile.n, geometry.slab_k, tile.stages * geometry.slabs)
    layout = cute.tile_to_shape(layout_atom, shape, order=(1, 0, 2) if transposed else (0, 1, 2))
    address = cta.ring + cta.smem.offsets["a" if slot == A else "w"]
    pointer = cute.make_ptr(element, address, AddressSpace.smem, assumed_align=1024)
    return cute.make_tensor(cute.recast_ptr(pointer, layout.inner, element), layout.outer)


@contextmanager
def narrower_accumulators(cta: Cta, accumulators: cute.Tensor, cols: int) -> Iterator[cute.Tensor]:
    """Gives the first `cols` columns separate accumulators, as a copy that is written back at the
    end. If wgmmas of several widths shared theirs, ptxas would wait for each one to finish."""
    shape = ((2, 2, cols // 8), cta.geometry.atoms, 1)
    narrower = cute.make_rmem_tensor(shape, sum_type(cta))
    layout = cute.make_layout(shape, stride=((1, 2, 4), cta.geometry.cols // 2, 0))
    first_cols = cute.make_tensor(accumulators.iterator, layout)
    narrower.store(first_cols.load())
    yield narrower
    first_cols.store(narrower.load())


class PlainMultiplier:
    """Lets the tensor cores add straight into the accumulators."""

    def __init__(self, cta: Cta) -> None:
        self.cta = cta
        self.geometry = geometry = cta.geometry
        self.sides = (W, A) if cta.tile.swap_ab else (A, W)
        self.mma = tiled_mma(cta, self.sides)
        # `rows` and `cols` are the descriptors of wgmma's two operands, for all of the ring.
        thread_mma = self.mma.get_slice(cta.warpgroup * 128 if geometry.cooperating > 1 else 0)
        self.rows = self.mma.make_fragment_A(
            thread_mma.partition_A(ring_tensor(cta, self.sides[0]))
        )
        self.cols = self.mma.make_fragment_B(
            thread_mma.partition_B(ring_tensor(cta, self.sides[1]))
        )
        shape = self.mma.partition_shape_C((geometry.rows, geometry.cols))
        self.accumulators = cute.make_rmem_tensor(shape, sum_type(cta))
        self.target = self.accumulators  # what the wgmmas add into; see `limited_to`
        # The k-tiles whose wgmmas still run when `add` returns. Wide tiles keep one in flight.
        # Narrow ones are limited by memory, and gain more by releasing each stage at once.
        self.in_flight = 1 if geometry.cols > 32 else 0

    def begin(self, work: Assignment) -> None:
        """Prepares for a tile, which only the multipliers for converted weights have to do."""

    @contextmanager
    def limited_to(self, cols: int) -> Iterator[None]:
        """Inside this context, `add` multiplies only the first `cols` columns, for a flex tile."""
        self.mma = tiled_mma(self.cta, self.sides, cols=cols)
        with narrower_accumulators(self.cta, self.accumulators, cols) as self.target:
            yield

    def add(self, stage: Int32, release: Release) -> None:
        """Adds a full stage's product to the sums, and releases the stage that is done with."""
        slabs = self.geometry.slabs
        warpgroup.fence()
        for slab, mma_k in product(range(slabs), range(WGMMAS_IN_SLAB)):
            at = (None, None, mma_k, stage * slabs + slab)
            cute.gemm(self.mma, self.target, self.rows[at], self.cols[at], self.target)
        warpgroup.commit_group()
        warpgroup.wait_group(self.in_flight)
        release(self.in_flight)

    def value(self, atom: int, index: int) -> Float32:
        """One of this thread's sums in an atom, after the main loop."""
        col_slice, in_slice = divmod(index, self.cta.registers.slice_cols // 2)
        return self.accumulators[in_slice, atom, col_slice]


class _PartialProduct(NamedTuple):
    """The product of one slab, for one atom and one slice of the columns."""

    atom: int
    col_slice: int
    sums: cute.Tensor  # the partial accumulators that receive it
    scales: list[Float32] | None  # the block scale of each sum


class PromotingMultiplier(PlainMultiplier):
    """With fp8, the tensor cores keep only about 14 bits of a sum, and they know no block scales.
    So each slab's sums start from zero in partial accumulators, for one atom and one slice of the
    columns at a time. They are then *promoted*: scaled, and added to the tile's sums in fp32."""

    def __init__(self, cta: Cta) -> None:
        super().__init__(cta)
        self.in_flight = 0
        self.overwriting_mma = tiled_mma(cta, self.sides, accumulate=False)
        shape = self.mma.partition_shape_C(
            (64 * self.geometry.cooperating, self.cta.registers.slice_cols)
        )
        self.partials = [
            cute.make_rmem_tensor(shape, Float32) for _ in range(cta.registers.partials)
        ]
        for partial in self.partials:
            partial.fill(0.0)
        scales_by_row = self.geometry.a_scales and not cta.tile.swap_ab
        self.scale_row = row_of_thread(cta) if scales_by_row else None
        # Whether the main loop waits for the next stage while this stage's last wgmmas run. With
        # two sets of partial accumulators, that time is better spent promoting the other set.
        self.waits_early = len(self.partials) == 1

    def add(
        self, stage: Int32, release: Release, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """`meanwhile` is called while the stage's last wgmmas run."""
        geometry, registers, partials = self.geometry, self.cta.registers, self.partials
        scales = [
            BlockScales(self.cta, stage, slab, self.scale_row) for slab in range(geometry.slabs)
        ]
        order = product(range(geometry.slabs), range(geometry.atoms), range(registers.col_slices))
        running: deque[_PartialProduct] = deque()
        for index, (slab, atom, col_slice) in enumerate(order):
            if len(running) == len(partials):  # the oldest has to give up its accumulators
                warpgroup.wait_group(len(running) - 1)
                self._promote(running.popleft())
            # The scales are read before the wgmmas start, or the reads would stall them.
            cols = range(col_slice * registers.slice_cols, (col_slice + 1) * registers.slice_cols)
            factors = scales[slab].of(atom, cols) if geometry.block_scales else None
            sums = partials[index % len(partials)]
            running.append(_PartialProduct(atom, col_slice, sums, factors))
            self._start(stage * geometry.slabs + slab, running[-1])
        meanwhile()
        while running:
            warpgroup.wait_group(len(running) - 1)
            if len(running) == 1:  # no wgmma reads the stage any more
                release(0)
            self._promote(running.popleft())

    def _start(self, slab: Int32, partial: _PartialProduct) -> None:
        warpgroup.fence()
        for mma_k in range(WGMMAS_IN_SLAB):
            rows = cute.append_ones(self.rows[None, partial.atom, mma_k, slab], up_to_rank=2)
            cols = cute.append_ones(self.cols[None, partial.col_slice, mma_k, slab], up_to_rank=2)
            mma = self.overwriting_mma if mma_k == 0 else self.mma
            cute.gemm(mma, partial.sums, rows, cols, partial.sums)
        warpgroup.commit_group()

    def _promote(self, partial: _PartialProduct) -> None:
        for i in range(self.cta.registers.slice_cols // 2):
            at = (i, partial.atom, partial.col_slice)
            scale = partial.scales[i] if partial.scales else None
            self.accumulators[at] = ptx.add_in_order(self.accumulators[at], partial.sums[i], scale)
