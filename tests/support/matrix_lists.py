"""Writes the list of examples/any_model for a model, from what `init` knows about it.

The tensors are only sizes, so the list suits the stand-in driver. specs/any.yaml has no op for some
steps, such as GELU. A runtime applies those after a plain product, and the list has that product.
"""

from dataclasses import replace

import numpy as np
from any_model import line

from aotgemm.binding.checkpoint import Checkpoint, tensor_bytes
from aotgemm.init.needs import find_needs
from aotgemm.init.sharding import Sharding
from aotgemm.init.source.locate import read_checkpoint
from aotgemm.ir.dtypes import BITS, FLOATS, bytes_of
from aotgemm.ir.packing import Packing

M = 16
DEEPSEEK_V4_GATE = '{gate: "silu(min(gate, 10.0)) * clamp(up, -10.0, 10.0)"}'


def needs_on_hopper(model, quantize_activations=False):
    """Returns what `init` finds that the model in this folder needs, unsplit and unfused."""
    return find_needs(
        read_checkpoint(str(model)),
        Sharding(),
        fuse=False,
        requested_dtype=None,
        quantize_activations=quantize_activations,
        archs=[90],
    )


def model_lines(model, folder, quantize_activations=False):
    """Returns the lines for each distinct GEMM of a model. Any files go into `folder`."""
    needs = needs_on_hopper(model, quantize_activations)
    lines = []
    for projection in dict.fromkeys(needs.projections):
        for product in _products(projection):
            lines += _product_lines(product, folder)
    return lines


def _products(projection):
    """Leaves out the steps that specs/any.yaml lacks. A gate and its up are then two products."""
    has_bias = any(matrix.bias for matrix in projection.matrices)
    is_swiglu = projection.steps == ("swiglu",) and not has_bias
    is_gpt_oss = projection.gated and has_bias and projection.format.w == "mxfp4"
    is_deepseek_v4 = projection.steps == (DEEPSEEK_V4_GATE,) and (
        projection.format.w == "mxfp4" or projection.format.w_scaling == "block"
    )
    if not projection.steps or is_swiglu or is_gpt_oss or is_deepseek_v4:
        return [projection]
    plain = replace(projection, steps=(), gated=False, adds_residual=False)
    if projection.gated:
        return [replace(plain, matrices=(matrix,)) for matrix in projection.matrices]
    return [plain]


def _product_lines(projection, folder):
    matrices = projection.matrices
    w, up = (matrices[:1], matrices[1:]) if projection.gated else (matrices, ())
    n, k = sum(matrix.n for matrix in w), w[0].k
    types = _types(projection.format, is_joined=len(w) > 1)
    keys = {"name": projection.name, "m": M, "k": k, "experts": projection.experts or None, **types}
    keys |= {"x": M * k * 2, "y": M * n * 2}

    steps = []
    if projection.experts and not projection.name.endswith("down"):
        steps.append("gather")
    if any(matrix.bias for matrix in matrices):
        steps.append("bias")
        keys["bias"] = max(projection.experts, 1) * n * 2
        keys["up_bias"] = keys["bias"] if up else None
    steps += map(_step_text, projection.steps)
    if projection.adds_residual and not projection.experts:
        steps.append("residual")
        keys["residual"] = keys["y"]
    keys["steps"] = ",".join(steps)

    lines = []
    for keyword, group in (("w", w), ("up", up)):
        if _is_packed(projection.format):
            lines += [line(keyword, _packed_keys(matrix, folder)) for matrix in group]
        elif group:
            lines.append(line(keyword, _plain_keys(group[0], n)))
    return [*lines, line("op", keys)]


def _step_text(step):
    """Turns init's YAML, `swiglu` or `{gate: "FORMULA"}`, into the table's spelling."""
    if not step.startswith("{"):
        return step
    formula = step.split('"')[1]
    return f"gate({formula.replace(' ', '')})"


def _is_packed(format):
    """specs/any.yaml has no int8 activations, so it packs all int8 weights."""
    return bool(format.pack_format) or format.w == "int8"


def _types(format, is_joined):
    if _is_packed(format):
        types = {"w_type": format.w if format.pack_format in ("", "PLAIN") else None}
        if format.packed_with_quantized_a:
            types |= {"a_type": format.quantized_a_type, "a_scaling": format.a_scaling}
        return types
    if format.w in FLOATS:
        dtype = "fp16" if format.w == "fp16" else "bf16"
        return {"a_type": dtype, "w_type": dtype, "d_type": dtype}
    # Joined matrices each have their own single scale, so the result needs one for each row.
    w_scaling = "row" if is_joined and format.w_scaling == "tensor" else format.w_scaling
    a_scaling = "block" if w_scaling == "block" else "row"
    return {"a_type": format.w, "w_type": format.w, "a_scaling": a_scaling, "w_scaling": w_scaling}


def _plain_keys(matrix, n):
    elements = max(matrix.experts, 1) * n * matrix.k
    dtype = matrix.format.w
    keys = {"n": n, "type": dtype, "transposed": int(matrix.transposed)}
    keys["codes"] = bytes_of(dtype, elements)
    keys["scales"] = None if dtype in FLOATS else elements  # which is enough for any scaling
    return keys


def _packed_keys(matrix, folder):
    format = matrix.format
    name = format.pack_format or "PLAIN"
    experts = max(matrix.experts, 1)
    keys = {"format": name, "n": matrix.n}
    options = {}
    if not name.startswith(("GGUF", "MXFP4", "NVFP4")):
        group_size = format.block.columns if format.block.columns > 1 else -1
        options = {
            "bits": BITS[format.w],
            "group_size": group_size,
            "scale_rows": format.block.rows,
        }

    part = Checkpoint(name, matrix.n, matrix.k, codes=None, **options)
    sizes = tensor_bytes(part, Packing(format.w, format.group_size, "none", "bf16"), scale_bytes=2)
    is_present = {
        "codes": True,
        "scales": True,
        "zeros": format.zero_points != "false",
        "g_idx": False,
        "global_scale": format.w == "nvfp4",
    }
    keys |= {tensor: size * experts for tensor, size in sizes.items() if is_present[tensor]}
    if format.act_order:  # The host reads g_idx, so it has to be real.
        groups = np.arange(matrix.k, dtype=np.int32)[::-1] // format.block.columns
        keys |= {"act_order": 1, "g_idx": f"g_idx_{matrix.k}_{experts}.bin"}
        np.tile(groups, experts).tofile(folder / keys["g_idx"])
    return keys | options
