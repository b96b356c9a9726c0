"""Lists the projections of the blocks that mix tokens: attention, linear attention and Mamba."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from aotgemm.init.model.layer import Layer, is_on
from aotgemm.init.model.projection import Matrix, Projection, RopeCall, Span, VMode
from aotgemm.ir.layer_steps import HEAD_DIMS

_OUTPUT_REMARK = "the attention's output"
_NOT_FUSED = "RoPE and the cache are not fused: {reason}"
_LARGEST_HEAD_OF_THE_HELPER = 1024
_COLUMNS_IN_WORDS = {"qkv": "q, k and v", "qk": "q and k", "q": "q"}


class _Heads(NamedTuple):
    q: Span
    kv: Span  # the heads of k, which are also those of v


class _QkvFusion(NamedTuple):
    """What --fuse does with q, k and v: it adds steps, or calls the helper `rope`, or has a note on
    why it can do neither."""

    steps: tuple[str, ...] = ()
    rope_call: RopeCall | None = None
    unfused_note: str = ""

    def applied_to(self, projection: Projection) -> Projection:
        return replace(
            projection,
            qkv_steps=self.steps,
            rope_call=self.rope_call,
            unfused_note=self.unfused_note,
        )


def attention(layer: Layer) -> Iterator[Projection]:
    return _self_attention(layer, _heads(layer))


def _heads(layer: Layer) -> _Heads:
    q_count = layer.size("num_attention_heads")
    head_dim = layer.size("head_dim", layer.hidden.count // q_count)
    kv_count = layer.size("num_key_value_heads", q_count)
    return _Heads(
        q=Span(q_count, head_dim, split_unit="heads"),
        kv=Span(kv_count, head_dim, split_unit="key and value heads", if_uneven="copied"),
    )


def _self_attention(layer: Layer, heads: _Heads, name: str = "qkv") -> Iterator[Projection]:
    """`name` is "qkv", "qk" or "q". Its letters are the labels of the layer's matrices."""
    family = layer.family
    hidden = layer.hidden
    rows = {"q": heads.q, "k": heads.kv, "v": heads.kv}
    has_output_gate = "attn_output_gate" in family.defaults
    if has_output_gate:
        if not layer.config.flag("attn_output_gate"):
            raise layer.config.wrong_value("attn_output_gate", "true")
        rows["q"] = replace(heads.q, width=2 * heads.q.width)  # q's matrix also holds the gate

    separate = tuple(layer.matrix(label, rows[label], hidden, family.qkv_bias) for label in name)
    matrices = separate
    alternative_matrices: tuple[Matrix, ...] = ()
    if name == "qkv" and not has_output_gate:
        joined = (layer.matrix("qkv", list(rows.values()), hidden, family.qkv_bias),)
        matrices = joined if family.joined_qkv else separate
        alternative_matrices = separate if family.joined_qkv else joined

    fusion = _qkv_fusion(layer, heads, name, has_output_gate)
    remark = "q, k and v as one matrix" if name == "qkv" else " and ".join(name)
    only_writes_the_cache = len(fusion.steps) == 1
    if family.rope != "none" and only_writes_the_cache:
        remark += ", in the layers with no RoPE"
    yield fusion.applied_to(
        Projection(
            name, remark, matrices, follows_norm=True, alternative_matrices=alternative_matrices
        )
    )
    yield layer.output_projection("attn_out", _OUTPUT_REMARK, heads.q, family.out_bias)


def _qkv_fusion(layer: Layer, heads: _Heads, name: str, has_output_gate: bool) -> _QkvFusion:
    family = layer.family
    head_dim = heads.q.width
    rotary_dim = _rotary_dim(layer, head_dim)
    if family.unfused:
        return _QkvFusion(unfused_note=_NOT_FUSED.format(reason=family.unfused))
    has_usual_heads = not (has_output_gate or family.norm_across_heads or family.v_norm)
    if (
        has_usual_heads
        and head_dim in HEAD_DIMS
        and rotary_dim % 16 == 0
        and rotary_dim <= head_dim
    ):
        return _QkvFusion(steps=_qkv_steps(layer, head_dim, rotary_dim))
    return by_the_helper(_qkv_rope_call(layer, heads, name, has_output_gate))


