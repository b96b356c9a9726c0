"""Reads a model's quantization settings into a `Scheme`, with one reader for each quant_method."""

import re
from collections.abc import Callable
from dataclasses import replace

from aotgemm.init.source.config import Config
from aotgemm.init.weights.formats import (
    MXFP4,
    PER_ROW,
    UNQUANTIZED_ACTIVATIONS_NOTE,
    Format,
    FormatError,
    ScaleBlock,
    block_scaled,
    eight_bit,
    made_for_fp4_a,
    packed,
    signed_int4,
)
from aotgemm.init.weights.patterns import MAX_PATTERNS, TOO_MANY, MatchMode, Patterns
from aotgemm.init.weights.scheme import Rule, Scheme
from aotgemm.ir.dtypes import ALIASES, FP8, Dtype
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.program import Scaling

# The keys under which quantizers list the modules that they left alone.
_IGNORE_KEYS = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules")
# The methods that do not match the entries of those lists by the components of a name.
_MATCH_MODES: dict[str, MatchMode] = {"awq": "substring", "compressed-tensors": "whole"}

_STATIC_GROUPS_NOTE = "With static_groups, g_idx is in order: pass it, and leave act_order at 0."


def read_scheme(settings: Config, tied_head: bool) -> Scheme:
    """`tied_head` says that the head is the table of embeddings, so the default spares it."""
    if not settings.values:
        return Scheme()
    implied_method = "modelopt" if settings.get("quant_algo") else None
    method = settings.one_of("quant_method", _READERS, implied_method)
    try:
        scheme = _READERS[method](settings)
    except FormatError as error:
        raise settings.error(str(error)) from None

    if tied_head:
        scheme.default_kinds = tuple(kind for kind in scheme.default_kinds if kind != "head")
    ignored = [entry for key in _IGNORE_KEYS for entry in settings.strings(key)]
    scheme.ignored = Patterns(settings, ignored, _MATCH_MODES.get(method, "components"))
    scheme.source = settings.source
    scheme.pattern_count = scheme.ignored.count + sum(rule.modules.count for rule in scheme.rules)
    expert_indices = re.findall(r"experts\W+(\d{1,4})", str(settings.values))
    scheme.named_experts = tuple(sorted({int(index) for index in expert_indices}))
    return scheme


def has_fp8_cache(settings: Config) -> bool:
    """Whether the checkpoint has scales for a KV cache in FP8."""
    cache = settings.get("kv_cache_quant_algo", settings.get("kv_cache_scheme"))
    if isinstance(cache, dict):
        cache_settings = Config(settings.source, cache)
        return cache_settings.says("type", "float") and cache_settings.says("num_bits", 8)
    return str(cache).lower() == "fp8"


def _scale_block(settings: Config, key: str) -> ScaleBlock:
    sizes = settings.integers(key)
    if len(sizes) != 2 or min(sizes) < 1:
        raise settings.wrong_value(key, "two sizes")
    return ScaleBlock(rows=sizes[0], columns=sizes[1])


def _integer_type(settings: Config, bits_key: str) -> Dtype:
    bits = settings.size(bits_key)
    if bits not in (4, 8):
        raise settings.error(
            f"aotgemm reads this method's integers of 4 and 8 bits, and '{bits_key}' is {bits}"
        )
    return "int4" if bits == 4 else "int8"


# FP8, MXFP4 and W4AFP8


def _fp8_types_by_name() -> dict[str, Dtype]:
    types: dict[str, Dtype] = {}
    for dtype in FP8:
        types[dtype] = dtype
        types |= {alias: dtype for alias, meaning in ALIASES.items() if meaning == dtype}
    return types


def _read_fp8(settings: Config) -> Scheme:
    types = _fp8_types_by_name()
    w = types[settings.one_of("fmt", types, "e4m3")]
    is_static = settings.one_of("activation_scheme", ("dynamic", "static"), "dynamic") == "static"
    if settings.get("weight_block_size") is None:
        a_scaling: Scaling = "tensor" if is_static else "row"
        return Scheme(default=eight_bit(w, a_scaling, w_scaling="tensor"))
    weight_format = block_scaled(w, _scale_block(settings, "weight_block_size"))
    if is_static and not weight_format.pack_format:
        weight_format = eight_bit(w, a_scaling="tensor", w_scaling="block")
    return Scheme(default=weight_format)


def _read_fbgemm_fp8(_settings: Config) -> Scheme:
    return Scheme(default=eight_bit("e4m3", a_scaling="row", w_scaling="row"))


def _read_mxfp4(_settings: Config) -> Scheme:
    return Scheme(default=MXFP4, default_kinds=("expert",))


