"""Builds the part of a variant's `Work` that is the same whichever kernel family it belongs to."""

from dataclasses import dataclass, fields
from typing import ClassVar

from aotgemm.formats.tile import Tile
from aotgemm.formats.work import Work
from aotgemm.ir.nodes import NodeKind
from aotgemm.ir.program import Program, W

# The instruction slots that a node takes for one element. Any other kind of node takes 1. The
# special-function unit, which computes exp2 and the like, runs at a fraction of the usual rate.
_INSTRUCTION_SLOTS = {
    NodeKind.PRODUCT: 0,
    NodeKind.UP: 0,
    NodeKind.CONST: 0,
    NodeKind.K: 0,
    NodeKind.DIV: 6,
    NodeKind.EXP2: 6,
    NodeKind.RCP: 6,
    NodeKind.RSQRT: 6,
    NodeKind.SQRT: 6,
    NodeKind.TANH: 20,
    NodeKind.ERF: 24,
    NodeKind.LOG: 24,
    NodeKind.PARTNER: 6,
    NodeKind.STORE_CACHE: 4,
    NodeKind.REDUCE_ARGMAX: 6,
    NodeKind.REDUCE_LSE: 10,
}


@dataclass(frozen=True)
class FamilyWork:
    """A family's subclass has the fields that only that family's cost functions read.

    Objects store the fields by name, so renaming one needs a migration. An older object has 0 for
    a field that was added since.
    """

    family: ClassVar[str]  # the member of `aot_work` that holds the fields

    @classmethod
    def field_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]


def work_of(
    tile: Tile,
    program: Program,
    details: FamilyWork,
    *,
    band_rows: int,
    resident: int,
    persistent: bool,
    swap_ab: bool,
    direct: bool,
    input_size: int,
    copy_bytes: int,
    stored_chunk_bytes: int,
    conversion_instructions: int,
    mma_passes: int = 1,
    min_m: int = 0,
    m_step: int = 0,
    relay_bytes: int = 0,
) -> Work:
    """`Work` explains the keyword arguments, all but `band_rows`.

    Unless the tile has a swizzle, the grid walks that many rows of D together. A family picks the
    number so that a wave covers a nearly square part of D.
    """
    cluster_m, cluster_n = tile.cluster
    tiles_in_band = tile.swizzle or band_rows // tile.m
    return Work(
        m=tile.m,
        n=tile.n,
        k=tile.k,
        stages=tile.stages,
        warps=tile.warps,
        split_k=tile.split_k,
        cluster_m=cluster_m,
        cluster_n=cluster_n,
        band=max(1, tiles_in_band // cluster_m),
        resident=resident,
        products=len(program.weights),
        input_size=input_size,
        copy_bytes=copy_bytes,
        matrix_bytes=sum(program.operands[slot].size for slot in program.slots("matrix")),
        operations=sum(_INSTRUCTION_SLOTS.get(node.op, 1) for node in program.nodes),
        mma_passes=mma_passes,
        stored_chunk_bytes=stored_chunk_bytes,
        conversion_instructions=conversion_instructions,
        min_m=min_m,
        m_step=m_step,
        relay_bytes=relay_bytes,
        persistent=persistent,
        swap_ab=swap_ab,
        direct=direct,
        fallback=tile.is_fallback,
        transposed=program.transposed(W),
        grouped=program.grouped,
        family=details.family,
        details={name: int(value) for name, value in vars(details).items() if value},
    )
