"""Interprets an op's program on a tile's sums.

Small inputs are requested before the main loop. After it, the epilogue takes one span at a time,
and makes each of the program's passes over all sub-tiles of that span (see `../passes.py`). The
value of a node is a list with one register for each element that the thread has in the sub-tile.
"""

from collections.abc import Callable

from cutlass import Boolean, Float32

from aotgemm.ir.nodes import Node, NodeKind
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.arithmetic import PRIMITIVE_KINDS, REDUCTION_KINDS, primitive
from aotgemm.kernels.hopper.device.cross_column import (
    CROSS_COLUMN_KINDS,
    InRegisters,
    ThroughSharedMemory,
)
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.direct import DirectMatrices
from aotgemm.kernels.hopper.device.elements import from_bits
from aotgemm.kernels.hopper.device.flow import select
from aotgemm.kernels.hopper.device.fragment import Fragment, SubTile, spans
from aotgemm.kernels.hopper.device.heads import HeadSteps
from aotgemm.kernels.hopper.device.mainloop import Sums
from aotgemm.kernels.hopper.device.row_reductions import RowReduction
from aotgemm.kernels.hopper.device.row_statistics import store_parts
from aotgemm.kernels.hopper.device.scheduler import Assignment
from aotgemm.kernels.hopper.device.staged import StagedMatrices
from aotgemm.kernels.hopper.device.vectors import Vectors
from aotgemm.kernels.hopper.passes import passes, stores_in_own_pass

# A node's value in one sub-tile.
_Value = list[Float32]
# The values that are known so far in one sub-tile, by the index of their node.
_NodeValues = dict[int, _Value]


class Epilogue:
    def __init__(self, cta: Cta, work: Assignment) -> None:
        """Requests the tile's vectors, which arrive while the main loop runs."""
        for node in cta.program.nodes:
            if node.op not in HANDLED_KINDS:
                raise NotImplementedError(f"the Hopper kernel cannot run a '{node.op}' node")
        self.cta = cta
        self.program = cta.program
        self.fragment = fragment = Fragment(cta, work)
        self.is_owner = _is_owner(cta)
        self.spans = spans(cta)
        sub_tiles = [sub for span in self.spans for sub in span]
        self.vectors = Vectors(fragment, sub_tiles)
        self.matrices = (
            DirectMatrices(fragment, sub_tiles, self.vectors)
            if cta.tile.direct
            else StagedMatrices(fragment, sub_tiles, self.is_owner)
        )
        if self.program.heads:
            self.heads = HeadSteps(fragment, self.program.heads, self.vectors, sub_tiles)
        self.reductions = {
            slot: RowReduction(fragment, kind, region)
            for region, (slot, kind) in enumerate(self.program.reductions.items())
        }

    def run(self, sums: Sums) -> None:
        self.vectors.publish()
        all_passes = passes(self.program)
        for span in self.spans:
            values: dict[SubTile, _NodeValues] = {sub: {} for sub in span}
            for indexes in all_passes:
                for index in indexes:
                    if self.program.nodes[index].op in CROSS_COLUMN_KINDS:
                        self._run_cross_column(index, values)
                for sub in span:
                    _SubTilePass(self, sub, sums).run(indexes, values[sub])
                if stores_in_own_pass(self.program) and indexes is all_passes[-2]:
                    self._compute_now(all_passes[-1], values)

    def _compute_now(self, stores: list[int], values: dict[SubTile, _NodeValues]) -> None:
        """Keeps LLVM from putting off the stores' inputs until the stores need them. That would
        keep the sums, the tables and the results in registers all at once."""
        inputs = {i for index in stores for i in self.program.nodes[index].inputs}
        for known in values.values():
            for index in sorted(inputs.intersection(known)):
                known[index] = [ptx.copied(value) for value in known[index]]

    def _run_cross_column(self, index: int, values: dict[SubTile, _NodeValues]) -> None:
        """Runs a node that needs other columns, on all sub-tiles of a span at once."""
        node = self.program.nodes[index]
        inputs = {sub: known[node.inputs[0]] for sub, known in values.items()}
        method = ThroughSharedMemory if self.cta.geometry.cross_warp_words else InRegisters
        for sub, results in method(self.fragment).run(node, inputs).items():
            values[sub][index] = results