def _read_w4afp8(settings: Config) -> Scheme:
    """The routed experts are int4 with static scales for A, and the other matrices block FP8."""
    experts = signed_int4(2, settings.size("group_size", 128))
    experts = replace(experts, checkpoint_a_scaling="tensor")
    settings = settings.with_defaults({"weight_block_size": [SCALE_BLOCK, SCALE_BLOCK]})
    return Scheme(
        rules=[Rule(Patterns(settings, ["experts"]), experts)],
        default=block_scaled("e4m3", _scale_block(settings, "weight_block_size")),
        quantizes_activations=True,
    )


# GPTQ and AWQ


def _read_gptq(settings: Config) -> Scheme:
    scheme = Scheme(default=_gptq_format(settings))
    overrides = settings.section("dynamic")
    if settings.flag("lm_head"):
        scheme.default_kinds += ("head",)

    # Each key of `dynamic` is a regular expression. The prefix "-:" leaves the modules that it
    # matches unquantized, and "+:" gives them settings of their own.
    if len(overrides.values) > MAX_PATTERNS:
        raise settings.error(TOO_MANY)
    for key in overrides.values:
        weight_format = None
        if not key.startswith("-:"):
            weight_format = _gptq_format(overrides.section(key).with_defaults(settings.values))
        expression = re.sub("^[-+]:", "", key)
        scheme.rules.append(Rule(Patterns(settings, [f"re:{expression}"]), weight_format))

    # With this list, the layers' other modules stay unquantized.
    list_key = "modules_in_block_to_quantize"
    if settings.get(list_key):
        modules = Patterns(settings, _flattened_strings(settings, list_key))
        scheme.rules.append(Rule(modules, scheme.default))
        scheme.default_kinds = tuple(kind for kind in scheme.default_kinds if kind == "head")
    return scheme


def _flattened_strings(settings: Config, key: str) -> list[str]:
    """Reads a string, or a list whose entries are strings or lists of strings."""
    value = settings.get(key)
    entries = value if isinstance(value, list) else [value]
    strings = []
    for entry in entries:
        strings += Config(settings.source, {key: entry}).strings(key)
    return strings


def _gptq_format(settings: Config) -> Format:
    group_size = settings.size("group_size", 128, least=PER_ROW)
    # With static groups, only the order of quantizing changes, and each column keeps its group.
    sorts_columns = settings.flag("desc_act") and group_size != PER_ROW
    has_static_groups = sorts_columns and settings.flag("static_groups")
    layout = "marlin" if settings.flag("is_marlin_format") else settings.get("format", "gptq")
    pack_format = settings.one_of("checkpoint_format", ("gptq", "gptq_v2"), layout).upper()
    settings.one_of("pack_dtype", ("int32",), "int32")
    return packed(
        pack_format,
        _integer_type(settings, "bits"),
        group_size,
        zero_points=not settings.flag("sym", True),
        note=_STATIC_GROUPS_NOTE if has_static_groups else "",
        act_order=sorts_columns and not has_static_groups,
    )


def _read_awq(settings: Config) -> Scheme:
    settings = settings.with_defaults(
        {"bits": settings.get("w_bit", 4), "group_size": settings.get("q_group_size", 128)}
    )
    settings.one_of("version", ("gemm",), settings.get("format", "gemm"))
    if settings.size("bits") != 4 or not settings.flag("zero_point", True):
        raise settings.error("aotgemm has AWQ only with 'bits' 4 and with 'zero_point'")
    group_size = settings.size("group_size", least=PER_ROW)
    return Scheme(default=packed("AWQ", "int4", group_size, zero_points=True))


# NVIDIA's Model Optimizer

_MODELOPT_FORMATS = {
    "fp8": eight_bit("e4m3", a_scaling="tensor", w_scaling="tensor"),
    "fp8_per_channel_per_token": eight_bit("e4m3", a_scaling="row", w_scaling="row"),
    "nvfp4": made_for_fp4_a(
        packed("NVFP4", "nvfp4", group_size=16, note=UNQUANTIZED_ACTIVATIONS_NOTE)
    ),
    "w4a16_nvfp4": packed("NVFP4", "nvfp4", group_size=16),
}


