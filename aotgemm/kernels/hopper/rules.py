"""Which tiles the Hopper family can have, and how a tile's warps and stages are chosen."""

from collections.abc import Sequence
from dataclasses import replace

from aotgemm.formats.tile import Tile, TileError, TileRequest
from aotgemm.ir.archs import ARCHS
from aotgemm.ir.dtypes import HALVES
from aotgemm.ir.packing import CHUNK_K
from aotgemm.ir.program import A, Program, W
from aotgemm.kernels.hopper.config import Config
from aotgemm.kernels.hopper.geometry import SLAB_BYTES, Geometry
from aotgemm.kernels.hopper.smem import budget

MAX_STAGES = 16


def refusal(program: Program) -> str | None:
    """Why no tile at all can be built for a program, if so."""
    a, w = program.operands[A].dtype, program.operands[W].dtype
    if program.fp8:
        return None if program.layout == "mk_nk" else "the cute back end takes fp8 only as mk_nk"
    if program.narrow_weights:
        if program.layout != "mk_nk":
            return "the cute back end takes 4-bit and 8-bit weights only as mk_nk"
    elif a != w or a not in HALVES:
        return (
            "the cute back end takes fp16 or bf16 by the same or narrower weights, and fp8 by fp8"
        )
    if (program.block_scales and not program.narrow_weights) or program.product.acc != "fp32":
        return "the cute back end takes block scaling only for 8-bit weights, and only 'acc: fp32'"
    if program.grouped and program.transposed(A):
        return "the cute back end takes groups only as mk_nk or mk_kn"
    return None


def check(tile: Tile, program: Program, arch: int = 90) -> None:
    config = Config(tile, program)
    _check_shape(config)
    _check_cluster(config.geometry)
    if not 2 <= tile.stages <= MAX_STAGES:
        raise TileError(f"it needs 2 to {MAX_STAGES} stages")
    smem, limit = config.smem, ARCHS[arch].shared_bytes
    if smem.bytes > limit:
        raise TileError(
            f"its stages take {smem.ring_bytes} bytes of shared memory "
            f"({smem.bytes} with the epilogue), and the limit is {limit}"
        )
    if config.geometry.shares_of_k > 1 and config.geometry.exchange_bytes > smem.ring_bytes:
        raise TileError(
            f"split_k needs {config.geometry.exchange_bytes} bytes of stages for its sums"
        )


def _check_shape(config: Config) -> None:
    tile, geometry = config.tile, config.geometry
    if reason := refusal(geometry.program):
        raise TileError(reason)
    if geometry.converts and (not tile.swap_ab or tile.k % CHUNK_K):
        raise TileError(
            f"4-bit and 8-bit weights need swap_ab, and a k of {CHUNK_K} or {2 * CHUNK_K}"
        )
    if geometry.sharing_k > geometry.chunks > 0:
        raise TileError(f"8 warps on 64 rows of narrow weights need a k of {2 * CHUNK_K}")
    if config.program.packing and tile.cluster[0] > 1:
        raise TileError("the CTAs of a cluster cannot share packed weights")
    rows, cols = ("n", "m") if tile.swap_ab else ("m", "n")
    if tile.warps not in ((8,) if tile.pingpong else (4, 8, 12)):
        raise TileError("warps must be 4, 8 or 12, and 8 with pingpong")
    row_unit = 64 * geometry.cooperating * (geometry.products if tile.swap_ab else 1)
    if geometry.rows % row_unit or geometry.rows > 256:
        raise TileError(f"{rows} must be a multiple of {row_unit}, up to 256")
    col_unit = geometry.least_sub_cols * (1 if tile.swap_ab else geometry.products)
    if geometry.cols % col_unit or geometry.cols > 256:
        raise TileError(f"{cols} must be a multiple of {col_unit}, up to 256")
    if tile.k % geometry.slab_k or geometry.slabs > 4:
        raise TileError(f"k must be a multiple of {geometry.slab_k}, up to {4 * geometry.slab_k}")
    config.registers.check()
    _check_steps(geometry)
    for slot, key in ((A, "m"), (W, "n")):
        if geometry.program.transposed(slot) and geometry.factor_box(slot).cols < 16:
            raise TileError(
                f"in {geometry.program.layout}, {key} must be a multiple of 16 a matrix"
            )


def _check_steps(geometry: Geometry) -> None:
    tile, program = geometry.tile, geometry.program
    if geometry.out_n % program.span:
        raise TileError(
            f"its steps need an n that is a multiple of {program.span * geometry.products}"
        )
    if program.gathers and tile.cluster[1] > 1:
        raise TileError("the CTAs of a cluster cannot share gathered rows")
    if program.scatters and not tile.direct:
        raise TileError("scatter needs a direct tile")


def _check_cluster(geometry: Geometry) -> None:
    tile = geometry.tile
    along_m, along_n = tile.cluster
    if geometry.cluster_size > 8:
        raise TileError("a cluster, times split_k, has at most 8 CTAs")
    if tile.m % (8 * along_n) or geometry.out_n % (8 * along_m):
        raise TileError("each CTA of the cluster must load a multiple of 8 rows")
    for slot, peers in ((A, along_n), (W, along_m)):
        if geometry.program.transposed(slot) and peers.bit_count() != 1:
            raise TileError("a transposed operand can be shared by 1, 2, 4 or 8 CTAs")
    if tile.pingpong and tile.split_k > 1:
        raise TileError("pingpong cannot have split_k")
    if tile.fallback:
        raise TileError("the fallback is a Triton kernel")


def default_warps(m: int, n: int, swap_ab: bool, pingpong: bool, gated: bool) -> int:
    atoms = (n // (2 if gated else 1) if swap_ab else m) // 64
    return 8 if pingpong else {1: 4, 3: 12}.get(atoms, 8)


def with_most_stages(tile: Tile, program: Program, resident: int = 1, most: int = 12) -> Tile:
    """The tile with as many stages as leave room for `resident` CTAs on an SM; at least 2."""
    shallow = Config(replace(tile, stages=2), program)
    _check_shape(shallow)
    more = (budget(resident) - shallow.least_smem.bytes) // shallow.least_smem.stage_bytes
    deep = replace(tile, stages=min(most, 2 + max(0, more)))
    if deep.stages < 6 or len(shallow.geometry.staged) < 2 or tile.m * tile.n < 128 * 128:
        return deep
    # A large epilogue with several matrices gains more from wider sub-tiles than from a stage.
    options = (deep, replace(deep, stages=deep.stages - 1))
    return max(options, key=lambda option: Config(option, program).smem.sub_cols)


def complete(request: TileRequest, program: Program, archs: Sequence[int]) -> Tile:
    if program.narrow_weights:
        request = replace(request, swap_ab=True, k=request.k or CHUNK_K)
    if request.swap_ab and request.n % 64 and request.m % 64 == 0:
        # Only one reading can be built: the sizes are those of the swapped product.
        request = replace(request, m=request.n, n=request.m, cluster=request.cluster[::-1])
    m, swapped = request.m, request.swap_ab
    warps = default_warps(m, request.n, swapped, request.pingpong, program.gated)
    slab_k = SLAB_BYTES // program.operands[A].size
    tile = request.tile("cute", slab_k, 2, warps, direct=(swapped and m <= 32) or program.scatters)
    return tile if request.stages else with_most_stages(tile, program, resident=2 if m <= 32 else 1)
