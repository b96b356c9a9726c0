"""Gives ops and helpers garbage in their lists, as the padding of a batch in a graph does.

test_garbage.py runs this in a process of its own, which it can end if a kernel hangs. The arguments
are a build, the bytes of guard around each operand, and the names of some ops and helpers.
"""

import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import numpy as np

from aotgemm.binding.calls import run_pack
from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.binding.library import STATIC_OFFSETS, STATIC_WEIGHTS, Library
from aotgemm.check import matrix, verify
from aotgemm.check.bounds import NUMPY_TYPES
from aotgemm.check.case import Case
from aotgemm.check.gpu import Memory, gpu
from aotgemm.check.helpers.call import on_gpu
from aotgemm.check.helpers.dynamic_routing import ROUTERS
from aotgemm.check.helpers.rope import MODELS
from aotgemm.check.trials import widened_for_4_bits
from aotgemm.formats.run_time_extents import operands_of_call
from aotgemm.ir.operand import Shape

LIST_KINDS = ("offsets", "list")
# These helpers get garbage too, in their matrices. That of `sort_experts` holds the experts' ids.
KINDS_WITHOUT_LISTS = ("sort_experts", "layer_norm", "activation")

# M, N, K and the groups. The second has more groups than a kernel reads in one pass.
SHAPES = (Shape(256, 272, 528, 8), Shape(70, 80, 144, 150))

ROUTING_PROBLEMS = ((Shape(7, 528, 1, 4), "padded"), (Shape(300, 77, 1, 5), "unaligned"))
# There is one of these for each of the convert helper's variants.
CONVERT_PROBLEMS = (
    (Shape(7, 528, 272), "packed"),
    (Shape(70, 528, 272), "padded"),
    (Shape(70, 528, 1040), "packed"),
    (Shape(5, 77, 203), "unaligned"),
)


def input_lists(operands):
    return [
        slot
        for slot, operand in enumerate(operands)
        if operand.kind in LIST_KINDS and not operand.output
    ]


def functions_with_lists(library):
    """A packer's list is GPTQ's `g_idx`, which only integer weights have."""
    names = [op.name for op in library.ops.values() if input_lists(op.program.operands)]
    for helper in library.helpers.values():
        takes_gptq = helper.kind == "pack" and helper.operands[0].dtype in ("int4", "int8")
        if takes_gptq or input_lists(helper.operands) or helper.kind in KINDS_WITHOUT_LISTS:
            names.append(helper.name)
    return names


