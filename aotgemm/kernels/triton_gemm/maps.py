"""Works out the tensor maps of a TMA tile, as Triton will use them."""

from dataclasses import replace

from aotgemm.formats.launch import Arg
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.program import A, Program
from aotgemm.kernels.triton_gemm.tile import TritonTile

_SWIZZLE_BYTES = 128
_MOST_BOX_ROWS = 256


def mapped_slots(tile: TritonTile, program: Program) -> list[int]:
    """Returns the slots that are read through TMA. Where TMA cannot reach A's rows, A is not."""
    if not tile.tma:
        return []
    if program.gathers or (program.grouped and program.transposed(A)):
        return program.weights
    return [A, *program.weights]


def map_depth(tile: TritonTile, program: Program) -> int:
    """Returns how much of K one load through a map takes. It is the same on every architecture."""
    return min(tile.k, SCALE_BLOCK) if program.promotes else tile.k


def block_of(tile: TritonTile, program: Program, slot: int) -> tuple[int, ...]:
    """Returns the shape of one load through a slot's map, with the contiguous axis last."""
    rows = tile.m * tile.cluster[0] if slot == A else tile.n // len(program.weights)
    depth = map_depth(tile, program)
    block = (depth, rows) if program.transposed(slot) else (rows, depth)
    return (1, *block) if program.is_batched(slot) else block


def tensor_maps(tile: TritonTile, program: Program) -> tuple[Arg, ...]:
    """Returns the kernel's tensor map arguments, each with its box.

    A CTA copies its share of a cluster's block. That takes several boxes if a row of it is longer
    than the swizzle.
    """
    one_cta = replace(tile, cluster=(1, 1))
    maps = []
    for slot in mapped_slots(tile, program):
        rows, cols = block_of(one_cta, program, slot)[-2:]
        box_rows = min(rows, _MOST_BOX_ROWS)
        box_cols = min(cols, _SWIZZLE_BYTES // program.operands[slot].size)
        box = (box_rows, box_cols)
        maps.append(Arg("columns" if program.transposed(slot) else "map", slot, box))
    return tuple(maps)


def with_sizes(tensor_map: Arg, program: Program) -> tuple[Arg, ...]:
    """Returns a map with the arguments that Triton expects after it: its sizes and its strides.

    Our kernel never reads those, so any argument of the right width will do for each.
    """
    rank = 3 if program.is_batched(tensor_map.value) else 2
    sizes = [Arg("m")] * rank
    strides = [Arg("null")] * rank
    return (tensor_map, *sizes, *strides)
