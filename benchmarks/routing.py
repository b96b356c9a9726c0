"""Races `dynamic_route` against `route` helpers that were built for one model each.

aotgemm build benchmarks/routing.yaml -o build/routing
python benchmarks/routing.py build/routing

It prints the microseconds of a call, which has two launches, in a graph of back-to-back calls.
"""

import sys
from pathlib import Path

import numpy as np
from recording import record

from aotgemm.binding.calls import Strided, run_helper
from aotgemm.binding.library import Helper, Library
from aotgemm.check.gpu import Graph, gpu
from aotgemm.check.matrix import Matrix
from aotgemm.ir.operand import Shape
from aotgemm.measure.timing import race

TOKENS = (1, 2, 4, 8, 16)
CALLS_IN_A_GRAPH = 200
ROUNDS = 21
INDEX_LISTS = ("experts", "offsets", "a_index", "places")


def matrices_for(fixed: Helper, shape: Shape) -> dict[str, Matrix]:
    """Allocates what a model passes. Only those with sigmoid scores have a bias."""
    names = ["logits", "weights", *INDEX_LISTS]
    if fixed.settings["sigmoid"]:
        names.append("bias")
    random = np.random.default_rng(0)
    matrices = {}
    for operand in fixed.operands:
        if operand.name in names:
            matrix = Matrix(operand.extent(*shape), operand.dtype)
            if not operand.output:
                matrix.fill(random.standard_normal(matrix.shape))
            matrices[operand.name] = matrix
    return matrices


def graph_of(helper: Helper, fixed: Helper, shape: Shape, matrices: dict[str, Matrix]) -> Graph:
    """Captures calls of `helper`, which routes as `fixed` does."""
    given: dict[str, Strided | float] = {**fixed.settings, "scale": 1.0, "first_expert": 0}
    given |= {name: matrix.strided for name, matrix in matrices.items()}
    values = [given.get(operand.name, Strided()) for operand in helper.operands]

    def enqueue(calls: int = CALLS_IN_A_GRAPH) -> None:
        for _ in range(calls):
            helper.library.raise_on_error(run_helper(helper, gpu().stream, shape, values))

    enqueue(calls=1)  # this loads the kernels before the capture
    return gpu().capture(enqueue)


def extra_microseconds(fixed: Helper, dynamic: Helper, tokens: int) -> float:
    experts = fixed.settings["experts"]
    shape = Shape(m=tokens, n=1, k=experts, batch=experts)
    helpers = {"route": fixed, "dynamic": dynamic}
    matrices = {key: matrices_for(fixed, shape) for key in helpers}
    graphs = {key: graph_of(helpers[key], fixed, shape, matrices[key]) for key in helpers}
    times = race(graphs, ROUNDS, CALLS_IN_A_GRAPH)
    for name in INDEX_LISTS:
        assert np.array_equal(matrices["route"][name].read(), matrices["dynamic"][name].read())

    extra = times["dynamic"] - times["route"]
    print(f"{fixed.name:22}{tokens:7}{times['route']:9.2f}{times['dynamic']:9.2f}{extra:+9.2f}")
    record(helper=fixed.name, experts=experts, tokens=tokens, extra_us=extra)
    return extra


def main(folder: str) -> None:
    helpers = Library(Path(folder)).helpers
    dynamic = helpers["routing_dynamic"]
    print(f"{gpu().name}\n{'model':22}{'tokens':>7}{'route':>9}{'dynamic':>9}{'extra':>9}")
    extras = [
        extra_microseconds(fixed, dynamic, tokens)
        for fixed in helpers.values()
        if fixed.kind == "route"
        for tokens in TOKENS
    ]
    print(f"dynamic_route takes at most {max(extras):.2f} microseconds more")


if __name__ == "__main__":
    main(*sys.argv[1:])
