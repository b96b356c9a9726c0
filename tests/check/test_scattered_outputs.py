"""`verify` compares a scattered D or a cache on the host, by the same rules as other outputs."""

import numpy as np
import pytest
from simulated_gpu import HostMemory
from support import write_spec

from aotgemm.check import matrix as matrix_module
from aotgemm.check.bounds import stored
from aotgemm.check.indexes import Indexes
from aotgemm.check.intervals import around
from aotgemm.check.matrix import Matrix
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import D
from aotgemm.spec.resolve import read_spec

M, N = 3, 16  # `Indexes` skips none of the first three rows


def fault_after_writing(rows_written, result, d_type, folder, monkeypatch):
    """Returns what `verify` says of a kernel that scatters only these rows of the result."""
    monkeypatch.setattr(matrix_module, "Memory", HostMemory)
    dtype = f"{{name: x, a: int8, w: int8, d: {d_type}}}"
    spec = write_spec(folder, dtypes=dtype, epilogues="{e: [scatter]}", batching="grouped")
    program = read_spec(spec).ops[0].program
    indexes = Indexes(program, Shape(M, N, 64), [range(M)])
    destinations = indexes.values[program.operands[D].index]
    d = Matrix((M, N), d_type)
    for row in rows_written:
        d.memory.upload(stored(result[row], d_type), d.start + destinations[row] * N * d.size)
    return indexes.scatter_fault(D, d, d.strided, [around(result)])


@pytest.mark.parametrize("d_type", ["fp32", "bf16", "fp16"])
def test_a_row_of_nans_has_to_be_written(d_type, tmp_path, monkeypatch):
    result = np.ones((M, N))
    result[1] = np.nan
    assert fault_after_writing([0, 1, 2], result, d_type, tmp_path, monkeypatch) is None
    fault = fault_after_writing([0, 2], result, d_type, tmp_path, monkeypatch)
    assert fault == "has 16 elements that were not written"


def test_an_integer_result_may_have_the_bytes_of_poison(tmp_path, monkeypatch):
    result = np.full((M, N), -1.0)
    assert fault_after_writing([0, 1, 2], result, "int8", tmp_path, monkeypatch) is None
