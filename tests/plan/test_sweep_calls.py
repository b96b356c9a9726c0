"""The sweep's calls are valid for ops with the steps of a whole layer, on the stand-in driver."""

import random
from contextlib import nullcontext

import pytest
from support import OK

from cost_model import sweep


class MadeUpMemory:
    """An allocation that is only an address, far from every other."""

    count = 0

    def __init__(self, *_):
        MadeUpMemory.count += 1
        self.address = MadeUpMemory.count << 32

    @classmethod
    def holding(cls, array):
        return cls()

    def fill(self, pattern):
        pass


@pytest.fixture
def ops(driver, built, monkeypatch):
    monkeypatch.setattr(sweep, "Memory", MadeUpMemory)
    monkeypatch.setattr(sweep, "Matrix", MadeUpMemory)
    return driver.open(built("tests/specs/layers.yaml")).ops.values()


def test_the_library_accepts_every_call(ops, driver):
    kinds = {operand.kind for op in ops for operand in op.program.operands}
    assert kinds >= {"table", "cache", "list", "integer"}
    for op in ops:
        measurer = sweep.Sweep(op, gpu_lock=nullcontext())
        rng = random.Random(0)
        shapes = [sweep.random_shape(rng, op.program) for _ in range(30)]
        # This library's one tile needs aligned rows.
        shapes = [shape for shape in shapes if measurer.fits_the_pools(shape) and shape.k % 8 == 0]
        assert len(shapes) > 10
        for shape in shapes:
            call, _ = measurer.call_for(shape, static_weights=False)
            assert call.run(driver.stream()) == OK, op.library.last_error()
