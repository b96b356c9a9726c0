"""Works out what one model needs in a spec: its ops, its helpers and its comments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from aotgemm.errors import InputError, warn
from aotgemm.init import comments, plain_ops, quantized_activations
from aotgemm.init.act_order import act_order_notes
from aotgemm.init.activations import activations_type
from aotgemm.init.convert_helper import convert_helpers, convert_notes
from aotgemm.init.fusion import Fusion, Steps, basic_steps, with_fp32_result
from aotgemm.init.matching import Matches, match_settings, match_tensors, split_by_format
from aotgemm.init.microscaled_activations import MicroscaledChoice
from aotgemm.init.model.blocks import list_projections
from aotgemm.init.model.families import FAMILIES, family_of
from aotgemm.init.model.projection import Projection
from aotgemm.init.model.traits import Family
from aotgemm.init.ops import GroupSettings, Op, group_ops
from aotgemm.init.setting_notes import setting_notes
from aotgemm.init.sharding import Sharding, check_missing_need_no_split, check_sharding
from aotgemm.init.source.checkpoint import Checkpoint
from aotgemm.init.source.config import Config
from aotgemm.init.weights import deepseek_v4
from aotgemm.init.weights.formats import Format, unquantized
from aotgemm.init.weights.inventory import Inventory, module_of, take_inventory
from aotgemm.init.weights.left_out import Reason, left_out
from aotgemm.init.weights.quantizers import has_fp8_cache, read_scheme
from aotgemm.init.weights.scheme import Scheme
from aotgemm.ir.dtypes import FLOATS, Dtype
from aotgemm.ir.names import MAX_LENGTH


@dataclass(frozen=True)
class Needs:
    """What one model needs in a spec.

    The dtypes have no names yet, because those depend on the other models of the same spec.
    """

    model_type: str  # made into a C identifier
    activations: Dtype
    projections: list[Projection]
    groups: dict[GroupSettings, list[Op]]
    fusion: Fusion | None  # what --fuse makes of the model
    notes: list[str]  # the comments that say what the ops do not cover

    @property
    def formats(self) -> list[Format]:
        return list(dict.fromkeys(projection.format for projection in self.projections))

    def helpers(self, dtype_names: dict[Format, str]) -> dict[str, str]:
        """Maps each helper's name to the text that follows `helper:` in the spec."""
        helpers = _static_quantizers(dtype_names, self.activations)
        helpers |= convert_helpers(self.formats, self.activations)
        if self.fusion:
            helpers |= self.fusion.helpers(dtype_names)
        return helpers


@dataclass(frozen=True)
class _Model:
    """What a model is, and how its matrices are stored."""

    checkpoint: Checkpoint
    family: Family | None  # None if init does not know it
    config: Config  # the checkpoint's, with the family's defaults added
    scheme: Scheme
    inventory: Inventory
    dtype: Dtype  # of the activations
    dtype_note: str  # a comment on the choice of that type, or ""


@dataclass(frozen=True)
class _Projections:
    """The projections that get an op."""

    known: list[Projection]  # those that the family is known to have
    plain: list[Projection]  # the others, whose ops only multiply
    also_plain: set[str]  # the names of the matrices that are in both lists
    matches: Matches
    fusion: Fusion | None  # what --fuse makes of the known ones

    @property
    def all(self) -> list[Projection]:
        return self.known + self.plain


