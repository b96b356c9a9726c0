"""This module compares the speed of several ways to do one product.

To make that fair, each one runs in a CUDA graph, on weights that are not in L2, and they take turns
in a shuffled order.
"""

import random
import statistics
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from aotgemm.binding.driver import call
from aotgemm.binding.library import AUTO
from aotgemm.check.case import Case
from aotgemm.check.gpu import Graph, gpu, support_kernel
from aotgemm.check.intervals import Array
from aotgemm.check.matrix import Matrix
from aotgemm.check.patterns import standard_deviation
from aotgemm.errors import AotgemmError
from aotgemm.ir.archs import GPU_ARCHS
from aotgemm.ir.dtypes import Dtype, bytes_of
from aotgemm.ir.program import Program, W
from aotgemm.measure.peaks import tensor_operations_per_cycle

Key = TypeVar("Key")

L2_MULTIPLE = 8  # together, the copies of the weights are this many times the size of L2
GRAPH_US = 2000  # a graph should take at least this long, by the roofline

_MOST_COPIES = 512
_COPY_ALIGNMENT = 1024  # in bytes
_POOL_COLUMNS = 8192  # of the one matrix that holds all copies


def roofline_us(case: Case) -> float:
    """Returns the least time that the card's peak rates of DRAM and tensor cores allow."""
    program = case.op.program
    # The weights of a group without rows are never read.
    share_with_rows = sum(1 for rows in case.rows if rows) / len(case.rows)
    traffic = sum(
        matrix.all_bytes * (share_with_rows if program.is_batched(slot) else 1)
        for slot, matrix in case.matrices.items()
    )

    m = sum(len(rows) for rows in case.rows)
    multiply_adds = m * case.shape.n * case.shape.k * len(program.weights)
    # The peak rate counts a 16-bit multiply-add as two operations. Other types cost in proportion
    # to their size.
    operations = multiply_adds * _multiplied_bytes(program)
    rate = tensor_operations_per_cycle(gpu().arch, gpu().name) * gpu().sms * gpu().hertz
    return 1e6 * max(traffic / gpu().dram_bytes_per_s, operations / rate)


def _multiplied_bytes(program: Program) -> float:
    """Returns the size of an element in the fastest instruction that this GPU has for the op."""
    if a_type := program.microscaled_a:
        arch = GPU_ARCHS.get(gpu().arch)
        return 1 / a_type.codes_in_byte if arch and arch.has_block_scaled_mma else 2
    return 1 if program.fp8 else bytes_of(program.multiplied_as)


class _Events(NamedTuple):
    """The CUDA events before and after one launch of a graph."""

    start: Any
    end: Any


def _launch_between_events(graph: Graph) -> _Events:
    events = _Events(start=call("cuEventCreate", 0), end=call("cuEventCreate", 0))
    call("cuEventRecord", events.start, gpu().stream)
    graph.launch()
    call("cuEventRecord", events.end, gpu().stream)
    return events


def race(graphs: Mapping[Key, Graph], rounds: int, launches: int) -> dict[Key, float]:
    """Returns the median microseconds of a launch, for graphs that hold `launches` each.

    Each round runs them in a new order, because a fixed one is unfair on a power-limited card.
    """
    runs = []
    for round_number in range(rounds + 1):
        for key in random.sample(list(graphs), len(graphs)):
            runs.append((round_number, key, _launch_between_events(graphs[key])))
    gpu().synchronise()

    times: dict[Key, list[float]] = {key: [] for key in graphs}
    for round_number, key, events in runs:
        if round_number > 0:  # the first round is a warm-up
            milliseconds = call("cuEventElapsedTime", events.start, events.end)
            times[key].append(1e3 * milliseconds / launches)
        call("cuEventDestroy", events.start)
        call("cuEventDestroy", events.end)
    return {key: statistics.median(samples) for key, samples in times.items()}


@cache
def _noise() -> Array:
    return np.random.default_rng(0).standard_normal((1021, 1031))


