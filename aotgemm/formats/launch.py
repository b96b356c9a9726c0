"""Defines the launch description, which tells the C runtime how to launch a variant.

A kernel family or a helper makes it, the variant's header stores it, and the linker turns it into
the tables of templates/runtime/tables.h. A *slot* is an operand's index among its op's operands.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

# What the runtime passes for a kernel's parameter.
ArgKind = Literal[
    # The call's sizes and flags.
    "m",
    "n",
    "k",
    "batch",
    "flags",
    "band",  # the variant's `Work.band`
    "tile_m",  # the rows that this call's tiles have; see `Work.min_m`
    "null",  # a null pointer
    # These are the value, the address or a stride of the operand in the slot `Arg.value`.
    "float",
    "integer",
    "pointer",
    "row_stride",
    "col_stride",
    "batch_stride",
    # These are TMA's tensor maps of that operand.
    "map",
    "body",  # a map that the kernel uses only for whole boxes
    "edge",  # a map whose box has only the rows that those whole boxes leave over
    "columns",  # a map of the transposed operand
    "ragged",  # a map whose boxes the kernel can cut off after any row
    # These describe the region of the workspace whose index is `Arg.value`.
    "region",  # its address
    "pieces",  # the number of pieces that it has for each row of D
    # The workspace after all regions, or null if the call does not relay; see `Work.relay_bytes`.
    "relay",
]

# The runtime has room for this many arguments in one launch, and this many of them can be maps.
MAX_ARGS = 160
MAX_MAPS = 35

MAP_KINDS = ("map", "body", "edge", "columns", "ragged")
_32_BIT_KINDS = ("m", "n", "k", "batch", "flags", "band", "tile_m", "float", "pieces")


class ArgLayout(NamedTuple):
    """How an argument lies among a kernel's parameters, in bytes."""

    size: int
    alignment: int


def _layout_of(kind: ArgKind) -> ArgLayout:
    if kind in MAP_KINDS:
        return ArgLayout(size=128, alignment=64)
    if kind in _32_BIT_KINDS:
        return ArgLayout(size=4, alignment=4)
    return ArgLayout(size=8, alignment=8)


ARG_LAYOUTS: dict[ArgKind, ArgLayout] = {kind: _layout_of(kind) for kind in get_args(ArgKind)}


@dataclass(frozen=True)
class Arg:
    """One argument of a kernel."""

    kind: ArgKind
    value: int = 0  # a slot or a region, depending on the kind
    # The rows and columns that one copy through a map moves. The bytes of such a row are also the
    # width of the map's swizzle.
    box: tuple[int, int] = (0, 0)
    # Unless this is 0, the box's rows vary: they are the call's `tile_m`, divided by this.
    tile_m_divisor: int = 0


@dataclass(frozen=True)
class Grid:
    """A launch has `ctas` CTAs for each tile of `m` by `n` elements of D.

    So where CTAs work together, this is the tile of their whole cluster. An `n` of 0 means all of
    N. A grouped op gets as many tiles as the most unfavourable offsets could need.
    """

    m: int
    n: int
    ctas: int = 1
    persistent: bool = False  # the grid has at most one CTA for each SM, and they loop over tiles
    across_k: bool = False  # the tiles cover M by K instead of M by N
    over_batch: bool = True  # each matrix of a batch has its own tiles
    # Unless this is 0, the tile's rows vary: they are the call's `tile_m`, multiplied by this.
    # Then `m` is the fewest that they can be.
    tile_m_factor: int = 0


@dataclass(frozen=True)
class Region:
    """A part of the workspace. For each row of D, it has a piece for every `width` columns."""

    width: int
    piece_bytes: int
    only_with: int | None = None  # a slot; the region is left out if that operand is null


@dataclass(frozen=True)
class Launch:
    """One launch of one kernel. A variant has one or more."""

    args: tuple[Arg, ...]
    grid: Grid
    cluster: int = 1  # the number of CTAs in a cluster
    waits: bool = False  # the kernel waits for the previous one to end, with griddepcontrol.wait
    only_with: int | None = None  # a slot; the launch is skipped if that operand is null
    # The kernel lets the next one start only after that wait. Kernels that the first version of
    # aotgemm built allow it before the wait.
    releases_after_wait: bool = False

    @property
    def overlaps(self) -> bool:
        """Whether it may start before the previous kernel has ended, whichever kernel is next."""
        return self.waits and self.releases_after_wait


@dataclass(frozen=True)
class Needs:
    """What a variant requires of a call. The tuples list slots.

    An operand that none of them lists may have any strides and any alignment.
    """

    # Each row is contiguous and starts at a multiple of 16 bytes, and the rows do not overlap.
    aligned: tuple[int, ...] = ()
    whole: tuple[int, ...] = ()  # the length of a row is a multiple of 16 bytes
    transposed: tuple[int, ...] = ()  # `aligned` and `whole` apply to the columns instead
    max_k: int = 0  # the largest K that it takes, or 0 for no limit
    max_m: int = 0  # the same for M
    contiguous: tuple[int, ...] = ()  # each row is contiguous, and may start anywhere


def mask(slots: tuple[int, ...]) -> int:
    """Returns an integer with a bit for each slot, which is how the runtime keeps a set of them."""
    return sum(1 << slot for slot in set(slots))