def find_needs(
    checkpoint: Checkpoint,
    sharding: Sharding,
    fuse: bool,
    requested_dtype: Dtype | None,
    quantize_activations: bool,
    archs: Sequence[int],
) -> Needs:
    model = _identify_model(checkpoint, sharding, fuse, requested_dtype)
    quantizes = quantize_activations or model.scheme.quantizes_activations
    microscaled = MicroscaledChoice(archs, model.inventory)
    # Only the flag itself gives microscaled activations. A checkpoint that implies it asks for FP8.
    projections = _find_projections(
        model, sharding, fuse, quantizes, microscaled if quantize_activations else None
    )
    source = checkpoint.config.source
    if quantize_activations:
        quantized_activations.warn_if_nothing_changed(projections.all, source)
    else:
        quantized_activations.suggest_the_flag_for_fp4(projections.all, microscaled, source)
    if not quantizes:
        quantized_activations.suggest_the_flag_for_fp8(projections.all, source)
    epilogues = _epilogues(projections, sharding)
    groups = group_ops(zip(projections.all, epilogues, strict=True), sharding)
    notes = list(_notes(model, projections, groups, sharding))
    notes += quantized_activations.activation_notes(projections.all, quantize_activations)
    return Needs(
        model_type=_model_type(model.config),
        activations=model.dtype,
        projections=projections.all,
        groups=groups,
        fusion=projections.fusion,
        notes=[note for note in notes if note],
    )


def _identify_model(
    checkpoint: Checkpoint, sharding: Sharding, fuse: bool, requested_dtype: Dtype | None
) -> _Model:
    family, config = family_of(checkpoint)
    if not family:
        _check_unknown_family(checkpoint, sharding, fuse)
    scheme = read_scheme(checkpoint.quantization, tied_head=config.flag("tie_word_embeddings"))
    if config.string("model_type", "") == "deepseek_v4":
        deepseek_v4.adapt_scheme(scheme, config, checkpoint.quantization)
    inventory = _take_inventory(checkpoint, family or Family(), scheme, requested_dtype)
    dtype, dtype_note = activations_type(
        config, inventory.matrices, checkpoint.gguf, requested_dtype
    )
    return _Model(
        checkpoint=checkpoint,
        family=family,
        config=config,
        scheme=scheme,
        inventory=inventory,
        dtype=dtype,
        dtype_note=dtype_note,
    )


def _check_unknown_family(checkpoint: Checkpoint, sharding: Sharding, fuse: bool) -> None:
    """A model of an unknown family needs its tensors, and can be neither split nor fused."""
    config = checkpoint.config
    if not checkpoint.tensors:
        raise config.error(
            f"init lacks a list of the projections of {config.string('model_type')[:60]!r} models; "
            f"it has those of {', '.join(FAMILIES)}. Give it the checkpoint's folder or its name "
            "on Hugging Face, and it finds the matrices there"
        )
    if sharding.tp > 1:
        raise config.error("--tp needs a family that init knows, as no header says how to split")
    if fuse:
        warn(f"{config.source}: init does not know this family, so --fuse fuses nothing")


def _take_inventory(
    checkpoint: Checkpoint, family: Family, scheme: Scheme, requested_dtype: Dtype | None
) -> Inventory:
    fp32_parameters = [name for name in checkpoint.tensors if family.is_fp32_parameter(name)]
    inventory = take_inventory(checkpoint, scheme, bare_matrices=fp32_parameters)
    for name in filter(family.is_table, checkpoint.tensors):
        inventory.reasons[name] = Reason.TABLE
    if requested_dtype:  # the user converts the unquantized weights to that type
        for name, matrix in inventory.matrices.items():
            if matrix.format.w in FLOATS and name not in fp32_parameters:
                inventory.matrices[name] = replace(matrix, format=unquantized(requested_dtype))
    return inventory


def _find_projections(
    model: _Model,
    sharding: Sharding,
    fuse: bool,
    quantize_activations: bool,
    microscaled: MicroscaledChoice | None,
) -> _Projections:
    matches = _match(model)
    if matches.has_unplaced:
        check_missing_need_no_split(sharding, matches.missing, model.config)
    found = matches.found
    if quantize_activations:
        found = quantized_activations.with_quantized_activations(
            found, model.checkpoint, microscaled
        )
    known = [piece for projection in found for piece in split_by_format(projection)]
    known = [_with_its_result_type(projection, model, fuse) for projection in known]
    fusion = None
    if fuse and model.family:
        fusion = Fusion(
            projections=known,
            family=model.family,
            config=model.config,
            sharding=sharding,
            dtype=model.dtype,
            fp8_cache=has_fp8_cache(model.checkpoint.quantization),
            is_complete=matches.is_complete,
        )

    # Every other matrix gets a plain op. A matrix with an unusual name gets one besides the
    # family's op, as programs may rely on it. But that op would be wrong if the matrix were split,
    # or if the op had to finish a norm.
    folds_norms = fusion is not None and fusion.folds_norms
    also_plain = set() if sharding.tp > 1 or folds_norms else _had_plain_ops(model, matches)
    plain = _plain_projections(model.inventory, also_plain | set(matches.unused), model.config)
    if quantize_activations:
        plain = quantized_activations.with_quantized_activations(
            plain, model.checkpoint, microscaled
        )

    projections = _Projections(
        known=known, plain=plain, also_plain=also_plain, matches=matches, fusion=fusion
    )
    if not projections.all:
        raise _no_matrix_error(model.checkpoint, model.config)
    check_sharding(sharding, list(dict.fromkeys(projections.all)), model.config)
    return projections


