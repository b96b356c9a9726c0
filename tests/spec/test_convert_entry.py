"""The keys of a convert helper's entry in a spec."""

import pytest
from spec_errors import failure
from support import write_spec

from aotgemm.spec.resolve import read_spec


@pytest.mark.parametrize(
    ("entry", "types"),
    [
        ("convert", ("fp32", "bf16")),
        ("{helper: convert, to: fp16}", ("fp32", "fp16")),
        ("{helper: convert, to: float32, from: BF16}", ("bf16", "fp32")),
        ("{helper: convert, from: fp16, to: fp16}", ("fp16", "fp16")),
    ],
)
def test_the_types(tmp_path, entry, types):
    (helper,) = read_spec(write_spec(tmp_path, helpers=f"{{cast: {entry}}}")).helpers
    assert (helper.kind, helper.options) == ("convert", types)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("to: e4m3", "for e4m3 use the helper quantize"),
        ("to: INT8", "for INT8 use the helper quantize"),
        ("to: int4", "unknown dtype 'int4'"),
        ("from: e4m3", "unknown dtype 'e4m3'"),
        ("from: [fp32]", "expected one of"),
        ("dtype: bf16", "unknown key 'dtype'"),
        ("source: bf16", "unknown key 'source'"),
    ],
)
def test_a_wrong_key_is_refused_at_its_line(tmp_path, key, message):
    path = write_spec(tmp_path, helpers=f"\n  cast:\n    helper: convert\n    {key}")
    last_line = len(path.read_text().splitlines())
    error = failure(path)
    assert error.startswith(f"{last_line}:")
    assert message in error
