"""Works out a Triton tile's instructions, schedule and resources, without compiling it.

The *factors* are the matrices that are multiplied: A, W and a gated op's up weights.
"""

from aotgemm.ir.archs import has_fp8, has_group_mma, has_tensor_memory
from aotgemm.ir.dtypes import bytes_of
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.program import A, Program, W
from aotgemm.kernels.triton_gemm import microscaled
from aotgemm.kernels.triton_gemm.maps import map_depth, mapped_slots
from aotgemm.kernels.triton_gemm.tile import TritonTile

_SLICE_WIDTH = 64
_EPILOGUE_BYTES = 17 * 1024  # the most shared memory that a plain epilogue and the barriers take


def factor_size(program: Program, arch: int) -> int:
    """Returns the bytes of a factor's element, in the type that the tensor cores take.

    A microscaled code counts as one byte, even if it has only four bits.
    """
    return 1 if program.fp8 and has_fp8(arch) else bytes_of(program.multiplied_as)


def uses_scalar_fmas(program: Program) -> bool:
    """Whether no tensor core can multiply the factors, so that the kernel uses scalar FMAs."""
    return program.multiplied_as == "fp32" and program.product.precision == "ieee"


def promotes(program: Program, arch: int) -> bool:
    """Whether the tensor cores' sums move to fp32 registers after each SCALE_BLOCK of K.

    Block scales always need that. An fp8 product does not need it on a GPU that has no fp8 tensor
    cores, or that has tensor memory, because its sums have fp32's precision there anyway.

    Packed weights in fp8 are promoted for another reason, and only on Hopper. Each `tl.dot` then
    ends before the next weights are decoded. Otherwise ptxas decodes them into registers that a
    running wgmma still reads.
    """
    if program.packing and program.fp8:
        return has_group_mma(arch) and not has_tensor_memory(arch)
    has_imprecise_fp8_sums = has_fp8(arch) and not has_tensor_memory(arch)
    return bool(program.block_scales) or (program.promotes and has_imprecise_fp8_sums)


def dot_depth(tile: TritonTile, program: Program, arch: int) -> int:
    """Returns how much of K one `tl.dot` takes. Promoted sums end with each block of scales."""
    if tile.tma:
        return map_depth(tile, program)
    return min(tile.k, SCALE_BLOCK) if promotes(program, arch) else tile.k


def uses_group_mma(tile: TritonTile, program: Program, arch: int) -> bool:
    """Whether the tile multiplies with wgmma or tcgen05, and not with one mma.sync in each warp."""
    left_rows = tile.n // len(program.weights) if tile.swap_ab else tile.m
    return (
        has_group_mma(arch)
        and left_rows >= 64
        and tile.warps % 4 == 0
        and not uses_scalar_fmas(program)
    )


def cluster_tile_size(tile: TritonTile, program: Program) -> tuple[int, int]:
    """Returns the rows and columns of D that the kernel sees as one tile: a whole cluster's."""
    return tile.m * tile.cluster[0], tile.n // len(program.weights)


def is_persistent(tile: TritonTile) -> bool:
    """Whether a CTA loops over tiles. Small tiles do not, so that several CTAs can share an SM."""
    return tile.tma and tile.split_k == 1 and tile.m * tile.n >= 128 * 128


def moves_up_at_end(tile: TritonTile, program: Program) -> bool:
    """Whether the last tile along M moves up, so that TMA reads no row past the end of A.

    After a group's end come the next group's rows, which cost no more than any others. And a
    column-major A can be read only from a multiple of 16 bytes.
    """
    return A in mapped_slots(tile, program) and not program.grouped and not program.transposed(A)


def overlaps_tiles(tile: TritonTile, program: Program) -> bool:
    """Whether the next tile's loads can start during the epilogue.

    For that, Triton needs the main loop to be the only inner loop, and all of its loads to go
    through TMA.
    """
    has_other_loops = program.grouped or program.slots("k_parts")
    has_other_loads = program.block_scales or A not in mapped_slots(tile, program)
    if has_other_loops or has_other_loads or program.promotes:
        return False
    fits_tensor_memory_twice = tile.m * tile.n < 256 * 256
    return is_persistent(tile) and fits_tensor_memory_twice


def is_specialized(tile: TritonTile, program: Program, arch: int) -> bool:
    """Whether some warps only load and others only multiply.

    On Hopper, Triton cannot specialize warps if the host makes the tensor maps. On later GPUs it
    can, but the extra warps take registers that a long epilogue needs.
    """
    return arch >= 100 and overlaps_tiles(tile, program) and sums_per_thread(program, arch) == 128


def slice_width(tile: TritonTile, program: Program) -> int:
    """Returns the width of a *slice*, which is the columns of D that the epilogue takes at once."""
    cols = tile.n // len(program.weights)
    if is_persistent(tile) and not tile.swap_ab:
        return min(cols, max(_SLICE_WIDTH, program.span))
    return cols


