"""Lists what a spec can ask of the Hopper family, and writes the spec of the chosen variants.

A *recipe* is a dict with one choice for each key of `CHOICES`. `PLAIN` has the first of each.
"""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from aotgemm.formats.tile import TileError, TileRequest
from aotgemm.ir.compose import StepError
from aotgemm.kernels.hopper import rules
from aotgemm.kernels.hopper.config import Config
from aotgemm.spec.dtype_entry import DtypeEntry
from aotgemm.spec.resolve import program_of
from aotgemm.spec.schema import StepEntry

CHOSEN = Path(__file__).with_name("chosen.jsonl")

# Each is the type of A, that of W, and further keys. "half" stands for the recipe's 16-bit type.
_INPUTS = {
    "16-bit": ("half", "half", {}),
    "tf32": ("fp32", "fp32", {"precision": "tf32"}),
    "int8": ("int8", "int8", {}),
    "fp8": ("e4m3", "e4m3", {}),
    "mixed fp8": ("e5m2", "e4m3", {}),
    "fast fp8": ("e4m3", "e4m3", {"fast_accum": True}),
    "int4": ("half", "int4", {}),
    "int4 by 32": ("half", "int4", {"group_size": 32}),
    "mxfp4": ("half", "mxfp4", {}),
    "nvfp4": ("half", "nvfp4", {}),
    "int8 by row": ("half", "int8", {"group_size": "row"}),
    "int8 by 64": ("half", "int8", {"group_size": 64}),
    "e4m3 by 128": ("half", "e4m3", {"group_size": 128}),
    "e4m3 by 16": ("half", "e4m3", {"group_size": 16}),
    "int4 with fp8": ("e4m3", "int4", {}),
    "mxfp4 with fp8": ("e4m3", "mxfp4", {}),
    "plain int8": ("half", "int8", {}),
    "plain e4m3": ("half", "e4m3", {}),
    "plain e5m2": ("half", "e5m2", {}),
}

# The keys that each choose a step, in the epilogue's order.
_STEPS = {
    "gather": ["gather"],
    "rows": ["row_scale", "rms_parts"],
    "bias": ["bias", "optional bias"],
    "gate": ["swiglu"],
    "matrix": ["residual", "add_c"],
    "head_norm": ["head_norm"],
    "rope": ["rope", "interleaved rope"],
    "kv_cache": ["kv_cache"],
    "store": ["store"],
    "parts": ["part_sumsq"],
    "reduction": ["row_sum", "row_absmax", "row_lse", "row_argmax"],
    "scatter": ["scatter"],
    "quantize": ["quantize"],
}
_LONG_FORMS = {
    "optional bias": {"step": "bias", "optional": True},
    "interleaved rope": {"step": "rope", "pairs": "interleaved", "rotary_dim": 32},
}
_HEAD_STEPS = ("head_norm", "rope", "kv_cache")

_PROGRAM_CHOICES = {
    "inputs": list(_INPUTS),
    "half": ["bf16", "fp16"],
    "d": ["half", "fp32", "e4m3", "int32"],
    "a_scaling": ["none", "row", "block"],
    "w_scaling": ["none", "row", "block"],
    "zero_points": [False, True, "float"],
    "batching": ["none", "strided", "grouped"],
    "layout": ["mk_nk", "mk_kn", "km_nk", "km_kn"],
    **{key: [None, *steps] for key, steps in _STEPS.items()},
}
_TILE_CHOICES = {
    "m": [64, 8, 16, 32, 48, 96, 128, 192, 256],
    "n": [64, 32, 96, 128, 192, 256],
    "k": [None, 128, 256],
    "stages": [None, 2, 3],
    "warps": [None, 4, 8],
    "split_k": [1, 2, 3],
    "cluster": [(1, 1), (2, 1), (1, 2), (2, 2)],
    "pingpong": [False, True],
    "swap_ab": [False, True],
    "direct": [None, False, True],
    "flex": [False, True],
    "unaligned": [False, True],
}
CHOICES = _PROGRAM_CHOICES | _TILE_CHOICES
PLAIN = {key: choices[0] for key, choices in CHOICES.items()}


