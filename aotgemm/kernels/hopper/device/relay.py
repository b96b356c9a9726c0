"""Passes a relayed tile's accumulators through the workspace, from one cluster to the next.

`relay_schedule.py` says which tiles are relayed. Each CTA sends at most one, and has a *mailbox* in
the workspace for that. A mailbox starts with a signal for each warp, and then has the sums.

The workspace may hold anything, and no kernel runs first to clear it. So a signal is one particular
value of 64 bits, which the receiver erases again. Random bytes are that value once in 2^64 times.
As fp32, both its halves are NaNs of a kind that no arithmetic gives.
"""

from collections.abc import Iterator

import cutlass.cute as cute
from cutlass import Boolean, Int32, Int64

from aotgemm.kernels.hopper.config import RELAY_SIGNAL_BYTES
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.flow import when
from aotgemm.kernels.hopper.device.multiply import sum_type
from aotgemm.kernels.hopper.device.scheduler import Assignment

_SUMS_ARE_READY = 0x7FA5_C3D1_7F96_2B4E
_ALL_LANES = -1


def send(cta: Cta, accumulators: cute.Tensor) -> None:
    """Leaves a first leg's accumulators for the next cluster."""
    mailbox = _mailbox_of(cta, cta.cluster)
    for indexes, address, is_used in _places(cta, mailbox):
        ptx.store_words(address, [accumulators[index] for index in indexes], is_used)
    ptx.sync_lanes(Int32(_ALL_LANES))
    with when(ptx.elect()):
        ptx.store_release(_signal(cta, mailbox), Int64(_SUMS_ARE_READY))


def receive_if_second_leg(cta: Cta, work: Assignment, accumulators: cute.Tensor) -> None:
    """Waits for the accumulators that the previous cluster leaves, and loads them."""
    with when(work.k.first > 0):
        _receive(cta, accumulators)
    # Without these copies, ptxas would make the main loop wait for each wgmma to finish.
    for index in range(cta.registers.accumulators):
        accumulators[index] = ptx.copied(accumulators[index])


def _receive(cta: Cta, accumulators: cute.Tensor) -> None:
    mailbox = _mailbox_of(cta, cta.cluster - 1)
    ptx.wait_for_value(_signal(cta, mailbox), Int64(_SUMS_ARE_READY))
    for indexes, address, is_used in _places(cta, mailbox):
        values = ptx.load_from_l2(address, sum_type(cta), is_used)
        for index, value in zip(indexes, values, strict=True):
            accumulators[index] = value
    ptx.sync_lanes(Int32(_ALL_LANES))  # no lane may still be waiting for the signal
    ptx.store_words(_signal(cta, mailbox), [Int32(0), Int32(0)], cta.lane == 0)


def _mailbox_of(cta: Cta, cluster: Int32) -> Int64:
    """The mailbox of the CTA that has this one's rank in that cluster."""
    sender = cluster * cta.geometry.cluster_size + cta.rank
    return cta.arg("relay") + Int64(sender) * cta.config.relay_bytes


def _warp_in_tile(cta: Cta) -> Int32:
    """With pingpong, either warpgroup may have either leg."""
    return cta.warp & 3 if cta.tile.pingpong else cta.warp


def _signal(cta: Cta, mailbox: Int64) -> Int64:
    return mailbox + Int64(_warp_in_tile(cta) * 8)


def _places(cta: Cta, mailbox: Int64) -> Iterator[tuple[list[int], Int64, Boolean]]:
    """For each four of the thread's accumulators, yields their indexes, their address, and whether
    the tile uses them. The threads' sums are interleaved, so a warp's are contiguous."""
    geometry = cta.geometry
    threads = geometry.cooperating * 128
    start = mailbox + Int64(RELAY_SIGNAL_BYTES + (_warp_in_tile(cta) * 32 + cta.lane) * 16)
    # Four words that move together lie in consecutive registers, and even and odd registers are in
    # different banks. A kernel that promotes is 3% slower if each sum is in the same bank as its
    # partial sum. Swapping neighbours puts it in the other one.
    order = (1, 0, 3, 2) if cta.program.promotes else (0, 1, 2, 3)
    for first in range(0, cta.registers.accumulators, 4):
        col = first * 2 % geometry.cols
        may_be_unused = cta.tile.flex and col >= geometry.widths[0]
        is_used = cta.tile_m > col if may_be_unused else Boolean(True)
        yield [first + i for i in order], start + first * threads * 4, is_used
