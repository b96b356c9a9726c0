"""The comments that a spec needs for weights with act-order.

In such a matrix, the columns that share a scale are scattered along K. The sorting pack function
brings each group together, so the caller has to put A's columns into the same order.
"""

from collections.abc import Iterator, Sequence

from aotgemm.init.model.projection import Projection
from aotgemm.init.sharding import Sharding


def act_order_notes(projections: Sequence[Projection], sharding: Sharding) -> Iterator[str]:
    reordered = [projection for projection in projections if projection.format.act_order]
    if not reordered:
        return
    yield (
        "This checkpoint has act-order. Pass each matrix's g_idx to the pack_sorted function, "
        "which sorts the columns and writes their order. Before each call of an op, pass that "
        "order to the helper convert, and use its result as A."
    )
    if any(len(projection.matrices) > 1 for projection in reordered):
        yield (
            "Matrices that share an op need the same order. Quantizers give one order to q, k and "
            "v, and one to a gate and its up. Separate pack calls cannot check that, so compare "
            "the orders that they write."
        )
    split_along_k = [
        projection.name
        for projection in reordered
        if sharding.needs_all_reduce(projection.matrices[0])
    ]
    if split_along_k:
        yield (
            f"In {', '.join(dict.fromkeys(split_along_k))}, a GPU has a slice of the sorted "
            "columns, which come from every GPU's activations. So all-gather the activations "
            "before convert, and all-reduce the op's result as usual."
        )
    if any(projection.experts for projection in reordered):
        yield (
            "Experts usually differ in their orders, and one pack call refuses those that do. Pack "
            "each by itself, and reorder each expert's rows of A by that expert's order."
        )
