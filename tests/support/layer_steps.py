"""Computes the steps of a whole layer in float64, with none of aotgemm's code.

These are the steps that no formula can express: norms, RoPE, the KV cache, quantizing, gather and
scatter. The module also has the epilogues and helpers that the tests build with them, and inputs.
"""

from itertools import pairwise

import numpy as np
from combinations import BY_NAME, dtype
from epilogue_reference import ACTIVATIONS, OUTPUT_TYPES, apply_scales

Q_HEADS, KV_HEADS = 3, 1
TABLE_ROWS = 50  # of RoPE's tables of cosines and sines
BLOCKS, BLOCK_SIZE = 60, 4  # of the KV cache
A_ROWS = 23  # that `gather` picks from
PER_GROUP = ("w", "up", "w_scale", "up_w_scale")  # the operands that differ between groups


def step(name, **keys):
    return {"step": name, **keys}


EPILOGUES = {
    "qwen": ["rms_parts", step("head_norm", head_dim=128), "rope", "kv_cache"],
    "partial": [
        "bias",
        step("rope", head_dim=64, rotary_dim=48, dtype="fp32", index="int32"),
        step("kv_cache", dtype="e4m3", index="int32"),
    ],
    "gemma": [
        "residual",
        step("rope", head_dim=32, pairs="interleaved"),
        step("head_norm", plus_one=True),
        "store",
    ],
    "wide": [step("head_norm", head_dim=256), step("rope", rotary_dim=64, pairs="interleaved")],
    "norm": ["residual", "store", "part_sumsq", "col_scale"],
    "gate": ["rms_parts", "swiglu", "quantize"],
    "static": ["bias", step("quantize", scaling="tensor", dtype="e5m2")],
    "greedy": ["row_argmax"],
    "moe_in": ["gather", "swiglu", step("quantize", dtype="int8")],
    "moe_out": ["gather", "row_scale", "scatter"],
}
BF16 = dtype("bf16", "bf16", "bf16")
QUANTIZED = [BY_NAME[name] for name in ("block", "int4", "row", "block8")]
DTYPES = [BF16, *QUANTIZED]
HELPERS = {
    "rms": {"helper": "rms_norm", "dtype": "fp16"},
    "rms_narrowed": {"helper": "rms_norm", "dtype": "fp32", "to": "fp16"},
    "rms_row": {"helper": "rms_norm", "scaling": "row", "to": "int8", "plus_one": True},
    "rms_block": {"helper": "rms_norm", "scaling": "block"},
    "rms_static": {"helper": "rms_norm", "scaling": "tensor", "dtype": "fp32"},
    "static": {"helper": "quantize"},
    "qwen": {"helper": "route", "experts": 128, "top_k": 8},
    "plain": {"helper": "route", "experts": 6, "top_k": 2, "renormalize": False, "dtype": "fp32"},
    "deepseek": {
        "helper": "route",
        "experts": 60,
        "top_k": 6,
        "score": "sigmoid",
        "n_group": 6,
        "topk_group": 2,
        "dtype": "fp32",
    },
    "llama4": {
        "helper": "route",
        "experts": 16,
        "top_k": 1,
        "score": "sigmoid",
        "renormalize": False,
        "sorted_weights": True,
    },
    "sorted": {"helper": "route", "experts": 5, "top_k": 3, "sorted_weights": True},
    "combine": {"helper": "combine", "top_k": 6},
}
FLOATS = ("fp32", "fp16", "bf16")
CONVERT_HELPERS = {
    f"{source}_to_{target}": {"helper": "convert", "from": source, "to": target}
    for source in FLOATS
    for target in FLOATS
}


def long_form(name):
    """An epilogue's steps, each as a dict."""
    return [entry if isinstance(entry, dict) else step(entry) for entry in EPILOGUES[name]]


def batching(name):
    return "grouped" if name.startswith("moe") else "none"


def head_dim(name):
    """It is 0 for an epilogue with no step that works on heads."""
    return next((entry["head_dim"] for entry in long_form(name) if "head_dim" in entry), 0)


def indexes(m, random):
    """The integer operands by name. Some slots and rows are -1, which a kernel has to skip."""
    slots = random.permutation(BLOCKS * BLOCK_SIZE)[:m]
    slots[1::4] = -1
    targets = random.permutation(m)
    targets[2::5] = -1
    return {
        "q_heads": Q_HEADS,
        "kv_heads": KV_HEADS,
        "table_rows": TABLE_ROWS,
        "a_rows": A_ROWS,
        "blocks": BLOCKS,
        "block_size": BLOCK_SIZE,
        "slot_mapping": slots,
        "d_index": targets,
        "positions": random.integers(0, TABLE_ROWS, m),
        "a_index": random.integers(0, A_ROWS, m),
    }


