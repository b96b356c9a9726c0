"""Gives a format to each matrix that a model's family is expected to have.

With a checkpoint, each matrix is looked up among the tensors, and those decide its format, its bias
and whether it is transposed. With a config alone, the quantization settings decide.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from aotgemm.errors import warn
from aotgemm.init.model.projection import Matrix, Projection
from aotgemm.init.model.traits import Family
from aotgemm.init.source.checkpoint import Checkpoint
from aotgemm.init.weights.formats import unquantized
from aotgemm.init.weights.inventory import Inventory
from aotgemm.init.weights.left_out import Reason
from aotgemm.init.weights.scheme import Scheme
from aotgemm.init.weights.stored_matrix import StoredMatrix
from aotgemm.ir.dtypes import FLOATS, Dtype

# Where a multimodal checkpoint may keep its language model.
_MULTIMODAL_PREFIXES = ("model.language_model.", "language_model.model.", "language_model.")


@dataclass
class Matches:
    """Which of its family's projections a checkpoint has, and what else it has."""

    found: list[Projection] = field(default_factory=list)
    missing: list[Projection] = field(default_factory=list)
    # The checkpoint's matrices that no projection uses.
    unused: dict[str, StoredMatrix] = field(default_factory=dict)
    # The matrices that were found only under an alias, or joined in another way than the family's.
    unusual: set[str] = field(default_factory=set)
    # The checkpoint has matrices that init cannot place or read. The missing may be among them.
    has_unplaced: bool = False
    # The layer and the name of each projection that is missing because aotgemm lacks the type of
    # one of its matrices.
    of_lacking_types: set[tuple[str, str]] = field(default_factory=set)

    @property
    def is_complete(self) -> bool:
        """Whether the family's ops serve every GEMM of the layers, and the head if there is one."""
        if self.has_unplaced:
            return not self.missing
        served = {projection.name for projection in self.found}
        return all(projection.name in served for projection in self.missing if projection.layer)


def _prefixes(checkpoint: Checkpoint, family: Family) -> list[str]:
    """What may come before a layer's path in the name of a tensor."""
    prefixes = [f"{family.root}.", "model.", ""]
    if checkpoint.multimodal:
        prefixes = [*_MULTIMODAL_PREFIXES, *prefixes]
    return list(dict.fromkeys(prefixes))


def _full_names(matrix: Matrix, checkpoint: Checkpoint, family: Family) -> list[str]:
    return [
        prefix + name for prefix in _prefixes(checkpoint, family) for name in matrix.module_names
    ]


def match_settings(
    projections: Sequence[Projection],
    checkpoint: Checkpoint,
    family: Family,
    scheme: Scheme,
    dtype: Dtype,
) -> Matches:
    """Takes the formats from the quantization settings. Unquantized matrices get `dtype`."""

    def with_format(matrix: Matrix, expert: int) -> Matrix:
        names = _full_names(matrix, checkpoint, family)
        if matrix.experts:
            names += [name.replace("experts.", f"experts.{expert}.") for name in names]
        if family.is_fp32_parameter(matrix.module_names[0]):
            return replace(matrix, format=unquantized("fp32"))
        quantized = scheme.format_of(names, matrix.kind)
        if not quantized:
            return replace(matrix, format=unquantized(dtype))
        if quantized.pack_format or matrix.experts:
            # Packed weights count as [N, K]. Quantizers write experts so, whatever the model does.
            return replace(matrix, format=quantized, transposed=False)
        return replace(matrix, format=quantized)

    matches = Matches()
    for projection in projections:
        matrices = tuple(with_format(matrix, expert=0) for matrix in projection.matrices)
        for expert in _experts_to_compare(scheme, projection.experts):
            if matrices != tuple(with_format(matrix, expert) for matrix in projection.matrices):
                raise checkpoint.quantization.error(
                    f"expert {expert} of {matrices[0].module_names[0]} has another type than "
                    "expert 0, and a grouped op takes one"
                )
        matches.found.append(replace(projection, matrices=matrices))
    return matches


def _experts_to_compare(scheme: Scheme, expert_count: int) -> list[int]:
    """The experts whose format could differ from expert 0's. These are the ones that the settings
    name. The expert after each of them, and the last expert, stand for all the others."""
    named = scheme.named_experts
    if not named:
        return []
    indices = {*named, *(index + 1 for index in named), expert_count - 1}
    return sorted(index for index in indices if 0 < index < expert_count)


