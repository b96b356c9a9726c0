"""The method of `aotgemm bench`, for contestants that are calls on PyTorch's tensors."""

from itertools import cycle
from types import SimpleNamespace

import torch

from aotgemm.check.gpu import gpu, support_kernel
from aotgemm.measure.timing import GRAPH_US, L2_MULTIPLE, race

BF16 = torch.bfloat16
LLAMA_SHAPES = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))


def on_our_stream():
    return torch.cuda.stream(torch.cuda.ExternalStream(gpu().stream))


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
