"""How the portable kernels are launched, and what the cost model knows of them."""

from dataclasses import replace

from aotgemm.formats.launch import Arg, Grid, Needs, Region, Work
from aotgemm.formats.tile import Tile
from aotgemm.ir.archs import ARCHS, compiled_for
from aotgemm.ir.program import A, Program, W
from aotgemm.kernels.common.launches import SCRATCH, finish_reductions, launch_of, operand_args
from aotgemm.kernels.common.work import work_of
from aotgemm.kernels.job import Job, Recipe
from aotgemm.kernels.portable import rules

SUM_ROWS = 4  # in a CTA of sum_splits

_CODE = "aotgemm.kernels.portable.code.calls"
_FP32_PASSES = {"tf32": 1, "tf32x3": 3, "ieee": 8}


def recipe(tile: Tile, program: Program, arch: int) -> Recipe:
    """Triton orders each tile's sums in its own way, so no two algos share a sum order."""
    out_n = tile.n // len(program.weights)
    args = (
        *(arg for slot in range(len(program.operands)) for arg in operand_args(program, slot)),
        *split_region(tile, program),
        *(Arg("m"), Arg("n"), Arg("k"), Arg("batch"), Arg("band")),
        *SCRATCH,
    )
    details = replace(tile, swizzle=0), program
    gemm = Job("triton", _CODE, "gemm", compiled_for(arch), args, details)
    launches = [(gemm, launch_of(gemm, Grid(tile.m, out_n, tile.split_k)))]
    regions, finishes = finish_reductions(program, out_n, gemm.arch)
    if tile.split_k > 1:
        regions.append(Region(out_n, tile.split_k * tile.n * 4))
        sums = replace(gemm, kernel="sum_splits")
        launches.append((sums, launch_of(sums, Grid(SUM_ROWS, out_n))))
    aligned = aligned_slots(tile, program)
    needs = Needs(aligned, aligned, tuple(filter(program.transposed, aligned)))
    return Recipe((*launches, *finishes), tuple(regions), needs, _work(tile, program, arch))


def _work(tile: Tile, program: Program, arch: int) -> Work:
    by_memory = ARCHS[arch].shared_bytes // rules.shared_bytes(tile, program, arch)
    by_registers = 65536 // (tile.m * tile.n + tile.warps * 32 * 80)
    size = rules.factor_size(program, arch)
    passes = size // program.operands[W].size
    if size == 4:
        passes *= _FP32_PASSES[program.product.precision]
    resident = max(1, min(by_memory, by_registers))
    return work_of(
        tile,
        program,
        1024,
        resident=resident,
        copy_bytes=128,
        passes=passes,
        input_size=program.operands[W].size,
    )


def aligned_slots(tile: Tile, program: Program) -> tuple[int, ...]:
    inputs = [] if tile.fallback else program.slots("activation", "weight")
    if program.packing:  # the runtime takes such weights only aligned
        inputs = inputs[:1]
    if inputs and program.grouped and program.transposed(A):
        inputs.remove(A)  # a group may start anywhere in a column
    return tuple(sorted(inputs + ([] if tile.direct else program.slots("matrix"))))


def split_region(tile: Tile, program: Program) -> tuple[Arg, ...]:
    return (Arg("region", len(program.reductions)),) if tile.split_k > 1 else ()