def _with_its_result_type(projection: Projection, model: _Model, fuse: bool) -> Projection:
    """With --fuse, some routers get an fp32 result. In 16 bits, close logits pick other experts."""
    has_fp32_router = fuse and model.family is not None and model.family.fp32_router
    needs_fp32 = projection.fp32_result or (has_fp32_router and projection.name == "router")
    return with_fp32_result(projection) if needs_fp32 and model.dtype != "fp32" else projection


def _had_plain_ops(model: _Model, matches: Matches) -> set[str]:
    """The matrices that have the family's op now, and had a plain op in an earlier release."""
    family = model.family
    if not family or not family.had_plain_ops:
        return matches.unusual
    # That release read neither E8M0 scales nor matrices without a module.
    return {
        name
        for name, matrix in model.inventory.matrices.items()
        if name not in matches.unused
        and not (matrix.has_e8m0_scales or matrix.is_embedding or family.is_fp32_parameter(name))
    }


def _match(model: _Model) -> Matches:
    """Finds the matrices of each projection that the family is known to have."""
    checkpoint = model.checkpoint
    if not model.family:
        return Matches(unused=model.inventory.matrices)
    expected = list_projections(model.config, model.family)
    if checkpoint.tensors:
        matches = match_tensors(expected, checkpoint, model.family, model.inventory)
    else:
        matches = match_settings(expected, checkpoint, model.family, model.scheme, model.dtype)
    weight_types = {projection.format.w for projection in matches.found}
    if checkpoint.quantization.values and weight_types and weight_types <= set(FLOATS):
        warn(f"{checkpoint.quantization.source}: its quantization leaves every projection as it is")
    return matches


def _plain_projections(inventory: Inventory, names: set[str], config: Config) -> list[Projection]:
    """The result keeps the checkpoint's order, which decides the numbers in the ops' names."""
    matrices = {name: matrix for name, matrix in inventory.matrices.items() if name in names}
    return list(plain_ops.plain_projections(matrices, config.count("hidden_size")))


def _no_matrix_error(checkpoint: Checkpoint, config: Config) -> InputError:
    unread = [name for name, tensor in checkpoint.tensors.items() if len(tensor.shape) >= 2]
    detail = f" that init can read; it has {comments.listing(unread)}" if unread else ""
    return config.error(f"the checkpoint has no weight matrix{detail}")


def _epilogues(projections: _Projections, sharding: Sharding) -> list[Steps]:
    """Returns an epilogue for each of `projections.all`."""
    if projections.fusion:
        known = list(projections.fusion.steps())
    else:
        known = [basic_steps(projection, sharding) for projection in projections.known]
    return known + [basic_steps(projection, sharding) for projection in projections.plain]


def _static_quantizers(dtype_names: dict[Format, str], dtype: Dtype) -> dict[str, str]:
    """A quantizer for each format whose activations have a static scale. The result maps each
    helper's name to the text that follows `helper:` in the spec."""
    return {
        f"quantize_{name}": (
            f"quantize, scaling: tensor, to: {format.quantized_a_type}, dtype: {dtype}"
        )
        for format, name in dtype_names.items()
        if format.a_scaling == "tensor"
    }


