"""Writes the text of the two C files that a fit generates: the rates, and the network's weights."""

import textwrap
import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cost_model.network import Network
from cost_model.timings import Floats

RATE_TABLE = Path(__file__).with_name("rates.toml")

# These two are relative to templates/.
RATES_FILE = "runtime/rates.c"
WEIGHTS_FILE = "runtime/correction_weights.h"

NO_SAMPLE = "no sample supports this"
WEIGHT_OF_ONE = 256  # The weights are stored as 16-bit integers, in units of one over this.

_RATES_TEXT = """\
/* The numbers in the cost model's formulas. Times are nanoseconds on an H100, and a slab is 128
 * bytes of K.
 *
 * `make refit` writes this file from cost_model/rates.toml and the samples. Do not edit it.
 * A rate that changes no sample's estimate is marked, and has the value that the table states.
 */

#ifndef AOT_RATES_LINKAGE
#define AOT_RATES_LINKAGE static const
#endif

// clang-format off
AOT_RATES_LINKAGE struct {{
{fields}
}} aot_rates = {{
{values}
}};
// clang-format on
"""

_WEIGHTS_TEXT = """\
/* The weights for hopper_correction.c. `make refit` writes this file. Do not edit it. */

enum {{ AOT_FEATURES = {features}, AOT_NEURONS = {neurons}, AOT_WEIGHT_OF_ONE = {weight_of_one} }};

static const int16_t aot_first_layer[AOT_FEATURES + 1][AOT_NEURONS] = {{
    {first}
}};
static const int16_t aot_second_layer[AOT_NEURONS + 1][AOT_NEURONS] = {{
    {second}
}};
static const int16_t aot_last_layer[AOT_NEURONS] =
    {last};
"""


class Rate(NamedTuple):
    """An entry of rates.toml."""

    name: str
    start: float
    meaning: str


def read_rate_table() -> list[Rate]:
    table = tomllib.loads(RATE_TABLE.read_text())
    return [Rate(name, **entry) for name, entry in table.items()]


def rates_text(table: Sequence[Rate], values: Floats, unsupported: Collection[str]) -> str:
    """Returns rates.c. It has the table's order, and marks the rates named in `unsupported`."""
    fields = [f"{_comment(rate.meaning)}\n    float {rate.name};" for rate in table]
    initializers = []
    for rate, value in zip(table, values, strict=True):
        digits = np.format_float_positional(np.float32(value), trim="0")
        mark = f" /* {NO_SAMPLE} */" if rate.name in unsupported else ""
        initializers.append(f"    .{rate.name} = {digits}f,{mark}")
    return _RATES_TEXT.format(fields="\n".join(fields), values="\n".join(initializers))


def _comment(text: str) -> str:
    lines = textwrap.fill(text, width=97, initial_indent="    /* ", subsequent_indent="     * ")
    return f"{lines} */"


def weights_text(network: Network) -> str:
    """Returns correction_weights.h."""
    return _WEIGHTS_TEXT.format(
        features=len(network.first) - 1,
        neurons=len(network.last),
        weight_of_one=WEIGHT_OF_ONE,
        first=",\n    ".join(map(_integers, network.first)),
        second=",\n    ".join(map(_integers, network.second)),
        last=_integers(network.last),
    )


def _integers(weights: Floats) -> str:
    return "{" + ",".join(str(round(weight * WEIGHT_OF_ONE)) for weight in weights.tolist()) + "}"
