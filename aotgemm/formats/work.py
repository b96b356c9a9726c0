"""Defines `Work`, which is all that the cost model knows about a variant.

It has the fields that all kernel families share. Each family adds details of its own, which only
that family's cost functions read. In C it is `aot_work`, in templates/runtime/cost.h.
"""

from dataclasses import dataclass, field, fields


@dataclass(frozen=True, kw_only=True)
class Work:
    # These are the tile's.
    m: int
    n: int
    k: int
    stages: int
    warps: int
    split_k: int
    cluster_m: int
    cluster_n: int

    band: int  # the rows of cluster tiles that the grid walks together, so that L2 serves them
    resident: int  # the CTAs that an SM runs at once
    products: int  # the matrices of weights: 2 in a gated op, and otherwise 1
    input_size: int  # the bytes of an element of W, as it is multiplied
    copy_bytes: int  # the contiguous bytes in a row of one copy of W
    matrix_bytes: int  # the bytes that the epilogue reads and writes for each element of D
    operations: int  # the epilogue's fp32 instructions for each element of D
    mma_passes: int = 1  # how long 128 bytes of K take to multiply, as a multiple of bf16's time

    # These two are 0 unless the kernel converts the weights to another type before it multiplies.
    stored_chunk_bytes: int = 0  # the bytes in memory of 128 weights of one row, with their scales
    conversion_instructions: int = 0  # the instructions that convert 8 weights

    # Unless these are 0, each call chooses its tiles' rows, from `min_m` to `m` in such steps.
    min_m: int = 0
    m_step: int = 0
    # Unless this is 0, a call may cut its last tiles along K, so that all CTAs get the same work.
    # That is called relaying them. Each CTA then takes this much of the workspace.
    relay_bytes: int = 0

    persistent: bool = False  # the grid fills the GPU once, and its CTAs loop over the tiles
    swap_ab: bool = False  # W is the left operand of the product
    direct: bool = False  # the epilogue stores element by element
    fallback: bool = False  # this is the op's fallback
    transposed: bool = False  # W is stored as [K, N]
    grouped: bool = False  # the op is grouped

    family: str  # names the cost functions: `FamilyWork.family` in kernels/work.py
    # The fields of that family's `FamilyWork` that are not 0. The linker checks their names.
    details: dict[str, int] = field(default_factory=dict, hash=False)

    def shared_values(self) -> dict[str, int]:
        """Returns the fields that all families share, in the order of the C struct."""
        names = [field.name for field in fields(self) if field.name not in ("family", "details")]
        return {name: int(getattr(self, name)) for name in names}
