"""Refuses a spec that would take hours to build, before any of that time goes into its plan."""

from aotgemm.errors import InputError
from aotgemm.kernels.families import FAMILIES
from aotgemm.spec.model import Op, Spec

MAX_VARIANTS = 11000
_MOST_HELPER_ALGOS = 6


def _most_tiles(op: Op, arch: int) -> int:
    if isinstance(op.tiles, tuple):
        return len(op.tiles)
    families = (FAMILIES[name] for name in op.backends)
    counts = [each.MOST_TILES[op.tiles] for each in families if arch in each.ARCHS]
    return sum(counts) if op.tiles == "all" else max(counts, default=0)


def most_variants(op: Op) -> int:
    tuned = {(entry.algo, entry.arch, entry.layout) for entry in op.tuned}
    tiles = sum(_most_tiles(op, arch) for arch in op.archs) * len(op.layouts)
    return len(tuned) + tiles + (len(op.archs) if op.fallback else 0)


def check_size(spec: Spec, limit: int | None) -> None:
    limit = limit or MAX_VARIANTS
    counts = [(op.where, most_variants(op)) for op in spec.ops]
    counts += [(helper.where, _MOST_HELPER_ALGOS * len(helper.archs)) for helper in spec.helpers]
    counts += [(kernel.where, len(kernel.algos) * len(kernel.archs)) for kernel in spec.kernels]
    total = sum(count for _, count in counts)
    if total > limit:
        where = max(counts, key=lambda pair: pair[1])[0]
        raise InputError(
            f"{where}: the spec has up to {total} variants, and the limit is {limit}; "
            "--max-variants raises it"
        )
