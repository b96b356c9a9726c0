"""Reading a spec: the forms that it may take, and the messages for those that it may not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from spec_errors import failure
from support import ROOT, write_spec

from aotgemm.errors import InputError
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import DEFAULT_M, read_spec

KERNEL = "{name: linear_bf16, signature: i32, grid: 1"
W4A8 = "{name: x, a: e4m3, w: int4"
FP8 = "{name: x, a: e4m3, w: e4m3"


@pytest.mark.parametrize(
    "keys",
    [
        {"archs": "[sm_90a]"},
        {"archs": "[90, SM90, '9.0']"},
        {"archs": "sm_90"},
        {"archs": "[h100, GH200]"},
        {"archs": "\t[sm_90]\t# tabs after a colon, before a comment\n\t\n\t# and alone"},
        {"tiles": "64x64x32"},
        {"tiles": "{m: 64, n: 64, k: 32}"},
        {"dtypes": "[BF16]"},
        {"dtypes": "bfloat16"},
        {"dtypes": "[{name: bf16, a: bf16, w: BFloat16, d: bf16, acc: float32}]"},
        {"tiles": "[64 X 64 X 32]"},
        {"tiles": "[{backend: Triton, m: 64, n: 64, k: '32'}]"},
        {"tiles": "[{<<: {m: 64, n: 16}, n: 64, k: 32}]"},
        {"epilogues": "{linear: }"},
        {"layouts": "[mk_nk]", "batching": "none", "ptx": "false", "fallback": "yes", "groups": ""},
    ],
)
def test_other_spellings_mean_the_same(tmp_path, keys):
    def variants(**keys):
        return [
            (v.function.name, v.algo, v.target, v.function.program)
            for v in plan(read_spec(write_spec(tmp_path, **keys)))
        ]

    assert variants(**keys) == variants()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_as_editors_save_it(tmp_path, encoding, newline):
    path = write_spec(tmp_path)
    expected = repr(read_spec(path))
    path.write_text(f"# caf\u00e9\n---\n{path.read_text()}", encoding, newline=newline)
    assert repr(read_spec(path)) == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": None}, "1: the key 'name' is missing"),
        ({"name": "my-lib"}, "1: 'my-lib' is not a C name"),
        ({"name": '"x; system(y)"'}, "1: 'x; system(y)' is not a C name"),
        ({"name": "int"}, "1: 'int' is a keyword of C"),
        ({"archs": "[sm_75]"}, "2: unknown architecture 'sm_75'; choose from"),
        ({"archs": "[v100]"}, "2: unknown architecture 'v100'; choose from"),
        ({"shapes": "[{n: 14,336, k: 8}]"}, "6: 14,336 is two values"),
        (
            {"dtypes": "[{name: x, a: bf16, w: int8, quantize_from: fp16}]"},
            "3: quantize_from needs",
        ),
        ({"archs": "[]"}, "2: archs cannot be empty"),
        ({"dtypes": "[bf61]"}, "3: unknown dtype 'bf61'; did you mean 'bf16'?"),
        ({"dtypes": "[e4m3]"}, "3: an fp8 dtype is a mapping"),
        ({"dtypes": "[{name: x, a: int32, w: int8}]"}, "3: unknown input type 'int32'"),
        (
            {"dtypes": "[{name: x, a: bf16, w: fp16, acc: fp16}]"},
            "3: acc for bf16 by fp16 can be fp32",
        ),
        ({"dtypes": "[{name: x, a: int8, w: fp16, acc: int32}]"}, "can be fp32 or fp16, not int32"),
        ({"dtypes": "[{name: x, a: fp16, w: fp16, precision: tf32}]"}, "needs an fp32 input"),
        ({"dtypes": "[{name: x, a: e4m3, w: bf16, fast_accum: true}]"}, "needs fp8 inputs"),
        ({"dtypes": f"[{FP8}, scaling: block, fast_accum: true}}]"}, "none, tensor or row"),
        (
            {"dtypes": "[{name: x, a: int8, w: int8, scaling: row}]"},
            "3: scaled int8 by int8 has to",
        ),
        ({"dtypes": f"[{W4A8}, group_size: 64}}]"}, "3: group_size for int4 with an a of e4m3 can"),
        ({"dtypes": f"[{W4A8}, zero_points: true}}]"}, "3: int4 with an a of e4m3 takes no zero"),
        ({"dtypes": f"[{W4A8}, scaling: row}}]"}, "as in 'scaling: {a: row}'"),
        ({"dtypes": f"[{W4A8}, scaling: {{a: block}}}}]"}, "a can have tensor or row scaling"),
        ({"dtypes": f"[{W4A8}, fast_accum: true}}]"}, "3: leave fast_accum out"),
        ({"dtypes": f"[{W4A8}}}]", "tiles": "[{m: 64, n: 64, tma: true}]"}, "tma takes fp16"),
        ({"dtypes": "[{name: x, a: e5m2, w: int4}]"}, "need an a of fp16 or bf16 or e4m3"),
        ({"dtypes": "[{name: x, a: e4m3, w: nvfp4}]"}, "3: packed nvfp4 weights need an a of"),
        ({"dtypes": "[fp16, float16]"}, "5: the C name t_linear_fp16 is already taken"),
        ({"tiles": "fast"}, "4: unknown set of tiles 'fast'"),
        ({"tiles": "[128x128]"}, "4: a tile is MxNxK"),
        ({"tiles": "[{m: 64, n: wide}]"}, "4: n: input should be a valid integer"),
        ({"tiles": "[{m: 64, n: 64, stage: 3}]"}, "4: unknown key 'stage'; did you mean 'stages'?"),
        ({"tiles": "[96x64x64]"}, "m must be a power of two"),
        ({"tiles": "[{m: 64, n: 64, flex: true}]"}, "flex needs 'backend: cute'"),
        ({"tiles": "[{m: 128, n: 64, cluster: [2, 1]}]"}, "cluster needs tma"),
        ({"tiles": "[{m: 128, n: 64, tma: true, cluster: [1, 2]}]"}, "can only be [2, 1]"),
        ({"tiles": "[{m: 64, n: 64, tma: true}]", "dtypes": "[fp32]"}, "tma takes fp16"),
        ({"tiles": "[{m: 64, n: 64, tma: true}]", "archs": "[80]"}, "only for sm_90"),
        ({"tiles": "[{backend: cute, m: 64, n: 64, tma: true}]"}, "tma needs 'backend: triton'"),
        ({"tiles": "[{backend: cute, m: 64, n: 64, flex: true}]"}, "flex needs swap_ab"),
        (
            {"tiles": "[{backend: cute, m: 64, n: 64, unaligned: true, cluster: [2, 1]}]"},
            "neither pingpong nor a cluster",
        ),
        ({"backends": "[tritan]"}, "did you mean 'triton'?"),
        ({"cublas": "[11]"}, "6: there is a stand-in for cuBLAS 12 and 13, and not for 11"),
        ({"batching": "pointers", "tiles": "[{backend: cute, m: 64, n: 64}]"}, "no pointer arrays"),
        ({"backends": "[]"}, "6: backends cannot be empty"),
        ({"tiles": "[{backend: cute, m: 256, n: 256}]"}, "needs 256 accumulators"),
        ({"tiles": "[{backend: cute, m: 48, n: 64}]"}, "m must be a multiple of 64"),
        ({"tiles": "[{backend: cute, m: 64, n: 64, split_k: 9}]"}, "at most 8 CTAs"),
        ({"tiles": "[{backend: cute, m: 64, n: 64}]", "archs": "[80]"}, "only for sm_90"),
        (
            {"tiles": "[{backend: cute, m: 64, n: 64}]", "archs": "[80, 90]", "fallback": "false"},
            "no tile for sm_80",
        ),
        ({"epilogues": "{}"}, "5: epilogues cannot be empty"),
        ({"epilogues": "{e: [gelu_tan]}"}, "5: unknown step 'gelu_tan'; did you mean 'gelu_tanh'?"),
        ({"epilogues": "{e: [], e: []}"}, "5: the key 'e' is given twice"),
        ({"epilogues": "{e: [bias}"}, "5: while parsing a flow sequence"),
        (
            {"epilogues": "{last: []}", "dtypes": "[{name: error, a: fp16, w: fp16}]"},
            "t_last_error is already taken by the library",
        ),
        ({"shapes": "[{n: 0, k: 8}]"}, "6: n: input should be greater than or equal to 1"),
        ({"shapes": "[{n: 8, k: 8, epilogues: [lineer]}]"}, "6: unknown epilogue 'lineer'"),
        ({"layouts": "[mk_km]"}, "6: unknown layout 'mk_km'"),
        ({"batching": "group"}, "6: unknown batching 'group'; did you mean 'grouped'?"),
        (
            {"dtypes": "[fp32]", "tiles": "[{backend: cute, m: 64, n: 64}]"},
            "takes fp16 or bf16 by the same",
        ),
        (
            {
                "dtypes": f"[{FP8}}}]",
                "layouts": "mk_kn",
                "tiles": "[{backend: cute, m: 64, n: 64}]",
            },
            "other layouts than mk_nk only for fp16 and bf16",
        ),
        (
            {"dtypes": f"[{FP8}, scaling: row}}]", "epilogues": "{quantize: []}"},
            "the C name t_quantize_x is already taken by the op",
        ),
        ({"kernels": "[{name: k, signature: i32, grid: 1}]"}, "6: the key 'file' is missing"),
        ({"kernels": f"[{KERNEL}, file: none.py}}]"}, "6: there is no file"),
        ({"kernels": f"[{KERNEL}, file: spec.yaml, warps: 3}}]"}, "6: warps must be"),
        ({"kernels": f"[{KERNEL}, file: spec.yaml}}]"}, "t_linear_bf16 is already taken by the op"),
        ({"tuning": "missing.jsonl"}, "6: there is no tuning file"),
        ({"groups": "[{archs: [80]}]"}, "6: the C name t_linear_bf16 is already taken"),
        ({"groups": "[{name: other}]"}, "6: unknown key 'name'"),
        ({"shapes": "!!python/object/apply:os.system [x]"}, "6: a spec cannot have YAML tags"),
    ],
)
def test_a_bad_spec_is_explained(tmp_path, keys, message):
    assert message in failure(write_spec(tmp_path, **keys))


@pytest.mark.parametrize(
    ("keys", "d", "acc"),
    [
        ("a: int8, w: int8", "int32", "int32"),
        ("a: int8, w: fp16", "fp16", "fp32"),
        ("a: fp16, w: bf16", "bf16", "fp32"),
        ("a: bf16, w: fp32", "fp32", "fp32"),
        ("a: e4m3, w: e5m2", "fp16", "fp32"),
        ("a: int8, w: float8_e4m3fn", "fp16", "fp32"),
        ("a: e5m2, w: bf16", "bf16", "fp32"),
    ],
)
def test_promotion(tmp_path, keys, d, acc):
    (op,) = read_spec(write_spec(tmp_path, dtypes=f"[{{name: x, {keys}}}]")).ops
    assert (op.program.operands[2].dtype, op.program.product.acc) == (d, acc)


def test_the_order_and_types_of_a_scaled_grouped_ops_fields(tmp_path):
    keys = {"epilogues": "{e: [bias, swiglu]}", "batching": "grouped"}
    spec = read_spec(write_spec(tmp_path, dtypes=f"[{FP8}, d: e4m3, scaling: row}}]", **keys))
    (op,) = spec.ops
    (quantizer,) = spec.helpers
    assert [f"{field.name} {field.dtype}" for field in op.program.operands[3:]] == [
        "offsets int32",
        "a_scale fp32",
        "w_scale fp32",
        "up_w_scale fp32",
        "bias fp32",
        "up_bias fp32",
        "up e4m3",
    ]
    assert quantizer.name == "t_quantize_x"


@pytest.mark.parametrize(("keys", "source"), [("", "e4m3"), (", quantize_from: bf16", "bf16")])
def test_the_quantizers_input_type(tmp_path, keys, source):
    spec = read_spec(write_spec(tmp_path, dtypes=f"{FP8}, d: e4m3, scaling: row{keys}}}"))
    assert plan(spec)[-1].function.operands[0].dtype == source


@pytest.mark.parametrize("backend", ["triton", "cute"])
def test_a_tile_with_too_much_shared_memory(tmp_path, backend):
    tiles = f"\n  - 64x64x32\n  - {{backend: {backend}, m: 128, n: 256, k: 64, stages: 6}}"
    message = failure(write_spec(tmp_path, dtypes="[fp16]", tiles=tiles))
    assert message.startswith(f"6: the tile {backend}_128x256x64_s6")
    assert "294912 bytes" in message
    assert "232448" in message


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "a spec is a mapping"),
        (b"a: 1\r\n\n\n\n# caf\xe9\n", "5: not UTF-8 text: it has the byte 0xe9"),
        (b"name: a\n---\nname: b\n", "single document"),
        (b"archs:\n\t- sm_90\n", "2: "),
        ("name:\u00a0a\narchs: [90]".encode(), "no-break space"),
        (b"#" * 70000, "at most 65536 bytes"),
        (b"a: " + b"[" * 60000, "nest deeper"),
        (b"a: &a [*a]", "nest deeper"),
        (LAUGHS.encode(), "aliases expand to more than 50000"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_spec(tmp_path, content, message):
    (tmp_path / "spec.yaml").write_bytes(content)
    assert message in failure(tmp_path / "spec.yaml")


def test_groups_inherit_and_shapes_find_their_ops(tmp_path):
    path = write_spec(
        tmp_path,
        archs="[80, 90]",
        epilogues="{linear: [], gated: [swiglu], other: [relu]}",
        shapes="[{n: 8, k: 16, m: [1, 2], epilogues: [linear]},"
        " {n: 24, k: 8, m: 3, epilogues: [gated, b]}]",
        groups="[{dtypes: [fp16], archs: [90], fallback: false, epilogues: {b: [bias]}}]",
    )
    assert [(op.name, op.archs, op.fallback, op.shapes) for op in read_spec(path).ops] == [
        ("t_linear_bf16", (80, 90), True, ((1, 8, 16, 1), (2, 8, 16, 1))),
        ("t_gated_bf16", (80, 90), True, ((3, 24, 8, 1),)),
        ("t_other_bf16", (80, 90), True, tuple((m, 4096, 4096, 1) for m in DEFAULT_M)),
        ("t_b_fp16", (90,), False, ((3, 24, 8, 1),)),
    ]


SAMPLE = (ROOT / "tests" / "specs" / "sample.yaml").read_text()
junk = st.sampled_from(
    [*"[]{}:,-#&*!|>'\"%\n\t\\?0 ", "null", "1e9", "-1", "\u2028", "<<", "{a: b}"]
)


@given(
    st.lists(
        st.tuples(st.integers(0, len(SAMPLE)), st.integers(0, 8), junk), min_size=1, max_size=3
    )
)
def test_a_damaged_spec_never_gives_a_traceback(tmp_path, edits):
    text = SAMPLE
    path = tmp_path / "spec.yaml"
    for start, length, replacement in edits:
        text = text[:start] + replacement + text[start + length :]
    path.write_text(text)
    try:
        assert plan(read_spec(path))
    except InputError as error:
        assert str(error).removeprefix(f"{path}:").partition(": ")[0].isdigit()
