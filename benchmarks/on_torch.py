"""The method of `aotgemm bench`, for contestants that are calls on PyTorch's tensors."""

from itertools import cycle
from types import SimpleNamespace

import torch

import aotgemm
from aotgemm.check.gpu import gpu, support_kernel
from aotgemm.measure.timing import GRAPH_US, L2_MULTIPLE, race

BF16 = torch.bfloat16
LLAMA_SHAPES = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]


def on_our_stream():
    return torch.cuda.stream(torch.cuda.ExternalStream(gpu().stream))


class Weights:
    """Random ones in int4 or MXFP4, with `codes` as [N, K / 8] words."""

    def __init__(self, kind, n, k):
        self.kind, self.n, self.k = kind, n, k
        self.codes = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8).view(torch.int32)
        each = (self.codes[:, :, None] >> torch.arange(0, 32, 4) & 15).flatten(1)
        if kind == "int4":
            self.scales = ((torch.rand(n, k // 128) + 0.5) * k**-0.5 / 4).to(BF16)
            self.values = (each - 8).to(BF16) * self.scales.repeat_interleave(128, 1)
        else:
            self.scales = torch.randint(118, 122, (n, k // 32), dtype=torch.uint8)
            factors = self.scales.view(torch.float8_e8m0fnu).to(BF16).repeat_interleave(32, 1)
            self.values = torch.tensor(E2M1, dtype=BF16)[each] * factors

    def packed(self, library):
        size = getattr(library, f"packed_bytes_{self.kind}")(self.n, self.k)
        stored_as = "compressed_tensors" if self.kind == "int4" else "mxfp4"
        part = aotgemm.Checkpoint(stored_as, self.n, self.k, self.codes, self.scales)
        getattr(library, f"pack_{self.kind}")(packed := torch.empty(size, dtype=torch.uint8), part)
        return packed


class Rotation:
    """So many copies of some weights that a launch never finds its own in L2."""

    def __init__(self, *tensors):
        count = -(-L2_MULTIPLE * gpu().l2_bytes // sum(each.nbytes for each in tensors))
        self._copies = cycle([[each.clone() for each in tensors] for _ in range(count)])

    def next(self):
        return next(self._copies)


def time_calls(calls, estimate_us, apart=False, rounds=9, launches=None):
    """Microseconds for each. With `apart`, an empty kernel comes before each call, and counts."""
    launches = launches or max(4, min(96, int(GRAPH_US / estimate_us)))
    separator, graphs = support_kernel("separator"), {}
    for name, call in calls.items():
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="relaxed")
        for _ in range(launches):
            if apart:
                gpu().launch(separator, (1, 1), 32)
            call()
        graph.capture_end()
        graphs[name] = SimpleNamespace(launch=graph.replay)
    return race(graphs, rounds, launches)