def _notes(
    model: _Model,
    projections: _Projections,
    groups: dict[GroupSettings, list[Op]],
    sharding: Sharding,
) -> Iterator[str]:
    """Yields the spec's comments, which say what its ops do not cover."""
    if projections.matches.unused and projections.plain:
        yield from _plain_op_notes(bool(projections.known), sharding)
    yield from _left_out_notes(model.checkpoint, model.inventory, groups)
    yield model.dtype_note
    yield from convert_notes([projection.format for projection in projections.all], model.dtype)
    yield from _matching_notes(projections.matches, projections.also_plain, model.family)
    yield from act_order_notes(projections.all, sharding)
    if projections.fusion:
        yield from projections.fusion.notes()
        if projections.fusion.folds_norms and projections.plain:
            yield "A plain op that follows a norm takes the norm helper's result, from aux."
    yield from setting_notes(model.checkpoint, model.family, model.config, projections.known)


def _plain_op_notes(has_known_ops: bool, sharding: Sharding) -> Iterator[str]:
    if has_known_ops:
        yield (
            "Some matrices belong to no projection that init knows, and their ops are plain: a "
            "product and its bias."
        )
    else:
        yield "init does not know this family, so its ops are plain: a product and its bias."
    yield (
        "Not fused: activations, gates, residuals, and the joining of q, k and v. Add the steps "
        "that apply."
    )
    yield "Such a matrix is taken as [N, K], unless its bias or the hidden size shows otherwise."
    if sharding.tp > 1:
        yield "The plain ops are not split: each GPU has the whole of their matrices."


def _left_out_notes(
    checkpoint: Checkpoint, inventory: Inventory, groups: dict[GroupSettings, list[Op]]
) -> Iterator[str]:
    """Names the tensors that are in no op. This goes by the finished ops, so it also names whatever
    an earlier stage passed over."""
    used_tensors = []
    for ops in groups.values():
        for op in ops:
            for matrix in op.stored_matrices:
                used_tensors += inventory.tensors_of[matrix]
    for reason, tensors in left_out(checkpoint.tensors, used_tensors, inventory.reasons).items():
        if reason is Reason.FORMAT:
            yield from _lacking_format_notes(tensors, inventory, checkpoint.config.source)
        else:
            yield f"Left out, as {reason.value}: {comments.full_listing(tensors)}."


def _lacking_format_notes(tensors: list[str], inventory: Inventory, source: str) -> Iterator[str]:
    """Yields a comment, and warns, for each type of these tensors."""
    tensors_by_problem: dict[str, list[str]] = {}
    for name in tensors:
        problem = inventory.lacking_types.get(module_of(name), Reason.FORMAT.value)
        tensors_by_problem.setdefault(comments.printable(problem), []).append(name)
    for problem, names in tensors_by_problem.items():
        warn(f"{source}: no op serves {comments.listing(names)}, as {problem}")
        yield f"Left out, as {problem}: {comments.full_listing(names)}."


def _matching_notes(matches: Matches, also_plain: set[str], family: Family | None) -> Iterator[str]:
    if also_plain and family and family.had_plain_ops:
        listed = comments.listing(sorted(also_plain))
        yield f"Use the family's ops for these, whose plain ops are for older programs: {listed}."
    elif also_plain:
        listed = comments.listing(sorted(also_plain))
        yield f"These have the family's op and a plain one; keep either: {listed}."
    if matches.of_lacking_types and matches.unused:
        yield "A matrix has a plain op if it would share its op with one that is left out."
    absent = [
        projection
        for projection in matches.missing
        if (projection.layer, projection.name) not in matches.of_lacking_types
    ]
    if absent:
        modules = (projection.matrices[0].module_names[0] for projection in absent)
        yield f"Not found, although the family has them: {comments.full_listing(modules)}."


def _model_type(config: Config) -> str:
    """The model's type, made into a C identifier."""
    given = config.string("model_type", config.string("name", "model"))
    return re.sub(r"[^a-z0-9]+", "_", given).lstrip("_0123456789")[:MAX_LENGTH] or "model"
