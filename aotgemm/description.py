"""The launch description: all that the C runtime knows about a variant.

Back ends produce it, headers carry it, and the linker turns it into tables.
"""

from dataclasses import dataclass
from typing import Literal

ArgKind = Literal[
    "m",
    "n",
    "k",
    "flags",
    "band",
    "null",
    "float",  # these six read the operand in slot `value`
    "pointer",
    "row_stride",
    "col_stride",
    "map",
    "edge",  # a map whose box has only the rows that whole boxes leave over
    "region",  # these two read workspace region `value`: its address, and its pieces in a row
    "pieces",
]

MAP_KINDS = ("map", "edge")

# Size and alignment in the kernel's parameter block.
ARG_LAYOUTS: dict[ArgKind, tuple[int, int]] = {
    "m": (4, 4),
    "n": (4, 4),
    "k": (4, 4),
    "flags": (4, 4),
    "band": (4, 4),
    "null": (8, 8),
    "float": (4, 4),
    "pointer": (8, 8),
    "row_stride": (8, 8),
    "col_stride": (8, 8),
    "map": (128, 64),
    "edge": (128, 64),
    "region": (8, 8),
    "pieces": (4, 4),
}


@dataclass(frozen=True)
class Arg:
    kind: ArgKind
    value: int = 0
    box: tuple[int, int] = (0, 0)  # a map's rows and columns; a row's bytes are its swizzle


@dataclass(frozen=True)
class Grid:
    """`blocks` blocks for each `m` by `n` part of D; an `n` of 0 is all of N."""

    m: int
    n: int
    blocks: int = 1
    persistent: bool = False  # at most one block for each SM, looping over the parts


@dataclass(frozen=True)
class Region:
    """Workspace: for each row of D, `piece_bytes` for each `width` of N."""

    width: int
    piece_bytes: int
    only_with: int | None = None  # a slot; when it is null, so is the region


@dataclass(frozen=True)
class Launch:
    args: tuple[Arg, ...]
    grid: Grid
    cluster: int = 1
    waits: bool = False  # runs griddepcontrol.wait, so it may start before its predecessor ends
    only_with: int | None = None  # a slot; when it is null, the launch is skipped


@dataclass(frozen=True)
class Needs:
    """Slots with conditions. Any other operand may have any stride."""

    aligned: tuple[int, ...] = ()  # rows are contiguous, apart, and start at multiples of 16 bytes
    whole: tuple[int, ...] = ()  # and end at one


@dataclass(frozen=True)
class Work:
    """What the cost model knows about a variant: `aot_work` in templates/runtime/cost.h."""

    tma: int  # 1 for the CuTe kernel
    m: int
    n: int
    k: int
    stages: int
    warps: int
    split_k: int
    cluster_m: int
    cluster_n: int
    band: int
    sub_cols: int  # of a sub-tile that goes through TMA; 0 if none does
    resident: int
    persistent: int
    pingpong: int
    swap_ab: int
    direct: int
    fallback: int
    products: int
    input_size: int
    matrix_bytes: int  # read and written by the epilogue for each element of D
    operations: int  # likewise, in fp32 instructions
