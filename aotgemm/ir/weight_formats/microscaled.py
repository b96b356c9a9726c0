"""NVFP4 and MXFP4 weights for microscaled activations, which ir/microscaling.py describes.

The block-scaled tensor cores take these weights as they are, so no kernel of ours decodes them.
Panels, headers and chunks are those of `base.py`, but within a chunk everything is row-major. It
has the codes of all 64 rows, and then the scales of all 64 rows. A row's codes take 64 bytes, with
the first of two codes in a byte's low four bits. A scale is the checkpoint's byte, except that the
sign of an NVFP4 scale moves into its codes.
"""

from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.weight_formats.base import BitMove, BitMoves, WeightFormat
from aotgemm.ir.weight_formats.mxfp4 import Mxfp4
from aotgemm.ir.weight_formats.nvfp4 import Nvfp4


class RowMajorFormat(WeightFormat):
    is_row_major = True

    @property
    def scale_bytes(self) -> int:
        return 1

    @property
    def bit_moves(self) -> BitMoves:
        """These codes are not in fragments, so no bit moves."""
        no_moves: tuple[BitMove, ...] = ()
        return (no_moves,) * 4


class MicroscaledNvfp4(RowMajorFormat, Nvfp4):
    a_types = ("nvfp4",)


class MicroscaledMxfp4(RowMajorFormat, Mxfp4):
    a_types = ("mxfp4", "mxfp8")


FORMATS: dict[Dtype, type[WeightFormat]] = {"nvfp4": MicroscaledNvfp4, "mxfp4": MicroscaledMxfp4}
