"""Lists the projections of a layer's MLP, or of its mixture of experts."""

from collections.abc import Iterator
from dataclasses import replace

from aotgemm.init.model.layer import Layer
from aotgemm.init.model.projection import Projection, Span
from aotgemm.init.weights.scheme import MatrixKind

# Maps an activation to the step that computes activation(gate) * up.
_GATED_STEPS = {"silu": "swiglu", "gelu_tanh": "geglu", "relu": "reglu"}
_DOWN_REMARK = "back to the hidden size"
_GEMMA4_ROUTER_NOTE = (
    "The router's input has its own norm, apart from the experts' one. Call the norm helper on "
    "the hidden state, with the weight router.scale / sqrt(hidden_size)"
)


def feed_forward(layer: Layer) -> Iterator[Projection]:
    if layer.family.has_experts and _layer_has_experts(layer):
        return mixture_of_experts(layer)
    return dense_mlp(layer)


def _layer_has_experts(layer: Layer) -> bool:
    """Configs have many ways to say which layers are dense and which have experts."""
    config = layer.config
    index = layer.number - 1
    if layer_type := layer.entry_in("mlp_layer_types"):
        return layer_type == "sparse"
    if config.get("moe_layers") is not None:
        return index in config.integers("moe_layers")
    interval = config.size("decoder_sparse_step", 1) * config.size("interleave_moe_layer_step", 1)
    return (
        index >= config.count("first_k_dense_replace")
        and index not in config.integers("mlp_only_layers")
        and index % config.size("moe_layer_freq", 1) == 0
        and layer.number % interval == 0
    )


def dense_mlp(layer: Layer, width_factor: int = 1) -> Iterator[Projection]:
    default_width = None
    if layer.config_key("intermediate_size") == "n_inner":  # GPT-2's configs may leave it out
        default_width = 4 * layer.hidden.count
    yield from _mlp(layer, width_factor * layer.size("intermediate_size", default_width))


def mixture_of_experts(layer: Layer) -> Iterator[Projection]:
    expert_count = layer.expert_count
    if layer.config.get("moe_latent_size"):
        raise layer.config.error("init lacks experts with a 'moe_latent_size'")
    expert_width = layer.size("moe_intermediate_size")
    yield from _shared_expert(layer, expert_width)

    # gpt-oss is the one family with a formula for its gate, and the one whose router has a bias.
    has_bias = bool(layer.family.gate_formula)
    router = layer.matrix("router", Span(expert_count), layer.hidden, has_bias, kind="router")
    yield Projection("router", "a score for each expert", (router,), follows_norm=True)

    for projection in _mlp(layer, expert_width, prefix="expert_", experts=expert_count):
        yield replace(projection, experts_per_token=layer.size("num_experts_per_tok"))


def _shared_expert(layer: Layer, expert_width: int) -> Iterator[Projection]:
    """The MLP that every token passes through beside its routed experts, if there is one."""
    config = layer.config
    stated_width = config.count(layer.config_key("shared_expert_intermediate_size"))
    width = stated_width or expert_width * config.count("n_shared_experts")
    if width:
        yield from _mlp(layer, width, prefix="shared_")
    # The key under this name is Qwen's, whose shared expert has a weight for each token.
    if stated_width and "shared_expert_intermediate_size" not in layer.family.config_keys:
        matrix = layer.matrix("shared_weight", Span(1), layer.hidden, kind="router")
        yield Projection(matrix.label, "the shared expert's logit", (matrix,), follows_norm=True)


def _mlp(layer: Layer, width: int, prefix: str = "", experts: int = 0) -> Iterator[Projection]:
    """The two projections of an MLP. `prefix` is "shared_" or "expert_" in a mixture of experts."""
    family = layer.family
    activation = layer.activation()
    intermediate = Span(width, split_unit="intermediate columns")
    kind: MatrixKind = "expert" if experts else "linear"

    labels = ("gate", "up") if activation.gated else ("up",)
    matrices = tuple(
        layer.matrix(prefix + label, intermediate, layer.hidden, family.mlp_bias, kind, experts)
        for label in labels
    )
    if activation.gated:
        step = _GATED_STEPS.get(activation.step, f'{{gate: "{activation.step}(gate) * up"}}')
        remark = "w is the gate, and params.up the up"
    else:
        step = activation.step
        remark = "the MLP's first"
    if family.clamps_gate_and_up and layer.config.get("swiglu_limit"):
        limit = layer.config.number("swiglu_limit")
        step = f'{{gate: "{activation.step}(min(gate, {limit})) * clamp(up, -{limit}, {limit})"}}'
    if family.gate_formula:
        formula = family.gate_formula.format(
            limit=layer.config.number("swiglu_limit"),
            alpha=layer.config.number("swiglu_alpha"),
        )
        step = f'{{gate: "{formula}"}}'
        remark += "; their rows alternate in safetensors"
    yield Projection(
        name=prefix + "_".join(labels),
        remark=remark,
        matrices=matrices,
        steps=(step,),
        gated=activation.gated,
        follows_norm=True,
        feeds=f"{prefix}down",
    )

    if prefix:
        # An expert's result is combined with the others' before it reaches the hidden state.
        down = layer.matrix(
            f"{prefix}down", layer.hidden, intermediate, family.mlp_bias, kind, experts
        )
        yield Projection(down.label, _DOWN_REMARK, (down,))
    else:
        yield layer.output_projection("down", _DOWN_REMARK, intermediate, family.mlp_bias)


def gemma4_feed_forward(layer: Layer) -> Iterator[Projection]:
    """A layer of Gemma 4 always has a dense MLP. It may also have experts, and an extra input."""
    config = layer.config
    hidden = layer.hidden
    layers_with_a_cache = layer.size("num_hidden_layers") - config.count("num_kv_shared_layers")
    is_double_wide = config.flag("use_double_wide_mlp") and layer.number > layers_with_a_cache
    yield from dense_mlp(layer, width_factor=2 if is_double_wide else 1)
    if config.flag("enable_moe_block"):
        for projection in mixture_of_experts(layer):
            note = _GEMMA4_ROUTER_NOTE if projection.name == "router" else ""
            yield replace(projection, unfused_note=note)
    if input_width := config.count("hidden_size_per_layer_input"):
        gate = layer.matrix("layer_input_gate", Span(input_width), hidden)
        down = layer.matrix("layer_input_out", hidden, Span(input_width))
        steps = (layer.activation().step,)
        yield Projection(gate.label, "the gate of this layer's own input", (gate,), steps)
        yield Projection(down.label, _DOWN_REMARK, (down,))
