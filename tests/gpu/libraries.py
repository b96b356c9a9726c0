"""The libraries that the GPU tests call. Run this file to build them ahead, in build/gpu/."""

import json
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
FOLDER = ROOT / "build" / "gpu"
NAMES = ("families", "cases", "steps")

STAGED = (
    {"m": 128, "n": 64, "cluster": [2, 1]},
    {"m": 64, "n": 96, "cluster": [1, 2], "pingpong": True},
    {"m": 48, "n": 128, "swap_ab": True},
    {"m": 128, "n": 64, "split_k": 2},
)


def steps_spec():
    """Each epilogue on both back ends, with and without split-K."""
    from independent import EPILOGUES

    groups = [
        {
            "dtypes": [("bf16", "fp16")[index // 4 % 2]],
            "epilogues": {name: steps},
            "tiles": [
                {"backend": "cute", **STAGED[index % 4]},
                {"backend": "cute", "m": 16, "n": 128, "swap_ab": True, "split_k": 3},
                {"m": 16, "n": 32, "k": 64, "split_k": 2, "direct": index % 2 == 0},
            ],
        }
        for index, (name, steps) in enumerate(EPILOGUES.items())
    ]
    path = FOLDER / "steps.yaml"
    FOLDER.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"name": "steps", "archs": [90], **groups[0], "groups": groups[1:]}))
    return path


def build(name):
    from aotgemm import builder

    builder.build(steps_spec() if name == "steps" else HERE / f"{name}.yaml", FOLDER / name)


if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))
    for library in NAMES:
        build(library)
