"""Gives each quantized type of GGUF the smallest dtype that holds it."""

from collections.abc import Collection
from dataclasses import replace

from aotgemm.init.weights.formats import Format, ScaleBlock
from aotgemm.ir.dtypes import Dtype


def _format(type_name: str, w: Dtype, group_size: int, zero_points: str = "false") -> Format:
    """The dtype is named for the GGUF type. Programs have that name in their ops' names."""
    return Format(
        name=type_name.lower(),
        w=w,
        pack_format=f"GGUF_{type_name}",
        block=ScaleBlock(columns=group_size),
        zero_points=zero_points,
    )


GGUF_FORMATS = {
    "Q3_K": _format("Q3_K", "int3", group_size=16),
    "Q4_0": _format("Q4_0", "int4", group_size=32),
    "Q4_1": _format("Q4_1", "int4", group_size=32, zero_points="float"),
    "Q4_K": _format("Q4_K", "int4", group_size=32, zero_points="float"),
    "Q5_0": _format("Q5_0", "int5", group_size=32),
    "Q5_1": _format("Q5_1", "int5", group_size=32, zero_points="float"),
    "Q5_K": _format("Q5_K", "int5", group_size=32, zero_points="float"),
    "Q6_K": _format("Q6_K", "int6", group_size=16),
    "Q8_0": _format("Q8_0", "int8", group_size=32),
    "IQ4_NL": _format("IQ4_NL", "iq4", group_size=32),
    "IQ4_XS": _format("IQ4_XS", "iq4", group_size=32),
    "MXFP4": _format("MXFP4", "mxfp4", group_size=32),
}

# The types of each pair need the same dtype. In a model that has both, the first names that dtype.
_PAIRS_WITH_ONE_DTYPE = (("Q4_K", "Q4_1"), ("Q5_K", "Q5_1"), ("IQ4_XS", "IQ4_NL"))


def shared_formats(formats: Collection[Format]) -> dict[Format, Format]:
    """Where two of a model's `formats` need the same dtype, this maps both to one format. Their
    matrices can then be joined, and their kernels are built only once."""
    shared = {}
    for first_name, second_name in _PAIRS_WITH_ONE_DTYPE:
        first = GGUF_FORMATS[first_name]
        second = GGUF_FORMATS[second_name]
        if first in formats and second in formats:
            both = replace(first, other_pack_formats=(second.pack_format,))
            shared[first] = both
            shared[second] = both
    return shared
