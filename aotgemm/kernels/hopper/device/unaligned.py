"""Loads rows of A and of the weights that may start at any address, which TMA cannot do.

A *piece* is 16 aligned bytes, which one cp.async copies. An unaligned row's slab touches nine
pieces. The producer warps copy eight of them to the slab's place in the stage, and the ninth to an
*overflow* region. The consumers then shift each row into place, while the tensor cores work on the
previous stage. Rows that are 16 apart need the same shift, so each thread keeps to such rows.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Int32, Int64

from aotgemm.ir.program import A
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.flow import loop, select, when
from aotgemm.kernels.hopper.device.pipeline import Pipeline
from aotgemm.kernels.hopper.device.scheduler import Assignment, Scheduler
from aotgemm.kernels.hopper.geometry import SLAB_BYTES
from aotgemm.kernels.hopper.registers import REALIGNED_AT_ONCE
from aotgemm.kernels.hopper.smem import OVERFLOW_BYTES
from aotgemm.kernels.hopper.warps import UNALIGNED_COPY_WARPS

_PIECE_BYTES = 16
_COPYING_THREADS = UNALIGNED_COPY_WARPS * 32


class _Rows:
    """Says where one operand's rows of a tile are, in global memory and in the ring. Its methods
    count slabs from the start of the ring, and rows from the tile's first."""

    def __init__(self, cta: Cta, slot: int, work: Assignment) -> None:
        self.cta = cta
        tile = cta.tile
        if slot == A:
            first, end = work.m, work.m_end
            self.count = tile.m
            self.slab_rows = tile.m
            self.base = cta.ring
            rows_before = 0
        else:
            first, end = work.n, cta.n
            self.count = cta.geometry.out_n
            self.slab_rows = tile.n
            weight_rows_before = cta.program.weights.index(slot) * self.count
            self.base = cta.regions["w"] + weight_rows_before * SLAB_BYTES
            rows_before = tile.m + weight_rows_before
        self.overflow_base = cta.regions["overflow"] + rows_before * OVERFLOW_BYTES
        self.present = cutlass.min(end - first, self.count)
        self.start = cta.address(slot, work.batch, first, None)
        self.pitch = cta.arg("row_stride", slot) * cta.program.operands[slot].size

    def shift(self, row: Int32) -> Int32:
        """How many bytes into its first piece the row starts."""
        return (Int32(self.start) + row * Int32(self.pitch)) & (_PIECE_BYTES - 1)

    def source(self, row: Int32) -> Int64:
        """The global address of the piece in which the row starts."""
        return (self.start + Int64(row) * self.pitch) & -_PIECE_BYTES

    def piece(self, slab: Int32, row: Int32, piece: Int32) -> Int32:
        """The swizzled shared address of one of the first eight pieces."""
        return self.base + (slab * self.slab_rows + row) * SLAB_BYTES + ((piece ^ (row & 7)) << 4)

    def overflow(self, slab: Int32, row: Int32) -> Int32:
        """The shared address of the ninth piece."""
        all_rows = self.cta.tile.m + self.cta.tile.n
        return self.overflow_base + (slab * all_rows + row) * OVERFLOW_BYTES


def _factors(cta: Cta, work: Assignment) -> list[_Rows]:
    return [_Rows(cta, slot, work) for slot in (A, *cta.program.weights)]


def copy_rows(scheduler: Scheduler, pipeline: Pipeline) -> None:
    """The work of the UNALIGNED_COPY warps."""
    cta = scheduler.cta
    slabs = cta.geometry.slabs
    size = cta.program.operands[A].size
    thread = cta.thread & (_COPYING_THREADS - 1)
    cute.arch.griddepcontrol_wait()
    with scheduler.each_tile() as work:
        factors = _factors(cta, work)
        with loop(0, work.k.length) as k_tile:
            position = work.k.position + k_tile
            pipeline.wait_until_empty(position)
            for slab, rows in product(range(slabs), factors):
                k = ((work.k.first + k_tile) * slabs + slab) * cta.geometry.slab_k
                bytes_left = cutlass.min(cta.k - k, 2 * cta.geometry.slab_k) * size
                slab_in_ring = pipeline.stage(position) * slabs + slab
                _copy_slab(rows, slab_in_ring, Int64(k) * size, bytes_left, thread)
            ptx.arrive_after_copies(pipeline.full_barrier(pipeline.stage(position)))
    ptx.wait_for_copies()


