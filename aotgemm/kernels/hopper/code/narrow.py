"""One stage's wgmmas for 4-bit and 8-bit weights, which wgmma takes from registers."""

from itertools import product

import cutlass.cute as cute
from cutlass import Float32, Int32
from cutlass.cute.nvgpu import warpgroup

from aotgemm.ir.packing import CHUNK_K, PANEL_ROWS
from aotgemm.ir.program import A
from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.arithmetic import primitive
from aotgemm.kernels.hopper.code.convert import load_chunk
from aotgemm.kernels.hopper.code.cta import Cta
from aotgemm.kernels.hopper.code.elements import from_bits
from aotgemm.kernels.hopper.code.flow import divide
from aotgemm.kernels.hopper.code.multiply import WGMMAS_IN_SLAB, Release, staged, tiled_mma
from aotgemm.kernels.hopper.code.scheduler import Assignment

_FRAGMENTS = CHUNK_K // 16  # in a chunk


class Converted:
    """A batch of fragments is converted while the tensor cores work on the batch before."""

    in_flight = 1

    def __init__(self, cta: Cta) -> None:
        self.cta, self.geometry = cta, cta.geometry
        geometry = self.geometry
        self.mma = tiled_mma(cta, (A, A), warpgroup.OperandSource.RMEM)
        self.own = cta.warpgroup if geometry.cooperating > 1 else Int32(0)
        self.cols = self.mma.make_fragment_B(self.mma.get_slice(0).partition_B(staged(cta, A)))
        shape = self.mma.partition_shape_C((geometry.rows, geometry.cols))
        self.accumulators = cute.make_rmem_tensor(shape, Float32)
        shape = self.mma.partition_shape_A((64 * geometry.cooperating, 16))
        self.fragment = self.mma.make_fragment_A(shape)
        self.row_scales: list[list[Int32]] = []

    def begin(self, work: Assignment) -> None:
        """Requests NVFP4's row scales, which arrive while the main loop runs."""
        cta, geometry, packing = self.cta, self.geometry, self.cta.program.packing
        if not packing or not packing.header_bytes:
            return
        row = (cta.warp & 3) * 16 + (cta.lane >> 2)
        for slot, atom in product(cta.program.weights, range(geometry.out_atoms)):
            n = work.n + (atom * geometry.cooperating + self.own) * PANEL_ROWS
            header = cta.address(slot, work.batch, divide(n, PANEL_ROWS)[0], row * 4)
            exists = [(n + row + lower < cta.n) & (cta.k > 0) for lower in (0, 8)]
            self.row_scales.append([ptx.load_bits(header + 32 * i, 4, exists[i]) for i in (0, 1)])

    def add(self, stage: Int32, release: Release) -> None:
        cta, geometry, size = self.cta, self.geometry, self.cta.registers.batch
        start = cta.regions["w"] + stage * cta.smem.w_stage_bytes + self.own * geometry.chunk_bytes
        order = list(product(range(_FRAGMENTS), range(geometry.atoms)))
        loaded = {}
        for chunk in range(geometry.chunks if __import__("os").environ.get("XL") else 0):
            panels = (
                chunk * geometry.panels + i * geometry.cooperating for i in range(geometry.atoms)
            )
            loaded[chunk] = [
                load_chunk(cta, start + panel * geometry.chunk_bytes) for panel in panels
            ]
        for chunk in range(geometry.chunks):
            panels = (
                chunk * geometry.panels + i * geometry.cooperating for i in range(geometry.atoms)
            )
            chunks = loaded.get(chunk) or [
                load_chunk(cta, start + panel * geometry.chunk_bytes) for panel in panels
            ]
            for first in range(0, len(order), size):
                batch = [
                    (n, atom, chunks[atom].fragment(n)) for n, atom in order[first : first + size]
                ]
                warpgroup.fence()
                for number, atom, pairs in batch:
                    slab, mma_k = divmod(chunk * _FRAGMENTS + number, WGMMAS_IN_SLAB)
                    self._multiply(
                        atom, pairs, self.cols[None, None, mma_k, stage * geometry.slabs + slab]
                    )
                warpgroup.commit_group()
                warpgroup.wait_group(1)
                if (chunk, first) == (0, 0):
                    release(1)

    def _multiply(self, atom: int, pairs: list[Int32], cols: cute.Tensor) -> None:
        words = cute.recast_tensor(self.fragment, Int32)
        for index, pair in enumerate(pairs):
            words[index] = pair
        sums = cute.append_ones(self.accumulators[None, atom, 0], up_to_rank=3)
        cute.gemm(self.mma, sums, self.fragment[None, None, 0], cols, sums)

    def value(self, atom: int, index: int) -> Float32:
        value = self.accumulators[index, atom, 0]
        if not self.row_scales:
            return value
        return primitive("mul", value, from_bits(self.row_scales[atom][index % 4 // 2], "fp32"))
