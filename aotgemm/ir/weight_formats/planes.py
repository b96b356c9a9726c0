"""How a plane of codes is laid out in a chunk. `base.py` defines these terms.

Each of the 128 threads has 8 fragments in a chunk. In a plane of p bits, a fragment takes p bytes.

- In a plane of 8 bits, a fragment is two 32-bit words. In a plane of 4 bits, it is one.
- In a plane of 2 bits, two consecutive fragments share a word, and in a plane of 1 bit four do.
  Each has an equal share of both halves of the word, and the first has the lowest bits.

A thread's consecutive words make a *run* of 16 bytes, or of 8 if that is all that it has. The runs
of the 128 threads lie side by side, so a load from shared memory has no bank conflict.
"""

from typing import NamedTuple

PANEL_ROWS = 64
CHUNK_K = 128
THREADS = 128
FRAGMENTS_IN_CHUNK = CHUNK_K // 16

# By the bits of a code, the bits of each of its planes.
_WIDTHS = {3: (2, 1), 4: (4,), 5: (4, 1), 6: (4, 2), 8: (8,)}


class Plane(NamedTuple):
    bits: int  # for each weight; a fragment has 8 weights, so it has as many bytes
    start: int  # the offset in bytes from the start of the chunk
    run_bytes: int
    fragments_in_word: int  # this is 1 in a plane of 8 bits too


def planes_for(code_bits: int) -> tuple[Plane, ...]:
    planes = []
    start = 0
    for bits in _WIDTHS[code_bits]:
        thread_bytes = FRAGMENTS_IN_CHUNK * bits
        plane = Plane(
            bits=bits,
            start=start,
            run_bytes=min(16, thread_bytes),
            fragments_in_word=max(1, 4 // bits),
        )
        planes.append(plane)
        start += THREADS * thread_bytes
    return tuple(planes)


def words_of(plane: Plane, fragment: int) -> slice:
    """Returns which of a thread's words in the plane have this fragment of the chunk."""
    first = fragment * plane.bits // 4
    return slice(first, first + max(1, plane.bits // 4))


def first_bit_of(plane: Plane, fragment: int) -> int:
    """Returns where this fragment's bits start in each half of its word."""
    return fragment % plane.fragments_in_word * 4 * plane.bits
