"""Which tiles the portable family can have."""

from collections.abc import Sequence
from dataclasses import replace

from aotgemm.formats.tile import Tile, TileError, TileRequest
from aotgemm.ir.archs import ARCHS, has_fp8, has_tensor_memory
from aotgemm.ir.dtypes import bytes_of
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.program import A, Program, W

MAX_STAGES = 16
MAX_SPLIT = 16


def factor_size(program: Program, arch: int) -> int:
    """The bytes of an element as the tensor cores take it."""
    return 1 if program.fp8 and has_fp8(arch) else bytes_of(program.multiplied_as)


def promotes(program: Program, arch: int) -> bool:
    """Without fp8 tensor cores, and with tensor memory, the sums have fp32's precision anyway."""
    short_sums = has_fp8(arch) and not has_tensor_memory(arch)
    return bool(program.block_scales) or (program.promotes and short_sums)


def shared_bytes(tile: Tile, program: Program, arch: int) -> int:
    """What Triton's pipeline takes.

    An operand that the tensor cores read in shared memory has all its stages there; one that goes
    through registers has one less. An operand that is converted on its way, and then read from
    shared memory, has a converted copy too.
    """
    size, precision = factor_size(program, arch), program.product.precision
    scalar = size == 4 and precision == "ieee"  # no tensor core multiplies these
    from_memory = (arch == 90 or has_tensor_memory(arch)) and tile.m >= 64 and tile.warps % 4 == 0
    parts = 2 if precision == "tf32x3" else 1
    as_loaded = converted = 0
    for slot, rows in ((A, tile.m), (W, tile.n)):
        operand = program.operands[slot]
        stage, copy = rows * tile.k * operand.size, rows * tile.k * size * parts
        as_loaded += (tile.stages if from_memory else max(1, tile.stages - 1)) * stage
        changes = operand.dtype != program.multiplied_as and size > 1
        if from_memory and not scalar:
            changes |= parts > 1 or (program.transposed(slot) and size != 2)
            in_registers = slot == A and changes
            converted += (tile.stages - 1 if changes else tile.stages) * stage
            converted += copy if changes and not in_registers else 0
        else:
            converted += (tile.stages - 1) * stage + (copy if scalar and changes else 0)
    return max(as_loaded, converted)


def narrowest(program: Program) -> int:
    return max(16, program.span) * len(program.weights)


def check(tile: Tile, program: Program, arch: int) -> None:
    least_n, least_k = narrowest(program), max(16, 32 // factor_size(program, arch))
    for key, size, least in (("m", tile.m, 16), ("n", tile.n, least_n), ("k", tile.k, least_k)):
        if size < least or size > 512 or size.bit_count() != 1:
            raise TileError(f"a Triton tile's {key} must be a power of two from {least} to 512")
    if tile.warps not in (1, 2, 4, 8, 16):
        raise TileError("warps must be 1, 2, 4, 8 or 16")
    if tile.cluster != (1, 1) or tile.pingpong or tile.swap_ab:
        raise TileError("cluster, pingpong and swap_ab need 'backend: cute'")
    if tile.flex or tile.unaligned:
        raise TileError("flex and unaligned need 'backend: cute'")
    if not 1 <= tile.stages <= MAX_STAGES or not 1 <= tile.split_k <= MAX_SPLIT:
        raise TileError(f"stages can be at most {MAX_STAGES}, and split_k at most {MAX_SPLIT}")
    if program.slots("w_blocks") and tile.n > max(SCALE_BLOCK * len(program.weights), least_n):
        raise TileError(f"with block scales for W, n can be at most {SCALE_BLOCK} a matrix")
    need, limit = shared_bytes(tile, program, arch), ARCHS[arch].shared_bytes
    if need > limit:
        raise TileError(f"its stages take {need} bytes of shared memory, and the limit is {limit}")
    if tile.m * tile.n > 256 * 32 * tile.warps:
        raise TileError(f"its accumulators do not fit the registers of {tile.warps} warps")


def sums_in_thread(program: Program, arch: int) -> int:
    """How many a thread can keep and not spill. Whatever else needs registers halves that."""
    types = {program.operands[slot].dtype for slot in (A, W)}
    usual = types in ({"fp16"}, {"bf16"}) or (program.fp8 and has_fp8(arch))
    turned = program.layout != "mk_nk" and (factor_size(program, arch) != 2 or program.grouped)
    matrix_bytes = sum(program.operands[slot].size for slot in program.slots("matrix"))
    burdens = (
        promotes(program, arch),
        not usual or turned,
        program.multiplied_as == "fp32" and program.product.precision != "tf32",
        program.span > 1 or program.reductions or matrix_bytes > 4 or len(program.nodes) > 24,
        len(program.slots("per_col")) >= 2,
        len(program.slots("per_col")) >= 4,
    )
    return max(16, 128 >> sum(map(bool, burdens)))


def default_warps(m: int, n: int, program: Program, arch: int) -> int:
    most = min(sums_in_thread(program, arch), 64 if program.gated else 128)
    return 8 if m * n > 128 * most else 4


def default_k(program: Program, arch: int) -> int:
    return 128 // factor_size(program, arch)


def complete(request: TileRequest, program: Program, archs: Sequence[int]) -> Tile:
    warps = default_warps(request.m, request.n, program, max(archs))
    tile = request.tile("triton", default_k(program, max(archs)), 4, warps, request.m <= 32)
    while (
        not request.stages
        and tile.stages > 2
        and any(shared_bytes(tile, program, arch) > ARCHS[arch].shared_bytes for arch in archs)
    ):
        tile = replace(tile, stages=tile.stages - 1)
    return tile


def fallback(program: Program) -> Tile:
    """The same for every architecture, so that it is one algo."""
    fp32, small = program.multiplied_as == "fp32", sums_in_thread(program, 80) < 128
    n = max(64, narrowest(program))
    m, warps = (32 if small else 64, 4) if n == 64 else (16, 8)
    return Tile("triton", m, n, 16 if fp32 else 32, 2, warps, direct=True, fallback=True)
