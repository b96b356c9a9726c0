"""Says which tiles the Hopper family can build, and chooses a tile's default warps and stages."""

from collections.abc import Sequence
from dataclasses import replace

from aotgemm.formats.tile import TileError, TileRequest
from aotgemm.ir.archs import ARCHS
from aotgemm.ir.dtypes import HALVES
from aotgemm.ir.packing import CHUNK_K
from aotgemm.ir.program import A, Program, W
from aotgemm.kernels.hopper.config import Config
from aotgemm.kernels.hopper.geometry import SLAB_BYTES, Geometry
from aotgemm.kernels.hopper.smem import budget
from aotgemm.kernels.hopper.tile import HopperTile

MAX_STAGES = 16


def refusal(program: Program) -> str | None:
    """Why no tile at all can be built for a program, if so."""
    a, w, product = program.operands[A].dtype, program.operands[W].dtype, program.product
    integers = a == w == "int8" and product.acc == "int32" and not program.in_fp64
    tf32 = a == w == "fp32" and product.precision == "tf32"
    halves = a == w and a in HALVES
    if program.microscaled_a or program.microscaled_d:
        return "the cute back end neither reads nor writes nvfp4, mxfp4 or mxfp8 activations"
    if not (halves or program.narrow_weights or program.fp8 or integers or tf32):
        return (
            "the cute back end takes fp16 or bf16 by the same or narrower weights, fp8 by fp8, "
            "tf32, and int8 by int8 with no int32 operand"
        )
    if not halves and program.layout != "mk_nk":
        return "the cute back end takes other layouts than mk_nk only for fp16 and bf16"
    if program.block_scales and not (program.narrow_weights or program.fp8):
        return "the cute back end takes block scaling only for fp8 and for 8-bit weights"
    if product.acc != "fp32" and not (integers or program.fp8):
        return "the cute back end takes only 'acc: fp32' for floats"
    if tf32 and program.gathers:
        return "the cute back end takes no gather in tf32, as nothing would round those rows"
    if program.batching == "pointers":
        return "the cute back end takes no pointer arrays, as its tensor maps are made on the host"
    if program.grouped and program.transposed(A):
        return "the cute back end takes groups only as mk_nk or mk_kn"
    return None


def check(tile: HopperTile, program: Program, arch: int = 90) -> None:
    """Raises a TileError that says why the tile cannot be built for the program, if so."""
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
            f"weights of 3 to 8 bits need swap_ab, and a k of {CHUNK_K} or {2 * CHUNK_K}"
        )
    if geometry.chunks % geometry.sharing_k:
        depths = f"{2 * CHUNK_K} or {4 * CHUNK_K}" if geometry.program.fp8 else 2 * CHUNK_K
        raise TileError(f"8 warps on 64 rows of narrow weights need a k of {depths}")
    if config.program.packing and tile.cluster[0] > 1:
        raise TileError("the CTAs of a cluster cannot share packed weights")
    if tile.warps not in ((8,) if tile.pingpong else (4, 8, 12)):
        raise TileError("warps must be 4, 8 or 12, and 8 with pingpong")
    _check_rows(geometry)
    _check_cols(geometry)
    if tile.k % geometry.slab_k or geometry.slabs > 4:
        raise TileError(f"k must be a multiple of {geometry.slab_k}, up to {4 * geometry.slab_k}")
    config.registers.check()
    _check_steps(geometry)
    if tile.flex:
        _check_flex(geometry)
    if tile.unaligned:
        _check_unaligned(geometry)
    for slot, key in ((A, "m"), (W, "n")):
        if geometry.program.transposed(slot) and geometry.factor_box(slot).cols < 16:
            raise TileError(
                f"in {geometry.program.layout}, {key} must be a multiple of 16 a matrix"
            )


def _check_rows(geometry: Geometry) -> None:
    """The default warps depend on the size, so the size is first judged without them."""
    tile = geometry.tile
    key = "n" if tile.swap_ab else "m"
    unit = 64 * (geometry.products if tile.swap_ab else 1)
    if geometry.rows % unit or geometry.rows > 256:
        raise TileError(f"{key} must be a multiple of {unit}, up to 256")
    if geometry.rows % (unit * geometry.cooperating):
        warps = default_warps(tile.m, tile.n, tile.swap_ab, tile.pingpong, geometry.program.gated)
        raise TileError(
            f"{tile.warps} warps cannot share an {key} of {geometry.rows} evenly, but {warps} can"
        )