def _rotary_dim(layer: Layer, head_dim: int) -> int:
    config = layer.config
    rope_settings = config.section("rope_parameters").with_defaults(config.values)
    rotated_fraction = rope_settings.number("partial_rotary_factor", 1)
    return config.size("rotary_dim", max(int(head_dim * rotated_fraction), 1))


def _qkv_steps(layer: Layer, head_dim: int, rotary_dim: int) -> tuple[str, ...]:
    family = layer.family
    steps = []
    if not _skips_rope(layer):
        if is_on(family.head_norm, layer.config):
            steps.append("head_norm, plus_one: true" if family.norm_plus_one else "head_norm")
        if family.rope != "none":
            rope = "rope"
            if family.rope == "interleaved":
                rope += ", pairs: interleaved"
            if rotary_dim < head_dim:
                rope += f", rotary_dim: {rotary_dim}"
            steps.append(rope)
    steps.append("kv_cache")
    return tuple(f"{step}, head_dim: {head_dim}" for step in steps)


def _qkv_rope_call(layer: Layer, heads: _Heads, name: str, has_output_gate: bool) -> RopeCall:
    family = layer.family
    head_dim = heads.q.width
    has_k = "k" in name
    skips_rope = _skips_rope(layer)
    has_rope = family.rope != "none" and not skips_rope
    has_norm = family.norm_across_heads or is_on(family.head_norm, layer.config)
    has_norm = has_norm and not skips_rope
    norms = ("q_norm", "k_norm") if has_k else ("q_norm",)
    columns = _COLUMNS_IN_WORDS[name]
    if skips_rope:
        columns += " in the layers with no RoPE"
    v_mode = VMode.UNCHANGED
    if family.v_norm and has_k:
        v_mode = VMode.NORMALIZED if "v" in name else VMode.FROM_K
    return RopeCall(
        columns=columns,
        head_dim=head_dim,
        q_heads=heads.q,
        kv_heads=heads.kv if has_k else None,
        norms=norms if has_norm else (),
        caches=("k_cache", "v_cache") if has_k else (),
        q_gap=head_dim if has_output_gate else 0,  # each head of q is followed by its gate
        plus_one=has_norm and family.norm_plus_one,
        norm_across_heads=has_norm and family.norm_across_heads,
        v_mode=v_mode,
        rotary_dim=_rotary_dim(layer, head_dim) if has_rope else 0,
        interleaved=has_rope and family.rope == "interleaved",
    )


def by_the_helper(call: RopeCall) -> _QkvFusion:
    """Uses the helper `rope`, unless that cannot take such heads either."""
    is_even = call.head_dim % 2 == 0 and call.rotary_dim % 2 == 0
    if is_even and call.rotary_dim <= call.head_dim <= _LARGEST_HEAD_OF_THE_HELPER:
        return _QkvFusion(rope_call=call)
    reason = f"its heads have {call.head_dim} columns, of which {call.rotary_dim} turn"
    return _QkvFusion(unfused_note=_NOT_FUSED.format(reason=reason))


def _skips_rope(layer: Layer) -> bool:
    """Whether the config exempts this layer from RoPE, and with it from the norm of each head."""
    # In spite of the list's name, a 1 in it means that the layer has RoPE.
    has_rope = layer.config.integers("no_rope_layers")
    interval = layer.config.count("no_rope_layer_interval")
    if layer.number <= len(has_rope):
        return not has_rope[layer.number - 1]
    return interval > 0 and layer.number % interval == 0


def gemma4_attention(layer: Layer) -> Iterator[Projection]:
    """Gemma 4's layers of full attention have other heads than those with a sliding window."""
    config = layer.config
    q, kv = _heads(layer)
    layer_type = layer.entry_in("layer_types") or ("sliding" if layer.number % 6 else "full")
    layer_count = layer.size("num_hidden_layers")
    name = "qkv"
    if layer_type.startswith("full") or layer.number == layer_count:
        head_dim = config.size("global_head_dim")
        q = replace(q, width=head_dim)
        kv = replace(kv, width=head_dim)
        if config.flag("attention_k_eq_v"):
            name = "qk"
            kv = replace(kv, count=config.size("num_global_key_value_heads", kv.count))
    if config.get("per_layer_config") is not None:
        q, kv = _heads_from_per_layer_config(layer)
    if layer.number > layer_count - config.count("num_kv_shared_layers"):
        name = "q"  # it reads the cache of an earlier layer
    return _self_attention(layer, _Heads(q, kv), name)


