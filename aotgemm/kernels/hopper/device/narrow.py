"""Multiplies one stage of the ring when the weights have 3 to 8 bits.

Such weights are converted in registers, and the tensor cores take only their left operand from
there. So the tile is swapped: the weights are the MMA's rows, and A's rows are its columns. An
*atom* is the 64 rows of one MMA, which is one panel of the weights. A *slab* is the part of a
stage's K that takes 128 bytes in a row of A.

ir/weight_formats/base.py defines panels, chunks and fragments.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice, product
from typing import NamedTuple

import cutlass.cute as cute
from cutlass import Float32, Int32
from cutlass.cute.nvgpu import warpgroup

from aotgemm.ir.nodes import NodeKind
from aotgemm.ir.packing import CHUNK_K, PANEL_ROWS
from aotgemm.ir.program import A
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.arithmetic import primitive
from aotgemm.kernels.hopper.device.convert import chunk_at
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.elements import from_bits
from aotgemm.kernels.hopper.device.flow import divide
from aotgemm.kernels.hopper.device.multiply import (
    Release,
    narrower_accumulators,
    ring_tensor,
    tiled_mma,
)
from aotgemm.kernels.hopper.device.scales import BlockScales
from aotgemm.kernels.hopper.device.scheduler import Assignment
from aotgemm.kernels.hopper.geometry import SLAB_BYTES, WGMMAS_IN_SLAB


class _Fragment(NamedTuple):
    """A thread's converted weights for one MMA, with their place in the stage. That is 16 of K, or
    in FP8 32, which is two of the packed layout's fragments."""

    atom: int
    starts_chunk: bool  # it is its atom's first fragment in a chunk
    ends_chunk: bool  # it is the last fragment of a chunk, among all atoms
    slab: int  # counted from the warpgroup's first slab in the stage
    mma_k: int  # which of that slab's MMAs
    registers: list[Int32]


