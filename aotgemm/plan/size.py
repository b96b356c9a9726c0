"""Refuses a spec that would take hours to build, before any of that time goes into its plan."""

from aotgemm.errors import InputError
from aotgemm.spec.model import Op
from aotgemm.spec.model import Spec

MAX_VARIANTS = 5000
MOST_TILES = 44  # that `auto` picks for the CuTe kernel

# The most tiles that a word can stand for: on sm_90, and elsewhere.
_TILES = {"auto": (MOST_TILES, 5), "all": (300, 80)}


def most_variants(op: Op) -> int:
    if op.quantizes:
        return 6 * len(op.archs)
    counts = (len(op.tiles),) * 2 if isinstance(op.tiles, tuple) else _TILES[op.tiles]
    tuned = {(entry.algo, entry.arch, entry.layout) for entry in op.tuned}
    return len(tuned) + sum(counts[arch != 90] * len(op.layouts) + op.fallback for arch in op.archs)


def check_size(spec: Spec, limit: int | None) -> None:
    limit = limit or MAX_VARIANTS
    counts = [(op.where, most_variants(op)) for op in spec.ops]
    counts += [(kernel.where, len(kernel.algos) * len(kernel.archs)) for kernel in spec.kernels]
    total = sum(count for _, count in counts)
    if total > limit:
        where = max(counts, key=lambda pair: pair[1])[0]
        raise InputError(
            f"{where}: the spec has up to {total} variants, and the limit is {limit}; "
            "--max-variants raises it"
        )