def _heads_from_per_layer_config(layer: Layer) -> _Heads:
    """Later configs of Gemma 4 give the heads in a section for each layer that differs. Its key is
    the layer's index, which may have leading zeros."""
    sections = layer.config.section("per_layer_config")
    index = str(layer.index).lstrip("0")
    key = next((key for key in sections.values if key.lstrip("0") == index), "")
    layer_config = sections.section(key).with_defaults(layer.config.values)
    return _heads(replace(layer, config=layer_config))


def cross_attention(layer: Layer) -> Iterator[Projection]:
    family = layer.family
    heads = _heads(layer).q
    q = layer.matrix("cross_q", heads, layer.hidden, family.qkv_bias)
    k = layer.matrix("cross_k", heads, layer.hidden, family.qkv_bias)
    v = layer.matrix("cross_v", heads, layer.hidden, family.qkv_bias)
    yield Projection(
        "cross_q", "the decoder's q, for the encoder's output", (q,), follows_norm=True
    )
    yield Projection("cross_kv", "k and v of the encoder's output", (k, v))
    yield layer.output_projection(
        "attn_out", _OUTPUT_REMARK, heads, family.out_bias, label="cross_attn_out"
    )


def latent_attention(layer: Layer) -> Iterator[Projection]:
    """DeepSeek's MLA. The `_a` matrices make two short latent vectors, each of which has a norm.
    The `_b` matrices expand one of them to q, and the other to k and v."""
    config = layer.config
    hidden = layer.hidden
    bias = layer.family.qkv_bias
    heads = Span(config.size("num_attention_heads"), split_unit="heads")
    unrotated_dim = config.size("qk_nope_head_dim")
    rotated_dim = config.size("qk_rope_head_dim")
    kv_rank = config.size("kv_lora_rank")
    v_dim = config.size("v_head_dim")
    q_rows = replace(heads, width=unrotated_dim + rotated_dim)
    kv_rows = replace(heads, width=unrotated_dim + v_dim)
    q_fusion, kv_fusion = _latent_fusions(layer, heads, unrotated_dim, rotated_dim, kv_rank)

    kv_a = layer.matrix("kv_a", Span(kv_rank + rotated_dim), hidden, bias)
    # An explicit null means that q has no latent vector. A config without the key is an error.
    if config.values.get("q_lora_rank", 0) is None:
        q = layer.matrix("q", q_rows, hidden)
        yield q_fusion.applied_to(Projection("q", "q", (q,), follows_norm=True))
        yield kv_fusion.applied_to(
            Projection("kv_a", "the latent k and v", (kv_a,), follows_norm=True)
        )
    else:
        q_latent = Span(config.size("q_lora_rank"))
        q_a = layer.matrix("q_a", q_latent, hidden, bias)
        q_b = layer.matrix("q_b", q_rows, q_latent)
        yield kv_fusion.applied_to(
            Projection("qkv_a", "q_a and kv_a as one matrix", (q_a, kv_a), follows_norm=True)
        )
        yield q_fusion.applied_to(
            Projection("q_b", "q, from q_a's norm", (q_b,), follows_norm=True)
        )
    kv_b = layer.matrix("kv_b", kv_rows, Span(kv_rank))
    yield Projection("kv_b", "k and v, from kv_a's norm", (kv_b,), follows_norm=True)
    v_columns = replace(heads, width=v_dim)
    yield layer.output_projection("attn_out", _OUTPUT_REMARK, v_columns, layer.family.out_bias)


