"""Decides which weights a CTA fetches while the previous kernel still runs.

That keeps DRAM busy. Static weights may go into the ring. Others go only as far as L2, which stays
coherent with whatever that kernel still writes. But the first copies of A queue behind all these
requests, so there must not be too many at once. `device/producer.py` carries the plan out.
"""

from typing import NamedTuple

from aotgemm.kernels.hopper.geometry import Geometry

_ROOM_IN_L2 = 256 << 10  # one SM's share of the bytes that prefetched weights may take


class EarlyFetch(NamedTuple):
    """Each field counts k-tiles, from the first one of the CTA's first tile.

    at_once      These are requested without a pause.
    paced_until  The k-tiles from `at_once` up to this one are requested no faster than DRAM
                 delivers them, and only until the previous kernel has ended. It is 0 if none are.
    in_ring      If the weights are static, this many go into the ring, and not only into L2. If
                 nothing is paced, they are all requested at once, even beyond `at_once`.
    """

    at_once: int
    paced_until: int
    in_ring: int

    @property
    def fills_while_paced(self) -> bool:
        """Whether some of the paced k-tiles go into the ring."""
        return self.paced_until > 0 and self.in_ring > self.at_once


def fetches_early(geometry: Geometry) -> bool:
    """An op that gathers directly follows the kernel that wrote its lists, so it cannot know its
    group early. An unaligned tile has no TMA warp to do the fetching."""
    return not geometry.program.gathers and not geometry.tile.unaligned


def is_paced(geometry: Geometry, shares_sm: bool) -> bool:
    """Tiles of more than 64 rows are not limited by DRAM. CTAs that share an SM start so early that
    they would take DRAM's time from the previous kernel. Converted weights are paced in such tiles
    too, because one round of the ring holds so much of a CTA's weights that the gain is larger."""
    if not fetches_early(geometry):
        return False
    return geometry.converts or (geometry.tile.m <= 64 and not shares_sm)


def plan_early_fetch(geometry: Geometry, shares_sm: bool, k_tile_bytes: int) -> EarlyFetch:
    """`k_tile_bytes` is the size of the weights that the CTA itself requests for one k-tile."""
    ring = geometry.tile.stages
    if not fetches_early(geometry):
        return EarlyFetch(at_once=0, paced_until=0, in_ring=0)
    if not is_paced(geometry, shares_sm):
        return EarlyFetch(at_once=ring // 2, paced_until=0, in_ring=ring if shares_sm else 0)
    if geometry.converts:
        return EarlyFetch(at_once=1, paced_until=ring, in_ring=ring)
    return EarlyFetch(at_once=ring // 2, paced_until=_ROOM_IN_L2 // k_tile_bytes, in_ring=ring // 2)