def _rotate(heads, cos, sin, options):
    """Applies RoPE in place, by reading each pair as a complex number."""
    width = options.get("rotary_dim", heads.shape[2])
    if options.get("pairs") == "interleaved":
        first, second = slice(0, width, 2), slice(1, width, 2)
    else:
        first, second = slice(0, width // 2), slice(width // 2, width)
    rotated = (heads[:, :, first] + 1j * heads[:, :, second]) * (cos + 1j * sin)[:, None]
    heads[:, :, first] = rotated.real
    heads[:, :, second] = rotated.imag


def _normalize(heads, weight, eps, options):
    """Applies the RMS norm of each head in place."""
    heads /= np.sqrt((heads**2).mean(2, keepdims=True) + eps)
    heads *= weight + options.get("plus_one", 0)


def _cache(heads, slots, scale):
    cache = np.full((BLOCKS * BLOCK_SIZE, *heads.shape[1:]), np.nan)
    kept = slots >= 0
    cache[slots[kept]] = heads[kept] / scale
    return cache.reshape(len(cache), -1)


def _run_on_heads(options, heads, values, outputs):
    """Runs a step on `heads`, a view of the result with the axes [M, head, head_dim]."""
    q, k, v = np.split(heads, [Q_HEADS, Q_HEADS + KV_HEADS], axis=1)
    match options["step"]:
        case "head_norm":
            _normalize(q, values["q_norm"], values["head_eps"], options)
            _normalize(k, values["k_norm"], values["head_eps"], options)
        case "rope":
            cos = values["cos"][values["positions"]]
            sin = values["sin"][values["positions"]]
            _rotate(q, cos, sin, options)
            _rotate(k, cos, sin, options)
        case "kv_cache":
            outputs["k_cache"] = _cache(k, values["slot_mapping"], values.get("k_scale", 1))
            outputs["v_cache"] = _cache(v, values["slot_mapping"], values.get("v_scale", 1))


def _reduce_column_blocks(reduction, x, width):
    return reduction.reduceat(x, np.arange(0, x.shape[1], width), axis=1)


def _products(values, scalings):
    """Returns A's products with W and with the up projection's weights. Rows in no group are NaN,
    as they stay unwritten, and so is all of the second product in an op with no gate."""
    rows = values.get("a_index", slice(None))
    products = np.full((2, len(values["a"][rows]), values["w"].shape[1]), np.nan)
    for group, (first, end) in enumerate(pairwise(values["offsets"])):
        factors = {name: values[name][group] for name in PER_GROUP if name in values}
        factors |= {name: values[name] for name in ("a", "a_scale") if name in values}
        apply_scales(factors, *scalings)
        for product, name in zip(products, ("w", "up"), strict=True):
            if name in factors:
                product[first:end] = factors["a"][rows][first:end] @ factors[name].T
    return products


def run(name, values, scalings):
    """Returns an epilogue's outputs by name, with NaN for what stays unwritten. The operands of
    PER_GROUP have a first axis for the groups, even where there is only one."""
    x, up = _products(values, scalings)
    k = values["a"].shape[1]
    outputs = {}
    for options in long_form(name):
        match options["step"]:
            case "rms_parts":
                factor = (values["parts"].sum(1, keepdims=True) / k + values["eps"]) ** -0.5
                x, up = x * factor, up * factor
            case "bias" | "residual" as field:
                x = x + values[field]
            case "row_scale" | "col_scale" as field:
                x = x * values[field]
            case "swiglu":
                x = ACTIVATIONS["silu"](x) * up
            case "store":
                outputs["aux"] = x.copy()
            case "part_sumsq":
                outputs["part_sumsq"] = _reduce_column_blocks(np.add, x * x, 64)
            case "row_argmax":
                outputs["row_argmax"] = x.argmax(1)[:, None]
            case "head_norm" | "rope" | "kv_cache":
                _run_on_heads(options, x.reshape(len(x), -1, head_dim(name)), values, outputs)
            case "quantize" if options.get("scaling") == "tensor":
                x = x / values["d_scale"]
            case "quantize":
                largest = OUTPUT_TYPES[options.get("dtype", "e4m3")].largest
                outputs["d_scale"] = _reduce_column_blocks(np.maximum, np.abs(x), 128) / largest
                x = x / outputs["d_scale"][:, np.arange(x.shape[1]) // 128]
            case "scatter":
                kept = values["d_index"] >= 0
                moved = np.full_like(x, np.nan)
                moved[values["d_index"][kept]] = x[kept]
                x = moved
    return outputs | {"d": x}


def inputs(name, program, m, k, random):
    """Returns the problem's shape, and values by name for each input but packed weights."""
    n = (Q_HEADS + 2 * KV_HEADS) * head_dim(name) or 400
    # A grouped op gets two empty groups, and a row at each end that is in no group.
    offsets = [1, 1, m // 3, m // 3, m - 1] if program.grouped and m > 3 else [0, m]
    batch = len(offsets) - 1
    integers = indexes(m, random) | {"offsets": np.array(offsets)}
    values = {"offsets": integers["offsets"]}
    for slot, operand in enumerate(program.operands):
        rows = integers[program.operands[operand.row_count].name] if operand.row_count else m
        size = operand.extent(rows, n, k, batch)
        if operand.name in PER_GROUP:
            size = (batch, n, k) if operand.kind == "weight" else (batch, *size)
        if operand.name in integers:
            values[operand.name] = integers[operand.name]
        elif operand.kind == "k_parts":
            values[operand.name] = random.uniform(0.5, 1.5, size) * 32
        elif operand.scales or operand.kind in ("scalar", "device_scalar"):
            values[operand.name] = random.uniform(0.5, 1.5, size)
        elif operand.kind in ("activation", "weight"):
            # Small multiples of a power of two make every type's sums exact. A is in slot 0.
            divisor = 1 if slot == 0 else 8
            values[operand.name] = random.integers(-2, 2, size, endpoint=True) / divisor
        elif not operand.output:
            values[operand.name] = random.standard_normal(size)
    return (m, n, k, batch), values


def assert_close(name, values, program, results, written):
    """Checks a kernel's results. `written` says which elements of each result the kernel wrote."""
    scalings = program.product.a_scaling, program.product.w_scaling
    expected = run(name, values, scalings)
    assert results.keys() == expected.keys()
    for operand in program.operands:
        if not operand.output:
            continue
        got, want = results[operand.name], expected[operand.name]
        exists = ~np.isnan(want)
        assert not (written[operand.name] & ~exists).any(), operand.name
        relative_error, absolute_error, largest = OUTPUT_TYPES[operand.dtype]
        want = np.clip(want, -largest, largest)
        fp32_error = 2e-5 * np.abs(want[exists]).max(initial=0)
        allowed = relative_error * np.abs(want) + absolute_error + fp32_error
        if operand.name == "row_argmax":
            allowed = 0
        wrong = exists & ~(np.abs(got - want) <= allowed)
        assert not wrong.any(), (operand.name, np.argwhere(wrong)[0], got[wrong][0], want[wrong][0])


def _cute_tiles(name, index, entry, n):
    tiles = [
        {"m": 8, "n": n, "swap_ab": True, "split_k": 2},
        {"m": 48, "n": n, "swap_ab": True},
    ]
    if entry is BF16:
        tiles.append({"m": 128, "n": 128 if name == "moe_out" else 256, "cluster": [2, 1]})
        tiles.append({"m": 64, "n": 256, "split_k": 2})
        if n == 128:
            scatters = "scatter" in EPILOGUES[name]
            tiles.append({"m": 32, "n": n, "swap_ab": True, "pingpong": True, "direct": scatters})
        if batching(name) == "none":
            flag = "unaligned" if index % 2 else "flex"
            tiles.append({"m": 32, "n": n, "swap_ab": True, flag: True})
    elif entry["a"] == "e4m3":
        tiles.append({"m": 128 if n > 128 else 192, "n": n})
    return [{"backend": "cute", **tile} for tile in tiles]


def _triton_tiles(entry, n):
    tiles = []
    if entry["a"] == entry["w"]:
        tiles.append({"m": 16384 // n, "n": n, "stages": 3, "warps": 8, "tma": True})
    if entry is BF16:
        tiles.append({"m": 16, "n": n, "k": 64, "stages": 2, "warps": 8, "split_k": 2})
    return tiles


def groups():
    """A spec's `groups`, with each epilogue in bf16 and in one quantized dtype. The tiles cover
    every family, with and without swap_ab, and split-K."""
    found = []
    for index, (name, steps) in enumerate(EPILOGUES.items()):
        # A tile has to span a whole head or a block of 128 scaled columns, twice over if gated.
        n = max(128, head_dim(name)) * (2 if "swiglu" in steps else 1)
        for entry in (BF16, QUANTIZED[index % len(QUANTIZED)]):
            group = {
                "dtypes": [entry],
                "epilogues": {name: steps},
                "batching": batching(name),
                "tiles": _cute_tiles(name, index, entry, n) + _triton_tiles(entry, n),
            }
            found.append(group)
    return found
