"""This module checks the helpers dynamic_route, sort_experts and dynamic_combine.

The first and the last have to do what `route` and `combine` do. So each is called with several
models' constants in turn, and goes through the checks of those two helpers.
"""

from collections.abc import Iterator, Mapping
from itertools import cycle
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from aotgemm.binding.library import Helper
from aotgemm.check.bounds import first_wrong
from aotgemm.check.helpers.call import Run
from aotgemm.check.helpers.combine import combine_faults
from aotgemm.check.helpers.route import route_faults, sorted_lists
from aotgemm.check.intervals import Array, around
from aotgemm.check.placement import PLACEMENTS, Placement
from aotgemm.ir.operand import Shape


class Router(NamedTuple):
    experts: int
    top_k: int
    sigmoid: int = 0
    renormalize: int = 1
    n_group: int = 1
    topk_group: int = 1


ROUTERS = (
    Router(8, 2),  # Mixtral
    Router(128, 8),  # Qwen3
    Router(16, 1, sigmoid=1, renormalize=0),  # Llama 4
    Router(160, 8, sigmoid=1),  # GLM-4.7
    Router(256, 8, sigmoid=1, n_group=8, topk_group=4),  # DeepSeek V3
    Router(384, 8, sigmoid=1),  # Kimi K2
    Router(512, 10),  # Qwen3-Next
    Router(129, 5, renormalize=0, n_group=3, topk_group=2),  # its sets are wider than a tile
    Router(1024, 32, sigmoid=1, n_group=64, topk_group=9),  # all the limits
)

# Each has the tokens, top_k, this GPU's first expert, and its number of experts.
SORTS = (
    (1, 8, 0, 16),
    (7, 1, 0, 1),
    (32, 10, 3, 5),
    (33, 6, 0, 4),
    (5, 3, 2, 0),
    (1400, 3, 1, 2),
    (40000, 8, 0, 128),
)


def with_router(helper: Helper, run: Run, router: Router) -> tuple[Helper, Run]:
    """Presents a dynamic_route helper as a `route` helper that was built for this router."""
    settings = router._asdict()
    arguments = {name: value for name, value in settings.items() if name != "experts"}

    def run_router(shape: Shape, placement: Placement, given: Mapping[str, Any]) -> Any:
        return run(shape._replace(k=router.experts), placement, {**given, **arguments})

    name = f"{helper.name} {router}"
    fixed = SimpleNamespace(name=name, operands=helper.operands, settings=settings)
    return cast(Helper, fixed), run_router


def with_top_k(helper: Helper, run: Run, top_k: int) -> tuple[Helper, Run]:
    """Presents a dynamic_combine helper as a `combine` helper that was built for this top_k."""

    def run_top_k(shape: Shape, placement: Placement, given: Mapping[str, Any]) -> Any:
        return run(shape, placement, {**given, "top_k": top_k})

    operands = [operand for operand in helper.operands if operand.name != "top_k"]
    name = f"{helper.name} top_k={top_k}"
    fixed = SimpleNamespace(name=name, operands=operands, settings={"top_k": top_k})
    return cast(Helper, fixed), run_top_k


def dynamic_route_faults(helper: Helper, run: Run) -> Iterator[str]:
    for router in ROUTERS:
        yield from route_faults(*with_router(helper, run, router))


def dynamic_combine_faults(helper: Helper, run: Run) -> Iterator[str]:
    for top_k in (1, 8, 10):
        yield from combine_faults(*with_top_k(helper, run, top_k))


def _random_ids(m: int, top_k: int, first_expert: int, batch: int) -> Array:
    """A token may name an expert twice. Some ids are those of other GPUs, or of no expert."""
    random = np.random.default_rng(m)
    ids = random.integers(first_expert - 1, first_expert + batch, (m, top_k), endpoint=True)
    ids.ravel()[2::17] = -(2**31)
    ids.ravel()[5::19] = 2**31 - 1
    return ids.astype(np.float64)


def sort_experts_faults(
    helper: Helper, run: Run, sorts: tuple[tuple[int, int, int, int], ...] = SORTS
) -> Iterator[str]:
    null_lists = cycle([(), (), ("d_index",), (), ("a_index", "places")])
    for problem, placement, nulls in zip(sorts, cycle(PLACEMENTS), null_lists):
        m, top_k, first_expert, batch = problem
        ids = _random_ids(m, top_k, first_expert, batch)
        given = {"ids": ids, "first_expert": first_expert, **dict.fromkeys(nulls)}
        got = run(Shape(m, 1, top_k, batch), placement, given)
        expected = sorted_lists(ids.ravel().astype(np.int64) - first_expert, batch, top_k)
        for name, values in got.items():
            if fault := first_wrong(values[0], around(expected[name].astype(np.float64)), "int32"):
                yield f"{helper.name} M={m} K={top_k} batch={batch} {placement}: {name} {fault}"
