"""Runs an op's program on a tile: once before the main loop, then sub-tile by sub-tile."""

from cutlass import Boolean, Float32, Int32

from aotgemm.ir.program import REDUCTIONS, Node
from aotgemm.kernels.hopper.code.arithmetic import primitive
from aotgemm.kernels.hopper.code.cta import Cta
from aotgemm.kernels.hopper.code.direct import DirectMatrices
from aotgemm.kernels.hopper.code.flow import select
from aotgemm.kernels.hopper.code.fragment import Fragment, SubTile, sub_tiles
from aotgemm.kernels.hopper.code.mainloop import Sums
from aotgemm.kernels.hopper.code.rows import RowPieces
from aotgemm.kernels.hopper.code.scheduler import Assignment
from aotgemm.kernels.hopper.code.staged import StagedMatrices
from aotgemm.kernels.hopper.code.vectors import Vectors


class Epilogue:
    def __init__(self, cta: Cta, work: Assignment) -> None:
        """Requests the tile's vectors, which arrive while the main loop runs."""
        self.cta, self.program = cta, cta.program
        geometry, fragment = cta.geometry, Fragment(cta, work)
        self.owns: Boolean | bool = (
            geometry.owners == cta.tile.split_k or cta.rank_k < geometry.owners
        )
        if geometry.sharing_k > 1:
            self.owns = (cta.warpgroup == 0) & self.owns
        self.sub_tiles = sub_tiles(cta)
        self.vectors = Vectors(fragment, self.sub_tiles)
        tiles_done: Int32 = work.wave >> 1 if cta.tile.pingpong else work.wave
        self.matrices = (
            DirectMatrices(fragment, self.sub_tiles)
            if cta.tile.direct
            else StagedMatrices(fragment, self.sub_tiles, tiles_done, self.owns)
        )
        self.rows = {
            slot: RowPieces(fragment, kind, region)
            for region, (slot, kind) in enumerate(self.program.reductions.items())
        }

    def run(self, sums: Sums) -> None:
        self.vectors.publish()
        for sub in self.sub_tiles:
            self.matrices.begin(sub)
            values: list[list[Float32]] = []
            outputs = {}
            for node in self.program.nodes:
                inputs = [values[i] for i in node.inputs]
                if node.op == "store":
                    outputs[node.slot] = inputs[0]
                    values.append([])
                elif node.op in REDUCTIONS:
                    self.rows[node.slot].add(sub, inputs[0])
                    values.append([])
                else:
                    values.append(self._compute(node, inputs, sub, sums))
            self.matrices.write(sub, outputs)

    def _compute(
        self, node: Node, inputs: list[list[Float32]], sub: SubTile, sums: Sums
    ) -> list[Float32]:
        count = sub.cols // 2
        match node.op:
            case "product" | "up":
                return sums[node.op == "up"][sub.atom][sub.col // 2 : sub.col // 2 + count]
            case "const":
                return [Float32(node.number)] * count
            case "k":
                return [Float32(self.cta.k)] * count
            case "load":
                return self._load(node.slot, sub)
            case "if_present":
                present = self.cta.present(node.slot)
                return [select(present, *pair) for pair in zip(*inputs, strict=True)]
        return [primitive(node.op, *arguments) for arguments in zip(*inputs, strict=True)]

    def _load(self, slot: int, sub: SubTile) -> list[Float32]:
        kind = self.program.operands[slot].kind
        if kind == "scalar":
            return [self.cta.arg("float", slot)] * (sub.cols // 2)
        if kind == "matrix":
            return self.matrices.read(slot, sub)
        return self.vectors.read(slot, sub.elements)
