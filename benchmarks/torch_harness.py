"""Makes and times contestants that are calls on PyTorch's tensors, as `aotgemm bench` would."""

from collections.abc import Callable
from itertools import cycle
from math import ceil
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

import aotgemm
from aotgemm.check.gpu import gpu, support_kernel
from aotgemm.measure.timing import GRAPH_US, L2_MULTIPLE, race

ROUNDS = 9
BF16 = torch.bfloat16
FP8 = torch.float8_e4m3fn
# N and K of Llama-3-8B's matrices: q, k and v joined; the attention's output; gate and up joined;
# and down.
LLAMA_SHAPES = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))
E2M1_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]  # by code

# These are the calls to time, by name. Each either writes D or returns its result.
Calls = dict[str, Callable[[], torch.Tensor | None]]


def on_our_stream():
    """Returns a context in which PyTorch uses the stream that aotgemm's timing code uses."""
    return torch.cuda.stream(torch.cuda.ExternalStream(gpu().stream))


class FourBitWeights:
    """A random matrix of weights, whose `kind` is "int4" or "mxfp4".

    codes   32-bit words of shape [N, K / 8], with eight codes in each
    scales  one for every 128 weights in int4, and for every 32 in MXFP4
    values  the weights that those stand for, in bf16

    Random int4 codes stand for -8 to 7, whose mean is not 0. With `centred`, no code stands for -8.
    MXFP4's values are symmetric anyway.
    """

    experts = None  # It is a single matrix, unlike FourBitExperts.

    def __init__(self, kind, n, k, centred=False):
        self.kind = kind
        self.n = n
        self.k = k
        if centred and kind == "int4":
            low, high = torch.randint(1, 16, (2, n, k // 2), dtype=torch.uint8)
            pairs = high << 4 | low
        else:
            pairs = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8)
        self.codes = pairs.view(torch.int32)
        nibbles = self.nibbles()
        if kind == "int4":
            self.scales = ((torch.rand(n, k // 128) + 0.5) * k**-0.5 / 4).to(BF16)
            self.values = (nibbles - 8).to(BF16) * self.scales.repeat_interleave(128, 1)
        else:
            self.scales = torch.randint(118, 122, (n, k // 32), dtype=torch.uint8)
            factors = self.scales.view(torch.float8_e8m0fnu).to(BF16).repeat_interleave(32, 1)
            self.values = torch.tensor(E2M1_VALUES, dtype=BF16)[nibbles] * factors

    def nibbles(self) -> torch.Tensor:
        """Returns each weight's code, as [N, K]."""
        return (self.codes[:, :, None] >> torch.arange(0, 32, 4) & 15).flatten(1)

    def exact_values(self) -> torch.Tensor:
        """Returns the weights in float64. In int4, `values` has them rounded."""
        if self.kind == "mxfp4":
            return self.values.double()
        return (self.nibbles() - 8) * self.scales.double().repeat_interleave(128, 1)

    def packed(self, library, dtype=None):
        """Returns the weights in the layout that the library's ops read.

        `dtype` is the name of the ops' dtype, if that is not the same as `kind`.
        """
        dtype = dtype or self.kind
        size = getattr(library, f"packed_bytes_{dtype}")(self.n, self.k)
        stored_as = "compressed_tensors" if self.kind == "int4" else "mxfp4"
        checkpoint = aotgemm.Checkpoint(stored_as, self.n, self.k, self.codes, self.scales)
        packed = torch.empty(size, dtype=torch.uint8)
        getattr(library, f"pack_{dtype}")(packed, checkpoint)
        return packed


class FourBitExperts:
    """A FourBitWeights for each expert. `codes` and `scales` have the experts as a first axis."""

    def __init__(self, kind: str, experts: int, n: int, k: int) -> None:
        self.kind = kind
        self.experts = experts
        self.n = n
        self.k = k
        self.matrices = [FourBitWeights(kind, n, k) for _ in range(experts)]
        self.codes = torch.stack([matrix.codes for matrix in self.matrices])
        self.scales = torch.stack([matrix.scales for matrix in self.matrices])

    def packed(self, library: Any, dtype: str | None = None) -> torch.Tensor:
        return torch.cat([matrix.packed(library, dtype) for matrix in self.matrices])


class Fp8Rows(NamedTuple):
    """A matrix in e4m3, with an fp32 scale for each row. `scales` is a column."""

    codes: torch.Tensor
    scales: torch.Tensor

    @classmethod
    def of(cls, matrix: torch.Tensor) -> "Fp8Rows":
        """Quantizes a matrix, so that each row's largest magnitude becomes e4m3's."""
        scales = matrix.abs().amax(1, keepdim=True).float() / torch.finfo(FP8).max
        return cls(codes=(matrix / scales).to(FP8), scales=scales)

    def exact_values(self) -> torch.Tensor:
        return self.codes.float().double() * self.scales


def tolerance_for(kind: str, fp8: bool) -> float:
    """Returns the relative error that a row of D may have, for 4-bit weights of this kind."""
    if not fp8:
        return 1e-2
    # FP8 tensor cores keep fewer bits of their sums. In int4, a kernel may also round each scale
    # and each weight to e4m3, and each of those roundings costs almost 3%.
    return 6e-2 if kind == "int4" else 3e-2


class TensorCopies:
    """So many copies of some tensors that a launch never finds its copy in L2."""

    def __init__(self, *tensors, share_read=1):
        """`share_read` is the least share of a copy's bytes that a launch reads."""
        bytes_read = share_read * sum(tensor.nbytes for tensor in tensors)
        count = ceil(L2_MULTIPLE * gpu().l2_bytes / bytes_read)
        self._copies = cycle([[tensor.clone() for tensor in tensors] for _ in range(count)])

    def next(self):
        """Returns a list with the next copy of each tensor."""
        return next(self._copies)


def launches_in_a_graph(estimate_us: float, weight_bytes: int) -> int:
    """Returns enough launches to fill a graph's time, and to read many times the size of L2.

    The arguments are the rough time of one launch, and the bytes of the weights that it reads.
    """
    to_fill_the_time = min(96, int(GRAPH_US / estimate_us))
    to_overflow_l2 = ceil(L2_MULTIPLE * gpu().l2_bytes / weight_bytes)
    return max(4, to_fill_the_time, to_overflow_l2)


def graph_of(call: Callable[[], object], launches: int, apart: bool) -> SimpleNamespace:
    """Captures a call so many times. With `apart`, an empty kernel comes before each."""
    separator = support_kernel("separator")
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="relaxed")
    try:
        for _ in range(launches):
            if apart:
                gpu().launch(separator, (1, 1), 32)
            call()
    finally:
        graph.capture_end()  # A stream that is left capturing cannot run anything else.
    return SimpleNamespace(launch=graph.replay)


def time_calls(
    calls: Calls, launches: int, apart: bool = False, rounds: int = ROUNDS
) -> dict[str, float]:
    """Returns the microseconds that each call takes, by name, with any empty kernel included."""
    graphs = {name: graph_of(call, launches, apart) for name, call in calls.items()}
    return race(graphs, rounds, launches)
