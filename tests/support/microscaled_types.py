"""What the tests of the microscaled types share: their dtypes, the GPU tests' library of them, and
the bytes that public libraries quantize some activations to."""

import combinations
import layer_steps
import numpy as np
import stored_formats
from support import ROOT

from aotgemm.check import microscaling
from aotgemm.ir.operand import Shape

DTYPES = {
    "nvfp4": {"name": "nvfp4", "a": "nvfp4", "w": "nvfp4"},
    "mxfp4": {"name": "mxfp4", "a": "mxfp4", "w": "mxfp4"},
    "mxfp8": {"name": "mxfp8", "a": "mxfp8", "w": "mxfp4"},
}

# Each dtype's name, with each case of `stored_formats` that has its weights.
CHECKPOINTS = [
    (name, case)
    for name, dtype in DTYPES.items()
    for case in stored_formats.CASES
    if case[1] == dtype["w"]
]

_SAMPLES = np.load(ROOT / "tests/data/microscaling/samples.npz")
X = _SAMPLES["x"]  # bf16 values, as fp32

# Each is a type, a global scale, and the bytes of the codes and of the scales that a library gave.
QUANTIZED = [
    *(
        ("nvfp4", float(scale), _SAMPLES["nvfp4_codes"][index], _SAMPLES["nvfp4_scales"][index])
        for index, scale in enumerate(_SAMPLES["global_scales"])
    ),
    ("mxfp4", 1.0, _SAMPLES["mxfp4_codes"], _SAMPLES["mxfp4_scales"]),
    ("mxfp8", 1.0, _SAMPLES["mxfp8_codes"], _SAMPLES["mxfp8_scales"]),
]
QUANTIZED_IDS = [f"{name}-{global_scale:.2g}" for name, global_scale, _, _ in QUANTIZED]


def identity(kind, size):
    """Returns the bytes and the words of scales of an identity matrix."""
    codes = microscaling.encoded(np.eye(size), kind.code_type)
    ones = microscaling.encoded(np.ones((size, size // kind.block)), kind.scale_type)
    return microscaling.in_bytes(codes, kind), microscaling.in_words(ones)


def groups():
    """The groups of the library `microscaled`. Each type has its default tiles with no steps. The
    other groups have each batching, each type of D, and the tiles with `unit_scales`."""
    nvfp4, mxfp4, mxfp8 = (dtype | {"name": f"{name}_bf16"} for name, dtype in DTYPES.items())
    swapped = {"m": 16, "n": 256, "stages": 3, "warps": 8, "swap_ab": True, "split_k": 2}
    square = {"m": 64, "n": 128, "stages": 3, "warps": 8}
    unit = {"stages": 2, "k": 128, "unit_scales": True}

    def to(name):
        return {"step": "quantize", "dtype": name}

    def group(dtype, batching, tiles, **epilogues):
        return {"dtypes": [dtype], "batching": batching, "tiles": tiles, "epilogues": epilogues}

    return [
        {
            "dtypes": [dtype | {"d": "fp32"} for dtype in DTYPES.values()],
            "epilogues": {"linear": []},
        },
        group(nvfp4, "grouped", [swapped, square], experts=["gather", "swiglu", to("nvfp4")]),
        group(mxfp8, "grouped", [swapped, square], experts=["bias", "swiglu", to("mxfp8")]),
        group(mxfp4, "strided", [square], batch=["residual", "store", "part_sumsq", to("mxfp4")]),
        group(mxfp4, "pointers", [square], crowded=combinations.EPILOGUES["crowded"]),
        group(nvfp4, "none", [square], qwen=layer_steps.EPILOGUES["qwen"]),
        group("bf16", "none", [{"m": 128, "n": 128, "warps": 8, "tma": True}], out=[to("nvfp4")]),
        group(combinations.BY_NAME["tensor"], "none", [square | unit | {"tma": True}], unit=[]),
        group(combinations.BY_NAME["row"], "none", [square | unit], unit=[]),
    ]


def assert_quantizer_gives(run, sample):
    """`run` runs a quantizer, as `check.helpers.call.Run` describes."""
    _, global_scale, codes, scales = sample
    for placement in ("packed", "unaligned"):
        got = run(Shape(len(X), 1, X.shape[1]), placement, {"x": X, "a_global_scale": global_scale})
        np.testing.assert_array_equal(got["a_scale"].astype(np.int32).view(np.uint8), scales)
        np.testing.assert_array_equal(got["a"].astype(np.int8).view(np.uint8), codes)
