"""The problems for the route and combine helpers, and their float64 answers."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotgemm.binding.library import Helper
from aotgemm.check.bounds import first_wrong, rounded
from aotgemm.check.case import Placement
from aotgemm.check.helper_call import Run
from aotgemm.check.intervals import Array, around
from aotgemm.ir.operand import Shape

_SCALE, _ERROR = 2.5, 2.0**-18
_PLACEMENTS: tuple[Placement, ...] = ("packed", "padded", "unaligned", "transposed")


def _best(merits: Array, count: int) -> NDArray[Any]:
    return np.argsort(-merits, axis=-1, kind="stable")[..., :count]


def _choices(logits: Array, bias: Array | None, router: Mapping[str, int]) -> tuple[Any, Array]:
    scores = 1 / (1 + np.exp(-logits)) if router["sigmoid"] else np.exp(logits)
    scores /= 1 if router["sigmoid"] else scores.sum(1, keepdims=True)
    merits = scores + (0 if bias is None else bias)
    if router["n_group"] > 1:
        sets = merits.reshape(len(merits), router["n_group"], -1)
        best_sets = _best(np.sort(sets)[:, :, -2:].sum(2), router["topk_group"])
        allowed = (best_sets[:, :, None] == np.arange(router["n_group"])).any(1)
        merits = np.where(allowed[:, :, None], sets, -np.inf).reshape(merits.shape)
    experts = _best(merits, router["top_k"])
    weights = np.take_along_axis(scores, experts, 1)
    weights /= weights.sum(1, keepdims=True) if router["renormalize"] else 1
    return experts.ravel(), weights.ravel() * _SCALE


def _sorted(groups: NDArray[Any], batch: int, top_k: int) -> dict[str, NDArray[Any]]:
    """Past the last group's rows, the two indexes keep their poison, which reads as -1."""
    (here,) = np.nonzero((groups >= 0) & (groups < batch))
    order = here[np.argsort(groups[here], kind="stable")]
    a_index, d_index, places = np.full((3, len(groups)), -1)
    a_index[: len(order)], d_index[: len(order)] = order // top_k, order
    places[order] = np.arange(len(order))
    offsets = np.searchsorted(groups[order], np.arange(batch + 1))
    return {"offsets": offsets, "a_index": a_index, "d_index": d_index, "places": places}


def route_faults(
    helper: Helper, run: Run, tokens: tuple[int, ...] = (1, 7, 33, 5000)
) -> Iterator[str]:
    """In turn: all experts or some, a bias or none, and logits that tie or that tokens share."""
    router, dtype = helper.settings, helper.operands[0].dtype
    count = router["experts"]
    for number, (m, placement) in enumerate(zip(tokens + tokens[:3], cycle(_PLACEMENTS))):
        random = np.random.default_rng(number)
        # Rows repeat, as among thousands some merits would be too close for fp32 to order.
        logits = rounded(random.standard_normal((1 if number == 2 else min(m, 61), count)), dtype)
        logits = np.resize(np.rint(logits) if number == 5 else logits, (m, count))
        bias = rounded(random.standard_normal(count) / 9, "fp32") if number % 3 == 1 else None
        first, batch = (count // 3, -(-count // 2)) if number % 2 else (0, count)
        given: dict[str, Any] = {
            "logits": logits,
            "bias": bias,
            "scale": _SCALE,
            "first_expert": first,
        }
        got = run(
            Shape(m, 1, 1, batch), placement, given | ({"d_index": None} if number == 4 else {})
        )

        experts, weights = _choices(logits, bias, router)
        wanted = {"experts": experts, **_sorted(experts - first, batch, router["top_k"])}
        for operand in (each for each in helper.operands if each.name in got):
            exact = wanted.get(operand.name)
            bounds = around(weights, weights * _ERROR) if exact is None else around(exact * 1.0)
            if fault := first_wrong(got[operand.name][0], bounds, operand.dtype):
                yield f"{helper.name} M={m} batch={batch} {placement}: {operand.name} {fault}"


def combine_faults(helper: Helper, run: Run) -> Iterator[str]:
    """Some places repeat, and some are skipped; the rows that none names are NaN."""
    top_k, dtype = helper.settings["top_k"], helper.operands[0].dtype
    uses: tuple[dict[str, Any], ...] = (
        dict.fromkeys(("shared", "shared_gate", "residual")),
        {"out": "residual"},
        {"shared_gate": None},
    )
    shapes = ((1, 512), (9, 1040), (5, 77), (3, 530), (37, 8), (2, 2048))
    for (m, n), placement, use in zip(shapes, cycle(_PLACEMENTS), cycle(uses)):
        random = np.random.default_rng(n)
        places = random.integers(-1, m * top_k, (m, top_k), endpoint=True)
        used = (places >= 0) & (places < m * top_k)
        y = rounded(random.standard_normal((m * top_k, n)), dtype)
        y[~np.isin(np.arange(len(y)), places)] = np.nan
        shared, residual = rounded(random.standard_normal((2, m, n)), dtype)
        weights, gate = rounded(random.random((m, top_k)), "fp32"), shared[:, :1] * 2
        given = {"y": y, "places": places, "weights": np.where(used, weights, np.nan)}
        given |= {"shared": shared, "shared_gate": gate, "residual": residual, **use}
        got = run(Shape(m, n, 1), placement, given)

        terms = np.where(used[:, :, None], weights[:, :, None] * y[places % len(y)], 0)
        factor = 1 if given["shared_gate"] is None else 1 / (1 + np.exp(-gate))
        others = [shared * factor, residual] if given["shared"] is not None else []
        every = np.concatenate([terms, *(each[:, None] for each in others)], axis=1)
        if fault := first_wrong(
            got["out"], around(every.sum(1), np.abs(every).sum(1) * _ERROR), dtype
        ):
            yield f"{helper.name} M={m} N={n} {placement}: out {fault}"
