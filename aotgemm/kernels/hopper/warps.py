"""Decides which producer warps a CTA has. Those are all the warps that do not multiply."""

from enum import Enum, auto

from aotgemm.kernels.hopper.geometry import Geometry

GATHER_WARPS = 2
UNALIGNED_COPY_WARPS = 4


class Role(Enum):
    """What a producer warp does. `device/kernel.py` has the function for each role."""

    TMA = auto()  # fills the ring with TMA copies
    PREFETCH = auto()  # prefetches weights into L2 while the previous kernel still runs
    WATCH = auto()  # tells the TMA warp when the previous kernel has ended
    SCALES = auto()  # copies block scales
    GATHER = auto()  # copies the rows of A that an index list picks
    UNALIGNED_COPY = auto()  # copies rows of A and of the weights that may start anywhere


def producer_warps(geometry: Geometry, shares_sm: bool) -> list[Role]:
    """The role of each producer warp, in the order of the warps. `shares_sm` says whether several
    CTAs run on one SM."""
    tile, program = geometry.tile, geometry.program
    if tile.unaligned:
        return [Role.UNALIGNED_COPY] * UNALIGNED_COPY_WARPS
    roles = [Role.TMA]
    # In a grouped op the offsets choose the weights, and the previous kernel may still write those.
    fetches_early = not program.grouped
    if fetches_early and geometry.converts:
        roles.append(Role.WATCH)
    # Larger tiles are not limited by DRAM. CTAs that share an SM start so early that they would
    # take DRAM's time from the previous kernel.
    elif fetches_early and tile.m <= 64 and not shares_sm:
        roles.append(Role.PREFETCH)
    if geometry.block_scales:
        roles.append(Role.SCALES)
    if program.gathers:
        roles += [Role.GATHER] * GATHER_WARPS
    return roles


def warps_when_sharing_sm(geometry: Geometry) -> int:
    """The warps that a CTA needs registers for, when deciding whether several fit on one SM.

    This differs from the warps that are launched in two ways:

    - It has no PREFETCH warp, because only a CTA that has the SM to itself gets one.
    - It has a WATCH warp for all weights of 3 to 8 bits, although a grouped op launches none.
      That errs on the safe side. An exact count would let one more CTA share an SM for some small
      tiles, and so would change their kernels.
    """
    warps = geometry.tile.warps + len(producer_warps(geometry, shares_sm=True))
    if geometry.converts and geometry.program.grouped:
        warps += 1
    return warps
