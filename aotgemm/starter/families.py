"""The matrix products of each family of models."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from aotgemm.starter.config import Config

FAMILIES = (
    *("llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
    *("gemma", "gemma2", "gemma3_text", "phi3", "gpt2"),
)

_ACTIVATIONS = {
    **dict.fromkeys(("silu", "swish"), "silu"),
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu_tanh"),
    **{"gelu": "gelu", "relu": "relu", "relu2": "relu_sq"},
}
_GATES = {"silu": "swiglu", "gelu_tanh": "geglu", "relu": "reglu"}

# What Gemma 3's published configs leave to their library's defaults.
_GEMMA3 = {"num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262208}


@dataclass(frozen=True)
class Projection:
    name: str
    remark: str
    n: int
    k: int
    steps: tuple[str, ...] = ()
    quantized: bool = True  # in a checkpoint that is
    experts: int = 0
    active: int = 1  # experts for each token
    layout: str = "mk_nk"


def text_model(config: Config) -> Config:
    """A multimodal model's config has its language model's inside."""
    inner = config.section("text_config").values
    text = Config(config.source, config.values | inner)
    family = text.get("model_type")
    if family is None:
        raise config.error("'model_type' is missing")
    if family not in FAMILIES:
        raise config.error(
            f"init lacks a list of the projections of {str(family)[:60]!r} models; it has those of "
            f"{', '.join(FAMILIES)}. Start from one of these, and put in your model's N and K"
        )
    return Config(text.source, _GEMMA3 | text.values) if family == "gemma3_text" else text


def projections(config: Config, parts: int) -> list[Projection]:
    """One GPU's, when tensor parallelism splits the model into `parts`."""
    model = _Model(config, parts)
    return [*model.attention(), *model.feed_forward(), model.head()]


class _Model:
    def __init__(self, config: Config, parts: int) -> None:
        self.config, self.parts, self.family = config, parts, str(config.get("model_type"))
        self.gpt2, self.gemma = self.family == "gpt2", self.family.startswith("gemma")
        self.hidden = config.size("n_embd" if self.gpt2 else "hidden_size")
        self.layout = "mk_kn" if self.gpt2 else "mk_nk"  # GPT-2 stores its weights as [K, N]
        # An all-reduce, or one of later Gemmas' extra norms, would have to come first.
        self.residual = ("residual",) * (
            parts == 1 and self.family not in ("gemma2", "gemma3_text")
        )

    def _share(self, size: int, what: str) -> int:
        if size % self.parts:
            raise self.config.error(f"--tp {self.parts} does not divide its {size} {what}")
        return size // self.parts

    def _bias(self, key: str) -> tuple[str, ...]:
        return ("bias",) * (self.gpt2 or bool(self.config.get(key)))

    def _output_steps(self, bias: tuple[str, ...]) -> tuple[str, ...]:
        """The parts' results are added up, so only one of them may add the bias."""
        own = ("{step: bias, optional: true}",) if bias and self.parts > 1 else bias
        return own + self.residual

    def attention(self) -> Iterator[Projection]:
        config = self.config
        heads = config.size("n_head" if self.gpt2 else "num_attention_heads")
        usual = 256 if self.gemma else 128 if self.family == "qwen3" else self.hidden // heads
        width, shared = config.size("head_dim", usual), config.size("num_key_value_heads", heads)
        own = self._share(heads, "heads")
        own_shared = 1 if self.parts % shared == 0 else self._share(shared, "key and value heads")
        bias = self._bias("attention_bias")
        qwen2 = self.family.startswith("qwen2") and config.get("qkv_bias", True)
        n, steps = (own + 2 * own_shared) * width, ("bias",) if qwen2 else bias
        yield Projection(
            "qkv", "q, k and v as one matrix", n, self.hidden, steps, layout=self.layout
        )
        sizes = self.hidden, own * width, self._output_steps(bias)
        yield Projection("attn_out", "the attention's output", *sizes, layout=self.layout)

    def _activation(self) -> str:
        keys = {"gpt2": ("activation_function", "gelu_new")}.get(
            self.family, ("hidden_act", "silu")
        )
        # The first Gemma's `hidden_act` says gelu, but the model has the tanh form.
        name = self.config.get(*(("hidden_activation", "gelu_new") if self.gemma else keys))
        if not isinstance(name, str) or name not in _ACTIVATIONS:
            known = ", ".join(_ACTIVATIONS)
            raise self.config.error(f"init lacks the activation {str(name)[:40]!r}; it has {known}")
        return _ACTIVATIONS[name]

    def _gated(self, start: str, width: int, down: tuple[str, ...]) -> Iterator[Projection]:
        activation, inner = self._activation(), self._share(width, "intermediate columns")
        gate = _GATES.get(activation, f'{{gate: "{activation}(gate) * up"}}')
        steps = (*self._bias("mlp_bias"), gate)
        yield Projection(
            f"{start}gate_up", "w is the gate, and params.up the up", inner, self.hidden, steps
        )
        yield Projection(f"{start}down", "back to the hidden size", self.hidden, inner, down)

    def feed_forward(self) -> Iterator[Projection]:
        config, down = self.config, self._output_steps(self._bias("mlp_bias"))
        sparse = self.family == "mixtral" or self.family.endswith("_moe")
        if self.gpt2:
            inner = self._share(config.size("n_inner", 4 * self.hidden), "intermediate columns")
            steps = ("bias", self._activation())
            yield Projection("up", "the MLP's first", inner, self.hidden, steps, layout=self.layout)
            yield Projection("down", "and its second", self.hidden, inner, down, layout=self.layout)
        elif (
            not sparse or config.get("mlp_only_layers") or config.size("decoder_sparse_step", 1) > 1
        ):
            yield from self._gated("", config.size("intermediate_size"), down)
        if sparse:
            yield from self._experts()

    def _experts(self) -> Iterator[Projection]:
        config = self.config
        count = config.size("num_experts" if config.get("num_experts") else "num_local_experts")
        active = config.size("num_experts_per_tok")
        width = config.size(
            "intermediate_size" if self.family == "mixtral" else "moe_intermediate_size"
        )
        if config.get("shared_expert_intermediate_size"):
            yield from self._gated("shared_", config.size("shared_expert_intermediate_size"), ())
        yield Projection("router", "a score for each expert", count, self.hidden, quantized=False)
        for projection in self._gated("expert_", width, ()):
            yield replace(projection, experts=count, active=active)

    def head(self) -> Projection:
        cap, steps = self.config.get("final_logit_softcapping"), []
        if cap is not None:
            if type(cap) not in (int, float) or not 0 < cap < 1e30:
                raise self.config.error("'final_logit_softcapping' must be a positive number")
            steps.append(f'{{expr: "{cap} * tanh(x / {cap})"}}')
        n = -(-self.config.size("vocab_size") // self.parts)
        return Projection("head", "the logits", n, self.hidden, tuple(steps), quantized=False)
