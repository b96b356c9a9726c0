"""The dtypes with microscaled activations, and the public libraries' samples of those types."""

import numpy as np
import stored_formats
from support import ROOT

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


def assert_quantizer_gives(run, sample):
    """`run` runs a quantizer, as `check.helpers.call.Run` describes."""
    _, global_scale, codes, scales = sample
    for placement in ("packed", "unaligned"):
        got = run(Shape(len(X), 1, X.shape[1]), placement, {"x": X, "a_global_scale": global_scale})
        np.testing.assert_array_equal(got["a_scale"].astype(np.int32).view(np.uint8), scales)
        np.testing.assert_array_equal(got["a"].astype(np.int8).view(np.uint8), codes)
