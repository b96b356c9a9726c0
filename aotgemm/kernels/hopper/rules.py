"""Which tiles the CuTe kernel can have, and how a tile's warps and stages are chosen."""

from dataclasses import replace

from aotgemm.ir.archs import ARCHS
from aotgemm.ir.program import A, Program, W
from aotgemm.kernels.hopper.geometry import MOST_REGISTERS, Geometry, shared_budget
from aotgemm.formats.tile import Tile, TileError

SHARED_LIMIT = ARCHS[90].shared_bytes
MAX_STAGES = 16


def refusal(program: Program) -> str | None:
    """Why no tile at all can be built for a program, if so."""
    a, w = program.operands[A].dtype, program.operands[W].dtype
    if program.fp8:
        return None if program.layout == "mk_nk" else "the cute back end takes fp8 only as mk_nk"
    if a != w or a not in ("fp16", "bf16"):
        return "the cute back end takes fp16 by fp16, bf16 by bf16, and fp8 by fp8"
    if program.block_scales or program.product.acc != "fp32":
        return "the cute back end takes block scaling only for fp8, and only 'acc: fp32'"
    if program.grouped and program.transposed(A):
        return "the cute back end takes groups only as mk_nk or mk_kn"
    return None


def check(geometry: Geometry) -> None:
    _check_shape(geometry)
    _check_cluster(geometry)
    tile = geometry.tile
    if not 2 <= tile.stages <= MAX_STAGES:
        raise TileError(f"it needs 2 to {MAX_STAGES} stages")
    if geometry.shared_bytes > SHARED_LIMIT:
        raise TileError(
            f"its stages take {geometry.ring_bytes} bytes of shared memory "
            f"({geometry.shared_bytes} with the epilogue), and the limit is {SHARED_LIMIT}"
        )
    if tile.split_k > 1 and geometry.partial_bytes > geometry.ring_bytes:
        raise TileError(f"split_k needs {geometry.partial_bytes} bytes of stages for its sums")


def _check_shape(geometry: Geometry) -> None:
    tile = geometry.tile
    if reason := refusal(geometry.program):
        raise TileError(reason)
    rows, cols = ("n", "m") if tile.swap_ab else ("m", "n")
    if tile.warps not in ((8,) if tile.pingpong else (4, 8, 12)):
        raise TileError("warps must be 4, 8 or 12, and 8 with pingpong")
    row_unit = 64 * geometry.sharing * (geometry.products if tile.swap_ab else 1)
    if geometry.rows % row_unit or geometry.rows > 256:
        raise TileError(f"{rows} must be a multiple of {row_unit}, up to 256")
    col_unit = geometry.step * (1 if tile.swap_ab else geometry.products)
    if geometry.cols % col_unit or geometry.cols > 256:
        raise TileError(f"{cols} must be a multiple of {col_unit}, up to 256")
    if tile.k % geometry.slab_k or geometry.slabs > 4:
        raise TileError(f"k must be a multiple of {geometry.slab_k}, up to {4 * geometry.slab_k}")
    most = 96 if geometry.groups == 3 else 208
    if geometry.accumulators > most:
        raise TileError(f"it needs {geometry.accumulators} accumulators a thread; {most} fit")
    most = MOST_REGISTERS[geometry.groups]
    if geometry.registers > most:
        raise TileError(f"promoting its sums takes {geometry.registers} registers; {most} fit")
    for slot, key in ((A, "m"), (W, "n")):
        if geometry.program.transposed(slot) and geometry.box(slot).cols < 16:
            raise TileError(
                f"in {geometry.program.layout}, {key} must be a multiple of 16 a matrix"
            )


def _check_cluster(geometry: Geometry) -> None:
    tile = geometry.tile
    along_m, along_n = tile.cluster
    if geometry.cluster_size > 8:
        raise TileError("a cluster, times split_k, has at most 8 blocks")
    if tile.m % (8 * along_n) or geometry.out_n % (8 * along_m):
        raise TileError("each block of the cluster must load a multiple of 8 rows")
    for slot, peers in ((A, along_n), (W, along_m)):
        if geometry.program.transposed(slot) and peers.bit_count() != 1:
            raise TileError("a transposed operand can be shared by 1, 2, 4 or 8 blocks")
    if tile.pingpong and tile.split_k > 1:
        raise TileError("pingpong cannot have split_k")
    if tile.fallback:
        raise TileError("the fallback is a Triton kernel")


def default_warps(m: int, n: int, swap_ab: bool, pingpong: bool, gated: bool) -> int:
    blocks = (n // (2 if gated else 1) if swap_ab else m) // 64
    return 8 if pingpong else {1: 4, 3: 12}.get(blocks, 8)


def with_most_stages(tile: Tile, program: Program, resident: int = 1, most: int = 12) -> Tile:
    """The tile with as many stages as leave room for `resident` blocks on an SM; at least 2."""
    shallow = Geometry(replace(tile, stages=2), program)
    _check_shape(shallow)
    spare = shared_budget(resident) - shallow.least_shared_bytes
    stage = shallow.stage_bytes + shallow.stage_scale_bytes + 16
    deep = replace(tile, stages=min(most, 2 + max(0, spare // stage)))
    if deep.stages < 6 or len(shallow.staged) < 2 or tile.m * tile.n < 128 * 128:
        return deep
    # A large epilogue with several matrices gains more from wider sub-tiles than from a stage.
    options = (deep, replace(deep, stages=deep.stages - 1))
    return max(options, key=lambda option: Geometry(option, program).sub_cols)