def _read_modelopt(settings: Config) -> Scheme:
    if settings.string("quant_algo") != "mixed_precision":
        return Scheme(default=_modelopt_format(settings))
    layers = settings.section("quantized_layers")
    if not layers.values:
        # TensorRT-LLM's script for DeepSeek writes no more than this, and SGLang reads it so too.
        return _read_w4afp8(settings)
    # NVFP4 and W4A16_NVFP4 are equal formats, so the inner key tells them apart by their A.
    names_by_format: dict[Format, dict[Dtype | None, list[str]]] = {}
    for name in layers.values:
        weight_format = _modelopt_format(layers.section(name))
        names_by_a_type = names_by_format.setdefault(weight_format, {})
        names_by_a_type.setdefault(weight_format.checkpoint_fp4_a, []).append(name)
    rules = [
        Rule(Patterns(settings, names), replace(weight_format, checkpoint_fp4_a=a_type))
        for weight_format, names_by_a_type in names_by_format.items()
        for a_type, names in names_by_a_type.items()
    ]
    return Scheme(rules=rules)


def _modelopt_format(settings: Config) -> Format:
    weight_format = _MODELOPT_FORMATS[settings.one_of("quant_algo", _MODELOPT_FORMATS)]
    if weight_format.pack_format and settings.size("group_size", 16) != 16:
        raise settings.wrong_value("group_size", "16 in NVFP4")
    return weight_format


# compressed-tensors

_COMPRESSED_LAYOUTS = (
    "float-quantized",
    "int-quantized",
    "naive-quantized",
    "pack-quantized",
    "nvfp4-pack-quantized",
    "mxfp4-pack-quantized",
    "mixed-precision",
    "dense",
)
_SCALING_BY_STRATEGY: dict[str, Scaling] = {"tensor": "tensor", "channel": "row", "token": "row"}
_WEIGHT_STRATEGIES = (*_SCALING_BY_STRATEGY, "group", "tensor_group", "block")


def _read_compressed_tensors(settings: Config) -> Scheme:
    settings.section("sparsity_config").one_of("format", ("dense",), "dense")
    if settings.get("transform_config"):
        raise settings.error("aotgemm lacks the rotations of a 'transform_config'")

    scheme = Scheme()
    rules_by_name = []
    rules_by_expression = []
    groups = settings.section("config_groups")
    for group_name in groups.values:
        group = groups.section(group_name)
        weight_format = _compressed_format(group.with_defaults({"format": settings.get("format")}))
        if weight_format and _asks_for_act_order(group.section("weights")):
            weight_format = _with_act_order(weight_format, group)
        if weight_format and weight_format.pack_format:
            inputs = group.section("input_activations")
            a_scaling = _fp8_input_scaling(inputs)
            weight_format = replace(weight_format, checkpoint_a_scaling=a_scaling)
            if _fp4_input_type(inputs) == weight_format.w:
                weight_format = made_for_fp4_a(weight_format)
            # Only the other layouts need the flag, as releases gave them 16-bit activations.
            if weight_format.signed_codes_per_byte and a_scaling != "none":
                scheme.quantizes_activations = True
        targets = group.strings("targets")
        if "Linear" in targets or not targets:
            if scheme.default not in (None, weight_format):
                raise groups.error("two of the 'config_groups' are for every Linear")
            scheme.default = weight_format
            if "Linear" in targets:
                scheme.default_kinds += ("head",)
        expressions = [target for target in targets if target.startswith("re:")]
        names = set(targets) - set(expressions)
        rules_by_name.append(Rule(Patterns(settings, names, "whole"), weight_format))
        rules_by_expression.append(Rule(Patterns(settings, expressions), weight_format))
    # A target that is a module's exact name takes precedence over any regular expression.
    scheme.rules = rules_by_name + rules_by_expression
    return scheme


def _asks_for_act_order(weights: Config) -> bool:
    """With `actorder: weight` or `static`, each column keeps its group, so that is no act-order."""
    return str(weights.get("actorder")).lower() in ("true", "group", "dynamic")


def _with_act_order(weight_format: Format, group: Config) -> Format:
    if weight_format.block.columns == 1:  # a whole row shares a scale, so no group is scattered
        return weight_format
    if weight_format.pack_format != "COMPRESSED_TENSORS":
        raise group.error(
            "'actorder' asks for act-order, which aotgemm has only for integers in the format "
            "'pack-quantized'"
        )
    return replace(weight_format, act_order=True)


