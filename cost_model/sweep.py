"""Times the likely algos of each op on random shapes, and adds the samples to a file.

    aotgemm build cost_model/sweep.yaml
    python -m cost_model.sweep SECONDS FILE.jsonl build/sweep [OP ...]

It needs an H100. No shape has the N and K of a matrix in benchmarks/real_models.py, so those can
judge the fit. No result is checked, and the graphs are short, because a fit needs many shapes more
than it needs exact times. Each OP argument gets a process. If you name an op twice, one process
captures its graphs while the other has the GPU.
"""

import argparse
import json
import multiprocessing
import random
import time
from multiprocessing.synchronize import Lock
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from aotgemm.binding.calls import Call, Strided
from aotgemm.binding.library import STATIC_WEIGHTS, Library, Op
from aotgemm.check.case import skewed_offsets
from aotgemm.check.gpu import Graph, Memory, gpu
from aotgemm.check.matrix import Matrix
from aotgemm.check.patterns import standard_deviation
from aotgemm.formats.manifest import read_manifest
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import Program
from aotgemm.kernels.families import parse_name, recipe
from aotgemm.measure.timing import race
from aotgemm.plan.cost import costs, fits
from benchmarks.real_models import MATRICES
from cost_model.layer_arguments import layer_arguments, with_whole_heads
from cost_model.timings import MEASURED_ARCH, Sample

POOL_BYTES = 768 << 20  # Each operand gets this much memory, and so does the workspace.
POOL_ROW = 8192
GRAPH_US = 150  # One algo's graph should take this long.
SHAPE_US = 9000  # All of a shape's graphs together should take this long.
LONGEST_US = 1500  # A shape is skipped if the model expects its best algo to take longer.
ROUNDS = 3

# A dense shape draws each size from one of these ranges. A range that is listed twice is twice as
# likely.
M_RANGES = ((1, 9000), (1, 9000), (48, 2500), (100, 1200))
N_RANGES = ((32, 1500), (600, 12000), (600, 12000), (2000, 40000), (8000, 280_000))
K_RANGES = ((256, 34000), (1500, 10000))
MULTIPLES = (32, 64, 128, 128, 256, 512, 1024)