def _latent_fusions(
    layer: Layer, heads: Span, unrotated_dim: int, rotated_dim: int, kv_rank: int
) -> tuple[_QkvFusion, _QkvFusion]:
    """Returns what --fuse does with q, and with the latent k and v.

    The latter count as a single head of k. Its first columns have a norm, and the others turn.
    """
    interleaved = layer.config.flag("rope_interleave", True)
    q_call = RopeCall(
        columns="q",
        head_dim=unrotated_dim + rotated_dim,
        q_heads=heads,
        kv_heads=None,
        rotary_dim=rotated_dim,
        rotary_start=unrotated_dim,
        interleaved=interleaved,
    )
    kv_call = RopeCall(
        columns="the columns of kv_a",
        head_dim=kv_rank + rotated_dim,
        q_heads=None,
        kv_heads=Span(1),
        norms=("k_norm",),
        caches=("k_cache",),
        norm_dim=kv_rank,
        rotary_dim=rotated_dim,
        rotary_start=kv_rank,
        interleaved=interleaved,
    )
    return by_the_helper(q_call), by_the_helper(kv_call)


def indexer(layer: Layer) -> Iterator[Projection]:
    """The indexer picks the tokens for sparse attention. Every GPU has all of its matrices."""
    head_count = layer.size("index_n_heads")
    head_dim = layer.size("index_head_dim")
    matrices = (
        layer.matrix("index_q", Span(head_count, head_dim), Span(layer.size("q_lora_rank"))),
        layer.matrix("index_k", Span(head_dim), layer.hidden),
        layer.matrix("index_weights", Span(head_count), layer.hidden, kind="router"),
    )
    for matrix in matrices:
        remark = f"the indexer's {matrix.label.removeprefix('index_')}"
        yield Projection(matrix.label, remark, (matrix,), follows_norm=True)


def delta_net_or_attention(layer: Layer) -> Iterator[Projection]:
    is_linear = layer.number % layer.size("full_attention_interval", 4) != 0
    if layer_type := layer.entry_in("layer_types"):
        is_linear = layer_type == "linear_attention"
    return _delta_net(layer) if is_linear else attention(layer)


def _delta_net(layer: Layer) -> Iterator[Projection]:
    """Gated DeltaNet, which is Qwen's linear attention."""
    keys = _delta_net_heads(layer, "key")
    values = _delta_net_heads(layer, "value")
    one_per_head = replace(values, width=1)
    yield _delta_net_input(layer, {"qkv": [keys, keys, values], "z": [values]})
    yield _delta_net_input(layer, {"b": [one_per_head], "a": [one_per_head]})
    yield layer.output_projection("linear_out", "linear attention's output", values, bias=False)


def _delta_net_heads(layer: Layer, side: str) -> Span:
    return Span(
        count=layer.size(f"linear_num_{side}_heads"),
        width=layer.size(f"linear_{side}_head_dim"),
        split_unit=f"{side} heads of linear attention",
    )


def _delta_net_input(layer: Layer, rows_by_label: dict[str, list[Span]]) -> Projection:
    """One projection for several matrices, which a family may also store as one."""
    letters = "".join(rows_by_label)
    if layer.family.joined_qkv:
        all_rows = [span for rows in rows_by_label.values() for span in rows]
        rows_by_label = {letters: all_rows}
    matrices = tuple(
        layer.matrix(f"linear_{label}", rows, layer.hidden) for label, rows in rows_by_label.items()
    )
    remark = f"linear attention's {', '.join(letters)} as one matrix"
    return Projection(f"linear_{letters}", remark, matrices, follows_norm=True)


def mamba(layer: Layer) -> Iterator[Projection]:
    heads = Span(
        count=layer.size("mamba_num_heads"),
        width=layer.size("mamba_head_dim"),
        split_unit="Mamba heads",
    )
    state = Span(
        count=layer.size("n_groups"),
        width=layer.size("ssm_state_size"),
        split_unit="Mamba groups",
        if_uneven="copied",
    )
    one_per_head = replace(heads, width=1)
    rows = [heads, heads, state, state, one_per_head]  # z, x, B, C and dt
    matrix = layer.matrix("mamba_in", rows, layer.hidden, bias="use_bias")
    yield Projection("mamba_in", "Mamba's z, x, B, C and dt", (matrix,), follows_norm=True)
    yield layer.output_projection("mamba_out", "Mamba's output", heads, bias="use_bias")