def _compressed_format(group: Config) -> Format | None:
    """The format of one of the `config_groups`, or None if its weights are not quantized."""
    weights = group.section("weights")
    inputs = group.section("input_activations")
    layout = group.one_of("format", _COMPRESSED_LAYOUTS, "mixed-precision")
    if not weights.values or layout == "dense":
        return None

    is_float = _is_float(weights)
    default_strategy = "group" if weights.get("group_size") else "tensor"
    strategy = weights.one_of("strategy", _WEIGHT_STRATEGIES, default_strategy)
    has_groups = strategy in ("group", "tensor_group")
    group_size = weights.size("group_size", least=PER_ROW) if has_groups else PER_ROW
    bits = weights.size("num_bits", 8)
    is_symmetric = weights.flag("symmetric", True)
    # This is for the formats that are packed, whose activations are not quantized by default.
    note = UNQUANTIZED_ACTIVATIONS_NOTE if inputs.values else ""

    if is_float and bits == 4:
        if group_size == 16:
            return packed("NVFP4_DIVIDED", "nvfp4", group_size, note=note)
        if group_size == 32:
            return replace(MXFP4, note=note)
        raise weights.wrong_value("group_size", "16 or 32 for 4-bit floats")
    if is_float and (bits != 8 or str(weights.get("scale_dtype")).endswith("uint8")):
        raise weights.error("aotgemm has floats of 4 bits, and of 8 bits without MX scales")

    w: Dtype = "e4m3"
    if not is_float:
        w = _integer_type(weights.with_defaults({"num_bits": 8}), "num_bits")
    in_32_bit_words = layout == "pack-quantized" or (layout == "mixed-precision" and bits == 4)
    if not is_float and in_32_bit_words and strategy in ("channel", "group"):
        return packed("COMPRESSED_TENSORS", w, group_size, zero_points=not is_symmetric, note=note)
    in_bytes = layout in ("int-quantized", "naive-quantized")
    if w == "int4" and in_bytes and is_symmetric and strategy in ("channel", "group"):
        signed = signed_int4(1, group_size)
        return replace(signed, note=f"{signed.note}\n{note}".strip())
    if bits == 4 or in_32_bit_words or not is_symmetric:
        raise group.error(
            "aotgemm reads 4-bit or asymmetric integers only by channel or by group, and "
            "asymmetric ones only in the format 'pack-quantized'"
        )

    # What remains are symmetric weights of one byte each.
    if strategy == "block":
        weight_format = block_scaled(w, _scale_block(weights, "block_structure"))
        if weight_format.pack_format:
            return weight_format
        return eight_bit(w, _input_scaling(inputs, is_float), w_scaling="block")
    if has_groups:
        return packed("PLAIN", w, group_size, note=note)
    return eight_bit(w, _input_scaling(inputs, is_float), _SCALING_BY_STRATEGY[strategy])


def _is_float(operand: Config) -> bool:
    return operand.one_of("type", ("int", "float"), "int") == "float"


def _fp8_input_scaling(inputs: Config) -> Scaling:
    """The scales of A that suit packed weights which were made for FP8 activations, or else "none".
    Such weights can do without these settings, so this refuses none of them."""
    if not inputs.says("type", "float") or not inputs.says("num_bits", 8, default=8):
        return "none"
    has_one_scale = inputs.says("strategy", "tensor", default="tensor")
    is_static = inputs.says("dynamic", False, default=False)
    return "tensor" if has_one_scale and is_static else "row"


def _fp4_input_type(inputs: Config) -> Dtype | None:
    """The FP4 type that these settings give the activations, if aotgemm has it."""
    if not inputs.says("type", "float") or not inputs.says("num_bits", 4):
        return None
    if inputs.says("group_size", 32):
        return "mxfp4"
    # The checkpoint has to store NVFP4's global scale. It has none with the strategy `group`, or
    # with `dynamic: true`. The usual `dynamic: local` leaves only the blocks' scales to run time.
    has_global_scale = not inputs.says("strategy", "group") and not inputs.says("dynamic", True)
    return "nvfp4" if inputs.says("group_size", 16) and has_global_scale else None


def _input_scaling(inputs: Config, weights_are_float: bool) -> Scaling:
    if not inputs.values:
        return "none"
    same_type = _is_float(inputs) == weights_are_float
    if not same_type or inputs.size("num_bits", 8) != 8 or not inputs.flag("symmetric", True):
        raise inputs.error("'input_activations' must be symmetric, and of the weights' 8-bit type")
    strategy = inputs.one_of("strategy", ("tensor", "token", "group"), "tensor")
    if strategy != "group":
        return _SCALING_BY_STRATEGY[strategy]
    if inputs.size("group_size") != SCALE_BLOCK:
        raise inputs.wrong_value("group_size", f"{SCALE_BLOCK} for activations")
    return "block"


_READERS: dict[str, Callable[[Config], Scheme]] = {
    "fp8": _read_fp8,
    "fbgemm_fp8": _read_fbgemm_fp8,
    "modelopt": _read_modelopt,
    "compressed-tensors": _read_compressed_tensors,
    "gptq": _read_gptq,
    "awq": _read_awq,
    "mxfp4": _read_mxfp4,
    "w4afp8": _read_w4afp8,
}
