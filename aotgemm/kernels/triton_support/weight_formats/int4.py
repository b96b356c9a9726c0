"""The Triton code of int4, which ir/weight_formats/int4.py describes."""

from aotgemm.kernels.triton_support.weight_formats import base, unsigned

FUNCTIONS = base.TritonFunctions(unsigned.decode_codes, stored_code=unsigned.stored_code)
