"""Walks through a model's layers, and lists their projections.

A layer is a sequence of blocks, such as attention and then an MLP. A family names its blocks, and
the table at the end of this file has the function that lists the projections of each. The blocks
that come after the last layer are defined here too.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from aotgemm.init.model import attention, deepseek_v4, feed_forward
from aotgemm.init.model.layer import Layer
from aotgemm.init.model.projection import Projection, Span
from aotgemm.init.model.traits import Family, Stack
from aotgemm.init.source.config import Config

MAX_LAYERS = 1024
# For a config that does not say how many layers there are. It is enough to meet each kind of layer.
_DEFAULT_LAYER_COUNT = 32

Block = Callable[[Layer], Iterator[Projection]]


def list_projections(config: Config, family: Family) -> list[Projection]:
    """All the projections of all layers, in the order in which the model runs them."""
    layers = [
        Layer(config, family, stack, index)
        for stack in family.stacks
        for index in range(_layer_count(config, family, stack))
    ]
    layers.append(Layer(config, family, Stack(blocks=family.final_blocks), index=None))
    projections = []
    for layer in layers:
        for block in layer.stack.blocks:
            for projection in _BLOCKS[block](layer):
                projections.append(replace(projection, layer=layer.path))
    return projections


def _layer_count(config: Config, family: Family, stack: Stack) -> int:
    key = Layer(config, family, stack, index=None).config_key("num_hidden_layers")
    if stack.path.startswith("decoder") and config.get("num_decoder_layers"):
        key = "num_decoder_layers"
    default = len(_nemotron_layer_types(config)) or _DEFAULT_LAYER_COUNT
    return config.size(key, default, most=MAX_LAYERS)


# A config of Nemotron gives each layer's type as a word in a list, or as a character in a string.
_NEMOTRON_BLOCKS: dict[str, Block] = {
    "m": attention.mamba,
    "mamba": attention.mamba,
    "linear_attention": attention.mamba,
    "*": attention.attention,
    "attention": attention.attention,
    "full_attention": attention.attention,
    "e": feed_forward.mixture_of_experts,
    "moe": feed_forward.mixture_of_experts,
    "-": feed_forward.dense_mlp,
    "mlp": feed_forward.dense_mlp,
}


def _nemotron_layer_types(config: Config) -> list[str]:
    return config.strings("layers_block_type") or list(config.string("hybrid_override_pattern", ""))


def _nemotron_block(layer: Layer) -> Iterator[Projection]:
    """Each of Nemotron's layers is a single block."""
    layer_types = _nemotron_layer_types(layer.config)
    index = layer.number - 1
    if index >= len(layer_types) or layer_types[index] not in _NEMOTRON_BLOCKS:
        wanted = "one of M, *, E and - for each layer"
        raise layer.config.wrong_value("hybrid_override_pattern", wanted)
    return _NEMOTRON_BLOCKS[layer_types[index]](layer)


def _head(layer: Layer, bias: bool = False) -> Iterator[Projection]:
    """The language model's head, which computes the logits."""
    steps = layer.scaling_steps("logits_scaling", "/")
    # Here a null turns the cap off, and only a config without the key gets the family's cap.
    if layer.config.values.get("final_logit_softcapping", layer.family.logit_cap) is not None:
        cap = layer.config.number("final_logit_softcapping", layer.family.logit_cap)
        steps += (f'{{expr: "{cap} * tanh(x / {cap})"}}',)
    vocabulary = Span(layer.size("vocab_size"), split_unit="tokens", if_uneven="padded")
    matrix = layer.matrix("head", vocabulary, layer.hidden, bias, kind="head")
    yield Projection("head", "the logits", (matrix,), steps, follows_norm=True)


def _t5_head(layer: Layer) -> Iterator[Projection]:
    config = layer.config
    is_scaled = config.flag("scale_decoder_outputs", default=config.flag("tie_word_embeddings"))
    scaling_step = f'{{expr: "x * {layer.hidden.count**-0.5}"}}'
    for head in _head(layer):
        yield replace(head, steps=(scaling_step,) if is_scaled else ())


def _bert_heads(layer: Layer) -> Iterator[Projection]:
    activation = layer.activation()
    pooler = layer.matrix("pooler", layer.hidden, layer.hidden, bias=True)
    yield Projection("pooler", "for the first token", (pooler,), steps=("tanh",))
    transform = layer.matrix("head_in", layer.hidden, layer.hidden, bias=True)
    remark = "before the last norm, for masked tokens"
    yield Projection("head_in", remark, (transform,), steps=(activation.step,))
    yield from _head(layer, bias=True)


def _gemma4_inputs(layer: Layer) -> Iterator[Projection]:
    """One matrix makes the extra inputs of all of Gemma 4's layers."""
    if input_width := layer.config.count("hidden_size_per_layer_input"):
        rows = Span(layer.size("num_hidden_layers"), input_width)
        matrix = layer.matrix("layer_inputs", rows, layer.hidden)
        yield Projection(matrix.label, "each layer's own input", (matrix,))


_BLOCKS: dict[str, Block] = {
    "attention": attention.attention,
    "cross_attention": attention.cross_attention,
    "latent_attention": attention.latent_attention,
    "indexer": attention.indexer,
    "delta_net_or_attention": attention.delta_net_or_attention,
    "gemma4_attention": attention.gemma4_attention,
    "deepseek_v4_attention": deepseek_v4.attention,
    "attention_streams": deepseek_v4.attention_streams,
    "mlp_streams": deepseek_v4.mlp_streams,
    "head_streams": deepseek_v4.head_streams,
    "feed_forward": feed_forward.feed_forward,
    "mixture_of_experts": feed_forward.mixture_of_experts,
    "gemma4_feed_forward": feed_forward.gemma4_feed_forward,
    "nemotron_block": _nemotron_block,
    "head": _head,
    "t5_head": _t5_head,
    "bert_heads": _bert_heads,
    "gemma4_inputs": _gemma4_inputs,
}