def match_tensors(
    projections: Sequence[Projection], checkpoint: Checkpoint, family: Family, inventory: Inventory
) -> Matches:
    """Looks up each projection's matrices in the checkpoint, by their names and shapes."""
    stored = inventory.matrices
    embeddings = [name for name, matrix in stored.items() if matrix.is_embedding]

    def find(matrix: Matrix) -> Matrix | None:
        names = [*_full_names(matrix, checkpoint, family), *matrix.aliases]
        if matrix.kind == "head":  # a tied head has no tensor but the table of tokens
            names += embeddings
        for name in names:
            if name in stored and (found := _as_stored(matrix, name, stored[name])):
                if matrix.label == "router" and family.router_bias_only_chooses:
                    return replace(found, bias=False)
                return found
        return None

    def find_all(matrices: Sequence[Matrix]) -> tuple[Matrix, ...]:
        """Returns an empty tuple unless the checkpoint has every one of them."""
        found = tuple(filter(None, map(find, matrices)))
        return found if len(found) == len(matrices) else ()

    def is_of_lacking_type(matrix: Matrix) -> bool:
        names = [*_full_names(matrix, checkpoint, family), *matrix.aliases]
        return any(name in inventory.lacking_types for name in names)

    matches = Matches(unused=dict(stored))
    for projection in projections:
        usual_matrices = find_all(projection.matrices)
        matrices = usual_matrices or find_all(projection.alternative_matrices)
        if not matrices:
            matches.missing.append(projection)
            if any(map(is_of_lacking_type, projection.matrices + projection.alternative_matrices)):
                matches.of_lacking_types.add((projection.layer, projection.name))
            continue
        remark = projection.remark
        for matrix in matrices:
            matches.unused.pop(matrix.stored_as, None)
            if not usual_matrices or matrix.stored_as in matrix.aliases:
                matches.unusual.add(matrix.stored_as)
            if matrix.stored_as in embeddings:
                remark += ", with the table of tokens as w"
        matches.found.append(replace(projection, matrices=matrices, remark=remark))

    _warn_of_a_wrong_shape(projections, checkpoint, family, matches.unused)
    if any(projection.name == "head" for projection in matches.found):
        # The head has its op, so no table needs a plain op in case it is the head.
        for name in embeddings:
            matches.unused.pop(name, None)
    matches.missing = _missing_from_present_layers(matches, checkpoint, family)
    matches.has_unplaced = bool(matches.unused) or Reason.FORMAT in inventory.reasons.values()
    return matches


def _as_stored(matrix: Matrix, name: str, stored: StoredMatrix) -> Matrix | None:
    """Returns `matrix` as the checkpoint has it under `name`, or None if the shapes differ."""
    n, k = matrix.n, matrix.k
    if name.endswith("gate_up_proj"):  # it holds both the gate and the up
        n *= 2
    shape = (stored.rows, stored.columns)
    if shape not in ((n, k), (k, n)) or stored.experts != matrix.experts:
        return None
    if n != k:
        transposed = shape == (k, n)
    else:
        # The shape does not tell, so the family does. But quantizers write [N, K], and so does a
        # model that has a module for each expert.
        follows_the_family = stored.format.w in FLOATS and (stored.stacked or not stored.experts)
        transposed = matrix.transposed and follows_the_family
    return replace(
        matrix,
        format=stored.format,
        transposed=transposed,
        bias=stored.bias_length > 0 or (matrix.bias and matrix.kind == "head"),
        stored_as=name,
    )


def _warn_of_a_wrong_shape(
    projections: Sequence[Projection],
    checkpoint: Checkpoint,
    family: Family,
    unused: dict[str, StoredMatrix],
) -> None:
    """Warns of the first matrix that has an expected name, but not the expected shape."""
    for projection in projections:
        for matrix in projection.matrices:
            for name in _full_names(matrix, checkpoint, family):
                if name in unused and not _as_stored(matrix, name, unused[name]):
                    source = checkpoint.config.source
                    warn(f"{source}: it does not give {name}'s shape, so that op is plain")
                    return


def _missing_from_present_layers(
    matches: Matches, checkpoint: Checkpoint, family: Family
) -> list[Projection]:
    """The missing projections, without those of layers that the checkpoint does not have at all.
    A config may not say how many layers there are, and a checkpoint may be only an encoder."""
    present = {projection.layer for projection in matches.found if projection.layer}
    if not present:  # the layers are there, but under names that init does not know
        return matches.missing
    for layer in {projection.layer for projection in matches.missing} - present:
        starts = tuple(f"{prefix}{layer}." for prefix in _prefixes(checkpoint, family))
        if not layer or any(name.startswith(starts) for name in checkpoint.tensors):
            present.add(layer)
    return [projection for projection in matches.missing if projection.layer in present]


def split_by_format(projection: Projection) -> Iterator[Projection]:
    """Splits a projection whose matrices cannot share a GEMM, and leaves any other as it is."""
    runs = _joinable_runs(projection)
    if len(runs) == 1:
        yield projection
        return
    for run in runs:
        labels = [matrix.label for matrix in run]
        remark = f"{' and '.join(labels)}, which cannot be joined with the rest"
        if projection.gated:
            remark += "; the activation and the product of gate and up are left to you"
        qkv_steps = projection.qkv_steps
        if labels == ["v"] and qkv_steps:
            qkv_steps = qkv_steps[-1:]  # v has no norm and no RoPE, so only kv_cache is left
            remark += "; a fused op takes it for k"
        yield replace(
            projection,
            name="".join(labels),
            remark=remark,
            matrices=run,
            steps=(),
            gated=False,
            qkv_steps=qkv_steps,
            feeds="",
        )


def _joinable_runs(projection: Projection) -> list[tuple[Matrix, ...]]:
    """Neighbouring matrices can be joined if they are stored alike, and if each seam lies between
    two blocks of scales."""
    matrices = projection.matrices
    cuts_a_block = any(matrix.n % matrix.format.block.rows for matrix in matrices[:-1])
    if cuts_a_block and not projection.gated:  # a gate and an up are not concatenated
        return [(matrix,) for matrix in matrices]
    runs = groupby(matrices, key=lambda matrix: (matrix.format, matrix.transposed))
    return [tuple(run) for _, run in runs]
