"""How the Hopper kernel is launched."""

from dataclasses import replace

from aotgemm.formats.launch import Arg, ArgKind, Grid, Needs
from aotgemm.ir.nodes import NodeKind
from aotgemm.ir.program import A, Program
from aotgemm.kernels.hopper.config import Config
from aotgemm.kernels.hopper.geometry import Geometry
from aotgemm.kernels.hopper.tile import HopperTile
from aotgemm.kernels.hopper.work import work
from aotgemm.kernels.job import Job, Recipe
from aotgemm.kernels.launches import finish_reductions, launch_of, operand_args

_COMPILER_MODULE = "aotgemm.kernels.hopper.device.compiler"


def recipe(tile: HopperTile, program: Program, arch: int) -> Recipe:
    config = Config(tile, program)
    geometry = config.geometry
    # Packed weights are contiguous, so they need no tensor map. Nor does what the warps copy.
    factors = [A] if program.packing else program.slots("activation", "weight")
    gathered = [A] if program.gathers else []
    copied = factors if tile.unaligned else []
    mapped = sorted({*factors, *geometry.staged}.difference(gathered, copied))

    # The swizzle reaches the kernel at run time, so tiles that differ only in it share a cubin.
    details = replace(tile, swizzle=0), program
    job = Job("cute", _COMPILER_MODULE, "gemm", arch, _args(config, mapped), details)
    regions, finishes = finish_reductions(program, geometry.reduction_width, arch)
    launches = ((job, launch_of(job, _grid(config), geometry.cluster_size)), *finishes)
    # A TMA store writes whole 16-byte chunks, also past the end of a row.
    stored = tuple(slot for slot in mapped if program.operands[slot].output)
    # A tile that is not swapped loads these operands two columns at a time.
    in_pairs = [] if tile.swap_ab else program.slots("per_head", "table")
    needs = Needs(
        (*gathered, *mapped, *in_pairs),
        stored,
        transposed=tuple(filter(program.transposed, mapped)),
        contiguous=tuple(copied),
    )
    return Recipe(launches, tuple(regions), needs, work(config), _sum_order(geometry))


def _grid(config: Config) -> Grid:
    tile, geometry = config.tile, config.geometry
    along_m, along_n = tile.cluster
    fewest_rows = geometry.widths[0] if tile.flex else tile.m
    return Grid(
        m=fewest_rows * along_m,
        n=geometry.out_n * along_n,
        ctas=geometry.cluster_size,
        persistent=config.persistent,
        tile_m_factor=along_m if tile.flex else 0,
    )


def _sum_order(geometry: Geometry) -> str:
    """Returns a name that is the same for tiles that give the same bits, or "" to promise nothing.

    Without split-K, every tile adds a row's products in the order of K, and rounds its epilogue
    alike. But the order of a row reduction depends on the tile's width, and the order of a head's
    sum depends on whether the tile is swapped.
    """
    if geometry.shares_of_k > 1 or geometry.program.reductions:
        return ""
    order = "mma.sync" if geometry.uses_mma_sync else "wgmma"
    sums_columns = any(node.op == NodeKind.SUM_ACROSS for node in geometry.program.nodes)
    return f"{order} swapped" if sums_columns and geometry.tile.swap_ab else order


def _args(config: Config, mapped: list[int]) -> tuple[Arg, ...]:
    """Returns the kernel's arguments. `mapped` are the slots that it reaches by tensor maps."""
    program, geometry = config.program, config.geometry
    args = []
    for slot in mapped:
        # The box of a flex tile's A has the call's rows, shared among the CTAs along N.
        divisor = config.tile.cluster[1] if config.tile.flex and slot == A else 0
        for kind in _map_kinds(geometry, slot):
            args.append(Arg(kind, slot, config.smem.box(slot), tile_m_divisor=divisor))
    args += [Arg("m"), Arg("n"), Arg("k"), Arg("flags"), Arg("band"), Arg("batch")]
    if config.tile.flex:
        args.append(Arg("tile_m"))
    if config.can_relay:
        args.append(Arg("relay"))
    for slot, operand in enumerate(program.operands):
        if slot not in mapped:
            args += operand_args(program, slot)
            continue
        if operand.nullable:
            args.append(Arg("pointer", slot))
        if program.is_batched(slot):
            args.append(Arg("batch_stride", slot))
    return tuple(args)


def _map_kinds(geometry: Geometry, slot: int) -> tuple[ArgKind, ...]:
    """Returns the kind of each of an operand's tensor maps."""
    program = geometry.program
    if geometry.has_edge(slot):
        return "body", "edge"
    if program.transposed(slot):
        return ("columns",)
    return ("ragged",) if geometry.ragged and program.operands[slot].output else ("map",)
