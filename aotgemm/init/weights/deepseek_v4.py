"""What DeepSeek-V4 means by `quant_method: fp8`.

Its routed experts usually have 4 bits, and its scales may be E8M0: a byte with an exponent alone.
"""

from dataclasses import replace

from aotgemm.init.source.config import Config
from aotgemm.init.weights.formats import MXFP4, made_for_fp4_a, packed
from aotgemm.init.weights.patterns import Patterns
from aotgemm.init.weights.scheme import Rule, Scheme

_FP8_NOTE = "If the weights' scales are E8M0 bytes, convert each to fp32, as 2^(byte - 127)."


def adapt_scheme(scheme: Scheme, config: Config, settings: Config) -> None:
    """`config` is the model's, and `settings` is its quantization_config."""
    method = settings.string("quant_method", "")
    if method not in ("fp8", "w4afp8") or not scheme.default:
        return
    scheme.reads_e8m0_scales = True
    scheme.default = replace(scheme.default, note=f"{scheme.default.note} {_FP8_NOTE}".strip())
    if method == "w4afp8":  # that method says what the experts are
        return

    routed_experts = Patterns(settings, ["experts"])
    # transformers moves `expert_dtype` from the config into the settings.
    both = settings.with_defaults({"expert_dtype": config.get("expert_dtype")})
    if settings.string("moe_quant_algo", "") == "nvfp4":
        nvfp4 = made_for_fp4_a(packed("NVFP4", "nvfp4", group_size=16))
        scheme.rules.append(Rule(routed_experts, nvfp4))
    elif both.one_of("expert_dtype", ("fp4", "fp8"), "fp4") == "fp4":
        scheme.rules.append(Rule(routed_experts, MXFP4))
