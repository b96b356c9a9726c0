"""Runs the cost model's own C on the samples, with the numbers that the caller chooses.

The fit and the judge use the formulas only through this module, so there is no second copy of them.
"""

import ctypes
import shutil
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from aotgemm.ir.archs import best_arch
from aotgemm.kernels.families import parse_name, recipe
from aotgemm.plan import cost
from aotgemm.spec.model import Op
from aotgemm.spec.resolve import read_spec
from aotgemm.system.native import loadable_copy
from aotgemm.system.toolchain import C_FLAGS, TEMPLATES, host_cc
from cost_model.network import FEATURES
from cost_model.timings import MEASURED_ARCH, Floats, Timings

SPEC = Path(__file__).with_name("sweep.yaml")


def compile_model(replacements: Mapping[str, str], templates: Path = TEMPLATES) -> ctypes.CDLL:
    """Compiles a copy of the model. `replacements` has new texts for files, by relative path."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(templates, Path(folder) / "templates")
        for name, text in replacements.items():
            (copy / name).write_text(text)
        library = copy / "planner.so"
        host_cc(*C_FLAGS, "-shared", copy / "planner.c", "-o", library)
        return ctypes.CDLL(loadable_copy(library.read_bytes()))


def rates_of(model: ctypes.CDLL, count: int) -> Floats:
    """Returns the model's rates, in the order of rates.c. Writing to them changes the model."""
    return np.ctypeslib.as_array((ctypes.c_float * count).in_dll(model, "aot_rates"))


class Predictor:
    """What a compiled model says of each row of some timings. A row is one algo on one shape."""

    def __init__(self, model: ctypes.CDLL, timings: Timings) -> None:
        self.model = model
        self.timings = timings
        self._machine = cost.machine(MEASURED_ARCH)
        works = [
            _work(sample.op, algo) for sample in timings.samples for algo in sample.microseconds
        ]
        self._works = np.array(works, np.int32)
        shapes = [
            (*sample.shape, sample.static_weights, sample.may_relay) for sample in timings.samples
        ]
        self._shapes = np.repeat(np.array(shapes, np.int64), timings.row_counts, axis=0)

    def log_estimates(self) -> Floats:
        """Returns the logarithms of the formulas' microseconds, before the correction."""
        return self._estimate(features=None)

    def features(self) -> Floats:
        """Returns the correction's inputs. They are all 0 if the row's family has no correction."""
        features = np.empty((len(self._works), FEATURES), np.float32)
        self._estimate(*cost.pointers(features))
        return features

    def log_costs(self) -> Floats:
        """Returns the logarithms of the corrected microseconds, by which AUTO chooses."""
        microseconds = np.empty(len(self._works), np.float32)
        fits = np.ones(len(self._works), np.bool_)
        for first, count in zip(self.timings.first_rows, self.timings.row_counts, strict=True):
            rows = slice(first, first + count)
            arguments = cost.pointers(
                self._works[rows], self._machine, self._shapes[first], fits, microseconds[rows]
            )
            self.model.cost_table(int(count), 1, *arguments)
        return np.asarray(np.log(microseconds, dtype=float))

    def _estimate(self, features: ctypes.c_void_p | None) -> Floats:
        microseconds = np.empty(len(self._works), np.float32)
        arguments = cost.pointers(self._works, self._machine, self._shapes, microseconds)
        self.model.estimates(len(microseconds), *arguments, features)
        return np.asarray(np.log(microseconds, dtype=float))


@cache
def _ops() -> dict[str, Op]:
    return {op.name: op for op in read_spec(SPEC).ops}


@cache
def _work(op_name: str, algo: str) -> tuple[int, ...]:
    """Returns what the cost model knows of a variant. It compiles no kernel."""
    op = _ops()[op_name]
    arch = best_arch(op.archs, MEASURED_ARCH)
    assert arch is not None
    work = recipe(parse_name(algo), op.program, arch).work
    assert work is not None
    return cost.work_row(work)
