"""`Packing`, the record of how an operand's weights are packed, and the table of weight formats.

`weight_formats/base.py` describes the layout, and defines panels, chunks and fragments.
"""

import importlib
from dataclasses import dataclass

from aotgemm.ir.dtypes import WEIGHT_FORMATS, Dtype
from aotgemm.ir.weight_formats import microscaled
from aotgemm.ir.weight_formats.base import WHOLE_ROW, WeightFormat, ZeroPoints
from aotgemm.ir.weight_formats.planes import CHUNK_K, PANEL_ROWS

__all__ = [
    "CHUNK_K",
    "FORMATS",
    "FP8_FORMATS",
    "GROUP_SIZES",
    "PANEL_ROWS",
    "WHOLE_ROW",
    "Packing",
    "ZeroPoints",
    "formats_by_a_type",
]

IMPORTED_BY_NAME = "aotgemm.ir.weight_formats"  # compile/cache.py looks for this constant

FORMATS: dict[Dtype, type[WeightFormat]] = {
    name: importlib.import_module(f"{IMPORTED_BY_NAME}.{name}").FORMAT for name in WEIGHT_FORMATS
}
GROUP_SIZES = {name: weight_format.group_sizes for name, weight_format in FORMATS.items()}

# With e4m3 activations, these weights have another layout and another decoder.
_ALSO_FOR_FP8: tuple[Dtype, ...] = ("int4", "mxfp4")
FP8_FORMATS: dict[Dtype, type[WeightFormat]] = {
    name: importlib.import_module(f"{IMPORTED_BY_NAME}.{name}_fp8").FORMAT for name in _ALSO_FOR_FP8
}


def formats_by_a_type(name: Dtype) -> dict[Dtype, type[WeightFormat]]:
    """Returns the format that these weights have with each type of A that they can go with."""
    tables = (FORMATS, FP8_FORMATS, microscaled.FORMATS)
    classes = [table[name] for table in tables if name in table]
    return {a_type: format_class for format_class in classes for a_type in format_class.a_types}


@dataclass(frozen=True)
class Packing:
    """A weight format's name and its options. Headers and manifests store these four fields."""

    codes: Dtype  # the format's name
    group_size: int
    zero_points: ZeroPoints
    scale_type: Dtype  # A's type, from which the format derives its `scale_type` and `mma_type`

    @property
    def format(self) -> WeightFormat:
        format_class = formats_by_a_type(self.codes)[self.scale_type]
        return format_class(self.group_size, self.zero_points, a_type=self.scale_type)

    # These four are all that code needs which only copies or measures packed weights.

    @property
    def bits(self) -> int:
        return self.format.bits

    @property
    def group(self) -> int:
        return self.format.group

    @property
    def header_bytes(self) -> int:
        return self.format.header_bytes

    @property
    def chunk_bytes(self) -> int:
        return self.format.chunk_bytes
