"""The helper `rope`, which --fuse uses where no step can apply RoPE or write the cache.

That helper takes a model's constants as arguments, so the spec's comments say what to pass.
"""

from collections.abc import Iterator, Sequence

from aotgemm.init.model.projection import Projection, RopeCall, Span
from aotgemm.init.sharding import Sharding
from aotgemm.init.source.config import Config
from aotgemm.ir.dtypes import Dtype


def rope_helpers(
    projections: Sequence[Projection], activations: Dtype, fp8_cache: bool
) -> dict[str, str]:
    """Maps the helper's name to the text that follows `helper:` in the spec."""
    if not _calls(projections):
        return {}
    definition = f"rope, dtype: {activations}"
    if fp8_cache:
        definition += ", cache_dtype: e4m3"
    return {"rope": definition}


def rope_notes(
    projections: Sequence[Projection], sharding: Sharding, config: Config
) -> Iterator[str]:
    calls = _calls(projections)
    if not calls:
        return
    yield (
        "No step fits this model's heads, so the helper rope does their norm, RoPE and the cache. "
        "In its calls, an option that is not named is 0, and a norm or a cache that is not named "
        "is null."
    )
    for call in calls:
        # A GPU does not have the other GPUs' heads, so it cannot compute a norm across them all.
        if call.norm_across_heads and sharding.tp > 1:
            yield (
                "q and k have a norm across the heads of all GPUs. Apply it yourself before rope, "
                "with an all-reduce of the sums of squares."
            )
            call = call.without_norms()
        yield _call_note(call, sharding)
    if _has_proportional_rope(config):
        yield (
            "Where the rope_type is proportional, rotary_dim is still the whole head. For a pair "
            "that is not rotated, the tables need a cos of 1 and a sin of 0."
        )
    if any(projection.name == "kv_b" for projection in projections):
        yield "In the latent vectors' norms, transformers has an eps of 1e-6, and not rms_norm_eps."
    if any(projection.name == "index_k" for projection in projections):
        yield "The indexer's LayerNorm, RoPE and cache are not fused."


def _calls(projections: Sequence[Projection]) -> list[RopeCall]:
    calls = (projection.rope_call for projection in projections)
    return list(dict.fromkeys(call for call in calls if call))


def _call_note(call: RopeCall, sharding: Sharding) -> str:
    def count_on_one_gpu(heads: Span | None) -> int:
        return sharding.local_count(heads, sharding.tp) if heads else 0

    sizes = {
        "k": call.head_dim,
        "q_heads": count_on_one_gpu(call.q_heads),
        "kv_heads": count_on_one_gpu(call.kv_heads),
    }
    options = {
        "q_gap": call.q_gap,
        "plus_one": int(call.plus_one),
        "norm_dim": call.norm_dim,
        "norm_across_heads": int(call.norm_across_heads),
        "v_mode": int(call.v_mode),
        "rotary_dim": call.rotary_dim,
        "rotary_start": call.rotary_start,
        "interleaved": int(call.interleaved),
    }
    named = sizes | {name: value for name, value in options.items() if value}
    arguments = [f"{name}={value}" for name, value in named.items()]
    arguments += [*call.norms, *call.caches]
    return f"Call rope on {call.columns}, with {', '.join(arguments)}."


def _has_proportional_rope(config: Config) -> bool:
    """Gemma 4 has settings for each type of layer."""
    by_layer_type = config.section("rope_parameters").values.values()
    return any(
        isinstance(settings, dict) and settings.get("rope_type") == "proportional"
        for settings in by_layer_type
    )
