"""Merges the projections of all layers into a spec's ops, and sorts those into the spec's groups.

Projections with the same name, steps and group settings become one op, which lists their shapes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from aotgemm.init.fusion import Steps
from aotgemm.init.model.projection import Projection
from aotgemm.init.sharding import Sharding
from aotgemm.init.weights.formats import Format

# The values of M that an op of experts, and the head, should be fastest at.
_TOKEN_COUNTS = (1, 16, 64, 256, 1024, 4096)
_HEAD_TOKEN_COUNTS = (1, 16, 64, 256)
MAX_SHAPES = 100  # for one op, which also serves the shapes that it does not list

Batching = Literal["none", "strided", "grouped"]


class GroupSettings(NamedTuple):
    """What the ops in one of a spec's `groups` have in common."""

    format: Format
    transposed: bool
    batching: Batching


@dataclass
class Op:
    name: str
    projection_name: str  # the same as `name`, but without a number that makes it unique
    steps: Steps
    remark: str
    # Each key is a shape, as YAML. For a plain op, its value names the modules with that shape.
    shapes: dict[str, list[str]] = field(default_factory=dict)
    has_unlisted_shapes: bool = False
    stored_matrices: set[str] = field(default_factory=set)  # their names in the checkpoint

    def add(self, projection: Projection, sharding: Sharding) -> None:
        """Makes this op serve one more projection."""
        for matrix in projection.matrices:
            if matrix.stored_as:
                self.stored_matrices.add(matrix.stored_as)
        shape = _shape_entry(projection, sharding)
        if shape not in self.shapes and len(self.shapes) >= MAX_SHAPES:
            self.has_unlisted_shapes = True
            return
        module_names = self.shapes.setdefault(shape, [])
        is_plain = not projection.remark
        if is_plain:
            module_names += projection.matrices[0].module_names


def unique_name(name: str, taken: Iterable[str]) -> str:
    """Returns the first of NAME, NAME_2, NAME_3 and so on that is not taken."""
    taken_names = set(taken)
    candidate = name
    number = 1
    while candidate in taken_names:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def group_ops(
    projections: Iterable[tuple[Projection, Steps]], sharding: Sharding
) -> dict[GroupSettings, list[Op]]:
    groups: dict[GroupSettings, dict[tuple[str, Steps], Op]] = {}
    # A C function is named after its op and its dtype, so the ops of one format need different
    # names, whichever groups they are in.
    names_by_format: dict[Format, list[str]] = {}
    for projection, steps in projections:
        settings = GroupSettings(
            format=projection.format,
            transposed=projection.matrices[0].transposed,
            batching=_batching(projection),
        )
        ops = groups.setdefault(settings, {})
        key = (projection.name, steps)
        if key not in ops:
            taken_names = names_by_format.setdefault(projection.format, [])
            name = unique_name(projection.name, taken_names)
            taken_names.append(name)
            ops[key] = Op(name, projection.name, steps, projection.remark)
        ops[key].add(projection, sharding)
    return {settings: list(ops.values()) for settings, ops in groups.items()}


def _batching(projection: Projection) -> Batching:
    if projection.experts:
        return "grouped"
    return "strided" if projection.batched else "none"


def _shape_entry(projection: Projection, sharding: Sharding) -> str:
    """The sizes in an entry of the spec's `shapes`."""
    local = sharding.local_shape(projection)
    if projection.batched:
        n = projection.matrices[0].rows[0].width
        return f"n: {n}, k: {local.k}, batch: {local.n // n}"
    entry = f"n: {local.n}, k: {local.k}"
    if local.experts:
        # The GPUs that work on the same tokens hold this many different sets of experts, and each
        # set gets only its share of the rows. The division rounds up.
        sets = min(sharding.tp, sharding.ep)
        rows = {-(-tokens * projection.experts_per_token // sets) for tokens in _TOKEN_COUNTS}
        entry += f", batch: {local.experts}, m: {sorted(rows)}"
    elif projection.name == "head":
        entry += f", m: {list(_HEAD_TOKEN_COUNTS)}"
    return entry
