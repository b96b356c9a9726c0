"""Defines the Triton GEMM's tile, whose algos have names that start with `triton`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from aotgemm.formats.tile import Backend, Tile


@dataclass(frozen=True, order=True)
class TritonTile(Tile):
    """A spec can set a flag if `TileEntry` in spec/schema.py has a key of the same name."""

    backend: ClassVar[Backend] = "triton"
    FLAG_WORDS: ClassVar[dict[str, str]] = Tile.FLAG_WORDS | {"unit_scales": "unit"}

    swap_ab: bool = False  # W is the left operand of the product, and A is the right one
    direct: bool = False  # D and the matrix operands may have any strides and alignment
    fallback: bool = False  # A and the weights may too; such a tile is always `direct`
    tma: bool = False  # it reads A and the weights through TMA, and not through pointers
    unit_scales: bool = (
        False  # it multiplies FP8 with the block-scaled instruction, and scales of 1
    )

    @property
    def is_fallback(self) -> bool:
        return self.fallback

    def _left_out_of_name(self) -> set[str]:
        left_out = set()
        if self.cluster == (1, 1):
            left_out.add("cluster")
        if self.fallback:
            left_out.add("direct")
        return left_out

    @classmethod
    def _with_implied(cls, spelled: dict[str, Any]) -> dict[str, Any]:
        return spelled | {"direct": spelled["direct"] or spelled["fallback"]}