def _check_cols(geometry: Geometry) -> None:
    tile = geometry.tile
    key = "m" if tile.swap_ab else "n"
    unit = geometry.least_sub_cols * (1 if tile.swap_ab else geometry.products)
    if geometry.cols % unit or geometry.cols > 256:
        if_direct = "" if tile.direct else f", or of {unit // 2} in a direct tile"
        raise TileError(f"{key} must be a multiple of {unit}{if_direct}, up to 256")
    if geometry.cols > 32 and geometry.cols % geometry.col_step:
        raise TileError(f"for int8, {key} must be a multiple of {geometry.col_step} above 32")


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


def _check_flex(geometry: Geometry) -> None:
    tile, program = geometry.tile, geometry.program
    if not tile.swap_ab or tile.unaligned or tile.m % 16 or tile.cluster[1].bit_count() != 1:
        raise TileError(
            "flex needs swap_ab, an m that is a multiple of 16, 1, 2, 4 or 8 CTAs along N, "
            "and aligned rows"
        )
    if program.promotes or program.narrow_weights:
        raise TileError("flex takes no narrow weights, and fp8 only with fast_accum")
    if program.batching != "none" or program.transposed(A) or program.gathers:
        raise TileError("flex takes no batches, no groups, and no transposed or gathered A")


def _check_unaligned(geometry: Geometry) -> None:
    tile, program = geometry.tile, geometry.program
    if tile.pingpong or geometry.multicast > 1:
        raise TileError("an unaligned tile has neither pingpong nor a cluster")
    if program.layout != "mk_nk" or program.gathers:
        raise TileError("an unaligned tile takes only mk_nk, and no gather")
    if program.block_scales or program.narrow_weights:
        raise TileError("an unaligned tile takes neither block scales nor narrow weights")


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


def default_warps(m: int, n: int, swap_ab: bool, pingpong: bool, gated: bool) -> int:
    """One or three atoms of output get a warpgroup each. All other tiles get two warpgroups."""
    if pingpong:
        return 8
    out_n = n // 2 if gated else n
    atoms = (out_n if swap_ab else m) // 64
    return {1: 4, 3: 12}.get(atoms, 8)


def with_most_stages(
    tile: HopperTile, program: Program, resident: int = 1, most: int = 12
) -> HopperTile:
    """The tile with as many stages as leave room for `resident` CTAs on an SM; at least 2."""
    shallow = Config(replace(tile, stages=2), program)
    _check_shape(shallow)
    more = (budget(resident) - shallow.least_smem.bytes) // shallow.least_smem.stage_bytes
    deep = replace(tile, stages=min(most, 2 + max(0, more)))
    # The epilogue's buffers are aligned after the ring, and that padding varies with the stages.
    if deep.stages > 2 and Config(deep, program).least_smem.bytes > budget(1):
        deep = replace(deep, stages=deep.stages - 1)
    if deep.stages < 6 or len(shallow.geometry.staged) < 2 or tile.m * tile.n < 128 * 128:
        return deep
    # A large epilogue with several matrices gains more from wider sub-tiles than from a stage.
    options = (deep, replace(deep, stages=deep.stages - 1))
    return max(options, key=lambda option: Config(option, program).smem.sub_cols)


def complete(request: TileRequest, program: Program, archs: Sequence[int]) -> HopperTile:
    """Fills in what a spec left open in a tile that it lists."""
    if program.narrow_weights:
        request = replace(request, swap_ab=True, k=request.k or CHUNK_K)
    if request.swap_ab and request.n % 64 and request.m % 64 == 0:
        # A swapped tile needs an n that is a multiple of 64. So this request can be built only if
        # its m and n are taken as those of the swapped product.
        request = replace(request, m=request.n, n=request.m, cluster=request.cluster[::-1])
    pingpong = "pingpong" in request.flags
    tile = request.tile(
        HopperTile,
        k=SLAB_BYTES // program.operands[A].size,
        stages=2,
        warps=default_warps(request.m, request.n, request.swap_ab, pingpong, program.gated),
        direct=(request.swap_ab and request.m <= 32) or program.scatters,
    )
    return tile if request.stages else _with_default_stages(tile, program)


def _with_default_stages(tile: HopperTile, program: Program) -> HopperTile:
    """Users' programs look listed tiles up by their names, which include the stages. So the result
    must not change from one release to the next for any tile that builds."""
    usual = with_most_stages(tile, program, resident=2 if tile.m <= 32 else 1)
    config = Config(usual, program)
    if config.geometry.shares_of_k > 1 and config.geometry.exchange_bytes > config.smem.ring_bytes:
        # Split-K exchanges its sums through the ring, which then needs all the room of the SM.
        return with_most_stages(tile, program, most=MAX_STAGES)
    return usual
