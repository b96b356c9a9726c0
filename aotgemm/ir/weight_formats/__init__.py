"""The formats of packed weights, with one file for each name in `dtypes.WEIGHT_FORMATS`.

The formats in `packing.FP8_FORMATS` have a second file, NAME_fp8, for e4m3 activations.

Each of those files sets `FORMAT` to a subclass of `base.WeightFormat`. Start with `base.py`.
"""
