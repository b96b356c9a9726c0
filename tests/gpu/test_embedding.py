"""Checks that a library is safe to embed in a program: no wrong element, no race and no leak."""

import os
import random

import pytest
from support import C_SOURCES, run

from aotgemm.binding.library import AUTO
from aotgemm.check.case import Case
from aotgemm.check.matrix import Matrix
from aotgemm.ir.program import FIRST_FIELD

pytestmark = pytest.mark.gpu


class RandomCase(Case):
    """A case whose operands have random strides and alignments. Most suit the fast algos."""

    def __init__(self, op, rng):
        def size(most):
            """It is log-uniform, and usually rounded up to a multiple of 16."""
            value = round(most ** rng.random())
            return value if rng.random() < 0.25 else -(-value // 16) * 16

        self.rng = rng
        self.chance_of_any_strides = rng.choice((0, 0, 0.3))
        m, n, k = size(400), size(700), size(700)
        if rng.random() <= 0.02:
            k = 0
        shape = (m, n, k, rng.randint(1, 5))
        inputs = [operand.name for operand in op.program.operands if not operand.output]
        fields = op.program.operands[FIRST_FIELD:]
        absent = [field.name for field in fields if field.optional and rng.random() < 0.3]
        given = dict.fromkeys(absent)
        layout = rng.choice(op.layouts)
        super().__init__(op, shape, "padded", given, layout, broadcast=rng.sample(inputs, 1))

    def _allocate(self, slot, operand):
        if operand.packing:
            return super()._allocate(slot, operand)
        rng = self.rng
        rows, cols = operand.extent(*self.shape)
        is_matrix = operand.kind in ("activation", "weight", "matrix")
        if rng.random() < self.chance_of_any_strides or not is_matrix:
            column_major = rng.random() < 0.5
            alignment = 1  # in elements
            step = rng.randint(1, 3)
        else:
            column_major = self.op.in_layout(self.layout).transposed(slot)
            alignment = 16 // operand.size
            step = 1
        length = (rows if column_major else cols) * step
        pitch = (-(-length // alignment) + rng.randint(0, 3)) * alignment
        strides = (step, pitch) if column_major else (pitch, step)
        count = len(self.rows) if self._is_batched(slot) else 1
        gap = rng.randint(0, 2) * alignment
        offset = rng.randint(0, 5) * alignment
        return Matrix((rows, cols), operand.dtype, strides, offset, count, gap)


@pytest.mark.parametrize("seed", range(10))
def test_a_thousand_random_calls(ops, seed):
    rng = random.Random(seed)
    calls = 0
    used = set()
    libraries = [list(ops(name).values()) for name in ("families", "hopper", "portable", "steps")]
    while calls < 1000:
        case = RandomCase(rng.choice(rng.choice(libraries)), rng)
        for algo in [AUTO, *rng.sample(range(len(case.op.algos)), 3)]:
            flags = rng.randrange(16)
            faults = case.check(algo, flags)
            assert not faults, (str(case), algo, faults)
            if faults is not None:  # it is None if the algo does not take the case
                calls += 1
                used.add((case.op.name, algo))
    assert len(used) > 200


@pytest.fixture(scope="module")
def embedded(prepared, tmp_path_factory):
    program = tmp_path_factory.mktemp("embedded") / "a"
    folder = prepared("cases")
    library = (f"-I{folder}/include", f"-L{folder}/lib", "-lcases", f"-Wl,-rpath,{folder}/lib")
    driver = (f"-I{prepared('linked')}", "-l:libcuda.so.1", "-pthread")
    run("cc", "-O2", C_SOURCES / "embedded.c", "-o", program, *library, *driver)
    return program


def test_eight_threads_on_two_contexts_match_a_serial_run(embedded):
    assert (
        run(embedded, "threads").stdout
        == "100000 calls; 8 threads have sums of their own; 8 match\n"
    )


def test_a_thousand_loads_leak_nothing(embedded):
    """It reads the whole device's free memory, so it needs the GPU to itself."""
    on_device, on_heap = map(int, run(embedded, "cycles").stdout.split())
    assert on_device <= 0
    assert on_heap < 32 * 1000 / 2  # malloc's smallest block has 32 bytes


@pytest.mark.parametrize(
    ("language", "start"),
    [
        ("c", "480 of 480"),
        ("rust", "480 of 480"),
        ("go", "480 of 480"),
        ("cpp", "0 of 21312 elements differ"),
    ],
)
def test_the_examples(prepared, language, start):
    folder = prepared("examples")
    program = folder / f"{language}_example"
    if not program.exists():
        pytest.skip(f"the {language} example's tools were missing")
    environment = os.environ | {
        "LD_LIBRARY_PATH": f"{folder}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"
    }
    output = run(program, folder / "layer0.safetensors", env=environment).stdout
    print(output)
    assert output.startswith(start)
