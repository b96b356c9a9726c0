"""Chooses the steps of each projection's epilogue, and the helpers that go with them.

Without --fuse, a projection has only its bias, its activation and its residual. `Fusion` adds the
steps and the helpers of a whole layer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from aotgemm.init.model.layer import is_on
from aotgemm.init.model.projection import Projection
from aotgemm.init.model.traits import Family
from aotgemm.init.rope_helper import rope_helpers, rope_notes
from aotgemm.init.sharding import Sharding
from aotgemm.init.source.config import Config
from aotgemm.init.weights.formats import Format
from aotgemm.ir.dtypes import Dtype

Steps = tuple[str, ...]  # an epilogue, with each step as a spec writes it

# The norms can be folded into the GEMMs only in a model that has no other projections than these.
_FOLDABLE_PROJECTIONS = {"qkv", "attn_out", "gate_up", "down", "head"}
# And all its layers have to take the same kind of A, which has to be one of these.
_FOLDABLE_KINDS_OF_A = ({"none"}, {"block"}, {"mxfp4"}, {"mxfp8"})


def basic_steps(projection: Projection, sharding: Sharding) -> Steps:
    """The steps that a projection has with or without --fuse."""
    # Where the GPUs' results are added up, only one GPU may add the bias, and none the residual.
    is_partial_sum = sharding.needs_all_reduce(projection.matrices[0])
    steps = []
    if any(matrix.bias for matrix in projection.matrices):
        steps.append("{step: bias, optional: true}" if is_partial_sum else "bias")
    steps += projection.steps
    if projection.adds_residual and not is_partial_sum:
        steps.append("residual")
    return tuple(steps)


def with_fp32_result(projection: Projection) -> Projection:
    matrices = tuple(
        replace(matrix, format=matrix.format.with_fp32_result()) for matrix in projection.matrices
    )
    return replace(projection, matrices=matrices)


@dataclass(frozen=True)
class Fusion:
    """What --fuse makes of the projections of a known family."""

    projections: Sequence[Projection]  # in the order in which the model runs them
    family: Family
    config: Config
    sharding: Sharding
    dtype: Dtype  # of the activations
    fp8_cache: bool
    is_complete: bool  # init found every projection that lies next to a norm

    @cached_property
    def folds_norms(self) -> bool:
        """Whether each RMSNorm can be folded into the GEMMs on either side of it.

        The GEMM before the norm then writes the A of the GEMM after it. It cannot do that for an A
        with row scales or with a static scale. NVFP4's global scale is a static one: it was
        calibrated on normalized values, and that GEMM writes them before the norm divides them.
        """
        return self._has_foldable_layers and self._kinds_of_a in _FOLDABLE_KINDS_OF_A

    @cached_property
    def _kinds_of_a(self) -> set[str]:
        """For each projection of the layers: its A's microscaled type, or else its A's scaling."""
        return {
            projection.format.microscaled_a or projection.format.a_scaling
            for projection in self.projections
            if projection.name != "head"
        }

    @cached_property
    def _has_foldable_layers(self) -> bool:
        """Whether the norms could be folded if the activations were not quantized."""
        names = {projection.name for projection in self.projections}
        return (
            self.is_complete
            and self.family.norm == "rms"
            and not self.family.norm_after
            and self.sharding.tp == 1
            and names <= _FOLDABLE_PROJECTIONS
        )

    @cached_property
    def _quantized_format(self) -> Format | None:
        """The format of the first projection whose A is quantized, if there is one."""
        formats = (projection.format for projection in self.projections)
        return next((format for format in formats if format.a_scaling != "none"), None)

    @cached_property
    def _formats_by_layer_and_name(self) -> dict[tuple[str, str], Format]:
        return {(each.layer, each.name): each.format for each in self.projections}

    def _consumer_format(self, projection: Projection) -> Format | None:
        """The format of the projection that this one feeds. There is none if the checkpoint lacks
        that projection, or has it in a form that init cannot serve."""
        return self._formats_by_layer_and_name.get((projection.layer, projection.feeds))

    def steps(self) -> Iterator[Steps]:
        """Yields the epilogue of each projection."""
        for projection in self.projections:
            yield (
                *self._leading_steps(projection),
                *basic_steps(projection, self.sharding),
                *self._trailing_steps(projection),
            )

    def _leading_steps(self, projection: Projection) -> Iterator[str]:
        if not projection.follows_norm:
            return
        # With quantized activations, the head's input comes from the norm helper.
        uses_norm_helper = projection.name == "head" and self._quantized_format is not None
        if self.folds_norms and not uses_norm_helper:
            # The first layer's input also comes from the norm helper, and has no partial sums.
            yield "{step: rms_parts, optional: true}" if projection.name == "qkv" else "rms_parts"
        if projection.experts:
            # With gather, all of a token's experts read one row of A. With act-order, each of them
            # may need that row's columns in another order.
            if not projection.format.act_order:
                yield "gather"
            if self.family.routing_weight_on_input:
                yield "row_scale"

    def _trailing_steps(self, projection: Projection) -> Iterator[str]:
        for step in projection.qkv_steps:
            if self.fp8_cache and step.startswith("kv_cache"):
                yield f"{{step: {step}, dtype: e4m3}}"
            else:
                yield f"{{step: {step}}}"
        if self.folds_norms and projection.adds_residual:
            # These begin the next RMSNorm, and the next GEMM's rms_parts finishes it.
            yield from ("store", "part_sumsq", "col_scale")
            # If the head alone takes a quantized A, the layers must not be given one.
            if projection.format.a_scaling != "none":
                yield from _quantize_steps(self._quantized_format)
        yield from _quantize_steps(self._consumer_format(projection))
        if projection.name == "head" and self.sharding.tp == 1:
            yield "{step: row_argmax, optional: true}"

    def helpers(self, dtype_names: dict[Format, str]) -> dict[str, str]:
        """Maps each helper's name to the text that follows `helper:` in the spec."""
        rope = rope_helpers(self.projections, self.dtype, self.fp8_cache)
        return self._norm_helpers(dtype_names) | self._routing_helpers() | rope

    def _norm_helpers(self, dtype_names: dict[Format, str]) -> dict[str, str]:
        if self.family.norm != "rms":
            return {}
        norm = "rms_norm, plus_one: true" if self.family.norm_plus_one else "rms_norm"
        helpers = {"norm": f"{norm}, dtype: {self.dtype}"}
        for projection in self.projections:
            format = projection.format
            # With act-order, the norm's result is reordered before it is quantized. And the helper
            # cannot write a microscaled type.
            if format.act_order or format.microscaled_a:
                continue
            if projection.follows_norm and format.a_scaling != "none":
                to = format.quantized_a_type
                keys = f"scaling: {format.a_scaling}, to: {to}, dtype: {self.dtype}"
                helpers[f"norm_{dtype_names[format]}"] = f"{norm}, {keys}"
        return helpers

    def _routing_helpers(self) -> dict[str, str]:
        has_fp32_logits = any(projection.format.fp32_result for projection in self.projections)
        logits_dtype = "fp32" if has_fp32_logits else self.dtype
        helpers = {}
        for projection in self.projections:
            if projection.experts:
                top_k = projection.experts_per_token
                if self.family.unfused_routing:
                    helpers["sort_experts"] = "sort_experts"
                else:
                    helpers["route"] = self._route_helper(projection.experts, top_k, logits_dtype)
                helpers["combine"] = f"combine, top_k: {top_k}, dtype: {self.dtype}"
        return helpers

    def _route_helper(self, experts: int, top_k: int, logits_dtype: str) -> str:
        config = self.config
        family = self.family
        config.one_of("topk_method", ("noaux_tc", "greedy"), "greedy")  # it refuses the others
        score = config.one_of("scoring_func", ("softmax", "sigmoid"), family.router_score)
        keys = ["route", f"experts: {experts}", f"top_k: {top_k}", f"score: {score}"]
        if not is_on(family.renormalize, config):
            keys.append("renormalize: false")
        if "sigmoid" in (score, family.router_score):
            group_count = config.size("n_group", 1)
            if group_count > 1:
                keys += [f"n_group: {group_count}", f"topk_group: {config.size('topk_group')}"]
        if family.routing_weight_on_input:
            keys.append("sorted_weights: true")
        keys.append(f"dtype: {logits_dtype}")
        return ", ".join(keys)

    def notes(self) -> Iterator[str]:
        """Yields the spec's comments on what is fused, and on what is left to the user."""
        family = self.family
        yield from self._norm_notes()
        yield from self._act_order_notes()
        yield from self._microscaled_notes()
        if family.routing_weight_on_input:
            yield (
                "The routing weights multiply the experts' inputs: pass route's row_weights as "
                "row_scale. Then pass null as combine's weights, or each weight is applied a "
                "second time."
            )
            # Only Llama-4 routes in this way, and its norms of q and k have no weights.
            if self.config.flag("use_qk_norm"):
                yield "q_norm and k_norm are ones."
        elif family.router_score == "sigmoid":
            yield "route's bias is the router's e_score_correction_bias."
        if family.modules.get("router") == ["router.proj"]:  # Gemma 4
            yield "The router's per_expert_scale is not fused: multiply the weights by it."
        yield from rope_notes(self.projections, self.sharding, self.config)
        for note in dict.fromkeys(projection.unfused_note for projection in self.projections):
            if note:
                yield f"{note}."

    def _act_order_notes(self) -> Iterator[str]:
        reordered = [projection for projection in self.projections if projection.format.act_order]
        if reordered and self.folds_norms:
            yield (
                "A row's sum of squares does not depend on the order of its columns. So reorder "
                "only A, and pass parts and col_scale as they are."
            )
        if any(projection.experts and projection.follows_norm for projection in reordered):
            yield (
                "The experts with act-order have no gather step, as it would give the same order "
                "of columns to all of a token's experts. Copy the rows that route's a_index names."
            )

    def _microscaled_notes(self) -> Iterator[str]:
        microscaled = [each for each in self.projections if each.format.microscaled_a]
        if self.family.norm == "rms" and any(each.follows_norm for each in microscaled):
            yield (
                "The norm helper cannot write a microscaled A, so pass its result to the quantizer "
                "of the next op's dtype."
            )
        written_types = {
            consumer.microscaled_a
            for consumer in map(self._consumer_format, self.projections)
            if consumer and consumer.microscaled_a
        }
        if written_types:
            yield (
                "An op that ends in a microscaled quantize step writes the next op's A: pass its D "
                "as that A, and its d_scale as a_scale."
            )
        if "nvfp4" in written_types:
            yield "The quantize step's d_global_scale is the next op's a_global_scale."
        has_nvfp4_experts = any(
            each.experts and each.follows_norm and each.format.microscaled_a == "nvfp4"
            for each in microscaled
        )
        if has_nvfp4_experts and self.family.routing_weight_on_input:
            yield (
                "The routed experts' first op takes rows that the routing weights have not yet "
                "made smaller, so their own global scale may clip them. Use that of the shared "
                "expert's gate and up, which take the same rows, if the checkpoint has it."
            )

    def _norm_notes(self) -> Iterator[str]:
        if self.folds_norms:
            yield "Each RMSNorm lies in the ops before and after it, except the first layer's."
            if self.family.norm_plus_one:
                yield "Their col_scale is 1 + the norm's weight."
            if self._quantized_format:
                yield "The head's input is the norm helper's result, from the last layer's aux."
        elif self.family.norm != "rms":
            yield "The LayerNorms are not fused."
        elif self._has_foldable_layers and "nvfp4" in self._kinds_of_a:
            yield (
                "The RMSNorms are the norm helper's, as the checkpoint's global scales fit only "
                "values that are already normalized."
            )
        elif self.is_complete:
            yield "The RMSNorms are the norm helper's, as no GEMM of this model can hold them all."
        else:
            yield "The RMSNorms are the norm helper's, as init did not find every GEMM beside them."


def _quantize_steps(consumer: Format | None) -> list[str]:
    """The step that turns an op's result into the A of an op with the format `consumer`. There is
    none if that A is unquantized, or if it has row scales, which no step can make."""
    if not consumer or consumer.a_scaling not in ("block", "tensor"):
        return []
    if consumer.microscaled_a:
        return [f"{{step: quantize, dtype: {consumer.microscaled_a}}}"]
    return [
        f"{{step: quantize, scaling: {consumer.a_scaling}, dtype: {consumer.quantized_a_type}}}"
    ]