class Converted(ABC):
    """What the two ways to multiply converted weights have in common.

    The MMAs add into `sums`. Usually those are the accumulators themselves. With block scales they
    start from zero in each chunk, and are then *promoted*: scaled and added to the accumulators.
    """

    in_flight: int  # how many stages' MMAs may still be running when `add` returns

    def __init__(self, cta: Cta) -> None:
        self.cta, self.geometry = cta, cta.geometry
        geometry = self.geometry
        # Two warpgroups either take alternate panels, or take alternate chunks of the same ones.
        self.warpgroup_panel = cta.warpgroup if geometry.cooperating > 1 else Int32(0)
        self.first_chunk = cta.warpgroup if geometry.sharing_k > 1 else Int32(0)
        self.mma = tiled_mma(cta, (A, A), warpgroup.OperandSource.RMEM)
        shape = self.mma.partition_shape_C((geometry.rows, geometry.cols))
        self.accumulators = cute.make_rmem_tensor(shape, Float32)
        self.promotes = cta.program.promotes
        self.sums = cute.make_rmem_tensor(shape, Float32) if self.promotes else self.accumulators
        if self.promotes:
            self.sums.fill(0.0)
        self.row_scales: list[list[Int32]] = []

    def begin(self, work: Assignment) -> None:
        """Requests any row scales in the panels' headers. They arrive while the main loop runs."""
        cta, geometry, packing = self.cta, self.geometry, self.cta.program.packing
        if not packing or not packing.header_bytes:
            return
        row = (cta.warp & 3) * 16 + (cta.lane >> 2)
        for slot, atom in product(cta.program.weights, range(geometry.out_atoms)):
            n = work.n + (atom * geometry.cooperating + self.warpgroup_panel) * PANEL_ROWS
            header = cta.address(slot, work.batch, divide(n, PANEL_ROWS)[0], row * 4)
            exists = [(n + row + lower < cta.n) & (cta.k > 0) for lower in (0, 8)]
            self.row_scales.append([ptx.load_bits(header + 32 * i, 4, exists[i]) for i in (0, 1)])

    @abstractmethod
    def add(self, stage: Int32, release: Release) -> None:
        """Adds one stage's product to the accumulators."""

    def _fragments(self, stage: Int32) -> Iterator[_Fragment]:
        """Yields the thread's fragments in a stage, and converts each only when it is asked for.

        The loads are issued some fragments ahead, because ptxas moves no load past a wait.
        """
        cta, geometry = self.cta, self.geometry
        first_panel = self.warpgroup_panel + self.first_chunk * geometry.panels
        start = (
            cta.regions["w"] + stage * cta.smem.w_stage_bytes + first_panel * geometry.chunk_bytes
        )
        chunks = range(0, geometry.chunks, geometry.sharing_k)  # from the warpgroup's first
        mmas_in_chunk = CHUNK_K // geometry.mma_k
        atoms = range(geometry.atoms)
        readers = {}
        for chunk, atom in product(chunks, atoms):
            panel = chunk * geometry.panels + atom * geometry.cooperating
            readers[chunk, atom] = chunk_at(cta, start + panel * geometry.chunk_bytes)

        order = list(product(chunks, range(mmas_in_chunk), atoms))
        ahead = cta.registers.loads_ahead
        for chunk, number, atom in order[:ahead]:
            readers[chunk, atom].request(number)
        for index, (chunk, number, atom) in enumerate(order):
            if index + ahead < len(order):
                later_chunk, later_number, later_atom = order[index + ahead]
                readers[later_chunk, later_atom].request(later_number)
            slab, mma_k = divmod(chunk * mmas_in_chunk + number, WGMMAS_IN_SLAB)
            yield _Fragment(
                atom=atom,
                starts_chunk=number == 0,
                ends_chunk=number == mmas_in_chunk - 1 and atom == atoms[-1],
                slab=slab,
                mma_k=mma_k,
                registers=readers[chunk, atom].fragment(number),
            )

    def _scales(self, stage: Int32, last: _Fragment) -> list[list[Float32]]:
        """Returns the block scale of each sum of each atom, for the chunk that `last` ends."""
        geometry = self.geometry
        chunk = self.first_chunk + last.slab * geometry.slab_k // CHUNK_K
        scales = BlockScales(self.cta, stage, chunk)
        return [scales.of(atom, range(geometry.cols)) for atom in range(geometry.atoms)]

    def _promote(self, scales: list[list[Float32]]) -> None:
        for atom, atom_scales in enumerate(scales):
            for index, scale in enumerate(atom_scales):
                at = index, atom, 0
                self.accumulators[at] = ptx.add_in_order(
                    self.accumulators[at], self.sums[at], scale
                )

    def _first_slab(self, stage: Int32) -> Int32:
        """Returns the index in the ring of the first slab of A that this warpgroup needs."""
        return stage * self.geometry.slabs + self.first_chunk * (CHUNK_K // self.geometry.slab_k)

    def value(self, atom: int, index: int) -> Float32:
        """Returns a finished sum, times its row's scale if the weights have those."""
        value = self.accumulators[index, atom, 0]
        if not self.row_scales:
            return value
        return primitive(
            NodeKind.MUL, value, from_bits(self.row_scales[atom][index % 4 // 2], "fp32")
        )


class ConvertedByWarpgroup(Converted):
    """Multiplies with wgmma, and converts a batch of fragments while the previous batch runs."""

    def __init__(self, cta: Cta) -> None:
        super().__init__(cta)
        self.in_flight = 0 if self.promotes else 1
        self.first_mma = self.mma
        if self.promotes:
            self.first_mma = tiled_mma(cta, (A, A), warpgroup.OperandSource.RMEM, accumulate=False)
        self.cols = self.mma.make_fragment_B(self.mma.get_slice(0).partition_B(ring_tensor(cta, A)))
        shape = self.mma.partition_shape_A((64 * self.geometry.cooperating, self.geometry.mma_k))
        self.rows = self.mma.make_fragment_A(shape)

    @contextmanager
    def limited_to(self, cols: int) -> Iterator[None]:
        """Inside this context, `add` multiplies only the first `cols` rows of A. Afterwards, `add`
        may be called only inside another such context.

        Only the widest loop keeps wgmmas in flight from one stage to the next. ptxas sets aside the
        fragments' registers of each such loop for the whole kernel, and there are too few for more.
        """
        assert not self.promotes
        self.in_flight = 1 if cols == self.geometry.cols else 0
        self.mma = tiled_mma(self.cta, (A, A), warpgroup.OperandSource.RMEM, cols=cols)
        self.first_mma = self.mma
        with narrower_accumulators(self.cta, self.accumulators, cols) as self.sums:
            yield

    def add(self, stage: Int32, release: Release) -> None:
        fragments = self._fragments(stage)
        first = True
        while batch := list(islice(fragments, self.cta.registers.batch)):
            promotes = self.promotes and batch[-1].ends_chunk
            scales = self._scales(stage, batch[-1]) if promotes else []
            warpgroup.fence()
            for fragment in batch:
                self._multiply(stage, fragment)
            warpgroup.commit_group()
            warpgroup.wait_group(0 if promotes else 1)
            self._promote(scales)
            if first and self.in_flight:  # the previous stage's last batch has now finished
                release(1)
            first = False
        if not self.in_flight:
            if not self.promotes:  # with promotion, the last batch has been waited for
                warpgroup.wait_group(0)
            release(0)

    def _multiply(self, stage: Int32, fragment: _Fragment) -> None:
        words = cute.recast_tensor(self.rows, Int32)
        for index, register in enumerate(fragment.registers):
            words[index] = register
        cols = self.cols[None, None, fragment.mma_k, self._first_slab(stage) + fragment.slab]
        sums = cute.append_ones(self.sums[None, fragment.atom, 0], up_to_rank=3)
        mma = self.first_mma if fragment.starts_chunk else self.mma
        cute.gemm(mma, sums, self.rows[None, None, 0], cols, sums)


class ConvertedByWarp(Converted):
    """Multiplies with mma.sync, for a few rows of A, which each warp loads for itself."""

    in_flight = 0

    def add(self, stage: Int32, release: Release) -> None:
        dtype = "f16" if self.cta.program.multiplied_as == "fp16" else "bf16"
        rows_of_a = cache(partial(self._load_a, stage))  # one load serves two fragments of K
        for fragment in self._fragments(stage):
            half, odd = divmod(fragment.mma_k, 2)
            for first in range(0, self.geometry.cols, 8):
                places = [(first // 2 + i, fragment.atom, 0) for i in range(4)]
                b = rows_of_a(fragment.slab, half, first)[2 * odd : 2 * odd + 2]
                fresh = self.promotes and fragment.starts_chunk
                sums = [Float32(0) if fresh else self.sums[at] for at in places]
                totals = ptx.mma(dtype, fragment.registers, b, sums)
                for at, total in zip(places, totals, strict=True):
                    self.sums[at] = total
            if self.promotes and fragment.ends_chunk:
                self._promote(self._scales(stage, fragment))
        release(0)

    def _load_a(self, stage: Int32, slab: int, half: int, first: int) -> list[Int32]:
        """Loads half a slab of eight rows of A. Each lane points at 16 swizzled bytes of a row."""
        cta = self.cta
        row = cta.lane & 7
        start = cta.ring + (self._first_slab(stage) * cta.tile.m + row) * SLAB_BYTES
        offset = (slab * cta.tile.m + first) * SLAB_BYTES
        return ptx.load_matrices(
            start + (((half * 4 + (cta.lane >> 3)) ^ row) << 4) + offset, False
        )
