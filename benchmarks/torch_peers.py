"""Times FP8 and grouped ops against PyTorch, and against cuBLASLt where it has such a call.

    aotgemm build specs/fp8.yaml && python benchmarks/torch_peers.py build/fp8 'fp8_linear_*'
    aotgemm build specs/moe.yaml && python benchmarks/torch_peers.py build/moe moe_linear_bf16

It needs PyTorch. The ratio is to the faster peer. A grouped op is timed twice: with groups of equal
size, and with sizes that follow Zipf's law.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean
from types import SimpleNamespace
from typing import Any

import torch
from recording import record

from aotgemm.binding.library import Op
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.check.matrix import Matrix
from aotgemm.check.selection import Selection
from aotgemm.ir.program import FIRST_FIELD, OFFSETS, A, W
from aotgemm.measure.peer import Peer
from aotgemm.measure.timing import Contest

ROUNDS = 15
TYPES = {
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "e4m3": torch.float8_e4m3fn,
    "int8": torch.int8,
    "int32": torch.int32,
}


def as_tensor(matrix: Matrix, address: int | None = None, batch: int = 0) -> torch.Tensor:
    """Returns a view of the matrix's memory, or of a copy of it that lies at `address`."""
    data = (address or matrix.address, False)
    interface = {"data": data, "shape": (matrix.all_bytes,), "typestr": "|u1", "version": 2}
    flat = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))
    shape = matrix.shape
    strides = matrix.strides
    if batch:
        shape = (batch, *shape)
        strides = (matrix.batch_stride, *strides)
    return flat.view(TYPES[matrix.dtype]).as_strided(shape, strides)


def torch_call(case: Case) -> Callable[[int], Any]:
    """Returns PyTorch's call for the case, as a function of the weights' address."""
    program = case.op.program
    matrices = case.matrices
    a = as_tensor(matrices[A])
    if program.grouped:
        ends = as_tensor(matrices[OFFSETS])[0, 1:].clone()
        return lambda w: torch._grouped_mm(a, as_tensor(matrices[W], w, len(ends)).mT, ends)
    a_scale = as_tensor(matrices[FIRST_FIELD])
    w_scale = as_tensor(matrices[FIRST_FIELD + 1])
    if program.product.a_scaling == "block":
        w_scale = w_scale.T
    else:
        a_scale = a_scale.flatten()[:, None]
    options = {"out_dtype": torch.bfloat16, "use_fast_accum": program.product.fast_accum}
    return lambda w: torch._scaled_mm(a, as_tensor(matrices[W], w).T, a_scale, w_scale, **options)


def peer_graphs(contest: Contest) -> dict[str, Any]:
    peer = Peer(contest)
    suggestions = peer.graphs()
    graphs = {"cuBLASLt": suggestions[0]} if suggestions else {}
    # Where cuBLASLt needs M to be padded, PyTorch gets the padded case too.
    case = peer.case if graphs else contest.case
    if case.op.program.product.a_scaling != "tensor":
        with torch.cuda.stream(torch.cuda.ExternalStream(gpu().stream)):
            call = torch_call(case)
            contest.keep(call)
            graphs["torch"] = contest.graph(call)
    return graphs


def cases(selection: Selection, op: Op) -> Iterator[tuple[str, Case]]:
    """Yields each case, with a word for the sizes of its groups if it has any."""
    for case in selection.cases(op):
        yield "skewed" if op.program.grouped else "", case
        if op.program.grouped:
            m, _, _, batch = case.shape
            offsets = [m * group // batch for group in range(batch + 1)]
            yield "even", Case(op, case.shape, given={"offsets": offsets})


def main(selection: Selection) -> None:
    print(f"{gpu().name}, PyTorch {torch.__version__}")
    for op in selection.load():
        ratios = []
        for remark, case in cases(selection, op):
            if case.check() != []:
                sys.exit(f"{case} is wrong")
            contest = Contest(case)
            times = contest.race({"ours": contest.ours(), **peer_graphs(contest)}, ROUNDS)
            ours = times.pop("ours")
            ratios.append(min(times.values()) / ours)
            record(op=op.name, **case.shape._asdict(), groups=remark, us=ours, ratio=ratios[-1])
            theirs = " ".join(f"{name} {us:.1f}" for name, us in times.items())
            algo = op.algos[case.prepare() or 0].name
            print(f"{case} {remark}: {ours:.1f} us, {theirs}: {ratios[-1]:.2f} {algo}")
        print(f"{op.name}: geometric mean {geometric_mean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main(Selection(Path(sys.argv[1]), tuple(sys.argv[2:])))
