"""Checks the calls that relay their last tiles from one CTA to the next, through the workspace.

A call does that only with a long K and several waves, of which the last is partly empty. The other
cases of `verify` do not have both.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from aotgemm.binding.calls import Call
from aotgemm.binding.library import Op
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.ir.operand import Shape

# For every tile that can relay, one of these leaves much of an H100's last wave idle. They are
# ragged in M and N. `algos_by_shape` rounds N up to whole heads.
SHAPES = tuple(Shape(m, n, 8448) for n in (2544, 5104, 7664) for m in (1100, 1420, 1790))


def algos_by_shape(op: Op, stream: int, arch: int) -> dict[Shape, list[int]]:
    """Lists each algo that can relay under the first of SHAPES on which it does."""
    found = defaultdict(list)
    if op.program.batching != "none":
        return {}
    head_dim = op.program.heads.dim if op.program.heads else 1
    shapes = [shape._replace(n=shape.n + -shape.n % head_dim) for shape in SHAPES]
    for algo in op.algos_for(arch):
        for shape in shapes:
            if Call(op, shape).would_relay(stream, algo.id):
                found[shape].append(algo.id)
                break
    return dict(found)


def faults(op: Op) -> Iterator[str]:
    """A relayed result has to match float64, and to have the bits of one that is not relayed."""
    for shape, algos in algos_by_shape(op, gpu().stream, gpu().arch).items():
        case = Case(op, shape, layout=op.layouts[0])
        for algo in algos:
            for fault in _faults_of_algo(case, algo):
                yield f"{case} {op.algos[algo].name}, relayed: {fault}"


def _faults_of_algo(case: Case, algo: int) -> Iterator[str]:
    case.may_relay = False
    if case.prepare(algo) is None:
        return
    case.launch(algo)
    unrelayed = _output_bits(case)
    yield from case.faults()

    case.may_relay = True
    case.prepare(algo)
    case.launch(algo)
    if not all(map(np.array_equal, _output_bits(case), unrelayed)):
        yield "its bits differ from those of a call that does not relay"
    yield from case.faults()


def _output_bits(case: Case) -> list[np.ndarray]:
    slots = case.op.program.slots("matrix", output=True)
    return [case.matrices[slot].read_bits() for slot in slots if slot in case.matrices]
