"""Describes a Hopper variant to its cost functions, in templates/runtime/hopper_cost.c."""

from dataclasses import dataclass
from typing import ClassVar

from aotgemm.formats.work import Work
from aotgemm.ir.packing import PANEL_ROWS
from aotgemm.ir.program import A, Program, W
from aotgemm.kernels.hopper.config import Config
from aotgemm.kernels.work import FamilyWork, work_of

# The instructions that convert 8 weights of 8 bits that are not packed.
_UNPACKED_INSTRUCTIONS = 21


@dataclass(frozen=True)
class HopperWork(FamilyWork):
    """In C, this is `aot_hopper_work`."""

    family: ClassVar[str] = "hopper"

    pingpong: bool  # one warpgroup's epilogue runs during the other's main loop
    unaligned: bool  # warps copy the stages, and shift their rows into place
    exchanges_async: bool  # with split-K, a CTA sends its sums without waiting for the others
    warpgroups_share_k: bool  # two warpgroups divide K between them, for the same part of D
    skips_empty_rows: bool  # a warpgroup for which a group has no rows does not multiply
    promotions: int  # how often a warpgroup waits for its partial sums, in 128 bytes of K
    scale_reads: int  # the block scales that a thread reads, in 128 bytes of K
    sub_tile_cols: int  # the width of the sub-tiles that go through TMA; 0 in a direct tile
    waiting_stores: int  # the sub-tiles that have to wait for an earlier one's buffer
    group_width_step: int  # a tile multiplies only its group's rows, rounded up to this; or 0
    gathers: bool  # warps copy the rows of A that an index list picks
    sums_parts: bool  # before each main loop, the consumers add up the parts of each row of A
    reads_tables: bool  # the epilogue reads RoPE's tables
    warps_exchange_columns: bool  # a head or a part is spread over several warps


def work(config: Config) -> Work:
    tile = config.tile
    program = config.program
    geometry = config.geometry
    registers = config.registers
    promotions = geometry.atoms * registers.col_slices if program.promotes else 0
    details = HopperWork(
        pingpong=tile.pingpong,
        unaligned=tile.unaligned,
        exchanges_async=geometry.exchanges_async,
        warpgroups_share_k=geometry.sharing_k > 1,
        skips_empty_rows=geometry.skips_empty_rows,
        promotions=promotions,
        scale_reads=promotions * registers.scales(registers.slice_cols),
        sub_tile_cols=0 if tile.direct else config.smem.sub_cols,
        waiting_stores=config.smem.waiting_stores,
        group_width_step=geometry.group_width_step,
        gathers=program.gathers,
        sums_parts=bool(program.slots("k_parts")),
        reads_tables=bool(program.slots("table")),
        warps_exchange_columns=geometry.cross_warp_words > 0,
    )
    return work_of(
        tile,
        program,
        details,
        band_rows=2048,
        resident=config.resident,
        persistent=config.persistent,
        swap_ab=tile.swap_ab,
        direct=tile.direct,
        input_size=program.operands[A].size,
        copy_bytes=geometry.factor_box(W).cols * program.operands[W].size,
        stored_chunk_bytes=geometry.chunk_bytes // PANEL_ROWS if geometry.converts else 0,
        conversion_instructions=_conversion_instructions(program) if geometry.converts else 0,
        min_m=geometry.widths[0] if tile.flex else 0,
        m_step=geometry.widths.step if tile.flex else 0,
        relay_bytes=config.relay_bytes,
    )


def _conversion_instructions(program: Program) -> int:
    """Returns how many instructions convert 8 weights."""
    return program.packing.format.cute_instructions if program.packing else _UNPACKED_INSTRUCTIONS
