"""Covers every weight format in `FORMATS`, so that a new one is tested without being listed.

`EVERY_DTYPE` has each format with each of its options. `made_up` gives a checkpoint and the
reference for one of those, and `decode_as_cute` runs its CuTe decoder on the CPU.
"""

from itertools import product

import numpy as np
import pytest

from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.check.bounds import NUMPY_TYPES, rounded, stored
from aotgemm.check.quantized_weights import QuantizedWeights
from aotgemm.ir.packing import CHUNK_K, FORMATS, PANEL_ROWS
from aotgemm.ir.weight_formats.base import Field
from aotgemm.ir.weight_formats.planes import first_bit_of, words_of


def default_dtype(name):
    """The keys of a spec's dtype for a format with its default options."""
    return {"w": name, "group_size": FORMATS[name].group_sizes[0] or "row"}


def _every_dtype():
    for name, weight_format in FORMATS.items():
        for size in weight_format.group_sizes:
            yield {"w": name, "group_size": size or "row"}
        if weight_format.takes_zero_points:
            yield default_dtype(name) | {"zero_points": True}
            yield default_dtype(name) | {"zero_points": "float"}


EVERY_DTYPE = [pytest.param(keys, id="-".join(map(str, keys.values()))) for keys in _every_dtype()]


def made_up(packing, n, k):
    """Returns a random `Checkpoint` of NumPy arrays, and the weights that it has to decode to."""
    wanted = np.random.default_rng(0).standard_normal((n, k))
    weights = QuantizedWeights(wanted, packing, uniform=False, seed=1)
    # A reference of all zeros, say, would pass every other check.
    assert np.corrcoef(wanted.ravel(), weights.values.ravel())[0, 1] > 0.8
    tensors = {}
    for name, (values, dtype) in weights.tensors.items():
        array = stored(values, dtype)
        tensors[name] = array.view(np.uint8) if array.itemsize == 1 else array
    checkpoint_format = packing.format.checkpoints[0].name.lower()
    group_size = packing.group_size or -1
    return Checkpoint(checkpoint_format, n, k, **tensors, group_size=group_size), weights.values


def assert_decoded(got, reference, packing):
    """Weights have to be exact, apart from the rounding of a multiplication by a row's scale."""
    tolerance = 2**-22 if packing.format.has_row_scales else 0
    np.testing.assert_allclose(got, reference, rtol=tolerance, atol=0)


class NumpyPairs:
    """`PairInstructions` for fp16, where a word is an array with a uint32 for each thread."""

    def constant(self, bits):
        return np.uint32(bits | bits << 16)

    def word(self, bits):
        return np.uint32(bits)

    def in_register(self, bits):
        return np.uint32(bits)

    def shifted(self, word, left):
        return word << left if left >= 0 else word >> -left

    def masked(self, word, mask, others):
        return word & self.constant(mask) | others

    def xor(self, a, b):
        return a ^ b

    def masked_xor(self, word, mask, other):
        return word & np.uint32(mask) ^ other

    def high_half(self, word):
        return word >> 16

    def byte(self, word, number):
        return word >> 8 * number & 0xFF

    def multiply_add(self, word, factor, addend):
        return word * np.uint32(factor) + np.uint32(addend)

    def to_e4m3(self, first, second):
        values = np.hstack([self.floats(first), self.floats(second)])
        return stored(values, "e4m3").view(np.uint32)[:, 0]

    def e4m3_values(self, word):
        """Returns the four values of each thread's register."""
        register = np.array(word, np.uint32).reshape(-1, 1)
        return register.view(NUMPY_TYPES["e4m3"]).astype(np.float64)

    def pick_bytes(self, first, second, picks):
        both = np.uint64(second) << np.uint64(32) | np.uint64(first)
        result = np.uint32(0)
        for place in range(4):
            pick = np.uint64(picks) >> 4 * place & 15
            byte = np.uint32(both >> 8 * (pick & 7) & 255)
            result = result | np.where(pick & 8, 255 * (byte >> 7), byte) << 8 * place
        return result

    def halves(self, word):
        return [(word & 0xFFFF) * 0x10001, (word >> 16) * 0x10001]

    def from_bytes(self, word, half, dtype):
        elements = word[:, None].copy().view(stored(0, dtype).dtype)
        return self._words(elements[:, 2 * half : 2 * half + 2].astype(np.float64))

    def add(self, a, b):
        return self._words(self.floats(a) + self.floats(b))

    def subtract(self, a, b):
        return self._words(self.floats(a) - self.floats(b))

    def multiply(self, a, b):
        return self._words(self.floats(a) * self.floats(b))

    def fma(self, a, b, c):
        return self._words(self.floats(a) * self.floats(b) + self.floats(c))

    def floats(self, word):
        """Returns the two values of each thread's pair."""
        return np.array(word, np.uint32).reshape(-1, 1).view(np.float16).astype(np.float64)

    def _words(self, floats):
        return np.ascontiguousarray(floats, np.float16).view(np.uint32)[:, 0]


def decode_as_cute(panel, packing, k):
    """Returns the weights in one panel's bytes, as the format's `cute_*` methods decode them."""
    weight_format = packing.format
    words = panel.view(np.uint32)
    header, chunks = np.split(words, [weight_format.header_bytes // 4])
    weights = np.hstack(
        [_decode_chunk(chunk, weight_format) for chunk in np.split(chunks, k // CHUNK_K)]
    )
    if weight_format.has_row_scales:
        return rounded(weights * header.view(np.float32)[:, None], "fp32")
    return weights


def _fields(codes, plane):
    """Returns each of the 8 fragments' share of a plane."""
    plane_words = codes[plane.start // 4 :][: 128 * 2 * plane.bits]
    runs = plane_words.reshape(-1, 128, plane.run_bytes // 4)
    words = runs.transpose(0, 2, 1).reshape(-1, 128)
    return [
        Field(words[words_of(plane, number)], first_bit_of(plane, number)) for number in range(8)
    ]


def _decode_chunk(chunk, weight_format):
    """Follows the layout's description, with all of a warpgroup's 128 threads at once."""
    pairs = NumpyPairs()
    thread = np.arange(128)
    warp, lane = np.divmod(thread, 32)
    codes, scales = np.split(chunk, [weight_format.code_bytes // 4])
    fields_by_plane = [_fields(codes, plane) for plane in weight_format.planes]
    fragments = list(zip(*fields_by_plane, strict=True))
    scale_words = scales.reshape(PANEL_ROWS // 2, -1)[thread // 4].T

    weights = np.empty((PANEL_ROWS, CHUNK_K))
    # These are the places of wgmma's A operand, as PTX defines them for each type.
    in_register = 4 if weight_format.mma_type == "e4m3" else 2
    values_of = pairs.e4m3_values if in_register == 4 else pairs.floats
    for (number, fragment), register in product(enumerate(fragments), range(8 // in_register)):
        group = number * 16 // weight_format.group
        scale = weight_format.cute_scales(pairs, scale_words, group)[register % 2]
        zero = weight_format.cute_zeros(pairs, scale_words, group)[register % 2]
        word = weight_format.cute_weights(pairs, fragment, register, scale, zero)
        row = 16 * warp + lane // 4 + 8 * (register % 2)
        col = 16 * number + in_register * (lane % 4) + 8 * (register // 2)
        weights[row[:, None], col[:, None] + np.arange(in_register)] = values_of(word)
    return weights