def shared_bytes(
    tile: TritonTile, program: Program, arch: int, copied_rows_of_w: int | None = None
) -> int:
    """Returns the shared memory that Triton's pipeline takes.

    A factor that the tensor cores read in shared memory has all its stages there. One that goes
    through registers has one stage less. A factor that is converted on its way, and then read from
    shared memory, has a converted copy too.
    """
    if program.microscaled_a:
        return microscaled.shared_bytes(tile, program, arch)
    has_group_mma = uses_group_mma(tile, program, arch)
    stages_as_loaded = tile.stages if has_group_mma else max(1, tile.stages - 1)
    terms = 2 if program.product.precision == "tf32x3" else 1  # that each element is split into
    bytes_as_loaded = 0
    bytes_with_copies = 0
    for slot, rows, copied_rows in ((A, tile.m, tile.m), (W, tile.n, copied_rows_of_w or tile.n)):
        is_converted = _is_converted(tile, program, arch, slot)
        if has_group_mma:
            stages = tile.stages - 1 if is_converted else tile.stages
            is_left = (slot == W) == tile.swap_ab  # only the left operand can stay in registers
            has_copy = is_converted and not is_left
        else:
            stages = tile.stages - 1
            has_copy = is_converted and uses_scalar_fmas(program)

        stage_bytes = rows * tile.k * program.operands[slot].size
        bytes_as_loaded += stages_as_loaded * stage_bytes
        bytes_with_copies += stages * stage_bytes
        if has_copy:
            bytes_with_copies += copied_rows * tile.k * factor_size(program, arch) * terms

    total = max(bytes_as_loaded, bytes_with_copies)
    if tile.tma:
        barrier_bytes = 32
        scale_bytes = 8 * tile.m if program.block_scales else 0
        total += tile.stages * (barrier_bytes + scale_bytes)
    return total


def _is_converted(tile: TritonTile, program: Program, arch: int, slot: int) -> bool:
    """Whether a factor changes between being loaded and being multiplied."""
    if program.operands[slot].packing:
        return True
    size = factor_size(program, arch)
    changes_type = program.operands[slot].dtype != program.multiplied_as and size > 1
    if not uses_group_mma(tile, program, arch):
        return changes_type
    is_split = program.product.precision == "tf32x3"
    is_rounded = program.rounds_to_tf32(slot) and slot not in mapped_slots(tile, program)
    needs_transposing = program.transposed(slot) and size != 2
    return changes_type or is_split or is_rounded or needs_transposing


def exact_shared_bytes(tile: TritonTile, program: Program, arch: int) -> int:
    """Returns a tighter figure than `shared_bytes` for a gated op.

    `shared_bytes` leaves room for converted copies of both weights. Triton mostly converts the
    second into the first one's place, so a tile can fit although `shared_bytes` is over the limit.
    """
    keeps_both_copies = has_tensor_memory(arch) and uses_group_mma(tile, program, arch)
    if keeps_both_copies and program.product.precision != "tf32x3":
        return shared_bytes(tile, program, arch)
    return shared_bytes(tile, program, arch, copied_rows_of_w=tile.n // len(program.weights))


def specialized_bytes(tile: TritonTile, program: Program, arch: int) -> int:
    """Returns the shared memory that a tile needs to keep its warps specialized, or 0 if they are
    not. That is every stage, and room for an epilogue besides."""
    if not is_specialized(tile, program, arch):
        return 0
    stage_bytes = (tile.m + tile.n) * tile.k * factor_size(program, arch)
    return tile.stages * stage_bytes + _EPILOGUE_BYTES


def sums_per_thread(program: Program, arch: int) -> int:
    """Returns how many sums a thread can keep without spilling.

    It is 128 for a plain op, and each other thing that needs many registers halves it.
    """
    types = {program.operands[slot].dtype for slot in (A, W)}
    needs_no_conversion = (
        types in ({"fp16"}, {"bf16"})
        or (program.fp8 and has_fp8(arch) and not program.packing)
        or (types == {"int8"} and program.product.acc == "int32")
    )
    has_costly_layout = program.layout != "mk_nk" and (
        factor_size(program, arch) != 2 or program.grouped
    )
    matrix_bytes = sum(program.operands[slot].size for slot in program.slots("matrix"))
    has_long_epilogue = (
        program.span > 1 or program.reductions or matrix_bytes > 4 or len(program.nodes) > 24
    )
    reasons_to_halve = (
        promotes(program, arch),
        not needs_no_conversion or has_costly_layout,
        program.multiplied_as == "fp32" and program.product.precision == "tf32x3",
        has_long_epilogue,
        program.heads,
        len(program.slots("per_col")) >= 2,
        len(program.slots("per_col")) >= 4,
    )
    return max(16, 128 >> sum(map(bool, reasons_to_halve)))
