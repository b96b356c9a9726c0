"""Lists the projections of DeepSeek-V4's attention and hyper-connections.

Its hidden state is several *streams*. A hyper-connection mixes them into each block's input, and
mixes the block's result back into them. So no projection adds a residual.
"""

from collections.abc import Iterator
from dataclasses import replace

from aotgemm.init.model.attention import by_the_helper
from aotgemm.init.model.layer import Layer
from aotgemm.init.model.projection import Projection, RopeCall, Span

_SLIDING = "sliding_attention"
_SPARSE = "compressed_sparse_attention"
_HEAVILY_COMPRESSED = "heavily_compressed_attention"
_LAYER_TYPES_BY_RATIO = {0: _SLIDING, 4: _SPARSE, 128: _HEAVILY_COMPRESSED}

_LEFT_TO_THE_USER = (
    "rope's q_norm is ones. The attention's result has to be rotated back before attn_out_a, so "
    "call rope on it as on q, but with no q_norm and with sin negated. The compressors' pooling, "
    "norm and RoPE are not fused, and neither is the rest of the indexer"
)


def attention(layer: Layer) -> Iterator[Projection]:
    """All heads of q share one head, which is both k and v."""
    head_dim = layer.size("head_dim")
    heads = Span(layer.size("num_attention_heads"), head_dim, split_unit="heads")
    q_latent = Span(layer.size("q_lora_rank"))
    q_call, kv_call = _rope_calls(layer, heads)

    q_a = layer.matrix("q_a", q_latent, layer.hidden)
    kv = layer.matrix("kv", Span(head_dim), layer.hidden)
    qkv_a = Projection("qkv_a", "q_a and kv as one matrix", (q_a, kv), follows_norm=True)
    yield by_the_helper(kv_call).applied_to(qkv_a)
    q_b = layer.matrix("q_b", heads, q_latent)
    q = Projection("q_b", "q, from q_a's norm", (q_b,), follows_norm=True)
    yield by_the_helper(q_call).applied_to(q)

    layer_type = _layer_type(layer)
    if layer_type == _HEAVILY_COMPRESSED:
        yield _compressor(layer, "compressor", head_dim)
    if layer_type == _SPARSE:
        # These layers pool over windows that overlap, so each token has a head for each of two.
        yield _compressor(layer, "compressor", 2 * head_dim)
        yield from _indexer(layer, q_latent)
    yield from _output(layer, heads)


def _layer_type(layer: Layer) -> str:
    """DeepSeek's configs have `compress_ratios`, and those of transformers have `layer_types`."""
    config = layer.config
    index = layer.number - 1
    if layer_type := layer.entry_in("layer_types"):
        if layer_type not in _LAYER_TYPES_BY_RATIO.values():
            known = ", ".join(_LAYER_TYPES_BY_RATIO.values())
            raise config.wrong_value("layer_types", f"a list of {known}")
        return layer_type
    ratios = config.integers("compress_ratios")
    if index >= len(ratios) or ratios[index] not in _LAYER_TYPES_BY_RATIO:
        raise config.wrong_value("compress_ratios", "a list with 0, 4 or 128 for each layer")
    return _LAYER_TYPES_BY_RATIO[ratios[index]]


def _rope_calls(layer: Layer, heads: Span) -> tuple[RopeCall, RopeCall]:
    """Returns the calls for q and for kv. The last columns of each head turn."""
    rotated_fraction = layer.config.number("partial_rotary_factor")
    rotary_dim = layer.config.size(
        "qk_rope_head_dim", int(heads.width * rotated_fraction), most=heads.width
    )
    q_call = RopeCall(
        columns="q",
        head_dim=heads.width,
        q_heads=heads,
        kv_heads=None,
        norms=("q_norm",),
        rotary_dim=rotary_dim,
        rotary_start=heads.width - rotary_dim,
        interleaved=True,
    )
    kv_call = replace(
        q_call,
        columns="the columns of kv",
        q_heads=None,
        kv_heads=Span(1),
        norms=("k_norm",),
        caches=("k_cache",),
    )
    return q_call, kv_call


def _compressor(layer: Layer, name: str, width: int) -> Projection:
    """A compressor pools the kv of several tokens, with weights that come from its gate. Quantizers
    leave its matrices alone, as they do a router's."""
    matrices = tuple(
        layer.matrix(f"{name}_{part}", Span(width), layer.hidden, kind="router")
        for part in ("kv", "gate")
    )
    remark = "its kv and its gate as one matrix"
    return Projection(name, remark, matrices, follows_norm=True, fp32_result=True)


def _indexer(layer: Layer, q_latent: Span) -> Iterator[Projection]:
    """The indexer picks among the pooled tokens. Every GPU has all of its matrices."""
    heads = Span(layer.size("index_n_heads"), layer.size("index_head_dim"))
    q = layer.matrix("index_q", heads, q_latent)
    yield Projection("index_q", "the indexer's q", (q,), follows_norm=True)
    weights = layer.matrix("index_weights", Span(heads.count), layer.hidden, kind="router")
    yield Projection("index_weights", "the indexer's weights", (weights,), follows_norm=True)
    yield _compressor(layer, "index_compressor", 2 * heads.width)


def _output(layer: Layer, heads: Span) -> Iterator[Projection]:
    """The heads form sets. The first matrix has a run of rows for each set, which multiplies only
    that set's columns. The second matrix multiplies all of those results."""
    set_count = layer.size("o_groups")
    if heads.count % set_count:
        raise layer.config.wrong_value("o_groups", f"a divisor of the {heads.count} heads")
    latents = Span(set_count, layer.size("o_lora_rank"), split_unit="sets of heads (o_groups)")
    first = layer.matrix("attn_out_a", latents, Span(heads.size // set_count))
    remark = "a product for each set of heads, with its own rows of w"
    yield Projection(first.label, remark, (first,), batched=True, unfused_note=_LEFT_TO_THE_USER)
    second = layer.matrix("attn_out", layer.hidden, latents)
    yield Projection(second.label, "the attention's output", (second,))


def attention_streams(layer: Layer) -> Iterator[Projection]:
    yield _stream_weights(layer, "attn_streams", _weights_of_a_block(layer))


def mlp_streams(layer: Layer) -> Iterator[Projection]:
    yield _stream_weights(layer, "mlp_streams", _weights_of_a_block(layer))


def head_streams(layer: Layer) -> Iterator[Projection]:
    """Before the head, the streams are only added up, with a weight for each."""
    yield _stream_weights(layer, "head_streams", layer.size("hc_mult"))


def _weights_of_a_block(layer: Layer) -> int:
    """Each stream has a weight in the block's input, one for the block's result, and one for each
    stream that it is mixed with."""
    streams = layer.size("hc_mult")
    return streams * (2 + streams)


def _stream_weights(layer: Layer, label: str, count: int) -> Projection:
    all_streams = Span(layer.size("hc_mult"), layer.hidden.count)
    matrix = layer.matrix(label, Span(count), all_streams, kind="router")
    remark = "the weights of a hyper-connection; row_scale is 1 / RMS of all the streams"
    return Projection("hyper_connection", remark, (matrix,), ("row_scale",), fp32_result=True)
