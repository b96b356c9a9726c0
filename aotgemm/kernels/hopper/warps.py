"""Decides which producer warps a CTA has. Those are all the warps that do not multiply."""

from enum import Enum, auto

from aotgemm.kernels.hopper.early_fetch import is_paced
from aotgemm.kernels.hopper.geometry import Geometry

GATHER_WARPS = 2
UNALIGNED_COPY_WARPS = 4


class Role(Enum):
    """What a producer warp does. `device/kernel.py` has the function for each role."""

    TMA = auto()  # fills the ring with TMA copies
    PREFETCH = auto()  # fetches weights while the previous kernel still runs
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
    if is_paced(geometry, shares_sm):
        roles.append(Role.PREFETCH)
    if geometry.block_scales:
        roles.append(Role.SCALES)
    if program.gathers:
        roles += [Role.GATHER] * GATHER_WARPS
    return roles


def warps_when_sharing_sm(geometry: Geometry) -> int:
    """The warps that a CTA needs registers for, when deciding whether several fit on one SM.

    It counts a PREFETCH warp for all converted weights, although an op that gathers launches
    none. That errs on the safe side. An exact count would let one more CTA share an SM for some
    small tiles, and so would change their kernels.
    """
    warps = geometry.tile.warps + len(producer_warps(geometry, shares_sm=True))
    if geometry.converts and geometry.program.gathers:
        warps += 1
    return warps
