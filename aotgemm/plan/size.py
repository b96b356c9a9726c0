"""Refuses a spec that would take hours to build.

Even planning such a spec takes long. So this works from an upper bound on the number of variants.
"""

from aotgemm.errors import InputError
from aotgemm.kernels.families import FAMILIES
from aotgemm.spec.model import HelperUse, Op, Spec

MAX_VARIANTS = 11000


def check_size(spec: Spec, limit: int | None) -> None:
    """Raises InputError if there may be too many variants. It names the line that has the most."""
    limit = limit or MAX_VARIANTS
    counts = [(op.where, most_variants(op)) for op in spec.ops]
    counts += [(helper.where, most_helper_variants(helper)) for helper in spec.helpers]
    counts += [(kernel.where, len(kernel.algos) * len(kernel.archs)) for kernel in spec.kernels]
    total = sum(count for _where, count in counts)
    if total > limit:
        where, _count = max(counts, key=lambda where_and_count: where_and_count[1])
        raise InputError(
            f"{where}: the spec has up to {total} variants, and the limit is {limit}; "
            "--max-variants raises it"
        )


def most_variants(op: Op) -> int:
    """Returns an upper bound on the number of the op's variants.

    The exception is `auto` with Triton's TMA tiles, which may build 7 more for each target and
    layout. Counting those would refuse specs that an earlier release took.
    """
    from_tuning = len({(entry.algo, entry.arch, entry.layout) for entry in op.tuned})
    from_tiles = sum(_most_tiles(op, arch) for arch in op.archs) * len(op.layouts)
    fallbacks = len(op.archs) if op.fallback else 0
    return from_tuning + from_tiles + fallbacks


def most_helper_variants(helper: HelperUse) -> int:
    """Returns an upper bound on the number of the helper's variants.

    Raising the bound of a released helper would refuse specs that are just within the limit.
    """
    most_algos = 8 if helper.kind == "dynamic_route" else 6
    return most_algos * len(helper.archs)


def _most_tiles(op: Op, arch: int) -> int:
    """Returns how many tiles the op's `tiles` counts as in the limit, in one layout."""
    if isinstance(op.tiles, tuple):
        return len(op.tiles)
    families = [FAMILIES[backend] for backend in op.backends]
    counts = [family.MAX_TILES[op.tiles] for family in families if arch in family.ARCHS]
    # "all" takes the tiles of every family, and "auto" those of only one.
    if op.tiles == "all":
        return sum(counts)
    most = max(counts, default=0)
    return min(most, op.tile_budgets.get(arch, most))
