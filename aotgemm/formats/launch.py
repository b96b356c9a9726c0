"""The launch description: all that the C runtime knows about a variant.

A kernel family or a helper makes it, headers carry it, and the linker turns it into tables.
"""

from dataclasses import dataclass
from typing import Literal, get_args

ArgKind = Literal[
    "m",
    "n",
    "k",
    "batch",
    "flags",
    "band",
    "tile_m",  # the rows that this call's tiles have, in a flex variant
    "null",
    "float",  # from here to "ragged", these read the operand in slot `value`
    "integer",
    "pointer",
    "row_stride",
    "col_stride",
    "batch_stride",
    "map",
    "body",  # a map that is used only for whole boxes
    "edge",  # and one whose box has only the rows that those leave over
    "columns",  # a map of the transposed operand
    "ragged",  # a map that a kernel can cut off after any row
    "region",  # these two read workspace region `value`: its address, and its pieces in a row
    "pieces",
]

MAX_ARGS, MAX_MAPS = 160, 35  # of one launch, as the runtime has room for them
MAP_KINDS = ("map", "body", "edge", "columns", "ragged")
_NARROW_KINDS = ("m", "n", "k", "batch", "flags", "band", "tile_m", "float", "pieces")

# Size and alignment in the kernel's parameter block.
ARG_LAYOUTS: dict[ArgKind, tuple[int, int]] = {
    kind: (128, 64) if kind in MAP_KINDS else (4, 4) if kind in _NARROW_KINDS else (8, 8)
    for kind in get_args(ArgKind)
}


@dataclass(frozen=True)
class Arg:
    kind: ArgKind
    value: int = 0
    box: tuple[int, int] = (0, 0)  # a map's rows and columns; a row's bytes are its swizzle


@dataclass(frozen=True)
class Grid:
    """`ctas` CTAs for each `m` by `n` part of D; an `n` of 0 is all of N.

    A grouped op gets as many parts as the worst offsets could make. In a flex variant, `m` is the
    least, and grows with the rows that a call picks.
    """

    m: int
    n: int
    ctas: int = 1
    persistent: bool = False  # at most one CTA for each SM, looping over the parts
    across_k: bool = False  # the parts cover M by K, and not M by N
    over_batch: bool = True  # each of the batch has its own parts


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
    waits: bool = False  # runs griddepcontrol.wait, so it may start before the last kernel ends
    only_with: int | None = None  # a slot; when it is null, the launch is skipped
    releases_after_wait: bool = False  # lets its successor start only then; in 0.1's objects, no

    @property
    def overlaps(self) -> bool:
        """Whether it is safe to launch before its predecessor ends, whoever's kernel follows."""
        return self.waits and self.releases_after_wait


@dataclass(frozen=True)
class Needs:
    """Slots with conditions. Any other operand may have any stride."""

    aligned: tuple[int, ...] = ()  # rows are contiguous, apart, and start at multiples of 16 bytes
    whole: tuple[int, ...] = ()  # and end at one
    transposed: tuple[int, ...] = ()  # for these, both conditions speak of columns
    most_k: int = 0  # the longest K that it takes; 0 for any
    most_m: int = 0  # likewise
    contiguous: tuple[int, ...] = ()  # rows are contiguous, and may start anywhere


def mask(slots: tuple[int, ...]) -> int:
    """A set of slots, as the runtime keeps it."""
    return sum(1 << slot for slot in set(slots))


@dataclass(frozen=True)
class Work:
    """What the cost model knows about a variant: `aot_work` in templates/runtime/cost.h."""

    has_producer: int = 0  # a warp of its own loads the stages, from before the last kernel ends
    split_in_cluster: int = 0  # split-K adds up in shared memory, and not in a second launch
    split_async: int = 0  # and there, no CTA waits for the others' main loops before it sends
    warps_share_k: int = 0  # two warpgroups work on the same part of D
    skips_empty_rows: int = 0  # a warpgroup for which a group has no rows does not multiply
    m: int = 0
    n: int = 0
    k: int = 0
    stages: int = 0
    warps: int = 0
    split_k: int = 0
    cluster_m: int = 0
    cluster_n: int = 0
    band: int = 0  # rows of cluster tiles that are walked together
    sub_cols: int = 0  # of a sub-tile that goes through TMA; 0 if none does
    resident: int = 0  # CTAs on one SM
    persistent: int = 0
    pingpong: int = 0
    swap_ab: int = 0
    direct: int = 0
    fallback: int = 0
    products: int = 0
    input_size: int = 0  # of an element of W, as it is multiplied
    row_bytes: int = 0  # of W for 128 of K, if it is converted to elements of that size; else 0
    converts: int = 0  # the instructions that converting 8 weights takes
    copy_bytes: int = 0  # contiguous in a row of one of its copies
    transposed: int = 0  # whether W is
    passes: int = 0  # the time that 128 bytes of K take to multiply, where bf16's is 1
    promotes: int = 0  # how often a warpgroup waits for its sums in 128 bytes of K
    scales: int = 0  # block scales read per thread per 128 bytes of K
    grouped: int = 0
    matrix_bytes: int = 0  # read and written by the epilogue for each element of D
    operations: int = 0  # the epilogue's fp32 instructions for each element of D
    least_m: int = 0  # a flex tile has from this many rows to `m`; 0 for any other
    m_step: int = 0
    realigns: int = 0  # warps copy the stages, and shift their rows into place
    waiting_stores: int = 0  # the sub-tiles that have to wait for an earlier one's buffer
    split_in_kernel: int = 0  # split-K adds up through the workspace, but with no second launch
    tma: int = 0  # without a producer: the warps that multiply start TMA copies
    warp_mma: int = 0  # and they read their operands from shared memory into registers
    scalar: int = 0  # and multiply those without the tensor cores