def _dtype(recipe):
    a, w, further = _INPUTS[recipe["inputs"]]
    types = {"a": a, "w": w, "d": recipe["d"]}
    keys = {key: recipe["half"] if name == "half" else name for key, name in types.items()}
    scaling = {side: recipe[f"{side}_scaling"] for side in "aw"}
    scaled = {side: kind for side, kind in scaling.items() if kind != "none"}
    if scaled:
        keys["scaling"] = scaled
    if recipe["zero_points"]:
        keys["zero_points"] = recipe["zero_points"]
    return keys | further


def _steps(recipe):
    names = [recipe[key] for key in _STEPS if recipe[key]]
    steps = [dict(_LONG_FORMS.get(name, {"step": name})) for name in names]
    on_heads = [step for step in steps if step["step"] in _HEAD_STEPS]
    if on_heads:
        on_heads[0]["head_dim"] = 64
    return steps


def _tile(recipe):
    given = {key: recipe[key] for key in _TILE_CHOICES if recipe[key] != PLAIN[key]}
    return {"backend": "cute", "m": recipe["m"], "n": recipe["n"]} | given


def _as_text(value):
    """The spec's reader gives the schema each scalar as text."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    return value if isinstance(value, tuple) else str(value).lower()


@cache
def _program(*choices):
    recipe = dict(zip(_PROGRAM_CHOICES, choices, strict=True))
    try:
        dtype = DtypeEntry.model_validate(_as_text({"name": "x", **_dtype(recipe)}))
        steps = [StepEntry.model_validate(_as_text(step)) for step in _steps(recipe)]
        program = program_of(steps, dtype, recipe["batching"])
    except (ValidationError, StepError):
        return None
    # A quantizer needs an input type of its own where D is no float that it could take.
    if "quantize" in dtype.helpers and recipe["d"] not in ("half", "fp32"):
        return None
    return replace(program, layout=recipe["layout"])


def config_of(recipe):
    """The kernel's `Config` for a recipe, or None if the spec or the family's rules refuse it."""
    program = _program(*(recipe[key] for key in _PROGRAM_CHOICES))
    if program is None or rules.refusal(program):
        return None
    request = TileRequest.from_keys({"swizzle": None} | {key: recipe[key] for key in _TILE_CHOICES})
    try:
        tile = rules.complete(request, program, [90])
        rules.check(tile, program)
    except TileError:
        return None
    return Config(tile, program)


def read_chosen():
    lines = map(json.loads, CHOSEN.read_text().splitlines())
    recipes = [PLAIN | changes for changes in lines]
    return [recipe | {"cluster": tuple(recipe["cluster"])} for recipe in recipes]


def write_chosen(recipes):
    """A line has only the choices that differ from the plain recipe's."""
    lines = []
    for recipe in recipes:
        changes = {key: choice for key, choice in recipe.items() if choice != PLAIN[key]}
        lines.append(json.dumps(changes) + "\n")
    CHOSEN.write_text("".join(sorted(lines)))


def write_spec(path):
    """Writes the chosen set as the spec of `pairs`. Line N of the set gives the op pairs_vN_*."""
    dtype_names, groups = {}, []
    for line, recipe in enumerate(read_chosen(), 1):
        dtype = _dtype(recipe)
        name = dtype_names.setdefault(json.dumps(dtype), f"t{len(dtype_names)}")
        steps = [step if len(step) > 1 else step["step"] for step in _steps(recipe)]
        groups.append(
            {
                "dtypes": {"name": name, **dtype},
                "epilogues": {f"v{line}": steps},
                "batching": recipe["batching"],
                "layouts": recipe["layout"],
                "tiles": [_tile(recipe)],
            }
        )
    keys = {"name": "pairs", "archs": 90, "fallback": False, **groups[0], "groups": groups[1:]}
    path.parent.mkdir(parents=True, exist_ok=True)
    # Without JSON's quotes this is still YAML, and it stays well within a spec's limit on size.
    path.write_text(json.dumps(keys).replace('"', ""))
    return path
