"""This module checks a rope helper against float64, on the heads of several kinds of model."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from aotgemm.binding.library import Helper
from aotgemm.check.bounds import first_wrong, rounded
from aotgemm.check.helpers.call import Run, cache_axes
from aotgemm.check.intervals import Array, Bounded, around
from aotgemm.check.placement import PLACEMENTS
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.operand import Shape

_EPS = 2.0**-10
_RELATIVE_ERROR = 2.0**-18
_TABLE_ROWS = 11
_BLOCKS = 3
_BLOCK_SIZE = 5
_SCALES = {"k_scale": 0.046875, "v_scale": 0.0078125}  # with the second, some values saturate

# The tokens' positions and slots. Some lie just outside the tables and the caches.
_POSITIONS = np.array([_TABLE_ROWS - 1, 0, _TABLE_ROWS, 4, -1])
_SLOTS = np.array([_BLOCKS * _BLOCK_SIZE - 1, -1, 0, 7, _BLOCKS * _BLOCK_SIZE])


@dataclass(frozen=True)
class Heads:
    """The constants of one call. Those from `q_heads` to `v_mode` are arguments of the helper."""

    head_dim: int
    q_heads: int
    kv_heads: int
    rotary_dim: int
    rotary_start: int = 0
    interleaved: int = 0
    q_gap: int = 0
    plus_one: int = 0
    norm_dim: int = 0
    norm_across_heads: int = 0
    v_mode: int = 0
    has_v: bool = True
    null: tuple[str, ...] = ()  # the operands that are left out

    @property
    def q_columns(self) -> int:
        return self.q_heads * (self.head_dim + self.q_gap)

    @property
    def n(self) -> int:
        return self.q_columns + self.kv_heads * self.head_dim * (2 if self.has_v else 1)


_NO_NORM = ("q_norm", "k_norm")
_NO_ROPE = ("positions", "cos", "sin")
_NO_CACHE = ("k_cache", "v_cache", "slot_mapping")

MODELS = {
    "Llama": Heads(128, 35, 9, rotary_dim=128, null=_NO_NORM),
    "Qwen3": Heads(128, 4, 2, rotary_dim=128),
    "Qwen3-Next": Heads(256, 5, 1, rotary_dim=64, q_gap=256, plus_one=1),
    "MiniMax": Heads(128, 11, 2, rotary_dim=64, norm_across_heads=1),
    "Gemma 4": Heads(256, 2, 1, rotary_dim=256, v_mode=1),
    "Gemma 4 with v from k": Heads(512, 2, 2, rotary_dim=512, v_mode=2, has_v=False),
    "DeepSeek's q": Heads(
        192, 3, 0, rotary_dim=64, rotary_start=128, interleaved=1, null=_NO_NORM + _NO_CACHE
    ),
    "DeepSeek's latent": Heads(
        576, 0, 1, rotary_dim=64, rotary_start=512, interleaved=1, norm_dim=512, has_v=False
    ),
    "OLMo": Heads(80, 17, 3, rotary_dim=80, norm_across_heads=1, null=_NO_CACHE),
    "no RoPE": Heads(96, 1, 1, rotary_dim=0, null=(*_NO_ROPE, "q_norm", "k_cache")),
    "odd offsets": Heads(34, 2, 3, rotary_dim=10, rotary_start=7, q_gap=3, plus_one=1, norm_dim=21),
    "the smallest": Heads(2, 1, 1, rotary_dim=2, interleaved=1, null=("k_scale",)),
    "the largest": Heads(1024, 1, 1, rotary_dim=1024, null=("v_cache",)),
}


class _Section(NamedTuple):
    """The results for the heads of q, k or v. The axes are the token, the head and the column."""

    values: Array
    magnitudes: Array  # of the terms of each value, which bound its error


def rope_faults(helper: Helper, run: Run, models: Mapping[str, Heads] = MODELS) -> Iterator[str]:
    types = {operand.name: operand.dtype for operand in helper.operands}
    cases = zip(models.items(), cycle(PLACEMENTS), cycle([False, True, True]))
    for (model, heads), placement, in_place in cases:
        given = random_inputs(heads, types)
        if in_place:
            given["out"] = "x"
        got = run(Shape(len(_POSITIONS), heads.n, heads.head_dim), placement, given)
        expected = expected_outputs(heads, given)
        for name, values in got.items():
            if fault := first_wrong(values, expected[name], types[name]):
                yield f"{helper.name} {model} {placement}: {name} {fault}"


def random_inputs(heads: Heads, types: Mapping[str, Dtype]) -> dict[str, Any]:
    """Returns all arguments of a call. The magnitude of x differs from head to head."""
    random = np.random.default_rng(heads.n)
    magnitudes = np.exp(random.uniform(-4, 2, heads.n))[np.arange(heads.n) // heads.head_dim]
    x = random.standard_normal((len(_POSITIONS), heads.n)) * magnitudes
    angles = random.uniform(0, 2 * np.pi, (_TABLE_ROWS, heads.rotary_dim // 2))
    given = asdict(heads) | {
        "x": rounded(x, types["x"]),
        "eps": _EPS,
        "positions": _POSITIONS,
        "table_rows": _TABLE_ROWS,
        "cos": rounded(np.cos(angles), types["cos"]),
        "sin": rounded(np.sin(angles), types["sin"]),
        "slot_mapping": _SLOTS,
        "block_size": _BLOCK_SIZE,
        "blocks": _BLOCKS,
    }
    for name, count in (("q_norm", heads.q_heads), ("k_norm", heads.kv_heads)):
        weight_count = heads.norm_dim or heads.head_dim
        if heads.norm_across_heads:
            weight_count *= count
        given[name] = rounded(random.standard_normal(weight_count), types[name])
    if "k_scale" in types:
        given |= _SCALES
    return given | dict.fromkeys(heads.null)


def _normalized(x: Array, heads: Heads, weights: Array | None) -> Array:
    norm_dim = heads.norm_dim or heads.head_dim
    result = x.copy()
    part = result[:, :, :norm_dim]
    if not part.size:
        return result
    axes = (1, 2) if heads.norm_across_heads else 2
    part /= np.sqrt(np.mean(part**2, axes, keepdims=True) + _EPS)
    if weights is not None:
        part *= weights.reshape(-1, norm_dim) + heads.plus_one
    return result


def _rotated(x: Array, heads: Heads, given: Mapping[str, Any]) -> _Section:
    values = x.copy()
    magnitudes = np.abs(x)
    if not heads.rotary_dim:
        return _Section(values, magnitudes)
    columns = heads.rotary_start + np.arange(heads.rotary_dim)
    first, second = (columns[::2], columns[1::2]) if heads.interleaved else np.split(columns, 2)
    positions = given["positions"]
    in_table = ((positions >= 0) & (positions < _TABLE_ROWS))[:, None]
    cos = np.where(in_table, given["cos"][positions % _TABLE_ROWS], np.nan)[:, None]
    sin = np.where(in_table, given["sin"][positions % _TABLE_ROWS], np.nan)[:, None]
    x0 = x[:, :, first]
    x1 = x[:, :, second]
    values[:, :, first] = x0 * cos - x1 * sin
    values[:, :, second] = x1 * cos + x0 * sin
    magnitudes[:, :, first] = magnitudes[:, :, second] = np.abs(x0) + np.abs(x1)
    return _Section(values, magnitudes)


def _expected_cache(section: _Section | None, scale: float, given: Mapping[str, Any]) -> Bounded:
    """What is not written keeps its poison, which reads as NaN."""
    values = np.full((*cache_axes(given), given["head_dim"]), np.nan)
    errors = np.zeros_like(values)
    for token, slot in enumerate(given["slot_mapping"]):
        if section and 0 <= slot < _BLOCKS * _BLOCK_SIZE:
            block, in_block = divmod(slot, _BLOCK_SIZE)
            values[block, :, in_block] = section.values[token] / scale
            errors[block, :, in_block] = section.magnitudes[token] / scale * _RELATIVE_ERROR
    return around(values.reshape(-1, given["head_dim"]), errors.reshape(-1, given["head_dim"]))


def _columns_by_section(heads: Heads) -> dict[str, Any]:
    """Returns, for each section, the columns of x that each of its heads has."""
    in_head = np.arange(heads.head_dim)
    q = np.arange(heads.q_heads)[:, None] * (heads.head_dim + heads.q_gap) + in_head
    k = heads.q_columns + np.arange(heads.kv_heads)[:, None] * heads.head_dim + in_head
    return {"q": q, "k": k, "v": k + k.size} if heads.has_v else {"q": q, "k": k}


def expected_outputs(heads: Heads, given: Mapping[str, Any]) -> dict[str, Bounded]:
    x = given["x"]
    columns = _columns_by_section(heads)
    sections = {}
    for name in ("q", "k"):
        values = x[:, columns[name]]
        if given[f"{name}_norm"] is not None:
            values = _normalized(values, heads, given[f"{name}_norm"])
        sections[name] = _rotated(values, heads, given)
    if heads.has_v or heads.v_mode == 2:
        values = x[:, columns["v" if heads.has_v else "k"]]
        if heads.v_mode:
            values = _normalized(values, heads, weights=None)
        sections["v"] = _Section(values, np.abs(values))

    # The gaps between the heads of q are not written.
    out = x.copy() if given.get("out") == "x" else np.full_like(x, np.nan)
    errors = np.zeros_like(x)
    for name, section_columns in columns.items():
        out[:, section_columns] = sections[name].values
        errors[:, section_columns] = sections[name].magnitudes * _RELATIVE_ERROR
    expected = {"out": around(out, errors)}
    if given["slot_mapping"] is not None:
        for name in ("k", "v"):
            scale = given.get(f"{name}_scale") or 1
            expected[f"{name}_cache"] = _expected_cache(sections.get(name), scale, given)
    return expected