def _copy_slab(rows: _Rows, slab: Int32, offset: Int64, bytes_left: Int32, thread: Int32) -> None:
    """The slab starts `offset` bytes into each row, and `bytes_left` before the row's end. What
    lies past that end is not read, and becomes zeros."""

    def copy(target: Int32, row: Int32, piece: Int32 | int, rows_apart: int, pitch: int) -> None:
        """Copies one piece of that row, and of every `rows_apart`-th row after it."""
        in_row = bytes_left + rows.shift(row) - piece * _PIECE_BYTES
        size = cutlass.min(cutlass.max(in_row, 0), _PIECE_BYTES)
        source = rows.source(row) + select(size > 0, offset + Int64(piece * _PIECE_BYTES), Int64(0))
        for down in range(0, rows.count, rows_apart):
            ptx.copy_piece(target + down * pitch, source, size, row < rows.present - down)
            source = ptx.advance(source, rows.pitch * rows_apart)

    # Eight threads share a row for its first eight pieces. For the ninth, each takes a row.
    row = thread >> 3
    piece = thread & 7
    copy(rows.piece(slab, row, piece), row, piece, _COPYING_THREADS // 8, SLAB_BYTES)
    copy(rows.overflow(slab, thread), thread, 8, _COPYING_THREADS, OVERFLOW_BYTES)


class _Piece(NamedTuple):
    """A piece that a consumer thread rewrites, from its bytes and those of the next piece."""

    address: Int32
    next_address: Int32
    exists: Boolean | bool  # whether the tile has its row


def realign(cta: Cta, work: Assignment, stage: Int32) -> None:
    """Shifts a stage's rows into place. All consumer threads have to call it. Eight lanes share a
    row, and all of them read it before any writes. For tf32 it also rounds, as TMA would have."""
    row = cta.thread >> 3
    piece = cta.thread & 7
    rounds = cta.program.rounds_to_tf32(A)
    for rows in _factors(cta, work):
        shift = rows.shift(row)
        with when(((shift != 0) | rounds) & (row < rows.present)):
            pieces = list(_pieces_of_thread(rows, stage, row, piece))
            for first in range(0, len(pieces), REALIGNED_AT_ONCE):
                _rewrite(cta, pieces[first : first + REALIGNED_AT_ONCE], shift, rounds)
    ptx.fence_async_proxy()
    cta.sync_consumers()


def _rewrite(cta: Cta, pieces: list[_Piece], shift: Int32, rounds: bool) -> None:
    loaded = [_load(piece.address) + _load(piece.next_address) for piece in pieces]
    ptx.sync_lanes(Int32(255) << (cta.lane & 24))  # the eight lanes that share the row
    for piece, words in zip(pieces, loaded, strict=True):
        words = _shifted(words, shift)
        if rounds:
            words = [ptx.nearest_tf32(word) for word in words]
        ptx.store_shared_words(piece.address, words, piece.exists)


def _pieces_of_thread(rows: _Rows, stage: Int32, row: Int32, piece: Int32) -> Iterator[_Piece]:
    geometry = rows.cta.geometry
    rows_apart = geometry.warpgroups * 128 // 8
    is_last = piece == 7
    next_pitch = select(is_last, Int32(OVERFLOW_BYTES), Int32(SLAB_BYTES))
    for index in range(geometry.slabs):
        slab = stage * geometry.slabs + index
        address = rows.piece(slab, row, piece)
        next_address = select(is_last, rows.overflow(slab, row), rows.piece(slab, row, piece + 1))
        for down in range(0, rows.count, rows_apart):
            if down == 0 or down + rows_apart <= rows.count:
                exists, below = True, down
            else:  # a thread whose row is past the tile's end reads its first row again
                exists = row < rows.count - down
                below = select(exists, Int32(down), Int32(0))
            yield _Piece(address + below * SLAB_BYTES, next_address + below * next_pitch, exists)


def _load(address: Int32) -> list[Int32]:
    return ptx.load_shared(address, 4, Int32)


def _shifted(words: list[Int32], shift: Int32) -> list[Int32]:
    """The 16 bytes that start `shift` bytes into these 32. Registers cannot be indexed at run time,
    so this moves by two words, then by one word, and then by the remaining bytes."""
    for by in (2, 1):
        moves = (shift & (4 * by)) != 0
        words = [select(moves, words[i + by], words[i]) for i in range(4 + by)]
    return [ptx.funnel_shift(words[i], words[i + 1], shift * 8) for i in range(4)]
