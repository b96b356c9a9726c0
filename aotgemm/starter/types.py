"""A checkpoint's dtype and its quantization, as entries of a spec's `dtypes`."""

from aotgemm.ir.dtypes import ALIASES, FLOATS
from aotgemm.starter.config import Config

_STRATEGIES = {"tensor": "tensor", "channel": "row", "token": "row"}


def plain_dtype(config: Config) -> str:
    name = str(config.get("torch_dtype", config.get("dtype", "float16"))).removeprefix("torch.")
    if ALIASES.get(name, name) not in FLOATS:
        raise config.error(f"init lacks the dtype {name[:40]!r}; it has float16, bfloat16, float32")
    return ALIASES.get(name, name)


def quantized_dtype(config: Config) -> str | None:
    settings, plain = config.section("quantization_config"), plain_dtype(config)
    if not settings.values:
        return None
    element, a_scaling, w_scaling = _scheme(settings)
    name, a = "int8" if element == "int8" else "fp8", plain if a_scaling == "none" else element
    scaling = a_scaling if a_scaling == w_scaling else f"{{a: {a_scaling}, w: {w_scaling}}}"
    return f"{{name: {name}, a: {a}, w: {element}, d: {plain}, scaling: {scaling}}}"


def _scheme(settings: Config) -> tuple[str, str, str]:
    """The weights' type, and the scalings of A and W."""
    method = settings.get("quant_method")
    if method == "fp8" and settings.get("weight_block_size"):
        return "e4m3", "block", _blocks(settings, "weight_block_size", [128, 128])
    if method == "fp8":
        return (
            "e4m3",
            "tensor" if settings.get("activation_scheme") == "static" else "row",
            "tensor",
        )
    if method == "fbgemm_fp8":
        return "e4m3", "row", "row"
    if method == "modelopt" and settings.get("quant_algo") == "FP8":
        return "e4m3", "tensor", "tensor"
    if method == "compressed-tensors":
        return _compressed(settings.section("config_groups"))
    raise settings.error(
        f"init lacks the quantization {str(method)[:40]!r}; it has 8-bit weights from fp8, "
        "fbgemm_fp8, modelopt and compressed-tensors"
    )


def _compressed(groups: Config) -> tuple[str, str, str]:
    schemes = set()
    for group in map(groups.section, groups.values):
        weights, inputs = group.section("weights"), group.section("input_activations")
        for side in (side for side in (weights, inputs) if side.values):
            if side.get("num_bits") != 8 or not side.get("symmetric", True):
                raise groups.error("aotgemm has only symmetric 8-bit quantization")
        element = "e4m3" if weights.get("type") == "float" else "int8"
        schemes.add((element, _scaling(inputs) if inputs.values else "none", _scaling(weights)))
    if len(schemes) != 1:
        raise groups.error(f"init takes one scheme in 'config_groups', and not {len(schemes)}")
    return schemes.pop()


def _scaling(side: Config) -> str:
    strategy = str(side.get("strategy"))
    if strategy == "block":
        return _blocks(side, "block_structure", [128, 128])
    if strategy == "group" and side.get("dynamic"):
        return _blocks(side, "group_size", 128)
    if strategy not in _STRATEGIES:
        raise side.error(f"aotgemm has no scaling like the strategy {strategy[:40]!r}")
    return _STRATEGIES[strategy]


def _blocks(settings: Config, key: str, size: object) -> str:
    if settings.get(key) != size:
        raise settings.error(f"'{key}' can be only {size}, and not {str(settings.get(key))[:40]}")
    return "block"
