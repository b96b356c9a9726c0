"""Checks what our kernels may read early, and what may block, when they run beside other kernels.

Those other kernels are in neighbours.ptx.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from aotgemm.binding.driver import call, cuda
from aotgemm.binding.library import NO_OVERLAP, STATIC_OFFSETS, STATIC_WEIGHTS
from aotgemm.check.bounds import NUMPY_TYPES, bits
from aotgemm.check.case import Case
from aotgemm.check.gpu import Memory, gpu, load_ptx, ptx_kernel
from aotgemm.ir.program import OFFSETS, A, D, W

pytestmark = pytest.mark.gpu


@cache
def neighbour(name):
    return ptx_kernel(load_ptx(Path(__file__).with_name("neighbours.ptx").read_bytes()), name)


def launch_one_thread(name, *args, stream=None, dependent=False):
    attribute = cuda.CUlaunchAttribute()
    attribute.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = int(dependent)
    config = cuda.CUlaunchConfig()
    config.gridDimX = config.gridDimY = config.gridDimZ = 1
    config.blockDimX = config.blockDimY = config.blockDimZ = 1
    config.hStream = stream or gpu().stream
    config.attrs = [attribute]
    config.numAttrs = 1
    values = np.array([*args, 0], np.uint64)
    pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
    call("cuLaunchKernelEx", config, neighbour(name), pointers.ctypes.data, 0)


def stale_reads(between, turns=1000):
    """Counts the turns in which a reader sees an old value of X.

    In each turn, one kernel writes X late, `between` launches a second, and a third reads X before
    it waits for the second.
    """
    x = Memory(4)
    seen = Memory(4 * turns)
    table = Memory.holding(np.array([(x.address, 1, turn) for turn in range(turns)], np.uint64))

    def enqueue(count):
        for turn in range(count):
            gpu().launch(neighbour("late_writer"), (1, 1), 32, table.address + 24 * turn, 1)
            between()
            launch_one_thread("early_reader", x.address, seen.address + 4 * turn, dependent=True)

    enqueue(1)  # loads the kernels
    x.fill(0xFF)
    graph = gpu().capture(lambda: enqueue(turns))
    graph.launch()
    return int((seen.download(0, seen.size).view(np.uint32) != np.arange(turns)).sum())


def test_a_kernel_that_releases_before_its_wait_gives_stale_reads(prepared):
    """This shows that the next test is able to fail."""
    assert stale_reads(lambda: launch_one_thread("early_releaser", dependent=True), 100) > 0


@pytest.mark.parametrize("flags", [0, STATIC_WEIGHTS, NO_OVERLAP])
@pytest.mark.parametrize("name", ["late_fp16", "lse_fp16"])
def test_the_kernel_after_ours_sees_what_the_one_before_wrote(ops, name, flags):
    case = Case(ops("cases")[f"cases_{name}"], (8, 256, 512))
    for algo in case.op.algos:
        assert case.prepare(algo.id, flags) == algo.id
        assert stale_reads(lambda id=algo.id: case.launch(id)) == 0, algo.name


def test_after_load_no_call_waits_for_another_stream(ops):
    case = Case(ops("cases")["cases_lse_fp16"], (8, 256, 512))
    library = case.op.library
    workspace = Memory(1 << 20)
    case.call.set_workspace(workspace.address, workspace.size)
    gpu().synchronise()
    assert library.c.unload_cases() == library.load() == 0
    other = int(call("cuStreamCreate", cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
    launch_one_thread("spin", 1_500_000_000, stream=other)
    for algo in case.op.algos:
        case.launch(algo.id)
    assert cuda.cuStreamQuery(other) == (cuda.CUresult.CUDA_ERROR_NOT_READY,)
    call("cuStreamSynchronize", other)


@pytest.mark.parametrize("name", ["late_block", "experts_block"])
def test_scales_and_offsets_are_not_read_early_either(ops, name):
    op = ops("cases")[f"cases_{name}"]
    writer = neighbour("late_writer")
    case = Case(op, (8, 256, 512, 1), given={"a": 1, "w": 1})
    # The kernel before ours writes the scales and the bias, and the group's end if there is one.
    written = [
        matrix for slot, matrix in case.matrices.items() if slot > D and matrix.dtype == "fp32"
    ]

    def table(value):
        rows = [
            (matrix.address, matrix.span // 4, bits(np.array(value), "fp32")) for matrix in written
        ]
        if op.program.grouped:
            rows.append((case.matrices[OFFSETS].address + 4, 1, 4 * value))
        return Memory.holding(np.array(rows, np.uint64)), len(rows)

    tables = {value: table(value) for value in (1, 2)}
    for algo in op.algos:
        assert case.prepare(algo.id, STATIC_WEIGHTS) == algo.id
        for turn in range(1000):
            value = 1 + turn % 2
            table_memory, entry_count = tables[value]
            case.matrices[D].memory.fill(0xFF)
            gpu().launch(writer, (1, 1), 1024, table_memory.address, entry_count)
            case.launch(algo.id)
            expected = np.full((8, 256), np.nan)
            expected[: 4 * value if op.program.grouped else 8] = 512 * value * value + value
            assert np.array_equal(case.matrices[D].read(), expected, equal_nan=True), algo.name


def writer_table(rows):
    """Each row has an address, a count of 32-bit words, and the value that they all get."""
    return Memory.holding(np.array(rows, np.uint64)), len(rows)


def write_late(table):
    memory, row_count = table
    gpu().launch(neighbour("late_writer"), (1, 1), 1024, memory.address, row_count)


@pytest.mark.parametrize("flags", [STATIC_OFFSETS, STATIC_OFFSETS | STATIC_WEIGHTS])
def test_static_offsets_let_nothing_else_be_read_early(ops, flags):
    op = ops("cases")["cases_experts_fp16"]
    case = Case(op, (8, 256, 512, 2), given={"w": 1, "offsets": [0, 3, 8]})
    written = [A] if flags & STATIC_WEIGHTS else [A, W]

    def table(value):
        word = np.full(2, value, np.float16).view(np.uint32)[0]
        matrices = [case.matrices[slot] for slot in written]
        return writer_table([(matrix.address, matrix.all_bytes // 4, word) for matrix in matrices])

    tables = {value: table(value) for value in (1, 2)}
    for algo in op.algos:
        assert case.prepare(algo.id, flags) == algo.id
        for turn in range(200):
            value = 1 + turn % 2
            write_late(tables[value])
            case.launch(algo.id)
            assert (case.matrices[D].read() == 512 * value ** len(written)).all(), algo.name


def test_offsets_count_as_written_once_another_op_has_run(ops):
    """The op in between has few CTAs, and the other has some on every SM. So most SMs have last
    seen the offsets of the turn before."""
    op = ops("cases")["cases_experts_fp16"]
    between = Case(ops("cases")["cases_late_fp16"], (8, 256, 512))
    between.prepare()
    case = Case(op, (8, 32768, 64, 1), given={"a": 1, "w": 1})
    group_end = case.matrices[OFFSETS].address + 4
    tables = {rows: writer_table([(group_end, 1, rows)]) for rows in (4, 8)}
    for algo in op.algos:
        assert case.prepare(algo.id, STATIC_OFFSETS | STATIC_WEIGHTS) == algo.id
        for turn in range(100):
            rows = (4, 8)[turn % 2]
            case.matrices[D].memory.fill(0xFF)
            write_late(tables[rows])
            between.launch()
            case.launch(algo.id)
            d = case.matrices[D].read()
            assert (d[:rows] == 64).all() and np.isnan(d[rows:]).all(), (algo.name, turn)


@pytest.mark.parametrize("flags", [0, STATIC_WEIGHTS])
def test_nothing_is_read_before_the_kernel_ahead_has_ended(ops, flags):
    case = Case(ops("cases")["cases_late_fp16"], (8, 256, 512), given={"w": 1})
    writer = neighbour("late_writer")
    # The kernel before ours writes every input, except for weights that are declared static.
    written = [
        matrix for slot, matrix in case.matrices.items() if slot != D and not (flags and slot == W)
    ]

    def table(value):
        words = [
            np.full(2, value, NUMPY_TYPES[matrix.dtype]).view(np.uint32)[0] for matrix in written
        ]
        rows = [
            (matrix.address, matrix.span // 4, word)
            for matrix, word in zip(written, words, strict=True)
        ]
        return Memory.holding(np.array(rows, np.uint64))

    tables = {value: table(value) for value in (1, 2)}
    for algo in case.op.algos:
        assert case.prepare(algo.id, flags) == algo.id
        for turn in range(1000):
            value = 1 + turn % 2
            gpu().launch(writer, (1, 1), 1024, tables[value].address, len(written))
            case.launch(algo.id)
            expected = 512 * value * (1 if flags else value) * value + 2 * value
            assert (case.matrices[D].read() == expected).all(), (algo.name, turn)
