"""Defines the Hopper kernel's tile, whose algos have names that start with `cute`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from aotgemm.formats.tile import Backend, Tile

# A call gives a flex tile m, m - 8, m - 16 rows and so on, but always more than m - FLEX_SPAN.
FLEX_SPAN = 64
_IMPLIED_WARPS = 8  # a name does not spell this number of warps


@dataclass(frozen=True, order=True)
class HopperTile(Tile):
    """A spec can set a flag if `TileEntry` in spec/schema.py has a key of the same name."""

    backend: ClassVar[Backend] = "cute"

    pingpong: bool = False  # two warpgroups take turns, each with a tile of its own
    swap_ab: bool = False  # W is the left operand of wgmma, and A is the right one
    direct: bool = False  # D and the matrix operands may have any strides and alignment
    flex: bool = False  # each call chooses how many rows its tiles have, up to `m`
    unaligned: bool = False  # the rows of A and of the weights may start at any address

    @property
    def row_counts(self) -> tuple[int, ...]:
        if not self.flex:
            return ()
        return tuple(range(self.m, max(0, self.m - FLEX_SPAN), -8))

    def _left_out_of_name(self) -> set[str]:
        return {"warps"} if self.warps == _IMPLIED_WARPS else set()

    @classmethod
    def _with_implied(cls, spelled: dict[str, Any]) -> dict[str, Any]:
        return {"warps": _IMPLIED_WARPS} | spelled