def kinds_of_garbage(length, dtype, rows, random):
    """Lists of `length` integers, by name. Valid values would lie between 0 and about `rows`."""
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.max, -1, 0, 1, rows - 1, rows, rows + 1]
    if limits.bits == 64:  # these look valid to a kernel that reads only 32 bits
        edges += [2**31, 2**32, 2**32 + 1, -(2**32)]
    ascending = np.sort(random.integers(0, rows + 1, length))
    kinds = {
        "random bits": random.integers(limits.min, limits.max, length, endpoint=True),
        "near the range": random.integers(-rows // 4, 2 * rows, length),
        "edges": random.choice(edges, length),
        "alternating": np.arange(length) % 2 * rows,
        "a saw": np.resize(np.sort(random.integers(0, rows + 1, 3)), length),
        "descending": ascending[::-1],
        "valid, and then padding": np.where(np.arange(length) < length * 0.9, ascending, 0),
    }
    return {name: values.astype(dtype) for name, values in kinds.items()}


def assert_only_elements_were_written(outputs, what):
    """Checks that no byte around an output was written, and refills the outputs with 0xFF."""
    for name, output in outputs.items():
        _, rest_is_poison = output.take(output.offsets(np.arange(output.shape[0])))
        assert rest_is_poison, f"{what}: bytes around {name} were written"


def garbage_for(case, random):
    """Yields a description, and contents by slot. Each case puts garbage in one list and keeps
    the others valid, since bad offsets may leave no row that reads them. If there are several
    lists, a last case puts garbage in all of them."""
    operands = case.op.program.operands
    by_slot = {}
    for slot in input_lists(operands):
        length = case.matrices[slot].shape[1]
        dtype = NUMPY_TYPES[operands[slot].dtype]
        by_slot[slot] = kinds_of_garbage(length, dtype, case.shape.m, random)
        for kind, values in by_slot[slot].items():
            yield f"{operands[slot].name} {kind}", {slot: values}
    if len(by_slot) > 1:
        yield "all lists", {slot: kinds["near the range"] for slot, kinds in by_slot.items()}


def try_algo(case, algo, random):
    """Returns the number of calls with garbage."""
    if case.prepare(algo.id) is None:
        return 0
    operands = case.op.program.operands
    outputs = {
        operands[slot].name: output
        for slot, output in case.matrices.items()
        if operands[slot].output
    }
    valid = {
        slot: case.matrices[slot].read_bits().view(NUMPY_TYPES[operands[slot].dtype])[0]
        for slot in input_lists(operands)
    }
    attempts = list(garbage_for(case, random))
    for number, (description, garbage) in enumerate(attempts, 1):
        what = f"{case} {algo.name}, {description}"
        print(what, flush=True)  # so that the last line names a call that hangs
        for slot, values in garbage.items():
            case.matrices[slot].write_list(values)
        # With these flags, a kernel acts on the offsets before the previous kernel has ended.
        case.call.problem.flags = STATIC_OFFSETS | STATIC_WEIGHTS if number % 2 else 0
        case.launch(algo.id)
        assert_only_elements_were_written(outputs, what)

        for slot in garbage:
            case.matrices[slot].write_list(valid[slot])
        # Checking a result takes a launch for each group, so with many it is done only once.
        if case.shape.batch < 10 or number == len(attempts):
            # The workspace is as the garbage left it. `faults` checks the bytes around it too.
            case.launch(algo.id)
            assert case.faults() == [], f"{what}: the valid call after it"
    return len(attempts)


def try_op(op, random):
    calls = Counter()
    for shape in SHAPES if op.program.grouped else SHAPES[:1]:
        case = Case(op, widened_for_4_bits(shape, op.program), "padded", layout=op.layouts[0])
        for algo in op.algos_for(gpu().arch):
            calls[algo.name] += try_algo(case, algo, random)
    assert min(calls.values()) > 0, f"an algo of {op.name} took none of the shapes"
    return calls.total()


def helper_problems(helper):
    """Yields a shape, a placement, the helper's integers, and about the largest valid index."""
    if helper.kind == "convert":  # an order names the columns of x
        for shape, placement in CONVERT_PROBLEMS:
            yield shape, placement, {}, shape.k
        return
    for shape, placement in ROUTING_PROBLEMS:
        if helper.kind == "dynamic_route":
            for router in ROUTERS:
                yield shape._replace(n=1, k=router.experts), placement, router._asdict(), shape.m
        elif helper.kind == "sort_experts":
            yield shape._replace(n=1, k=6), placement, {}, shape.batch
        elif helper.kind == "dynamic_combine":
            yield shape, placement, {"top_k": 10}, shape.m * 10
        elif helper.kind == "rope":
            for heads in MODELS.values():
                integers = asdict(heads) | {"table_rows": 40, "blocks": 8, "block_size": 5}
                yield Shape(min(shape.m, 50), heads.n, heads.head_dim), placement, integers, 40
        elif helper.kind in ("layer_norm", "activation"):
            yield shape._replace(k=shape.n), placement, {}, shape.m
        else:  # the lists of `route` and `combine` name the rows of a grouped op
            yield shape, placement, {}, shape.m * helper.settings["top_k"]


def garbage_inputs(helper, shape, integers, valid_end, kind, random):
    """The integer lists get one kind of garbage, and the other arrays random bits."""
    given = {}
    for operand in operands_of_call(helper.kind, helper.operands, integers | {"k": shape.k}):
        if operand.output:
            continue
        count = int(np.prod(operand.extent(*shape)))
        dtype = NUMPY_TYPES[operand.dtype]
        if operand.kind in ("integer", "scalar"):
            given[operand.name] = integers.get(operand.name, 1)
        elif not count:
            given[operand.name] = None
        elif operand.dtype in ("int32", "int64"):
            given[operand.name] = kinds_of_garbage(count, dtype, valid_end, random)[kind]
        else:
            bits = np.frombuffer(random.bytes(count * operand.size), dtype)
            with np.errstate(invalid="ignore"):  # some are signalling NaNs
                given[operand.name] = bits.astype(np.float64)
    return given


def try_helper(helper, random):
    """`on_gpu` checks the bytes around the outputs."""
    calls = 0
    for shape, placement, integers, valid_end in helper_problems(helper):
        for kind in kinds_of_garbage(1, np.int32, valid_end, random):
            given = garbage_inputs(helper, shape, integers, valid_end, kind, random)
            print(helper.name, shape, kind, flush=True)
            on_gpu(helper)(shape, placement, given)
            calls += 1
    return calls


def try_packer(packer, random):
    n, k = 72, 256
    operand = packer.operands[0]
    groups = k // (operand.packing.group_size or k)
    codes = Memory.holding(np.frombuffer(random.bytes(n * k * operand.packing.bits // 8), np.uint8))
    scales = Memory.holding(np.ones((groups, n), np.float16))
    packed = matrix.Matrix(operand.extent(1, n, k), "int8")
    kinds = kinds_of_garbage(k, np.int32, groups, random)
    for kind, values in kinds.items():
        g_idx = Memory.holding(values)
        part = Checkpoint("gptq", n, k, codes.address, scales.address, g_idx=g_idx.address)
        status = run_pack(packer, gpu().stream, [part], ["fp16"], Shape(1, n, k), packed.address)
        packer.library.raise_on_error(status)
        assert_only_elements_were_written({"packed": packed}, f"{packer.name}, g_idx {kind}")
    return len(kinds)


if __name__ == "__main__":
    library = Library(Path(sys.argv[1]))
    matrix.GUARD_BYTES = int(sys.argv[2])
    random = np.random.default_rng(0)
    total = 0
    for name in sys.argv[3:]:
        if helper := library.helpers.get(name):
            try_function = try_packer if helper.kind == "pack" else try_helper
            total += try_function(helper, random)
            assert list(verify.HELPER_CHECKS[helper.kind](helper)) == []
        else:
            total += try_op(library.ops[name], random)
    print(total, "calls with garbage")
