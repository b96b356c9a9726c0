"""For a GGUF file that a release could read, `init` writes the same C functions as that release.

`stored/init/record.py` recorded the specs, by running the release. test_init_gguf_types.py makes
the pack calls that such specs ask for.
"""

import json
import re
from dataclasses import replace

import pytest
from model_gguf import write_mixed_gguf
from support import ROOT

from aotgemm.init.spec import initial_spec
from aotgemm.ir.checkpoint import Format
from aotgemm.spec.resolve import read_spec

RECORDS = [
    pytest.param(json.loads(line), id=f"{path.stem}-{number}")
    for path in sorted((ROOT / "tests" / "stored" / "init").glob("release_*.jsonl"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
]
# The dtypes that are smaller than release 2's, where both were int8.
SMALLER = {"q5_k": "int5", "q6_k": "int6"}


def read(text, path):
    path.write_text(text)
    return read_spec(path)


def as_a_caller_sees_it(op):
    """Only the width of packed codes is hidden from a caller, who asks for the packed size."""
    operands = [
        replace(operand, dtype="packed", packing=replace(operand.packing, codes="packed"))
        if operand.packing
        else operand
        for operand in op.program.operands
    ]
    return op.name, replace(op.program, operands=tuple(operands)), op.layouts, op.shapes


def pack_calls(text):
    return re.findall(r"Pack each matrix with t_pack_(\w+), from the format AOTGEMM_(\w+)", text)


@pytest.mark.parametrize("record", RECORDS)
def test_ops_keep_their_names_params_and_pack_calls(tmp_path, record):
    model = write_mixed_gguf(tmp_path / "model.gguf", **record["model"])
    text = initial_spec(str(model), archs=[90], name="t", **{"tp": 1} | record["options"])
    released = read(record["spec"], tmp_path / "released.yaml")
    current = read(text, tmp_path / "current.yaml")

    assert list(map(as_a_caller_sees_it, current.ops)) == list(
        map(as_a_caller_sees_it, released.ops)
    )
    current_symbols = {symbol for helper in current.helpers for symbol in helper.symbols}
    assert current_symbols >= {symbol for helper in released.helpers for symbol in helper.symbols}

    assert pack_calls(text) == pack_calls(record["spec"]) != []
    for dtype_name, format_name in pack_calls(text):
        for op, released_op in zip(current.ops, released.ops, strict=True):
            if op.name.endswith(f"_{dtype_name}"):
                packing = op.program.packing
                assert Format[format_name] in packing.format.checkpoints
                assert packing.codes == SMALLER.get(dtype_name, released_op.program.packing.codes)