class _SubTilePass:
    """Runs one pass on one sub-tile. The tables below it say which method runs which node."""

    def __init__(self, epilogue: Epilogue, sub: SubTile, sums: Sums) -> None:
        self.epilogue = epilogue
        self.cta = epilogue.cta
        self.sub = sub
        self.sums = sums
        self.count = sub.cols // 2  # of the elements that a thread has
        self.outputs: dict[int, _Value] = {}  # by slot; they are written together at the end

    def run(self, indexes: list[int], values: _NodeValues) -> None:
        """Runs those of the nodes that have no value yet, and adds theirs to `values`."""
        program, matrices = self.cta.program, self.epilogue.matrices
        nodes = {i: program.nodes[i] for i in indexes if i not in values}
        reads_matrices = any(
            node.op == NodeKind.LOAD and node.slot in program.slots("matrix")
            for node in nodes.values()
        )
        if reads_matrices:
            matrices.wait_for_inputs(self.sub)
        for index, node in nodes.items():
            inputs = [values[i] for i in node.inputs]
            if node.op in _WRITERS:
                _WRITERS[node.op](self, node, inputs[0])
            else:
                values[index] = _EVALUATORS[node.op](self, node, inputs)
        if self.outputs:
            matrices.write(self.sub, self.outputs, releases_inputs=reads_matrices)
        elif reads_matrices:
            matrices.release_inputs(self.sub)

    def product(self, node: Node, inputs: list[_Value]) -> _Value:
        by_atom = self.sums[1 if node.op == NodeKind.UP else 0]
        first = self.sub.col // 2
        sums = by_atom[self.sub.atom][first : first + self.count]
        if self.cta.geometry.integers and not self.cta.program.exact:
            return [from_bits(value, "int32") for value in sums]
        return sums

    def const(self, node: Node, inputs: list[_Value]) -> _Value:
        return [Float32(node.number)] * self.count

    def k(self, node: Node, inputs: list[_Value]) -> _Value:
        return [Float32(self.cta.k)] * self.count

    def load(self, node: Node, inputs: list[_Value]) -> _Value:
        kind = self.cta.program.operands[node.slot].kind
        if kind == "scalar":
            return [self.cta.arg("float", node.slot)] * self.count
        if kind == "matrix":
            return self.epilogue.matrices.read(node.slot, self.sub)
        if kind in ("per_head", "table"):
            return self.epilogue.heads.read(node.slot, self.sub)
        return self.epilogue.vectors.read(node.slot, self.sub.elements)

    def elementwise(self, node: Node, inputs: list[_Value]) -> _Value:
        return [primitive(node.op, *arguments) for arguments in zip(*inputs, strict=True)]

    def if_present(self, node: Node, inputs: list[_Value]) -> _Value:
        present = self.cta.present(node.slot)
        return [select(present, yes, no) for yes, no in zip(*inputs, strict=True)]

    def by_head(self, node: Node, inputs: list[_Value]) -> _Value:
        return self.epilogue.heads.by_head(self.sub, inputs)

    def if_rotated(self, node: Node, inputs: list[_Value]) -> _Value:
        return self.epilogue.heads.if_rotated(self.sub, inputs)

    def store(self, node: Node, value: _Value) -> None:
        self.outputs[node.slot] = value

    def store_parts(self, node: Node, value: _Value) -> None:
        store_parts(self.epilogue.fragment, node.slot, self.sub, value)

    def store_cache(self, node: Node, value: _Value) -> None:
        self.epilogue.heads.store_cache(node.slot, self.sub, value)

    def reduce(self, node: Node, value: _Value) -> None:
        self.epilogue.reductions[node.slot].add(self.sub, value)


# The nodes that compute a value within one sub-tile.
_EVALUATORS: dict[NodeKind, Callable[[_SubTilePass, Node, list[_Value]], _Value]] = {
    NodeKind.PRODUCT: _SubTilePass.product,
    NodeKind.UP: _SubTilePass.product,
    NodeKind.CONST: _SubTilePass.const,
    NodeKind.K: _SubTilePass.k,
    NodeKind.LOAD: _SubTilePass.load,
    NodeKind.IF_PRESENT: _SubTilePass.if_present,
    NodeKind.BY_HEAD: _SubTilePass.by_head,
    NodeKind.IF_ROTATED: _SubTilePass.if_rotated,
    **dict.fromkeys(PRIMITIVE_KINDS, _SubTilePass.elementwise),
}
# The nodes that write their input to an output, and have no value.
_WRITERS: dict[NodeKind, Callable[[_SubTilePass, Node, _Value], None]] = {
    NodeKind.STORE: _SubTilePass.store,
    NodeKind.STORE_PARTS: _SubTilePass.store_parts,
    NodeKind.STORE_CACHE: _SubTilePass.store_cache,
    **dict.fromkeys(REDUCTION_KINDS, _SubTilePass.reduce),
}
HANDLED_KINDS = frozenset({*_EVALUATORS, *_WRITERS, *CROSS_COLUMN_KINDS})


def _is_owner(cta: Cta) -> Boolean | bool:
    """Whether this warpgroup runs the epilogue. With split-K, only the first CTAs of the split may
    own columns. Of two warpgroups that share K, the first runs it."""
    geometry = cta.geometry
    is_owner = geometry.owners == cta.tile.split_k or cta.rank_k < geometry.owners
    if geometry.sharing_k > 1:
        return (cta.warpgroup == 0) & is_owner
    return is_owner
