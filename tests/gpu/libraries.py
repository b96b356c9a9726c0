"""Builds the libraries that the GPU tests call, each in build/gpu/NAME.

The tests build what they need. For a GPU machine that lacks the compilers, build ahead:

    python tests/gpu/libraries.py [NAME ...]
"""

import importlib
import json
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
FOLDER = ROOT / "build" / "gpu"
# specs/any.yaml is left out, because it is slow to build for all its architectures. The generated
# library `any` is that spec for Hopper alone.
SHIPPED = tuple(sorted(path.stem for path in ROOT.glob("specs/*.yaml") if path.stem != "any"))
# These have their spec in this folder, as NAME.yaml.
WITH_SPEC_FILE = (
    "families",
    "cases",
    "wrong",
    "custom",
    "own",
    "rounding",
    "strips",
    "run_time_helpers",
)
# `spec_of` writes the specs of these.
GENERATED = (
    "steps",
    "hopper",
    "portable",
    "tma",
    "ptx",
    "narrow",
    "formats",
    "gguf_steps",
    "fp8_weights",
    "microscaled",
    "layer_steps",
    "pairs",
    "any",
)
# These take more than one build. Each has a module whose `prepare` fills its folder.
PREPARING_MODULES = {"linked": "linked", "examples": "examples", "generating": "generate_example"}
NAMES = (*WITH_SPEC_FILE, *GENERATED, *PREPARING_MODULES, *SHIPPED)

# The epilogues of the library `steps` take these tiles in turn.
STAGED_TILES = (
    {"m": 128, "n": 64, "cluster": [2, 1]},
    {"m": 64, "n": 96, "cluster": [1, 2], "pingpong": True},
    {"m": 48, "n": 128, "swap_ab": True},
    {"m": 128, "n": 64, "split_k": 2},
    {"m": 48, "n": 128, "swap_ab": True, "flex": True},
    {"m": 64, "n": 64, "unaligned": True},
)
TMA_TILES = (
    {"m": 128, "n": 128, "warps": 8},
    {"m": 128, "n": 128, "warps": 8},
    {"m": 16, "n": 128, "swap_ab": True, "split_k": 2},
)

# The imports below are inside the functions, because tests/support is not yet on the path when this
# file starts as a script, and because aotgemm's builder is needed only where the compilers are.


def steps_groups():
    """A spec's `groups`, with each epilogue in every family, with and without split-K."""
    from epilogue_reference import EPILOGUES

    return [
        {
            "dtypes": [("bf16", "fp16")[index // 4 % 2]],
            "epilogues": {name: steps},
            "tiles": [
                {"backend": "cute", **STAGED_TILES[index % len(STAGED_TILES)]},
                {"backend": "cute", "m": 16, "n": 128, "swap_ab": True, "split_k": 3},
                {"m": 16, "n": 32, "k": 64, "split_k": 2, "direct": index % 2 == 0},
                {"tma": True, **TMA_TILES[index % len(TMA_TILES)]},
            ],
        }
        for index, (name, steps) in enumerate(EPILOGUES.items())
    ]


def any_for_hopper():
    """The shipped spec `any`, with sm_90 as its only target."""
    from ruamel.yaml import YAML

    spec = YAML(typ="safe").load(ROOT / "specs" / "any.yaml")
    return spec | {"archs": [90], "ptx": False}


def generated_spec(name):
    if name == "any":
        return any_for_hopper()

    import combinations
    import fp8_weights
    import gguf_steps
    import layer_steps
    import microscaled_types
    import stored_formats

    make_groups = {
        "steps": steps_groups,
        "hopper": combinations.cute_groups,
        "portable": combinations.triton_groups,
        "tma": combinations.tma_groups,
        "ptx": combinations.triton_groups,
        "narrow": combinations.narrow_groups,
        "formats": stored_formats.identity_groups,
        "gguf_steps": gguf_steps.groups,
        "fp8_weights": fp8_weights.groups,
        "microscaled": microscaled_types.groups,
        "layer_steps": layer_steps.groups,
    }[name]
    first_group, *other_groups = make_groups()
    if name == "fp8_weights":  # only its first group needs a fallback
        other_groups = [group | {"fallback": False} for group in other_groups]
    targets = {"archs": [80], "ptx": True} if name == "ptx" else {"archs": [90]}
    spec = {
        "name": name,
        **targets,
        "fallback": name not in ("hopper", "narrow", "tma"),
        **first_group,
        "groups": other_groups,
    }
    if name == "layer_steps":
        spec["helpers"] = layer_steps.HELPERS | layer_steps.CONVERT_HELPERS
    if name == "formats":
        spec["helpers"] = stored_formats.CONVERT_HELPERS
    return spec


def spec_of(name):
    """The path of a library's spec. A generated spec is written first."""
    from hopper_pairs import recipes

    if name in SHIPPED:
        return ROOT / "specs" / f"{name}.yaml"
    if (HERE / f"{name}.yaml").exists():
        return HERE / f"{name}.yaml"
    FOLDER.mkdir(parents=True, exist_ok=True)
    path = FOLDER / f"{name}.yaml"
    if name == "pairs":
        return recipes.write_spec(path)
    path.write_text(json.dumps(generated_spec(name)))
    return path


def build(name):
    from aotgemm.builder import build as builder

    if name in PREPARING_MODULES:
        importlib.import_module(PREPARING_MODULES[name]).prepare(FOLDER / name)
    else:
        builder.build(spec_of(name), FOLDER / name)


if __name__ == "__main__":
    sys.path[:0] = [str(HERE), str(HERE.parent / "support")]
    for library in sys.argv[1:] or NAMES:
        build(library)
