"""The GPU tests' library `gguf_steps`, which has the formats for GGUF's types under every step."""

import combinations
import layer_steps
from combinations import dtype

# Each format comes twice, so that it has both types of A. Together they have each kind of zero
# point.
DTYPES = [
    dtype("int3", "bf16", "int3"),
    dtype("int5_offsets", "fp16", "int5", zero_points="float"),
    dtype("int6", "bf16", "int6"),
    dtype("iq4_fp16", "fp16", "iq4"),
    dtype("int3_zeros", "fp16", "int3", group_size=32, zero_points=True),
    dtype("int5", "bf16", "int5"),
    dtype("int6_offsets", "fp16", "int6", zero_points="float"),
    dtype("iq4", "bf16", "iq4"),
]
EPILOGUES = layer_steps.EPILOGUES | combinations.EPILOGUES
BATCHINGS = {"gated": "strided", "crowded": "grouped", "moe_in": "grouped", "moe_out": "grouped"}


def _tiles(name, turn):
    """One tile of each family. In turn, they cover mma.sync, wgmma and each depth of K."""
    head_dim = layer_steps.head_dim(name) if name in layer_steps.EPILOGUES else 0
    # A tile has to span a whole head or a block of 128 scaled columns, twice over if gated.
    n = max(128, head_dim) * (2 if "swiglu" in EPILOGUES[name] else 1)
    hopper = ({"m": 8, "split_k": 2}, {"m": 48})[turn % 2]
    depth = (64, 128, 256)[turn % 3] if n == 128 else 64
    # With 8 warps and two stages, a swapped tile that is gated or 64 deep can have the wgmma
    # register hazard, and the build then refuses it.
    swaps = depth > 64 and "swiglu" not in EPILOGUES[name]
    return [
        {"backend": "cute", "n": n, **hopper},
        {"m": 16, "n": n, "k": depth, "stages": 2, "warps": 8, "swap_ab": swaps},
    ]


def groups():
    """A spec's `groups`. Each epilogue has two of the formats, and the next has the other two."""
    found = []
    for index, (name, steps) in enumerate(EPILOGUES.items()):
        for turn in (2 * index, 2 * index + 1):
            group = {
                "dtypes": [DTYPES[turn % len(DTYPES)]],
                "epilogues": {name: steps},
                "batching": BATCHINGS.get(name, "none"),
                "tiles": _tiles(name, turn + turn // len(DTYPES)),
            }
            found.append(group)
    return found