class WeightCopies:
    """Room for so many copies of some weights that a launch never finds its copy in L2."""

    def __init__(self, size: int, dtype: Dtype) -> None:
        """`size` is the bytes of one copy."""
        self._pitch = -(-size // _COPY_ALIGNMENT) * _COPY_ALIGNMENT
        self.count = min(_MOST_COPIES, -(-L2_MULTIPLE * gpu().l2_bytes // self._pitch))
        elements = self.count * self._pitch // bytes_of(dtype)
        self._pool = Matrix((-(-elements // _POOL_COLUMNS), _POOL_COLUMNS), dtype)

    def randomise(self, deviation: float) -> None:
        self._pool.fill(_noise() * deviation)

    def copy_from(self, matrices: list[Matrix]) -> None:
        """Fills each copy with these matrices of equal size, one after the other."""
        for copy in range(self.count):
            for index, matrix in enumerate(matrices):
                offset = self._pool.start + copy * self._pitch + index * matrix.all_bytes
                self._pool.memory.copy_in(offset, matrix.address, matrix.all_bytes)

    def address_for(self, launch: int) -> int:
        """Returns the address of the copy that a graph's launch of this number reads."""
        return self._pool.address + launch % self.count * self._pitch


class Contest:
    """A case with many copies of its weights, from which graphs are made and raced.

    In each copy for a gated op, the up weights directly follow the gate's. That lets a peer
    multiply them as one matrix.
    """

    def __init__(self, case: Case, apart: bool = False) -> None:
        """With `apart`, an empty kernel comes before each launch, and counts in its time."""
        self.case = case
        self.apart = apart
        program, w = case.op.program, case.matrices[W]
        self.weights = WeightCopies(w.all_bytes * len(program.weights), w.dtype)
        if program.packing:
            self.weights.copy_from([case.matrices[slot] for slot in program.weights])
        else:
            self.weights.randomise(standard_deviation(program, W, case.shape.k))
        launches_to_fill_the_time = min(96, int(GRAPH_US / roofline_us(case)))
        self.launches = max(4, self.weights.count, launches_to_fill_the_time)
        self._kept: list[Any] = []

    def graph(self, enqueue: Callable[[int], object], weights: WeightCopies | None = None) -> Graph:
        """Captures `self.launches` calls of `enqueue`.

        Each call gets the address of the next copy of `weights`, or else of the case's weights.
        """
        copies = weights or self.weights
        enqueue(copies.address_for(0))  # this loads the kernels before the capture
        separator = support_kernel("separator")

        def all_launches() -> None:
            for launch in range(self.launches):
                if self.apart:
                    gpu().launch(separator, (1, 1), 32)
                enqueue(copies.address_for(launch))

        return gpu().capture(all_launches)

    def ours(self, algo: int = AUTO, flags: int = 0, case: Case | None = None) -> Graph:
        """Returns a graph of one of our algos.

        With `case`, the graph runs that case's op, but still on this contest's weights.
        """
        timed = case or self.case
        if timed.prepare(algo, flags) is None:
            raise AotgemmError(timed.op.library.last_error())
        self.keep(timed.workspace)
        slots = timed.op.program.weights
        matrix_bytes = timed.matrices[W].all_bytes

        # The arguments are made before the capture, as an array of pointers has to be uploaded.
        arguments = {}
        for launch in range(self.weights.count):
            copy_address = self.weights.address_for(launch)
            for index, slot in enumerate(slots):
                shift = copy_address + index * matrix_bytes - timed.matrices[slot].address
                arguments[copy_address, slot] = timed.argument(slot, shift)

        def enqueue(copy_address: int) -> None:
            for slot in slots:
                timed.call.set(slot, arguments[copy_address, slot])
            timed.launch(algo)

        graph = self.graph(enqueue)
        # The case goes back to its original weights, so that it can be checked again.
        for slot in slots:
            timed.bind(slot, timed.matrices[slot])
        return graph

    def keep(self, owner: object) -> None:
        """Keeps an object alive as long as the contest, because a graph points into its memory."""
        self._kept.append(owner)

    def race(self, graphs: Mapping[Key, Graph], rounds: int) -> dict[Key, float]:
        return race(graphs, rounds, self.launches)

    def leaders(self, graphs: Mapping[Key, Graph]) -> list[Key]:
        """Returns the few graphs that are fastest in a short race."""
        times = self.race(graphs, rounds=3 if len(graphs) <= 16 else 1)
        count = max(3, len(graphs) // 8)
        return sorted(times, key=lambda key: times[key])[:count]

    def fastest(self, graphs: Mapping[Key, Graph], rounds: int) -> Key:
        """Returns the winner of a longer race among the leaders."""
        times = self.race({key: graphs[key] for key in self.leaders(graphs)}, rounds)
        return min(times, key=lambda key: times[key])
