"""A tile configuration, and the algo name that spells it."""

import re
from dataclasses import dataclass
from typing import Literal

Backend = Literal["triton", "cute"]

MAX_SIZE = 1024  # of any number in a tile
FLEX_SPAN = 64  # a flex tile has more rows than its `m` less this


class TileError(Exception):
    """Why a tile cannot be built for an op."""


@dataclass(frozen=True, order=True)
class Tile:
    """`m` counts rows of A and `n` rows of the weights (gate and up together), swapped or not."""

    backend: Backend
    m: int
    n: int
    k: int
    stages: int
    warps: int  # those that multiply: a producer comes on top
    split_k: int = 1
    cluster: tuple[int, int] = (1, 1)
    swizzle: int = 0  # tile rows walked together; 0 leaves it to the family
    pingpong: bool = False
    swap_ab: bool = False
    direct: bool = False  # D and matrix operands may have any stride and alignment
    fallback: bool = False  # and so may A and the weights
    flex: bool = False  # `m` is the most; each call picks how many rows its tiles have
    unaligned: bool = False  # the rows of A and of the weights may start anywhere
    tma: bool = False  # a Triton tile of the TMA family

    @property
    def name(self) -> str:
        parts = [self.backend, f"{self.m}x{self.n}x{self.k}", f"s{self.stages}"]
        if self.backend == "cute" or self.cluster != (1, 1):
            parts.append("c{}x{}".format(*self.cluster))
        optional = {
            f"w{self.warps}": self.backend == "triton" or self.warps != 8,
            f"k{self.split_k}": self.split_k > 1,
            f"z{self.swizzle}": self.swizzle > 0,
            "pingpong": self.pingpong,
            "swap": self.swap_ab,
            "direct": self.direct and not self.fallback,
            "fallback": self.fallback,
            "flex": self.flex,
            "unaligned": self.unaligned,
            "tma": self.tma,
        }
        return "_".join(parts + [part for part, shown in optional.items() if shown])


@dataclass(frozen=True)
class TileRequest:
    """A tile as a spec lists it. Its family chooses what is None."""

    m: int
    n: int
    k: int | None
    stages: int | None
    warps: int | None
    split_k: int
    swizzle: int | None
    cluster: tuple[int, int]
    pingpong: bool
    swap_ab: bool
    direct: bool | None
    flex: bool = False
    unaligned: bool = False
    tma: bool = False

    def tile(self, backend: Backend, k: int, stages: int, warps: int, direct: bool) -> Tile:
        """With these values for what is None."""
        return Tile(
            *(backend, self.m, self.n, self.k or k, self.stages or stages, self.warps or warps),
            *(self.split_k, self.cluster, self.swizzle or 0, self.pingpong, self.swap_ab),
            direct=direct if self.direct is None else self.direct,
            flex=self.flex,
            unaligned=self.unaligned,
            tma=self.tma,
        )


_NAME = re.compile(
    r"(triton|cute)_(\d+)x(\d+)x(\d+)_s(\d+)(?:_c(\d)x(\d))?(?:_w(\d+))?(?:_k(\d+))?(?:_z(\d+))?"
    r"(_pingpong)?(_swap)?(_direct)?(_fallback)?(_flex)?(_unaligned)?(_tma)?",
    re.ASCII,
)


def parse_name(name: str) -> Tile:
    match = _NAME.fullmatch(name) if len(name) < 100 else None
    if match:
        backend, m, n, k, stages, along_m, along_n, warps, split, swizzle = match.groups()[:10]
        pingpong, swap, direct, fallback, flex, unaligned, tma = map(bool, match.groups()[10:])
        tile = Tile(
            "cute" if backend == "cute" else "triton",
            *(int(m), int(n), int(k), int(stages), int(warps or 8), int(split or 1)),
            cluster=(int(along_m or 1), int(along_n or 1)),
            swizzle=int(swizzle or 0),
            pingpong=pingpong,
            swap_ab=swap,
            direct=direct or fallback,
            fallback=fallback,
            flex=flex,
            unaligned=unaligned,
            tma=tma,
        )
        sizes = (tile.m, tile.n, tile.k, tile.stages, tile.warps, tile.split_k, *tile.cluster)
        if tile.name == name and min(sizes) > 0 and max(*sizes, tile.swizzle) <= MAX_SIZE:
            return tile
    raise TileError(f"{name[:100]!r} is not an algo name")
