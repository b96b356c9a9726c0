"""Completes and checks the tiles that a spec or a tuning file names."""

from dataclasses import replace

from aotgemm.ir.archs import ARCHS
from aotgemm.ir.program import Program
from aotgemm.kernels.hopper import geometry as hopper
from aotgemm.kernels.hopper import rules as hopper_rules
from aotgemm.kernels.portable import rules as portable
from aotgemm.formats.tile import Backend, Tile, TileError
from aotgemm.spec.schema import TileEntry


def backend_of(entry: TileEntry) -> Backend:
    return entry.backend or "triton"


def serves(backend: Backend, arch: int) -> bool:
    return backend == "triton" or arch == 90


def check(tile: Tile, program: Program, arch: int) -> None:
    if not serves(tile.backend, arch):
        raise TileError("the cute back end builds only for sm_90")
    if tile.backend == "cute":
        hopper_rules.check(hopper.Geometry(tile, program))
    else:
        portable.check(tile, program, arch)


def complete(entry: TileEntry, program: Program, archs: list[int]) -> Tile:
    """One tile for all of `archs`, so that it is one algo."""
    tile = Tile(
        backend_of(entry),
        entry.m,
        entry.n,
        entry.k or portable.default_k(program, max(archs)),
        entry.stages or 4,
        entry.warps or portable.default_warps(entry.m, entry.n, program, max(archs)),
        entry.split_k,
        entry.cluster,
        entry.swizzle or 0,
        entry.pingpong,
        entry.swap_ab,
        direct=entry.m <= 32 if entry.direct is None else entry.direct,
    )
    if tile.backend == "cute":
        return _complete_cute(tile, entry, program)
    while (
        not entry.stages
        and tile.stages > 2
        and any(portable.shared_bytes(tile, program, a) > ARCHS[a].shared_bytes for a in archs)
    ):
        tile = replace(tile, stages=tile.stages - 1)
    return tile


def _complete_cute(tile: Tile, entry: TileEntry, program: Program) -> Tile:
    if tile.swap_ab and tile.n % 64 and tile.m % 64 == 0:
        # Only one reading can be built: the sizes are those of the swapped product.
        tile = replace(tile, m=tile.n, n=tile.m, cluster=tile.cluster[::-1])
    warps = hopper_rules.default_warps(tile.m, tile.n, tile.swap_ab, tile.pingpong, program.gated)
    direct = tile.swap_ab and tile.m <= 32 if entry.direct is None else entry.direct
    tile = replace(tile, warps=entry.warps or warps, direct=direct)
    if entry.stages:
        return tile
    return hopper_rules.with_most_stages(tile, program, resident=2 if tile.m <= 32 else 1)
