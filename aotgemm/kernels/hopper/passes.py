"""Cuts a program into the passes that the epilogue makes over a span.

A *span* is the sub-tiles that share a head or a part. A node that needs values from other columns
can run only when its input is known for the whole span, so it starts a new pass.
"""

from aotgemm.ir.nodes import ACROSS, REDUCTIONS, STORES, NodeKind
from aotgemm.ir.program import Program


def passes(program: Program) -> list[list[int]]:
    """The indexes of the nodes in each pass.

    Values that depend on the product are computed as early as possible, and other inputs as late
    as possible, so that few values wait in registers. But one pass loads all matrix operands, and
    the last pass stores all outputs, because the sub-tiles take turns in the same buffers.
    """
    pass_of = _earliest_passes(program)
    last = max(pass_of)
    if stores_in_own_pass(program):
        last += 1
    _delay_stores_and_inputs(program, pass_of, last)
    _load_matrices_together(program, pass_of)
    result: list[list[int]] = [[] for _ in range(last + 1)]
    for index, number in enumerate(pass_of):
        result[number].append(index)
    return result


def stores_in_own_pass(program: Program) -> bool:
    """Whether a last pass does nothing but store. RoPE's tables take as many registers as a head's
    sums. So a kernel spills unless the rotated values replace those sums before any is stored."""
    return bool(program.slots("table"))


def _earliest_passes(program: Program) -> list[int]:
    """For each node, the first pass in which it could run."""
    pass_of: list[int] = []
    for node in program.nodes:
        inputs_ready = max((pass_of[i] for i in node.inputs), default=0)
        pass_of.append(inputs_ready + 1 if node.op in ACROSS else inputs_ready)
    return pass_of


def _delay_stores_and_inputs(program: Program, pass_of: list[int], last: int) -> None:
    nodes = program.nodes

    def inputs_needed_in(user: int) -> int:
        return pass_of[user] - 1 if nodes[user].op in ACROSS else pass_of[user]

    for index in reversed(range(len(nodes))):
        if nodes[index].op in STORES or nodes[index].op in REDUCTIONS:
            pass_of[index] = last
        elif not _depends_on_product(program, index):
            users = [user for user, node in enumerate(nodes) if index in node.inputs]
            pass_of[index] = min(map(inputs_needed_in, users))


def _load_matrices_together(program: Program, pass_of: list[int]) -> None:
    matrices = program.slots("matrix", output=False)
    loads = [
        index
        for index, node in enumerate(program.nodes)
        if node.op == NodeKind.LOAD and node.slot in matrices
    ]
    first = min((pass_of[index] for index in loads), default=0)
    for index in loads:
        pass_of[index] = first


def _depends_on_product(program: Program, index: int) -> bool:
    """Whether the node's value comes from the accumulators, or from other columns."""
    found = {index}
    for earlier in reversed(range(index + 1)):
        if earlier in found:
            found.update(program.nodes[earlier].inputs)
    sources = (NodeKind.PRODUCT, NodeKind.UP, *ACROSS)
    return any(program.nodes[i].op in sources for i in found)