def random_shape(rng: random.Random, program: Program) -> Shape:
    if program.grouped:
        groups = _log_uniform(rng, 4, 160)
        return Shape(
            m=max(1, _log_uniform(rng, 1, 4000) * groups // 4),
            n=_round_size(rng, 512, 16000),
            k=_round_size(rng, 512, 12000),
            batch=groups,
        )
    m = _log_uniform(rng, *rng.choice(M_RANGES))
    n = _round_size(rng, *rng.choice(N_RANGES))
    k = _round_size(rng, *rng.choice(K_RANGES))
    # A few shapes have rows that are not aligned.
    if rng.random() < 0.08 and not program.narrow_weights:
        k = _log_uniform(rng, 200, 6000)
    if rng.random() < 0.02:
        n += 1
    return with_whole_heads(Shape(m, n, k), program)


def _log_uniform(rng: random.Random, low: int, high: int) -> int:
    return round(float(low * (high / low) ** rng.random()))


def _round_size(rng: random.Random, low: int, high: int) -> int:
    """Returns a multiple of a power of two, as the sizes in real models are."""
    size = _log_uniform(rng, low, high)
    multiple = rng.choice([multiple for multiple in MULTIPLES if multiple <= size])
    return round(size / multiple) * multiple


class Sweep:
    """Measures one op. Every shape's operands lie in the same pools of random numbers."""

    def __init__(self, op: Op, gpu_lock: Lock) -> None:
        self.op = op
        self.program = op.program
        self.gpu_lock = gpu_lock
        self.rng = random.Random()
        arch = op.arch_for(MEASURED_ARCH)
        assert arch is not None
        recipes = [recipe(parse_name(algo.name), op.program, arch) for algo in op.algos]
        self.needs = [variant.needs for variant in recipes]
        self.works = [variant.work for variant in recipes if variant.work is not None]
        assert len(self.works) == len(recipes), "every GEMM variant has a work"
        self.weights_offset = 0  # where in their pools the latest launch's weights begin
        with gpu_lock:
            self.workspace = Memory(POOL_BYTES)
            self.pools = {
                slot: self._random_pool(slot)
                for slot, operand in enumerate(self.program.operands)
                if operand.passed_as in ("strided", "packed", "cache")
            }

    def sample(self) -> Sample | None:
        """Measures a random shape. Returns None if the shape is unsuitable."""
        shape = random_shape(self.rng, self.program)
        static_weights = self.rng.random() < 0.4
        algos, least_us = self._candidates(shape, static_weights)
        is_suitable = (shape.n, shape.k) not in MATRICES and self.fits_the_pools(shape)
        if not is_suitable or not algos or least_us >= LONGEST_US:
            return None

        call, _lists = self.call_for(shape, static_weights)  # The lists have to outlive the race.
        launches = int(min(40, max(2, GRAPH_US / least_us + 1)))
        graphs = {
            self.op.algos[algo].name: self._graph(call, shape, algo, launches)
            for algo in algos
            if _can_run(call, algo)
        }
        if not graphs:
            return None
        with self.gpu_lock:
            times = race(graphs, ROUNDS, launches)
        microseconds = {name: round(us, 3) for name, us in times.items()}
        return Sample(self.op.name, shape, static_weights, microseconds, may_relay=True)

    def fits_the_pools(self, shape: Shape) -> bool:
        return all(self._bytes_of(slot, shape) <= POOL_BYTES for slot in self.pools)

    def call_for(self, shape: Shape, static_weights: bool) -> tuple[Call, list[Memory]]:
        """Returns a call on the pools, and the memory of the lists that it points to."""
        call = Call(self.op, shape)
        call.problem.flags = STATIC_WEIGHTS if static_weights else 0
        call.set_workspace(self.workspace.address, POOL_BYTES)
        for slot in self.pools:
            call.set(slot, self._in_pool(slot, shape))

        numbers, lists, cache_strides = layer_arguments(self.program, shape)
        for slot, number in numbers.items():
            call.set(slot, number)
        for slot, strides in cache_strides.items():
            call.set(slot, strides._replace(address=self.pools[slot].address))
        for slot in self.program.slots("offsets"):
            lists[slot] = self._random_offsets(shape)
        with self.gpu_lock:
            on_gpu = {slot: Memory.holding(values) for slot, values in lists.items()}
        for slot, memory in on_gpu.items():
            call.set(slot, Strided(memory.address))
        return call, list(on_gpu.values())

    def _candidates(self, shape: Shape, static_weights: bool) -> tuple[list[int], float]:
        """Returns the algos to time, and the least microseconds that the model expects of any.

        Half are the model's favourites, and half are drawn from those that come next.
        """
        fitting = fits(self.needs, self.program, [shape])
        times = costs(self.works, MEASURED_ARCH, [shape], static_weights, fitting, may_relay=True)[
            :, 0
        ]
        ranked = sorted(np.flatnonzero(fitting).tolist(), key=lambda algo: times[algo])
        least_us = float(times.min())
        if len(ranked) > 40:
            ranked = [algo for algo in ranked if times[algo] < 1.7 * least_us]
        half = int(SHAPE_US / max(GRAPH_US, 2 * least_us)) // 2 + 4
        runners_up = ranked[half : 4 * half]
        return ranked[:half] + self.rng.sample(runners_up, min(half, len(runners_up))), least_us

    def _graph(self, call: Call, shape: Shape, algo: int, launches: int) -> Graph:
        """Each launch reads the weights after those of the one before, so none are in L2."""
        size = -(-self._bytes_of(self.program.weights[0], shape) // 1024) * 1024
        weights = {slot: self._in_pool(slot, shape) for slot in self.program.weights}

        def enqueue() -> None:
            for _ in range(launches):
                self.weights_offset += size
                if self.weights_offset + size > POOL_BYTES:
                    self.weights_offset = 0
                for slot, first in weights.items():
                    call.set(slot, first._replace(address=first.address + self.weights_offset))
                self.op.library.raise_on_error(call.run(gpu().stream, algo))

        graph = gpu().capture(enqueue)
        self.weights_offset += size
        return graph

    def _random_pool(self, slot: int) -> Matrix:
        operand = self.program.operands[slot]
        dtype = "int8" if operand.packing else operand.dtype
        deviation = 40 if dtype == "int8" else standard_deviation(self.program, slot, 1)
        noise = np.random.default_rng(0).standard_normal((1021, 1031))
        if operand.kind == "k_parts":  # These are sums of squares. A negative one would give NaN.
            noise = np.abs(noise)
        pool = Matrix((POOL_BYTES // POOL_ROW // operand.size, POOL_ROW), dtype)
        pool.fill(noise * deviation)
        return pool

    def _random_offsets(self, shape: Shape) -> NDArray[np.int32]:
        """Gives the groups either about equal or very unequal numbers of rows."""
        even_rows = np.random.default_rng(0).multinomial(shape.m, [1 / shape.batch] * shape.batch)
        even = [0, *even_rows.cumsum()]
        offsets = even if self.rng.random() < 0.5 else skewed_offsets(shape.m, shape.batch)
        return np.array(offsets, np.int32)

    def _bytes_of(self, slot: int, shape: Shape) -> int:
        operand = self.program.operands[slot]
        rows, cols = operand.extent(*shape)
        count = shape.batch if self.program.is_batched(slot) else 1
        return rows * cols * operand.size * count

    def _in_pool(self, slot: int, shape: Shape) -> Strided:
        """Returns the operand as it lies at the start of its pool."""
        operand = self.program.operands[slot]
        rows, cols = operand.extent(*shape)
        # A's block scales lie column by column, and each column is padded to a multiple of 4.
        strides = (1, rows + -rows % 4) if operand.kind == "a_blocks" else (cols, 1)
        batch_stride = rows * cols if self.program.is_batched(slot) else 0
        return Strided(self.pools[slot].address, *strides, batch_stride)


def _can_run(call: Call, algo: int) -> bool:
    status, plan = call.query(gpu().stream, algo)
    return status == 0 and plan.workspace_bytes <= POOL_BYTES


def sweep_op(folder: Path, op_name: str, deadline: float, output: Path, gpu_lock: Lock) -> None:
    sweep = Sweep(Library(folder).ops[op_name], gpu_lock)
    while time.time() < deadline:
        if sample := sweep.sample():
            # The lock also keeps two processes from writing at once.
            with gpu_lock, output.open("a") as file:
                print(json.dumps(sample), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures samples for the cost model.")
    parser.add_argument("seconds", type=float, help="how long to measure")
    parser.add_argument("output", type=Path, help="the file that the samples are added to")
    parser.add_argument("library", type=Path, help="the folder that sweep.yaml was built into")
    parser.add_argument("ops", nargs="*", default=[], help="the ops to measure; by default, all")
    arguments = parser.parse_args()

    op_names = arguments.ops or [op.name for op in read_manifest(arguments.library).ops]
    deadline = time.time() + arguments.seconds
    gpu_lock = multiprocessing.Lock()
    processes = [
        multiprocessing.Process(
            target=sweep_op, args=(arguments.library, op_name, deadline, arguments.output, gpu_lock)
        )
        for op_name in op_names
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    main()
